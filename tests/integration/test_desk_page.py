"""The pages in Chromium, with hasty fingers, slow connections, small screens and awkward text."""

import json
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.support.desk import eventually, post, press, shown, sign_in, take
from tests.support.waiting import until

FEW = ["billing", "bug", "other"]
MANY = ["billing", "login", "bug", *(f"topic {letter}" for letter in "abcdefghijklmnopqrstuvwxyz")]
PHONE = {"viewport": {"width": 390, "height": 664}, "has_touch": True, "is_mobile": True}
PRESS_AS_THE_NEXT_APPEARS = """key => new MutationObserver((_, observer) => {
    observer.disconnect();
    setTimeout(() => document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true})), 90);
}).observe(document.getElementById("event"), {childList: true})"""


class Desk:
    def __init__(self, folder, host, browser, cleanup):
        self.folder, self.host, self.browser, self.cleanup = folder, host, browser, cleanup

    def start(self, classes, *options, texts=None):
        file = self.folder / "tickets.jsonl"
        texts = texts or [f"ticket {n * 7919:x} {n}" for n in range(60)]
        file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        self.run = self.cleanup.enter_context(
            self.host(self.folder, file, "--classes", ",".join(classes), *options)
        )
        return self

    def open(self, name="one", role="labeller", **options):
        page = self.cleanup.enter_context(self.browser.new_context(**options)).new_page()
        return sign_in(page, self.run.url, name, self.run.add_user(name, "--role", role))

    def add_class(self, name):
        """Returns a function that takes the class back."""
        url, token = self.run.url, self.run.add_user(f"adds-{name}", "--role", "expert", "--token")
        post(
            url,
            token,
            "answer",
            question=take(url, token, queue="labeller")["id"],
            label=None,
            none_of_these=True,
        )
        question = take(url, token)["id"]
        _, saved = post(url, token, "answer", question=question, label=name, new_class=True)
        return lambda: post(url, token, "undo", question=question, answer=saved["id"])


@pytest.fixture
def desk(tmp_path, host, browser):
    with ExitStack() as cleanup:
        yield Desk(tmp_path, host, browser, cleanup)


def stall(page, action):
    """Keep the page's calls from the desk. Returns a function that lets them through."""
    waiting = []
    page.route(f"**/api/{action}", lambda route: waiting.append(route))

    def resume():
        until(lambda: page.evaluate("1") and waiting, "the page's call")
        page.unroute(f"**/api/{action}")

    return resume


def saved(page, label):
    expect(page.locator("#last")).to_have_text(f"Saved: {label}")


def test_a_key_pressed_twice_answers_once(desk):
    page = desk.start(FEW).open()
    first = shown(page)
    page.evaluate(PRESS_AS_THE_NEXT_APPEARS, "2")
    press(page, "2")
    saved(page, "bug")
    eventually(desk.run.answers, {first: ["bug"]})
    expect(page.locator("#hint")).to_contain_text("Too early")


def test_typing_ahead_loses_no_letter_and_saves_nothing_unseen(desk):
    page = desk.start(MANY).open()
    first, resume = shown(page), stall(page, "next")
    page.keyboard.type("bug\nlogin\nbil")
    expect(page.locator("#event .text")).to_be_hidden()
    expect(page.get_by_role("alert")).to_contain_text("slow to answer")
    resume()
    second = shown(page)
    page.keyboard.type("lin")
    press(page, "Enter")
    expect(page.get_by_role("combobox")).to_have_value("billin")
    assert desk.run.answers() == {first: ["bug"]}
    press(page, "Enter")
    saved(page, "billing")

    third = shown(page)
    for typed in ("refund?", "zz!", "x\b?", "-"):
        for key in typed:
            page.keyboard.press(key.replace("\b", "Backspace"))
        press(page, "Enter")
        press(page, "Escape")
    page.get_by_role("combobox").click()
    press(page, "?")
    assert (shown(page), desk.run.answers()) == (third, {first: ["bug"], second: ["billing"]})
    press(page, "Escape")
    press(page, "?")
    saved(page, "can’t tell")


@pytest.mark.parametrize(
    ("classes", "key", "label"),
    [(FEW, "3", "other"), (MANY[:10], "0", "topic g"), (["7", "1", "q"], "1", "1")],
    ids=["fourth", "eleventh", "longer"],
)
def test_a_new_class_moves_no_key(desk, classes, key, label):
    page = desk.start(classes).open()
    shown(page)
    desk.add_class("added")
    expect(page.get_by_role("option", name="added")).to_be_visible()
    for _ in range(2):
        text = shown(page)
        press(page, key)
        saved(page, label)
        eventually(lambda text=text: desk.run.answers().get(text), [label])
        page.reload()
    shown(page)
    page.keyboard.type({3: "4" if classes == FEW else "2", 10: "add\n"}[len(classes)])
    saved(page, "added")


def test_a_class_that_one_adds_is_there_for_the_very_next_event(desk):
    page = desk.start(FEW).open(role="expert")
    url, token = desk.run.url, desk.run.add_user("lost", "--token")
    for _ in range(2):
        post(url, token, "answer", question=take(url, token)["id"], label=None, none_of_these=True)
    until(lambda: desk.run.totals()["review_questions"] >= 2, "two questions")
    shown(page)
    stall(page, "hold")
    page.route("**/api/answer", lambda route: page.wait_for_timeout(300) or route.continue_())
    page.keyboard.press("+")
    page.keyboard.type("Telecom\n")
    saved(page, "Telecom")
    shown(page)
    assert page.get_by_role("option", name="Telecom").is_visible()


def test_a_class_that_has_gone_is_explained_and_its_event_comes_back(desk):
    page = desk.start(FEW).open()
    first, take_back = shown(page), desk.add_class("Telecom")
    expect(page.get_by_role("option", name="Telecom")).to_be_visible()
    stall(page, "hold")
    take_back()
    press(page, "4")
    expect(page.get_by_role("alert")).to_contain_text("“Telecom” is no longer a class")
    if shown(page) != first:
        press(page, "1")
    assert shown(page) == first


def test_the_pages_say_why_nothing_comes_and_a_closed_tab_loses_nothing(desk):
    one = desk.start(FEW, "--labels", "2", "--expert-labels", "0").open()
    shown(one)
    press(one, "!")
    expect(one.locator("#why")).to_contain_text("expert’s budget is spent")
    last, two = shown(one), desk.open("two", "expert")
    expect(two.locator("#stranded")).to_contain_text("1 event that fits no class")
    two.get_by_role("link", name="Overview").click()
    expect(two.locator("#expert-budget")).to_contain_text("until the expert’s budget is raised")
    two.get_by_role("link", name="Labeller queue").click()
    expect(two.locator("#held")).to_contain_text("1 question is held by somebody else")
    one.close(run_before_unload=True)
    assert shown(two) == last

    two.route("**/api/answer", lambda route: route.abort())
    press(two, "2")
    expect(two.get_by_role("alert")).to_contain_text("Not saved yet")
    again = two.context.new_page()
    two.close()
    again.goto(f"{desk.run.url}/queue/labeller")
    saved(again, "bug")
    expect(again.locator("#spent")).to_be_visible()


def test_a_phone_keeps_the_event_in_sight_and_every_page_within_its_width(desk):
    page = desk.start(MANY).open("a" * 60, "expert", **PHONE)
    page.get_by_role("link", name="Labeller queue").tap()
    shown(page)
    last = page.get_by_role("option").last
    assert last.bounding_box()["height"] >= 44
    place = page.locator("#choices").bounding_box()
    last.tap()
    saved(page, MANY[-1])
    shown(page)
    page.get_by_role("button", name="None of these").tap()
    expect(page.locator("#why")).to_be_visible()
    assert page.locator("#choices").bounding_box() == place
    for part in ("#event", "#last"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    for path in ("queue/labeller", "queue/expert", "overview"):
        page.goto(f"{desk.run.url}/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(page.get_by_role("cell", name="a" * 60)).to_be_visible()
    for tab in page.locator("nav a").all():
        expect(tab).to_be_in_viewport(ratio=1)


def test_a_long_post_scrolls_by_key_and_each_line_has_its_own_direction(desk):
    text = "\n" * 40 + "Hello there\nשלום עולם!\n" + "one more line\n" * 80
    page = desk.start(MANY, texts=[text]).open()
    assert shown(page).startswith("Hello")
    hebrew_starts_at = page.locator("#event .text").evaluate("""text => {
        const range = new Range(), at = text.textContent.indexOf("ש");
        range.setStart(text.firstChild, at);
        range.setEnd(text.firstChild, at + 1);
        return range.getBoundingClientRect().right - text.getBoundingClientRect().right;
    }""")
    assert hebrew_starts_at == pytest.approx(0, abs=2)
    reached = 0
    for key in ("PageDown", "Space", "ArrowDown"):
        page.keyboard.press(key)
        assert reached < (reached := page.locator("#event").evaluate("card => card.scrollTop"))


def test_a_typed_name_or_a_digit_stores_that_class_and_a_stray_sign_stores_none(desk):
    page = desk.start(["-1", "0", "1", "bán", "bàn", "ban", "why?"]).open()
    wanted = {}
    for keys, label in (("1", "1"), ("-1\n", "-1"), ("bàn\n", "bàn"), ("BAN\n", "ban"), ("why?\n", "why?")):
        wanted[shown(page)] = [label]
        if not keys.isascii():
            page.keyboard.insert_text(keys.strip())
        page.keyboard.type(keys if keys.isascii() else "\n")
        saved(page, label)
    unanswered = shown(page)
    page.get_by_role("combobox").click()
    page.keyboard.type("?\n")
    assert shown(page) == unanswered
    eventually(desk.run.answers, wanted)


def test_undo_takes_back_a_skip_and_a_none_of_these_and_a_restart_keeps_leases(desk):
    def expert_sees(text):
        question = post(run.url, expert, "next")[1]["question"]
        return bool(question) and question["text"]["text"] == text

    (task := desk.folder / "task.toml").write_text('name = "t"\naudit.share = 0')
    page, run = desk.start(FEW, "--task", task).open(), desk.run
    expert, first = run.add_user("expert", "--role", "expert", "--token"), shown(page)
    press(page, "ArrowRight")
    assert shown(page) != first
    press(page, "ArrowLeft")
    expect(page.locator("#last")).to_have_text("Undone: skip")
    assert shown(page) == first
    press(page, "!")
    until(lambda: expert_sees(first), "the review")
    press(page, "ArrowLeft")
    until(lambda: not expert_sees(first), "the review to be withdrawn")
    assert run.status()["cost"]["expert"] == 0

    # The page cannot tell the new desk what it holds, so only the stored lease keeps its event.
    page.route("**/api/hold", lambda route: route.abort())
    run.kill()
    run.start()
    other, others = run.add_user("two", "--token"), []
    until(lambda: post(run.url, other, "next")[1]["held"], "the lease")
    while question := post(run.url, other, "next", besides=[q["id"] for q in others])[1]["question"]:
        others.append(question)
    assert others
    assert first not in [question["text"]["text"] for question in others]


def test_skips_cost_nothing_and_a_tab_from_an_earlier_session_signs_out(desk):
    run = desk.start(FEW, "--labels", "2", "--expert-labels", "0").run
    password, context = run.add_user("one"), desk.cleanup.enter_context(desk.browser.new_context())
    page = sign_in(context.new_page(), run.url, "one", password)
    for key in ["ArrowRight"] * 4 + ["1", "2"]:
        shown(page)
        press(page, key)
    expect(page.locator("#spent")).to_be_visible()
    eventually(lambda: (run.totals()["labeller_answers"], run.status()["cost"]["labeller"]), (2, 2))

    page.get_by_role("link", name="Labels").click()
    context.clear_cookies()
    sign_in(context.new_page(), run.url, "one", password)
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("**/sign-in")
    assert page.goto(f"{run.url}/labels").url.endswith("/sign-in")

"""Reviewing past labels, and changing a class, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.desk import eventually, press, shown, sign_in, write_rows
from tests.support.texts import tickets
from tests.support.waiting import until

MISFILED = 6
ENDING = "<b>the very end</b>"
ROWS = "rows => rows.map(row => [[...row.querySelectorAll('.words')].at(-1).textContent, row.dataset.label])"


@pytest.fixture
def run(tmp_path, host):
    """An agency labelled 120 tickets, and filed the first few under `bug` by mistake."""
    topics = {"billing": 60, "bug": 50, "travel": 10}
    old = [
        {"text": f"{row['text']} {number}", "label": topic}
        for topic, count in topics.items()
        for number, row in enumerate(tickets(topic, count, 0))
    ]
    old[:MISFILED] = [{**row, "label": "bug"} for row in old[:MISFILED]]
    old[-1]["text"] = f"{old[-1]['text']} " * 20 + ENDING
    new, imports = write_rows(tmp_path / "new.jsonl", tickets("bug", 40, 1)), tmp_path / "old.jsonl"
    (task := tmp_path / "task.toml").write_text('name = "old"\ninput.text = "text"\naudit.share = 0')
    options = ["--task", task, "--classes", ",".join(topics), "--expert-labels", "3"]
    with host(tmp_path, new, *options, imports=write_rows(imports, old)) as run:
        yield run


def labels_page(browser, run, name, role):
    page = sign_in(browser.new_page(), run.url, name, run.add_user(name, "--role", role))
    page.get_by_role("link", name="Labels").click()
    return page


def on_page(page):
    expect(page.locator(".current")).to_be_attached()
    return dict(page.locator(".past").evaluate_all(ROWS))


def step(page, keys, said):
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#last")).to_have_text(said)


def test_the_expert_reviews_in_bulk_by_keyboard_and_takes_it_back(run, browser):
    def sources():
        return {text: source for text, (_, source) in run.labels().items() if source == "outcome"}

    until(lambda: (report := run.status()["report"]) and report["suspects"] >= MISFILED, "the doubts")
    until(lambda: run.totals()["review_questions"], "a review, whose event must be listed too")
    with labels_page(browser, run, "eve", "expert") as page:
        expect(page.locator(".pages").first).to_contain_text("1 to 100 of 120")
        listed = on_page(page)
        expect(page.get_by_text(ENDING)).to_be_hidden()
        page.keyboard.press("ArrowRight")
        expect(page.get_by_text(ENDING)).to_be_visible()
        page.keyboard.press("n")
        expect(page.locator(".pages").first).to_contain_text("101 to 120 of 120")
        assert listed | on_page(page) == {text: label for text, (label, _) in run.labels().items()}

        page.get_by_role("link", name="doubted").click()
        doubted = list(on_page(page))
        assert sorted(int(text.split()[-1]) for text in doubted) == list(range(MISFILED))
        step(page, ["Shift+ArrowDown"] * 2 + ["Enter"], "Saved: 3 labels")
        step(page, ["1"], "Saved: 1 label")
        step(page, [" ", "ArrowDown", " ", "r", "3"], "Saved: 2 labels")
        wanted = [(label, "outcome") for label in ["billing"] * 3 + ["bug"] + ["travel"] * 2]
        eventually(lambda: [run.labels()[text] for text in doubted[:MISFILED]], wanted)
        step(page, ["z", "z"], "Undone: 1 label")
        eventually(sources, dict.fromkeys(doubted[:3], "outcome"))
        assert on_page(page)[doubted[3]] == "billing"

        for key in "232":
            step(page, ["r", key, "ArrowUp"], "Saved: 1 label")
        eventually(lambda: run.labels()[doubted[3]], ("bug", "outcome"))
        page.get_by_label("Labeller").fill("eve")
        page.get_by_label("Show").select_option("checked")
        page.get_by_role("button", name="Search").click()
        expect(page.locator(".past")).to_have_count(4)


def test_undo_brings_back_the_last_label_of_a_class_that_the_expert_made(run, browser):
    until(lambda: run.totals()["review_questions"], "a review")
    with labels_page(browser, run, "eve", "expert") as page:
        page.get_by_role("link", name="Expert queue").click()
        text = shown(page)
        press(page, "+")
        page.keyboard.type("closing")
        page.keyboard.press("Enter")
        eventually(lambda: run.labels()[text], ("closing", "expert"))
        page.goto(f"{run.url}/labels?label=closing")
        assert on_page(page) == {text: "closing"}
        step(page, "ar3", "Saved: 1 label")
        eventually(lambda: run.labels()[text], ("travel", "expert"))
        step(page, "z", "Undone: 1 label")
        eventually(lambda: run.labels()[text], ("closing", "expert"))

        page.goto(f"{run.url}/labels?label=billing&show=unchecked")
        on_page(page)
        step(page, ["Shift+ArrowDown"] * 2 + ["r", "3"], "Saved: 3 labels")
        eventually(lambda: run.totals()["corrected"], 3)
        page.set_viewport_size({"width": 375, "height": 667})
        page.get_by_role("link", name="Overview").click()
        expect(page.locator("main")).to_contain_text("Overturned by experts: 4")
        for tab in page.locator("header nav a").all():
            expect(tab).to_be_in_viewport(ratio=0.99)


def test_a_labeller_corrects_their_own_and_classes_change_after_a_confirmation(run, browser):
    with (
        labels_page(browser, run, "ann", "labeller") as ann,
        labels_page(browser, run, "eve", "expert") as eve,
    ):
        ann.get_by_role("link", name="Answer some questions").click()
        text = shown(ann)
        press(ann, "1")
        expect(ann.locator("#last")).to_have_text("Saved: billing")
        eventually(lambda: run.answers().get(text, [])[-1:], ["billing"])
        ann.get_by_role("link", name="Labels").click()
        assert on_page(ann) == {text: "billing"}
        for keys, said, label in (("r2", "Saved", "bug"), ("r1", "Saved", "billing"), ("z", "Undone", "bug")):
            step(ann, keys, f"{said}: 1 label")
            eventually(lambda: run.answers()[text][-1], label)

        eve.get_by_role("link", name="Rename, merge or remove").click()
        eve.get_by_label("Class to remove").select_option("travel")
        eve.get_by_role("button", name="Remove").click()
        expect(eve.locator("main")).to_contain_text("Its 10 labels will be set aside")
        assert "travel" in run.command("classes", "list")
        eve.get_by_role("button", name="Remove it").click()
        expect(eve.get_by_role("status")).to_have_text("Saved.")
        ann.keyboard.type("r3")
        expect(ann.get_by_role("alert")).to_contain_text("1 label was not saved. “travel” is not a class")
        assert (on_page(ann), run.answers()[text][-1]) == ({text: "bug"}, "bug")

        eve.get_by_label("Class to rename").select_option("billing")
        eve.get_by_label("Its new name").fill("money")
        eve.get_by_role("button", name="Rename").click()
        eve.get_by_role("button", name="Rename it").click()
        eve.get_by_label("Class to merge").select_option("bug")
        eve.get_by_label("Into which class").select_option("money")
        eve.get_by_role("button", name="Merge").click()
        eve.get_by_role("button", name="Merge it").click()
        expect(eve.locator(".sizes li")).to_have_count(1)
        eve.get_by_role("link", name="money").click()
        assert set(on_page(eve).values()) == {"money"}
        assert ann.goto(f"{run.url}/classes").status == 403

"""The web application over real HTTP, on a ledger that each test writes."""

import asyncio
import functools
import re
import time
from contextlib import AsyncExitStack

import pytest
from aiohttp.test_utils import TestClient as Client
from aiohttp.test_utils import TestServer as Server
from labelsieve_services.desk import desk as desk_module
from labelsieve_services.desk.accounts import Accounts
from labelsieve_services.desk.app import make_app
from labelsieve_services.desk.desk import DeskService
from labelsieve_services.desk.throttle import FREE_TRIES

from labelsieve.core.messages import Event, Notes, Question, question_id
from labelsieve.embedded.loop import Loop
from labelsieve.runtime.health import Health
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.task import Task

TASK = Task.from_dict({"name": "tickets", "classes": {"billing": "Invoices", "bug": ""}})
PASSWORD = "a long password"
ROLES = {"one": "labeller", "two": "labeller", "expert": "expert"}


class Rig:
    """A desk whose backend is a loop in this thread, and can be made to hang."""

    def __init__(self, folder, cleanup):
        self.loop, self.accounts, self.cleanup = Loop(TASK), Accounts.of_state(folder), cleanup
        self.tokens = {name: self.accounts.add_script(name, role) for name, role in ROLES.items()}
        self.reachable = asyncio.Event()
        self.reachable.set()
        self.lagging = None
        """A list here takes the replies in place of the ledger, as a topic does."""

    async def start(self):
        self.desk = DeskService(TASK, self, self.accounts, Health())
        self.client = await self.cleanup.enter_async_context(
            Client(Server(make_app(self.desk, self.accounts)))
        )
        await self.desk.catch_up()

    async def read(self, work):
        return work(self.loop.store)

    async def send(self, reply):
        await self.reachable.wait()
        if self.lagging is None:
            self.loop.receive([reply])
        else:
            self.lagging.append(reply)

    async def ask(self, purpose="label", text="Charged twice", at=0, **notes):
        event, role = Event("1", {"text": text}), "labeller" if purpose == "label" else "expert"
        name = question_id(event.key, purpose, 0)
        self.loop.trainer.restore([Question(name, role, purpose, event, (), at, 1e12, notes=Notes(**notes))])
        await self.desk.catch_up()

    async def post(self, name, action, status=200, **body):
        headers = {"Authorization": f"Bearer {self.tokens[name]}"}
        response = await self.client.post(f"/api/{action}", json=body, headers=headers)
        assert response.status == status, await response.text()
        return await response.json()

    async def take(self, name, **body):
        question = (await self.post(name, "next", **body))["question"]
        return question and question["id"]

    async def page(self, name, path):
        """The status and the words of a page."""
        self.loop.save()
        response = await self.client.get(path, headers={"Authorization": f"Bearer {self.tokens[name]}"})
        return response.status, " ".join(re.sub("<[^>]+>", " ", await response.text()).split())

    async def classes(self):
        return [found["name"] for found in (await self.post("two", "next"))["classes"]]

    async def sign_in(self, password=PASSWORD, **options):
        return await self.client.post("/sign-in", data={"name": "person", "password": password}, **options)


def with_rig(test):
    async def run(folder):
        async with AsyncExitStack() as cleanup:
            rig = Rig(folder, cleanup)
            await rig.start()
            await test(rig)

    return lambda tmp_path: asyncio.run(run(tmp_path))


@with_rig
async def test_nobody_gets_in_without_an_account(rig):
    for path in ("/", "/overview", "/queue/labeller", "/queue/expert"):
        response = await rig.client.get(path)
        assert response.url.path == "/sign-in"
    assert "labelsieve user add" in await response.text()
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    assert (await rig.client.get("/api/overview")).status == 401
    await rig.post("one", "next")
    rig.accounts.remove("one")
    for action in ("next", "hold", "release", "answer", "skip", "undo", "outcome"):
        await rig.post("one", action, 401)


@with_rig
async def test_a_session_posts_only_from_its_own_pages(rig):
    rig.accounts.add_person("person", "labeller", PASSWORD)
    for headers in ({"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}):
        assert (await rig.sign_in(headers=headers)).status == 403
    page = await rig.sign_in()
    (cookie,) = page.history[0].cookies.values()
    assert (cookie["httponly"], cookie["samesite"]) == (True, "Lax")
    token = re.search(r'data-csrf="(\w+)"', await page.text())[1]
    call = functools.partial(rig.client.post, "/api/next")
    assert [(await call(headers={"X-CSRF-Token": sent})).status for sent in ("", "é", token)] == [
        401,
        401,
        200,
    ]
    await rig.client.post("/sign-out")
    assert rig.accounts.holder(cookie.value)
    await rig.client.post("/sign-out", data={"csrf": token})
    assert rig.accounts.holder(cookie.value) is None


@with_rig
async def test_desks_on_two_ports_use_two_cookies(rig):
    rig.accounts.add_person("person", "labeller", PASSWORD)
    first = await rig.sign_in(allow_redirects=False)
    await rig.start()
    second = await rig.sign_in(allow_redirects=False)
    assert len({*first.cookies, *second.cookies}) == 2


@with_rig
async def test_guesses_sent_at_once_are_slowed_down_too(rig):
    responses = await asyncio.gather(*(rig.sign_in("wrong") for _ in range(FREE_TRIES + 2)))
    assert sorted(response.status for response in responses) == [401] * FREE_TRIES + [429] * 2


@with_rig
async def test_a_garbled_form_is_the_senders_error(rig):
    form = "application/x-www-form-urlencoded"
    for kind, body in [
        (form, b"name=\xff"),
        (f"{form}; charset=none", b"name=x"),
        ("multipart/form-data", b"x"),
    ]:
        response = await rig.client.post("/sign-in", data=body, headers={"Content-Type": kind})
        assert 400 <= response.status < 500


@with_rig
async def test_an_audit_looks_like_a_review_and_only_a_review_is_explained(rig):
    await rig.ask("audit", "first", prediction="the guess")
    await rig.ask("review", "second", reason="the reason")
    said = {}
    for _ in range(2):
        turn = await rig.post("expert", "next")
        assert not re.search("audit|review|guess|reason", str(turn))
        saved = await rig.post("expert", "answer", question=turn["question"]["id"], label="bug")
        assert "guess" not in str(saved)
        said[saved["purpose"]] = saved["reason"]
    assert said == {"audit": None, "review": "the reason"}


@with_rig
async def test_a_reason_is_kept_back_while_its_event_awaits_an_audit(rig):
    await rig.ask("review", reason="the reason")
    review = await rig.take("expert")
    await rig.ask("audit")
    assert (await rig.post("expert", "answer", question=review, label="bug"))["reason"] is None


@with_rig
async def test_labellers_keep_to_their_role(rig):
    await rig.ask("review")
    await rig.ask("label", "another")
    await rig.post("one", "next", 403, queue="expert")
    status, words = await rig.page("one", "/queue/expert")
    assert (status, "one is signed in as a labeller" in words) == (403, True)
    await rig.post("one", "answer", 403, question=await rig.take("expert"), label="bug")
    await rig.post("one", "answer", 403, question=await rig.take("one"), label="new", new_class=True)
    await rig.post("one", "outcome", 403, label="bug", event={"id": "1", "data": {"text": "x"}})
    await rig.post("one", "answer", question=await rig.take("one"), label="bug")
    for name, seen in (("one", ["one"]), ("two", []), ("expert", ["one"])):
        response = await rig.client.get(
            "/api/overview", headers={"Authorization": f"Bearer {rig.tokens[name]}"}
        )
        assert [person["name"] for person in (await response.json())["people"]] == seen


@with_rig
async def test_a_repeat_counts_once_even_after_a_restart(rig):
    await rig.ask()
    question = await rig.take("one")
    saved = await rig.post("one", "answer", question=question, label=" BUG")
    assert saved["label"] == "bug"
    await rig.start()
    assert await rig.post("one", "answer", question=question, label="bug") == saved
    await rig.post("one", "answer", 409, question=question, label="billing", id=saved["id"])
    assert rig.loop.store.length() == 2


@with_rig
async def test_an_answer_is_kept_whoever_holds_the_question_or_has_answered_it(rig):
    await rig.ask()
    question = await rig.take("one")
    await rig.start()
    await rig.post("one", "release")
    assert await rig.take("two") == question
    await rig.post("one", "answer", question=question, label="bug")
    for label in ("billing", "bug", "billing"):
        await rig.post("two", "answer", question=question, label=label)
    (label,) = rig.loop.labels()
    standing = [(said["labeller"], said["label"]) for said in label.answers if not said["superseded"]]
    assert standing == [("one", "bug"), ("two", "billing")]


@with_rig
async def test_an_answer_is_not_refused_by_a_desk_that_has_yet_to_read_the_ledger(rig):
    await rig.ask()
    rig.loop.add_examples([{"text": "Stolen card"}], ["fraud"])
    answer = {"question": await rig.take("one"), "label": "fraud"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rig.loop, "store", SqliteStore())
        await rig.start()
        await rig.post("one", "answer", 503, **answer)
    await rig.post("one", "answer", **answer)


@with_rig
async def test_holding_tells_a_restarted_desk_who_has_what_and_releasing_frees_it(rig):
    await rig.ask()
    question = await rig.take("one")
    await rig.start()
    assert (await rig.post("one", "hold", question=question))["question"]["id"] == question
    turn = await rig.post("two", "next")
    assert (turn["question"], turn["held"]) == (None, 1)
    await rig.post("one", "release")
    assert await rig.take("two") == question


@with_rig
async def test_a_skip_outlasts_a_restart_and_answers_nothing(rig):
    await rig.ask()
    question = await rig.take("one")
    for _ in range(2):
        await rig.post("one", "skip", question=question)
        await rig.start()
        assert await rig.take("one") is None
        assert await rig.take("one", unskip=True) == question
    assert (rig.loop.store.length(), rig.loop.status().totals.labeller_answers) == (2, 0)


@with_rig
async def test_an_event_with_a_review_and_an_audit_is_asked_once(rig):
    rig.tokens["other"] = rig.accounts.add_script("other", "expert")
    await rig.ask("review")
    await rig.ask("audit")
    turn = await rig.post("expert", "next")
    question = turn["question"]["id"]
    assert (turn["waiting"], await rig.take("other")) == (1, None)
    assert await rig.take("expert", besides=[question]) is None
    assert (await rig.post("expert", "answer", question=question, label="bug"))["purpose"] == "audit"
    assert await rig.take("expert") is None


@with_rig
async def test_undos_give_back_their_own_questions_and_keep_them_from_colleagues(rig):
    answered = []
    for text in ("first", "second"):
        await rig.ask(text=text, at=10)
        question = await rig.take("one")
        saved = await rig.post("one", "answer", question=question, label="bug")
        answered.append({"question": question, "answer": saved["id"]})
    # An older question waits, so that an undone one does not come back merely by being next in line.
    await rig.ask(text="older", at=0)
    await rig.post("two", "undo", 404, **answered[0])
    for undo in (answered[1], answered[1], answered[0]):
        assert (await rig.post("one", "undo", **undo))["question"]["id"] == undo["question"]
    await rig.desk.catch_up()
    assert rig.loop.status().totals.labeller_answers == 0
    older = (await rig.post("two", "next"))["question"]
    assert (older["text"], await rig.take("two", besides=[older["id"]])) == ({"text": "older"}, None)
    await rig.post("two", "release")
    for undo in answered:
        assert await rig.take("one") == undo["question"]
        await rig.post("one", "answer", question=undo["question"], label="bug")
    assert [[said["superseded"] for said in row.answers] for row in rig.loop.labels()] == [[True, False]] * 2


@with_rig
async def test_classes_follow_saved_answers_before_the_ledger_does(rig):
    rig.loop.add_examples([{"text": "Stolen card"}], ["fraud"])
    await rig.ask("review")
    question = await rig.take("expert")
    saved = await rig.post("expert", "answer", question=question, label="tELECOM", new_class=True)
    await rig.desk.catch_up()
    rig.lagging = []
    await rig.post("expert", "undo", question=question, answer=saved["id"])
    assert await rig.classes() == ["billing", "bug", "fraud"]
    await rig.post("expert", "answer", question=question, label="Telecom", new_class=True)
    assert await rig.classes() == ["billing", "bug", "fraud", "Telecom"]
    rig.loop.receive(rig.lagging)
    await rig.desk.catch_up()
    assert await rig.classes() == ["billing", "bug", "fraud", "Telecom"]


@with_rig
async def test_the_overview_counts_what_stands_and_claims_nothing_without_audits(rig):
    await rig.ask()
    await rig.ask("audit", "another", at=time.time(), prediction="bug")
    question = await rig.take("one")
    saved = await rig.post("one", "answer", question=question, label="bug")
    await rig.post("one", "undo", question=question, answer=saved["id"])
    await rig.post("one", "answer", question=question, label=None)
    await rig.post("expert", "answer", question=await rig.take("expert"), label=None)
    _, words = await rig.page("expert", "/overview")
    assert "Labeller budget 1 asked, 1 answered" in words
    assert "0 answered, 1 “can’t tell”, 0 unanswered" in words
    assert "one 0 1" in words
    assert "made no mistake" not in words


@with_rig
async def test_a_proxy_may_name_its_prefix_and_nothing_else(rig):
    for prefix, location in (("/tools/desk", "/tools/desk/sign-in"), ("//elsewhere", "./sign-in")):
        response = await rig.client.get("/", headers={"X-Forwarded-Prefix": prefix}, allow_redirects=False)
        assert response.headers["Location"] == location


@with_rig
async def test_an_expert_adds_a_class_only_on_purpose(rig):
    await rig.ask("review")
    question = await rig.take("expert")
    assert "new_class" in (await rig.post("expert", "answer", 400, question=question, label="fraud"))["error"]
    await rig.post("expert", "answer", question=question, label="fraud", new_class=True)
    for _ in range(2):
        classes = (await rig.post("one", "next"))["classes"]
        assert [tuple(found.values()) for found in classes] == [
            ("billing", "Invoices"),
            ("bug", ""),
            ("fraud", ""),
        ]
        await rig.desk.catch_up()


@with_rig
async def test_an_answer_is_not_called_saved_until_it_is(rig):
    await rig.ask()
    answer = {"question": await rig.take("one"), "label": "bug", "id": "mine"}
    rig.reachable.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(desk_module, "SAVE_SECONDS", 0.01)
        for _ in range(2):
            assert "not confirmed" in (await rig.post("one", "answer", 503, **answer))["error"]
    assert await rig.take("two") is None
    rig.reachable.set()
    await rig.post("one", "answer", **answer)
    assert rig.loop.status().totals.labeller_answers == 1


@with_rig
async def test_a_bad_request_is_explained_and_nothing_is_sent(rig):
    event = {"id": "1", "data": {"text": "Charged twice"}}
    for body, message in [
        ({"label": "fraud", "event": event}, "not a class"),
        ({"label": "bug"}, "`event` or its `position`"),
        ({"label": "bug", "event": {"id": "1", "data": {}}}, "no features"),
        ({"label": "bug", "position": {"partition": 0, "offset": -1}}, "position.offset"),
        ({"label": "bug", "event": event, "lable": 1}, "lable"),
    ]:
        assert message in (await rig.post("expert", "outcome", 400, **body))["error"]
    await rig.post("expert", "outcome", 413, label="x" * 600_000)
    await rig.post("expert", "answer", 404, question="no-such", label="bug")
    assert rig.loop.store.length() == 0
    await rig.post("expert", "outcome", label="bug", event=event)
    totals = rig.loop.status().totals
    assert (totals.outcomes, totals.audit_questions) == (1, 0)


@with_rig
async def test_an_open_audit_hides_its_labels_and_a_label_given_on_that_page_answers_it(rig):
    await rig.ask()
    await rig.post("one", "answer", question=await rig.take("one"), label="bug")
    assert "Event 1" in (await rig.page("expert", "/labels"))[1]
    assert "Event 1" not in (await rig.page("one", "/labels"))[1]
    await rig.ask("audit")
    _, words = await rig.page("expert", "/labels")
    assert "Event 1" not in words
    assert ("Charged twice" in words, "one : bug" in words) == (True, False)
    assert "Charged twice" not in (await rig.page("expert", "/labels?label=bug"))[1]

    key = Event("1", {"text": "Charged twice"}).key
    request = {"id": "mine", "corrections": [{"key": key, "label": "billing"}]}
    assert "Only an expert" in (await rig.post("two", "labels", **request))["refused"][key]
    for undo, audits in ((False, 1), (False, 1), (True, 0), (True, 0)):
        assert await rig.post("expert", "labels", **request, undo=undo) == {"refused": {}}
        totals = rig.loop.status().totals
        assert (totals.audits_answered, totals.outcomes) == (audits, 0)
    await rig.post("expert", "labels", 400, id="many", corrections=request["corrections"] * 101)


@with_rig
async def test_the_history_names_the_signed_in_expert_and_hides_an_event_that_waits_for_an_audit(rig):
    rig.loop.maintenance.import_labels([{"id": "1", "text": "Charged twice"}], ["bug"], labeller="agency")
    event = next(iter(rig.loop.labels())).event
    await rig.post("expert", "outcome", label="billing", by="boss", event={"id": "1", "data": event.data})
    assert "UTC expert Changed “bug” to “billing” on event 1" in (await rig.page("expert", "/history"))[1]
    assert "Changed" not in (await rig.page("expert", "/history?kind=import"))[1]
    assert (await rig.page("one", "/history"))[0] == 403
    audit = Question(question_id(event.key, "audit", 0), "expert", "audit", event, (), 0, 1e12)
    rig.loop.trainer.restore([audit])
    _, words = await rig.page("expert", "/history")
    assert ("Imported 1 label of agency" in words, "Changed" in words) == (True, False)

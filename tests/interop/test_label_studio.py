"""`serve label-studio` between the real learner and the real server."""

import asyncio
import uuid
from contextlib import ExitStack, closing
from datetime import timedelta
from types import SimpleNamespace

import aiohttp
import pytest
from kafka import KafkaConsumer, TopicPartition
from kafka.structs import OffsetAndMetadata
from labelsieve_services.label_studio import translation
from labelsieve_services.label_studio.project import RoleProject
from labelsieve_services.label_studio.rest_api import StudioClient

from deploy.stack import Service
from labelsieve.core.messages import Event, Question
from labelsieve.task import Task
from tests.interop.neighbours import LabelStudio
from tests.support.desk import chromium
from tests.support.topics import read_values, write_topic
from tests.support.waiting import until

ANN, BOB, EVE, OWNER = (f"{name}@example.org" for name in ("labeller-1", "labeller-2", "expert", "owner"))
TASK = """
name = "{name}"
classes = {{ billing = "Charges & refunds", "<b>bug</b>" = "Something is broken" }}
input = {{ text = "text", categorical = "plan", pass_through = "email" }}
budget.labeller = {{ total = 8 }}
audit.share = 0
label_studio = {{ url = "{url}", experts = ["Expert@example.org"], poll = "1s" }}
"""
BUG = "<b>bug</b>"


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    with LabelStudio(tmp_path_factory.mktemp("label-studio")) as server, ExitStack() as sessions:
        server.users = {
            name: sessions.enter_context(closing(server.sign_up(name))) for name in (OWNER, ANN, BOB, EVE)
        }
        server.token = server.users[OWNER].post("/api/token/").raise_for_status().json()["token"]
        yield server


@pytest.fixture(scope="module")
def rig(studio, kafka_server, redis_server, tmp_path_factory):
    """Eight questions wait in the labellers' project. Each test takes its own."""
    folder, name = tmp_path_factory.mktemp("task"), f"studio-{uuid.uuid4().hex[:8]}"
    (folder / "task.toml").write_text(TASK.format(name=name, url=studio.url))
    env = {"LABELSIEVE_KAFKA": kafka_server.bootstrap, "LABELSIEVE_REDIS": redis_server.url}
    env |= {"LABELSIEVE_TASK": str(folder / "task.toml")}
    bridge = Service(
        folder, "bridge", ["serve", "label-studio"], env | {"LABELSIEVE_LABEL_STUDIO_TOKEN": studio.token}
    )
    owner = studio.users[OWNER]

    def project(role):
        projects = owner.get("/api/projects/").json()["results"]
        (found,) = [project["id"] for project in projects if project["title"] == f"{name}: {role}s"]
        return found

    def tasks(role="labeller"):
        found = owner.get("/api/tasks/", params={"project": project(role), "fields": "all"}).json()["tasks"]
        return sorted(found, key=lambda task: task["id"])

    def topic(suffix):
        return read_values(kafka_server.bootstrap, f"{name}.{suffix}")

    def answers_become(task, wanted):
        """Who said what, as the trainer has it."""

        def standing():
            labels = [label for label in topic("labels") if label["key"] == task["data"]["event"]]
            return [
                {a["labeller"]: a["label"] for a in one["answers"] if not a["superseded"]}
                for one in labels[-1:]
            ]

        until(lambda: standing() == [wanted], f"the answers {wanted}")

    with Service(folder, "learner", ["serve", "learner"], env), bridge:
        events = [
            {"id": n, "text": f"<i>Ticket</i> $text {n}\nZoë\0", "plan": "pro", "email": "private"}
            for n in range(8)
        ]
        write_topic(kafka_server.bootstrap, f"{name}.events", events)
        until(lambda: len(tasks()) == 8, "the tasks")
        yield SimpleNamespace(
            name=name,
            env=env,
            bridge=bridge,
            project=project,
            tasks=tasks,
            topic=topic,
            answers_become=answers_become,
        )
        assert topic("rejected") == []
    assert studio.token not in bridge.log_text()


def choice(label):
    return {
        "result": [
            {"from_name": "label", "to_name": "text", "type": "choices", "value": {"choices": [label]}}
        ]
    }


def annotate(session, task, body):
    return session.post(f"/api/tasks/{task['id']}/annotations/", json=body).raise_for_status().json()["id"]


def offered(session, project):
    """What `Label All Tasks` would show next."""
    reply = session.get(f"/api/projects/{project}/next/")
    return None if reply.status_code == 404 else reply.raise_for_status().json()["id"]


def test_a_person_answers_in_the_browser(studio, rig, tmp_path):
    task = rig.tasks()[0]
    assert "private" not in str(task)
    with chromium() as browser:
        page = browser.new_page()
        page.route(lambda url: not url.startswith(studio.url), lambda route: route.abort())
        page.context.add_cookies(
            [{"name": k, "value": v, "url": studio.url} for k, v in studio.users[ANN].cookies.items()]
        )
        page.goto(f"{studio.url}/projects/{rig.project('labeller')}/data?task={task['id']}")
        editor = page.locator(".lsf-main-view")
        editor.get_by_text(BUG).click(timeout=90_000)
        assert task["data"]["text"].partition("\n")[0] in editor.inner_text()
        assert "plan: pro" in editor.inner_text()
        page.screenshot(path=tmp_path / "labelling.png")
        with page.expect_response(lambda reply: "/annotations" in reply.url and reply.status == 201):
            page.get_by_role("button", name="Submit").first.click()
    rig.answers_become(task, {ANN: BUG})


def test_updates_skips_and_deletions_come_back(studio, rig):
    task, ann, bob = rig.tasks()[1], studio.users[ANN], studio.users[BOB]
    annotate(bob, task, {"result": [], "was_cancelled": True})
    until(lambda: any(a.get("skip") and a["labeller"] == BOB for a in rig.topic("answers")), "the skip")
    annotation = annotate(ann, task, choice("billing"))
    rig.answers_become(task, {ANN: "billing"})
    ann.patch(f"/api/annotations/{annotation}/", json=choice(BUG)).raise_for_status()
    rig.answers_become(task, {ANN: BUG})
    ann.delete(f"/api/annotations/{annotation}/").raise_for_status()
    rig.answers_become(task, {})


def test_only_a_listed_annotator_is_an_expert(studio, rig):
    task, bob, eve = rig.tasks()[2], studio.users[BOB], studio.users[EVE]
    annotate(studio.users[ANN], task, choice("(None of these)"))
    (review,) = until(lambda: [t for t in rig.tasks("expert") if t["data"] == task["data"]], "the review")
    annotate(bob, review, choice("billing"))
    until(lambda: f"{BOB} may not answer" in rig.bridge.log_text(), "the warning")
    for _ in rig.tasks("expert"):
        if (first := until(lambda: offered(eve, rig.project("expert")), "a review")) == review["id"]:
            break
        annotate(eve, {"id": first}, {"result": [], "was_cancelled": True})
    assert first == review["id"]
    typed = {"from_name": "new_class", "to_name": "text", "type": "textarea", "value": {"text": ["fraud"]}}
    annotation = annotate(eve, review, {"result": [typed]})
    rig.answers_become(task, {ANN: None, EVE: "fraud"})

    bob.patch(f"/api/annotations/{annotation}/", json=choice("billing")).raise_for_status()
    annotate(bob, other := rig.tasks()[3], choice("billing"))
    rig.answers_become(other, {BOB: "billing"})
    rig.bridge.stop()
    rig.bridge.start()
    reviews = [
        (a["labeller"], a["label"])
        for a in rig.topic("answers")
        if "-review-" in a["question"] and not a.get("skip")
    ]
    assert reviews == [(EVE, "fraud")]


def test_a_crash_makes_no_second_task_and_loses_no_answer(studio, rig, kafka_server):
    before, ann, owner = rig.tasks(), studio.users[ANN], studio.users[OWNER]
    annotate(ann, before[4], choice("billing"))
    until(lambda: rig.tasks()[4]["meta"]["labelsieve"]["sent"], "the note that the answer was sent")
    rig.bridge.stop()
    # As after a crash before the questions were committed, and before the answer was noted as sent.
    with closing(
        KafkaConsumer(bootstrap_servers=kafka_server.bootstrap, group_id=f"{rig.name}.label-studio.labeller")
    ) as group:
        group.commit({TopicPartition(f"{rig.name}.questions", 0): OffsetAndMetadata(0, "", -1)})
    owner.patch(f"/api/tasks/{before[4]['id']}/", json={"meta": before[4]["meta"]}).raise_for_status()
    # As when an import timed out, was repeated, and then arrived.
    copy = {"data": before[7]["data"], "meta": before[7]["meta"]}
    owner.post(f"/api/projects/{rig.project('labeller')}/import", json=[copy]).raise_for_status()
    annotate(ann, before[5], choice(BUG))
    rig.bridge.start()
    rig.answers_become(before[5], {ANN: BUG})

    annotate(ann, before[6], choice(BUG))
    rig.bridge.kill()
    rig.bridge.start()
    rig.answers_become(before[6], {ANN: BUG})
    assert [task["id"] for task in rig.tasks()] == [task["id"] for task in before]
    key = before[4]["data"]["event"]
    first, again = [answer for answer in rig.topic("answers") if answer["question"].startswith(key)]
    assert first == again
    assert {len(label["answers"]) for label in rig.topic("labels") if label["key"] == key} == {1}


def test_it_waits_for_the_server(studio, rig):
    task = rig.tasks()[7]
    studio.stop()
    until(lambda: not rig.bridge.healthy, "the service to say so")
    studio.start()
    annotate(studio.users[BOB], task, choice("billing"))
    rig.answers_become(task, {BOB: "billing"})


def test_a_second_opinion_comes_from_another_and_an_erased_event_goes(studio, rig, kafka_server, tmp_path):
    """With no learner, on a task of its own."""
    name, kafka = f"{rig.name}-2", kafka_server.bootstrap
    (file := tmp_path / "task.toml").write_text(TASK.format(name=name, url=studio.url))
    first = rig.topic("questions")[0]
    with Service(tmp_path, "bridge", ["serve", "label-studio", "--task", file], rig.bridge.env):
        projects = studio.users[OWNER].get("/api/projects/").json()["results"]
        (project,) = [project["id"] for project in projects if project["title"] == f"{name}: labellers"]
        write_topic(kafka, f"{name}.questions", [first | {"exclude": [ANN]}])
        task = until(lambda: offered(studio.users[BOB], project), "the second opinion")
        annotate(studio.users[BOB], {"id": task}, {"result": [], "was_cancelled": True})
        assert offered(studio.users[ANN], project) is None
        answers = until(lambda: read_values(kafka, f"{name}.answers"), "the skip")
        assert [answer["labeller"] for answer in answers] == [BOB]
        write_topic(kafka, f"{name}.labels", [None], key=first["id"].partition("-")[0].encode())
        until(lambda: studio.users[OWNER].get(f"/api/tasks/{task}/").status_code == 404, "the task to go")


def test_a_question_that_is_settled_elsewhere_is_withdrawn(studio, rig, kafka_server, tmp_path):
    def left():
        found = studio.users[OWNER].get("/api/tasks/", params={"project": project, "fields": "all"}).json()
        return {task["meta"]["labelsieve"]["question"]: task for task in found["tasks"]}

    name, kafka = f"{rig.name}-3", kafka_server.bootstrap
    (file := tmp_path / "task.toml").write_text(TASK.format(name=name, url=studio.url))
    learner, bridge = (
        Service(tmp_path, kind, ["serve", kind, "--task", file], rig.bridge.env)
        for kind in ("learner", "label-studio")
    )
    with learner, bridge:
        projects = studio.users[OWNER].get("/api/projects/").json()["results"]
        (project,) = [project["id"] for project in projects if project["title"] == f"{name}: labellers"]
        write_topic(
            kafka, f"{name}.events", [{"id": n, "text": f"{n * 7919:x} {n}", "plan": "pro"} for n in range(4)]
        )
        until(lambda: len(left()) == 4, "the tasks")
        here, elsewhere, by_outcome, waiting = read_values(kafka, f"{name}.questions")
        annotate(studio.users[ANN], left()[here["id"]], choice("billing"))
        until(lambda: read_values(kafka, f"{name}.labels"), "the answer")
        replies = [
            {"question": elsewhere["id"], "labeller": "script", "label": "billing"},
            {"type": "outcome", "label": "billing", "event": by_outcome["event"]},
        ]
        write_topic(kafka, f"{name}.answers", replies)
        until(lambda: not left().keys() & {elsewhere["id"], by_outcome["id"]}, "the settled tasks to go")
        assert left().keys() >= {here["id"], waiting["id"]}


def test_a_long_project_is_swept_by_pages_and_then_only_its_changes_are_fetched(studio, monkeypatch):
    task, owner = Task(name=f"long-{uuid.uuid4().hex[:8]}"), studio.users[OWNER]
    number = owner.post("/api/projects/", json=translation.new_project(task, "labeller")).json()["id"]
    questions = [
        Question(f"{n}-label-0", "labeller", "label", Event(str(n), {"x": n}), ("a",), 0, 1)
        for n in range(120)
    ]
    imported = [
        translation.new_task(question, task, {}) | {"annotations": [choice("a")]} for question in questions
    ]
    reply = owner.post(
        f"/api/projects/{number}/import?return_task_ids=true", json=imported
    ).raise_for_status()
    monkeypatch.setattr("labelsieve_services.label_studio.project.OVERLAP", timedelta())
    batches = []

    async def deliver(answers):
        batches.append(answers)

    async def poll():
        async with aiohttp.ClientSession() as session:
            project = RoleProject(
                client := StudioClient(session, studio.url, studio.token), task, "labeller", ()
            )
            await project.poll(deliver)
            client._access = "run.out.token"
            await project.poll(deliver)
            assert sorted(a.question for batch in batches for a in batch) == sorted(q.id for q in questions)
            for _ in range(2):
                await asyncio.sleep(1.1)  # The server tells its time in whole seconds.
                await project.poll(deliver)
            await project.poll(deliver)
            batches.clear()
            annotate(studio.users[ANN], {"id": reply.json()["task_ids"][0]}, choice("a"))
            await project.poll(deliver)
            assert [[answer.labeller for answer in batch] for batch in batches] == [[ANN]]

    asyncio.run(poll())


def test_a_wrong_token_is_named_and_not_shown(rig, tmp_path):
    env = rig.env | {"LABELSIEVE_LABEL_STUDIO_TOKEN": "not-the-token"}
    rig.bridge.stop()
    service = Service(tmp_path, "bridge", ["serve", "label-studio"], env).start(wait=False)
    try:
        assert service.wait() != 0
    finally:
        service.stop()
    assert "Give a personal access token" in service.log_text()
    assert "not-the-token" not in service.log_text()

"""`labelsieve serve desk` in a browser, when Kafka or Redis fails, and beside the example script."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from deploy.stack import Kafka, Redis, Service
from deploy.stack.web import http_get
from labelsieve.stores.redis import RedisStore
from tests.support.desk import OnKafka, eventually, labelsieve, post, press, shown, sign_in, take, write_rows
from tests.support.endpoint import Endpoint
from tests.support.texts import WORDS, tickets
from tests.support.topics import write_topic
from tests.support.waiting import until

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
TOPICS = ("billing", "bug")
QUESTIONS = 6
TASK = f"""
name = "tickets"
classes = {json.dumps(TOPICS)}
budget = {{labeller = {{total = {QUESTIONS}}}, expert = {{total = 0}}}}
"""


@pytest.fixture
def rig(tmp_path):
    task = tmp_path / "tickets.toml"
    task.write_text(TASK)
    with Kafka(tmp_path) as kafka, Redis(tmp_path) as redis:
        env = {"LABELSIEVE_KAFKA": kafka.bootstrap, "LABELSIEVE_REDIS": redis.url}
        env["LABELSIEVE_DESK_DATA"] = str(tmp_path / "desk")
        desk, learner = (
            Service(tmp_path, kind, ["serve", kind, "--task", task], env) for kind in ("desk", "learner")
        )
        with desk, learner:
            events = [{"text": f"{TOPICS[n % 2]} {n * 7919:x} {n}"} for n in range(100)]
            write_topic(kafka.bootstrap, "tickets.events", events)
            yield SimpleNamespace(
                kafka=kafka,
                redis=redis,
                desk=desk,
                command=lambda *args: labelsieve(*args, "--task", task, env=env),
            )


def test_answers_outlast_a_stalled_kafka_and_an_empty_redis(rig):
    def answers():
        return json.loads(rig.command("status", "--json"))["answers_by"]

    url = rig.desk.url
    assert "labelsieve user add" in rig.desk.log_text()
    token = rig.command("user", "add", "patient", "--token")
    question = take(url, token)
    answer = {"question": question["id"], "label": question["text"]["text"].split()[0], "id": "mine"}

    rig.kafka.pause()
    status, body = post(url, token, "answer", **answer)
    rig.kafka.resume()
    assert (status, "not confirmed" in body["error"]) == (503, True)
    until(lambda: post(url, token, "answer", **answer)[0] == 200, "the answer to be saved")
    until(lambda: answers() == {"patient": 1}, "one answer in the ledger")

    rig.redis.kill()
    until(lambda: not rig.desk.healthy, "the desk to miss Redis")
    rig.redis.wipe()
    restored = RedisStore(rig.redis.url, "tickets")
    until(lambda: restored.get("task") and restored.counters().get("labeller_answers"), "the ledger")
    until(lambda: post(url, token, "next")[1]["waiting"] == QUESTIONS - 1, "the open questions to come back")
    until(lambda: rig.desk.healthy, "a healthy desk")
    assert answers() == {"patient": 1}

    script = [sys.executable, EXAMPLES / "answer_over_topics.py", rig.kafka.bootstrap, "tickets"]
    until(lambda: subprocess.run(script, capture_output=True, check=True).stdout, "the script's answers")
    until(lambda: answers() == {"patient": 1, "keywords": QUESTIONS}, "the script's answers in the ledger")
    until(lambda: post(url, token, "next")[1]["question"] is None, "the desk to see them")
    rows = [json.loads(line) for line in rig.command("export").splitlines()]
    assert all(said["label"] == row["text"].split()[0] for row in rows for said in row["answers"])

    status, metrics = http_get(rig.desk.port, "/metrics")
    assert status == 200
    assert "labelsieve_healthy" in str(metrics)
    for text in (str(metrics), rig.desk.log_text()):
        assert not any(private in text for private in ("patient", "billing", token))
    rig.desk.stop()
    assert rig.desk.exit_code == 0


def test_every_page_works_on_kafka_beside_a_language_model(tmp_path, kafka_server, redis_server, browser):
    rows = [row for topic in TOPICS for row in tickets(topic, 40, 0)]
    with Endpoint(lambda event: TOPICS[event["text"].split()[2] in WORDS["bug"]]) as endpoint:
        table = "".join(f"{key} = {value!r}\n" for key, value in endpoint.table(total=30, cost=0.02).items())
        (task := tmp_path / "task.toml").write_text(
            f"classes = {list(TOPICS)}\ninput.text = 'text'\naudit.share = 0\n[labellers.llm]\n{table}"
        )
        file = write_rows(tmp_path / "tickets.jsonl", rows)
        with (
            OnKafka(kafka_server, redis_server, tmp_path, file, "--task", task) as run,
            browser.new_page() as page,
        ):
            until(lambda: run.totals()["labeller_answers"] == 30, "the language model's answers")
            sign_in(page, run.url, "eve", run.add_user("eve", "--role", "expert"))
            page.goto(f"{run.url}/labels?labeller=llm", wait_until="load")
            expect(page.locator(".pages").first).to_contain_text("1 to 30 of 30")
            page.keyboard.type("a\n")
            eventually(lambda: run.totals()["outcomes"], 30)
            page.keyboard.press("z")
            eventually(lambda: run.totals()["outcomes"], 0)

            page.get_by_role("link", name="Labeller queue").click()
            text = shown(page)
            press(page, "2")
            eventually(lambda: run.answers().get(text, [])[-1:], ["bug"])
            page.get_by_role("link", name="Unfamiliar").click()
            expect(page.get_by_role("heading", name="Unfamiliar events", exact=True)).to_be_attached()
            page.get_by_role("link", name="Overview").click()
            expect(page.locator(".language-model")).to_contain_text("Tokens: 1,500 in, 150 out")

"""`labelsieve serve desk` when Kafka or Redis fails, and the example script on the topics."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from deploy.stack import Kafka, Redis, Service
from deploy.stack.web import http_get
from labelsieve.stores.redis import RedisStore
from tests.support.desk import labelsieve, post, take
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

"""Erasing events from a task on Kafka and Redis, whose topics an earlier release made."""

import json
import shutil
import time
from contextlib import closing
from dataclasses import astuple
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource
from labelsieve_services.cli import main
from redis import from_url

import labelsieve
from deploy.stack import Redis
from labelsieve.core.errors import StoreError
from labelsieve.core.progress import listener
from labelsieve.kafka.admin import settings_of
from labelsieve.kafka.matching import match_topics
from labelsieve.kafka.topics import expiry_ms
from labelsieve.ledger.erasure import condition_for
from tests.integration.test_topic_changes import FOUR_WEEKS, Deployment
from tests.support.topics import read_topic
from tests.support.traces import MARKER, in_sample, marked, marked_files
from tests.support.waiting import until
from tests.unit.test_erasure import of_customer, topic_of

OLD = ("questions", "reviews", "answers")


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path) as redis:
        from_url(redis.url).config_set("rdbcompression", "no")
        yield redis


@pytest.fixture
def task(tmp_path, kafka_server, redis, monkeypatch):
    with closing(KafkaAdminClient(bootstrap_servers=kafka_server.bootstrap)) as admin:
        task = Deployment(tmp_path, kafka_server, redis, admin)
        task.file = task.task_file("task", ["billing", "bug"])
        task.file.write_text(task.file.read_text() + 'input.text = "text"\nlearner.name = "nb-em"')
        for variable, value in task.env.items():
            monkeypatch.setenv(variable, value)
        for topic in OLD:
            task.create(topic, **{"retention.ms": "-1"})
        task.create("labels", **{"cleanup.policy": "compact"})
        task.create("events")
        yield task


def test_no_byte_is_left_and_no_replay_late_answer_or_restore_brings_one_back(task, redis, tmp_path):
    def records(topic):
        return read_topic(task.kafka.bootstrap, f"{task.name}.{topic}")

    def marked_in(*topics):
        return [topic for topic in topics if any(marked(record.value or b"") for record in records(topic))]

    def erase(name, reply):
        result = CliRunner().invoke(
            main, ["erase", "--where", f"user.name={name}", "--task", task.file], reply
        )
        assert result.exit_code == 0, result.output
        return result.output

    def retentions():
        return {expiry_ms(settings_of(task.admin, f"{task.name}.{topic}")) for topic in OLD}

    def check(learner, takeovers):
        until(lambda: learner.log_text().count("took over as") == takeovers, "a takeover", 60)
        assert not marked_files(redis.data_folder)
        assert not in_sample(task.store)
        assert task.store.counters()["label_questions"] >= spent
        assert task.store.counters()["imports"] == 12

    loaded, stream = labelsieve.Task.load(task.file), of_customer(MARKER, 3, 20)
    task.write("events", stream)
    with task.learner() as learner:
        asked = until(lambda: task.read("questions"), "questions", 60)
        task.write("answers", [{"question": asked[0]["id"], "labeller": "bo", "label": "bug"}])
        with labelsieve.maintain(loaded) as maintenance:
            for name, seed in ((MARKER, 1), ("ann", 2)):
                old = of_customer(name, seed)
                maintenance.import_labels(old, list(map(topic_of, old)), labeller="agency")
            maintenance.pin(until(maintenance.models, "a kept model")[-1].version)
        until(lambda: len(marked_in("ledger", "labels")) == 2, "the labels")
        client = from_url(redis.url)
        client.save()
        backup = shutil.copy(redis.data_folder / "dump.rdb", tmp_path)
        assert len(marked_files(redis.data_folder)) == 2
        spent = task.store.counters()["label_questions"]

        said = erase(MARKER, "n\n")
        assert "Erased 52 events" in said
        assert f"stay for ever in {task.name}.labels, {task.name}.questions" in said
        assert retentions() == {None}
        check(learner, 1)
        assert not any(MARKER in json.dumps(sent) for sent in task.read("changes") if "erase" in sent)

        task.write("events", stream)
        position = {"partition": 0, "offset": 0}
        late = [
            {"type": "outcome", "label": "bug", **at}
            for at in ({"event": asked[0]["event"]}, {"position": position})
        ]
        task.write("answers", [*late, {"question": asked[1]["id"], "labeller": "bo", "label": "bug"}])
        until(lambda: str(task.read("rejected")).count("was erased") == 3, "the late answers")
        task.wait_for(events=80)
        time.sleep(1)
        assert not marked_in("rejected")
        check(learner, 1)

        redis.stop()
        shutil.rmtree(redis.data_folder)
        redis.data_folder.mkdir()
        shutil.copy(backup, redis.data_folder / "appendonly.aof")
        redis.start()
        check(learner, 2)
        redis.wipe()
        check(learner, 3)

        task.write("events", of_customer("cy", 5, 1))
        said = erase("cy", "y\n")
        assert "for ever in" not in said
        assert f"{task.name}.answers" in said.partition("The model")[2].rpartition("Copies in")[2]
        assert retentions() == {int(FOUR_WEEKS)}

    # A day passes for the compacted topics, and a month for the others.
    for topic in ("ledger", "labels"):
        task.admin.alter_configs(
            [ConfigResource("topic", f"{task.name}.{topic}", {"max.compaction.lag.ms": "100"})]
        )
    for topic in (*OLD, "changes", "events"):
        task.admin.delete_records({TopicPartition(f"{task.name}.{topic}", 0): -1})
    with task.learner():
        until(lambda: not marked_in("ledger", "labels", "predictions", "rejected"), "the compaction", 90)
    assert sum(record.value is not None for record in records("labels")) >= 12

    task.admin.alter_configs([ConfigResource("topic", f"{task.name}.questions", {"retention.ms": "-1"})])
    task.admin.delete_topics([f"{task.name}.ledger"])
    task.create("ledger", **{"cleanup.policy": "compact"})
    with labelsieve.maintain(loaded) as maintenance, pytest.raises(StoreError, match="lacks"):
        maintenance.expire_topics()
    assert None in retentions()


def test_the_search_of_the_events_topic_counts_its_progress(task):
    task.write("events", events := of_customer("ann", 3, 20))
    steps = []
    token = listener.set(SimpleNamespace(begin=lambda step: None, end=steps.append))
    match_topics(labelsieve.Task.load(task.file), condition_for("user.name", "ann"), 0)
    listener.reset(token)
    assert astuple(steps[0])[:3] == (f"Searching {task.name}.events", len(events), len(events))

"""The ledger's changelog: what Redis loses comes back from it, when the other topics have expired."""

from contextlib import closing

import pytest
from kafka import KafkaAdminClient, TopicPartition
from redis import Redis

import labelsieve
from labelsieve.core.entries import identity
from labelsieve.core.messages import Event, Notes, Question
from labelsieve.ledger.format import encode_entry
from tests.integration.test_topic_changes import Deployment
from tests.support.topics import read_topic, write_topic
from tests.support.waiting import until

TAKEN_BACK = {"retracted_labeller_questions": 1}
POINTS = [{"x": 0}, {"x": 9}]


@pytest.fixture
def task(tmp_path, kafka_server, redis_server, monkeypatch):
    with closing(KafkaAdminClient(bootstrap_servers=kafka_server.bootstrap)) as admin:
        task = Deployment(tmp_path, kafka_server, redis_server, admin)
        task.file.write_text(task.file.read_text() + "\nbudget.labeller.total = 6\nbudget.expert.total = 0")
        for variable, value in task.env.items():
            monkeypatch.setenv(variable, value)
        yield task


def test_the_changelog_alone_restores_the_ledger_the_budget_and_the_pin(task, redis_server):
    def ledger():
        return [entry for page in task.store.pages() for entry in page]

    def records(topic):
        return read_topic(task.kafka.bootstrap, f"{task.name}.{topic}")

    def copied():
        return {record.key.decode() for record in records("ledger")} >= set(map(identity, ledger()))

    def expire():
        for topic in ("questions", "answers", "changes"):
            task.admin.delete_records({TopicPartition(f"{task.name}.{topic}", 0): -1})

    def taken_over(times):
        until(lambda: learner.log_text().count("took over as") == times, "a takeover", 60)

    def served():
        with labelsieve.predictor_for(loaded) as predictor:
            return [found.label for found in predictor.predict(POINTS)]

    def counters():
        return {name: n for name, n in task.store.counters().items() if n and name != "events"}

    loaded, redis = labelsieve.Task.load(task.file), Redis.from_url(redis_server.url)
    keys = f"labelsieve:{{{task.name}}}:*"
    with task.learner() as learner:
        taken_over(1)
        with labelsieve.maintain(loaded) as maintenance:
            replica = {key: redis.dump(key) for key in redis.keys(keys)}
            task.send_events(0, 300)
            until(lambda: len(task.read("questions")) == 6, "the budget to be spent", 60)
            maintenance.import_labels(POINTS * 3, ["low", "high"] * 3, labeller="ann", trusted=True)
            good = until(maintenance.models, "a kept model")[0]
            asked = task.read("questions")
            task.write(
                "answers", [{"question": q["id"], "labeller": "bo", "label": "low"} for q in asked[:4]]
            )
            task.wait_for(labeller_answers=4)
            maintenance.import_labels(POINTS * 40, ["high", "low"] * 40, labeller="bad", trusted=True)
            until(lambda: served() == ["high", "low"], "the bad model")
            maintenance.pin(good.version)
        before, counted = ledger(), counters()
        expire()

        # A failover to a replica that was behind, and still knows this trainer.
        with redis.pipeline() as failover:
            failover.delete(*redis.keys(keys))
            for key, value in replica.items():
                failover.restore(key, 0, value, replace=True)
            failover.execute()
        taken_over(2)
        assert (ledger(), counters()) == (before, counted)

        task.admin.delete_topics([f"{task.name}.ledger"])
        until(lambda: f"{task.name}.ledger" in task.admin.list_topics() and copied(), "a new copy", 60)
        until(lambda: b"cursors" in {record.key for record in records("ledger")}, "the cursors")
        # A trainer that the failover left behind had given a number to another entry.
        event = Event("late", {"x": 5})
        late = Question(f"{event.key}-label-0", "labeller", "label", event, (), 1, 2, notes=Notes(1))
        topic, number = f"{task.name}.ledger", [("labelsieve-entry", b"%d" % len(before))]
        write_topic(
            task.kafka.bootstrap, topic, [encode_entry(late)], key=identity(late).encode(), headers=number
        )
        write_topic(task.kafka.bootstrap, topic, [b"{", b"{}"], key=b"junk")
        redis.delete(*redis.keys(keys))
        taken_over(3)
        # The late question is one more than the total allows, so an open one is taken back.
        *restored, withdrawal = ledger()
        assert restored == [*before, late]
        assert withdrawal.of in {question["id"] for question in asked[4:]}
        assert counters() == counted | {"label_questions": 7} | TAKEN_BACK
        until(lambda: task.store.get("task") and task.store.get("model"), "a model")
        assert served() == ["low", "high"]
        with labelsieve.maintain(loaded) as maintenance:
            assert maintenance.pinned() == good.version
        task.send_events(300, 400)
        until(lambda: len(task.read("predictions")) >= 400, "the later events")
    assert not records("questions")

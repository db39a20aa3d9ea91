"""The cascade's services on real Kafka and Redis, with the default learner and a stand-in endpoint."""

import uuid
from collections import Counter
from contextlib import closing

from kafka import KafkaConsumer, TopicPartition
from kafka.structs import OffsetAndMetadata

from deploy.stack import Service
from deploy.stack.web import http_get
from tests.support.collector import Collector
from tests.support.endpoint import KEY, KEY_VARIABLE, Endpoint, error
from tests.support.loops import blobs, truth
from tests.support.topics import read_topic, read_values, write_topic
from tests.support.waiting import until

TASK = """
name = "{name}"
classes = ["a", "b", "c"]
input.headers = ["X-Tenant"]

[labellers.llm]
url = "{url}"
model = "stand-in"
key_env = "{variable}"
total = 5000

[routing]
defer = "llm"
wait = "50s"

[budget.labeller]
total = 0
"""
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PASSED = [("traceparent", f"00-{TRACE}-00f067aa0ba902b7-01".encode()), ("x-tenant", b"acme")]


def test_each_event_has_one_prediction_and_each_reply_is_paid_for_once(kafka_server, redis_server, tmp_path):
    name, kafka = f"llm-{uuid.uuid4().hex[:8]}", kafka_server.bootstrap
    collector = Collector()
    env = {"LABELSIEVE_KAFKA": kafka, "LABELSIEVE_REDIS": redis_server.url, **collector.env}
    arguments = ["--task", tmp_path / "task.toml"]
    learner = Service(tmp_path, "learner", ["serve", "learner", *arguments], env)
    labeller = Service(tmp_path, "llm", ["serve", "llm-labeller", *arguments], env | {KEY_VARIABLE: KEY})
    records = [{"id": str(row), **record} for row, record in enumerate(blobs(50))]

    def predictions(start, stop):
        write_topic(kafka, f"{name}.events", records[start:stop], headers=[*PASSED, ("cookie", b"mine")])
        until(lambda: len(read_values(kafka, f"{name}.predictions")) >= stop, "the predictions")
        found = read_values(kafka, f"{name}.predictions")
        assert Counter(p["id"] for p in found) == Counter(record["id"] for record in records[:stop])
        return {
            (p["label"] == truth(records[int(p["id"])]), p["source"]) for p in found if int(p["id"]) >= start
        }

    with Endpoint(truth) as endpoint, collector:
        arguments[1].write_text(TASK.format(name=name, url=endpoint.url, variable=KEY_VARIABLE))
        with learner, labeller:
            assert predictions(0, 30) == {(True, "llm")}
            assert read_values(kafka, f"{name}.questions") == []

            # As after a crash between writing the replies and committing their calls.
            labeller.stop()
            with closing(KafkaConsumer(bootstrap_servers=kafka, group_id=f"{name}.llm-labeller")) as group:
                group.commit({TopicPartition(f"{name}.calls", 0): OffsetAndMetadata(0, "", -1)})
            labeller.start()
            assert predictions(30, 40) == {(True, "llm")}
            assert len(endpoint.requests) == 40

            endpoint.failing = error(401, KEY)
            assert predictions(40, 50) == {(True, "model")}
            found = read_values(kafka, f"{name}.predictions")
            assert {int(p["id"]) for p in found if p.get("missed_call")} == set(range(40, 50))
            for series in ("missed_calls_total", "latency_seconds_count"):
                count = f'labelsieve_{series}{{task="{name}"}} {10 if "missed" in series else 50}'
                until(lambda count=count: count in str(http_get(learner.port, "/metrics")), series)
            until(lambda: "key was refused" in str(http_get(labeller.port, "/health")), "the cause")
            paused = f'labelsieve_llm_paused{{labeller="llm",task="{name}"}} 1'
            until(lambda: paused in str(http_get(learner.port, "/metrics")), "the pause")
            assert f'llm_calls_total{{labeller="llm",task="{name}"}} 40' in str(
                http_get(learner.port, "/metrics")
            )
    assert KEY not in labeller.log_text() + str(read_values(kafka, f"{name}.answers"))

    # Deferred or not, a prediction has its event's trace, and no span says anything of an event.
    assert all(list(record.headers) == PASSED for record in read_topic(kafka, f"{name}.predictions"))
    batches, calls = collector.named(f"process {name}.events"), collector.named("chat stand-in")
    assert sum(int(span["messaging.batch.message_count"]) for span in batches) == 50
    assert {link for span in batches for link in span["links"]} == {TRACE}
    assert sum(int(span["gen_ai.usage.input_tokens"]) for span in calls) == 40 * 50
    assert any(span.get("error.type") for span in calls)
    assert not [secret for secret in (KEY, str(records[0]["x"])[:8]) if secret.encode() in collector.received]

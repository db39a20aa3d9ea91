"""Event to prediction, and answer to a model in use, at 1,000 events a second while the learner learns."""

import json
import time

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from benchmarks.streaming.bench import PARTITIONS
from labelsieve import Answer
from labelsieve.serving.storage import load_model

RATE = 1000
ANSWERS = 2000
WARM_UP_SECONDS = 5


def _percentiles(seconds, high):
    return " and ".join(f"{value * 1000:.0f} ms" for value in np.percentile(seconds, [50, high]))


def latency(bench, seconds=90):
    task, path = bench.taught_task(bench.new_topic(), ANSWERS, labeller='{ rate = "5/second" }')
    store, rng = bench.store(task), np.random.default_rng(1)
    producer = Producer({**bench.servers, "acks": "all", "linger.ms": 0, "socket.nagle.disable": True})
    consumer = Consumer(
        {**bench.servers, "group.id": "latency", "fetch.wait.max.ms": 10, "socket.nagle.disable": True}
    )
    outputs = [(f"{task.name}.predictions", p) for p in range(PARTITIONS)] + [(f"{task.name}.questions", 0)]
    consumer.assign([TopicPartition(*output, OFFSET_BEGINNING) for output in outputs])
    sent, waits, answered_at, first_used, entry_of = [], [], {}, {}, {}
    with bench.service("learner", path):
        started = time.monotonic()
        while len(waits) < RATE * seconds:
            while len(sent) < min(seconds, time.monotonic() - started) * RATE:
                producer.produce(task.input.topic, bench.stream.event(len(sent)), b"%d" % len(sent))
                sent.append(time.monotonic())
            producer.poll(0)
            for record in consumer.consume(500, 0.002):
                value, now = json.loads(record.value()), time.monotonic()
                if "role" in value:
                    label = bench.noisy_label(value["event"]["id"], rng)
                    answer = {"question": value["id"], "labeller": "labeller", "label": label}
                    producer.produce(f"{task.name}.answers", json.dumps(answer).encode())
                    answered_at[value["id"]] = now
                else:
                    waits.append((int(value["id"]), now - sent[int(value["id"])]))
                    if value["model"] not in first_used:
                        first_used[value["model"]] = now
                        # A version replaced before this read is missed, which only lengthens a wait.
                        release = load_model(store)
                        entry_of[release.version] = release.entry
    learning = []
    for number, entry in enumerate((entry for page in store.pages() for entry in page), 1):
        used = [at for version, at in first_used.items() if entry_of.get(version, 0) >= number]
        if isinstance(entry, Answer) and entry.question in answered_at and used:
            learning.append(min(used) - answered_at[entry.question])
    scoring = [wait for number, wait in waits if number >= RATE * WARM_UP_SECONDS]
    print(f"Event to prediction, p50 and p99 of {len(scoring):,}: {_percentiles(scoring, 99)}")
    print(f"Answer to a model in use, p50 and p95 of {len(learning)}: {_percentiles(learning, 95)}")
    print(f"The replica fetched {len(first_used) / seconds:.1f} models a second")

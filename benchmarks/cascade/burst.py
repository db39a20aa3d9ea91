"""Bursts through the services on real Kafka and Redis, beside `simulate` on the same events.

Run: python -m benchmarks.cascade.burst. A slow mock endpoint gives GPT-4's recorded answers to banking77.
"""

import json
import time
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from kafka import KafkaConsumer, KafkaProducer

from benchmarks.cascade.runs import STREAMS, rows_of
from deploy.stack import Service, Stack
from labelsieve import Task
from labelsieve.evaluation.simulate import simulate
from tests.support.endpoint import Endpoint

BURST = 1000
TASK = """
name = "burst"
classes = {classes}
input.text = "text"
learner.encoder = "{encoder}"
routing.defer = "gpt-4"
budget = {{ labeller.total = 0, expert.total = 0 }}
simulation.examples_per_class = 0

[labellers.gpt-4]
url = "{url}"
model = "mock"
rate = "5000/day"
concurrency = {concurrency}
"""


def in_bursts(data, bootstrap):
    """Send each burst at once, when the one before has its predictions. Returns them in the rows' order."""
    found = {}
    consumer = KafkaConsumer("burst.predictions", bootstrap_servers=bootstrap, auto_offset_reset="earliest")
    with closing(consumer), closing(KafkaProducer(bootstrap_servers=bootstrap)) as producer:
        for start in range(0, len(data), BURST):
            texts, began = data.events.texts[start : start + BURST], time.monotonic()
            for number, text in enumerate(texts, start):
                producer.send("burst.events", json.dumps({"id": number, "text": text}).encode())
            while len(found) < start + len(texts):
                for records in consumer.poll(timeout_ms=500).values():
                    found |= {int(p["id"]): p for p in (json.loads(record.value) for record in records)}
            print(f"A burst of {len(texts):,} took {time.monotonic() - began:.0f} s", flush=True)
    return [found[number] for number in range(len(data))]


@click.command()
@click.option("--delay", default=1.0, help="The seconds that each call takes.")
@click.option("--concurrency", default=8)
@click.option("--seed", default=0)
def main(delay, concurrency, seed):
    stream = STREAMS["gpt-4"]
    data = rows_of(stream.dataset)
    data = data.take(np.random.default_rng(seed).permutation(len(data)))
    answers = [next(vote.label for vote in votes if vote.labeller == "gpt-4") for votes in data.answers]
    by_text = {text.strip(): answer for text, answer in zip(data.events.texts, answers, strict=True)}
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory()))
        endpoint = cleanup.enter_context(Endpoint(lambda event: by_text[event["text"].strip()]))
        endpoint.delay, path, classes = delay, folder / "task.toml", json.dumps(sorted(set(data.labels)))
        path.write_text(
            TASK.format(classes=classes, encoder=stream.encoder, url=endpoint.url, concurrency=concurrency)
        )
        task, stack = Task.load(path), cleanup.enter_context(Stack(folder))
        Service(folder, "topics", ["serve", "topics", "--task", path], stack.env).run()
        for name in ("learner", "llm-labeller"):
            cleanup.enter_context(Service(folder, name, ["serve", name, "--task", path], stack.env))
        found = in_bursts(data, stack.kafka.bootstrap)
    labels, missed = np.array([p["label"] for p in found]), sum(p.get("missed_call", False) for p in found)
    print(
        f"Kafka: {np.mean(labels == data.labels):.1%} right, {np.mean(labels == answers):.1%} agreed, "
        f"{len(endpoint.requests) / len(data):.1%} calls, {endpoint.most_at_once} at once, {missed} missed"
    )
    result = simulate(task, data)
    print(
        f"simulate: {result.stream_accuracy:.1%} right, {result.agreement:.1%} agreed, "
        f"{result.calls / len(data):.1%} calls"
    )


if __name__ == "__main__":
    main()

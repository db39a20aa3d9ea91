"""What scoring costs through each interface, beside the model alone.

python -m benchmarks.interfaces [--kinds text table nested images] [--spark]

Every figure is processor time: for a call with one event, and for each event of a large input. The model
alone is given events that are already parsed. The command's large input is counted without its start.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.hosts import command, desk_client, write_lines
from labelsieve import Loop, Predictor, SieveClassifier, Task
from labelsieve.core.batch import in_parts
from labelsieve.features.images import _colours_and_edges
from labelsieve.inputs.datasets import load_split
from tests.support.pictures import data_uri, stripes

LABELS, ROWS, IMAGES, CALLS, REQUEST_BYTES = 500, 20_000, 1500, 30, 400_000


def drawn(name):
    data = load_split(name, "train")
    rows = random.Random(0).choices(range(len(data)), k=LABELS + ROWS)
    records = ({k: v for k, v in data.events.records[row].items() if k != "id"} for row in rows)
    return list(records), [data.labels[row] for row in rows], data.events


def text():
    return *drawn("banking77")[:2], {"text": ["text"]}


def table():
    records, labels, events = drawn("adult")
    return records, labels, {"numeric": list(events.names), "categorical": list(events.categories)}


def nested():
    """The table's fields, two levels down."""
    records, labels, fields = table()
    deep = [
        {"person": {kind: {n: r.get(n) for n in names} for kind, names in fields.items()}} for r in records
    ]
    return deep, labels, {kind: [f"person.{kind}.{name}" for name in names] for kind, names in fields.items()}


def images():
    labels = random.Random(0).choices(["across", "down", "slanted"], k=LABELS + IMAGES)
    return (
        [{"scan": data_uri(stripes(label, n))} for n, label in enumerate(labels)],
        labels,
        {"image": "scan"},
    )


def seconds(work, times):
    """The least of several runs, the first of which warms up."""
    found = []
    for _ in range(times):
        _colours_and_edges.cache_clear()  # Every image is new in use.
        started = time.process_time()
        work()
        found.append(time.process_time() - started)
    return min(found)


def both(predict, one, many, rows):
    return seconds(partial(predict, one), CALLS), seconds(partial(predict, many), 2) / rows


async def over_http(state, records):
    """The client's work is counted too, except for encoding the requests."""
    size = min(1000, REQUEST_BYTES // len(json.dumps(records[0])))
    large = [json.dumps(records[start : start + size]) for start in range(0, len(records), size)]
    found = []
    async with desk_client(state, "predictor") as client:
        for bodies in (large[:1], [json.dumps(records[0])] * CALLS, large):
            _colours_and_edges.cache_clear()
            started = time.process_time()
            for body in bodies:
                reply = await client.post("/api/predict", data=body, raise_for_status=True)
                await reply.read()
            found.append(time.process_time() - started)
    return found[1] / CALLS, found[2] / len(records)


def measure(kind, folder, spark):
    records, labels, fields = kind()
    known, labels, records = records[:LABELS], labels[:LABELS], records[LABELS:]
    learner, rows = {"image_encoder": "pixels"} if "image" in fields else {}, len(records)
    frame = pd.DataFrame(records)
    with Loop(Task.from_dict({"name": "timed", "input": fields, "learner": learner}), folder) as loop:
        loop.add_examples(known, labels)
        loop.finish()
        predictor = Predictor(loop.trainer.release)

        def assess(events):
            return [predictor.assess(part) for part in in_parts(events)]

        yield "the model alone", both(assess, predictor.read(records[:1]), predictor.read(records), rows)
        yield "Loop.predict, dicts", both(loop.predict, records[:1], records, rows)
        yield "Loop.predict, frame", both(loop.predict, frame[:1], frame, rows)
        loop.maintenance.export_model(model := folder / "model.labelsieve")
    estimator = SieveClassifier(fields=fields, learner=learner).fit(pd.DataFrame(known), labels, trusted=True)
    yield "the estimator, frame", both(estimator.predict, frame[:1], frame, rows)
    yield "/api/predict", asyncio.run(over_http(folder, records))
    files = write_lines(folder / "one.jsonl", records[:1]), write_lines(folder / "many.jsonl", records)
    one, many = (command("predict", file, "--state", folder)[0] for file in files)
    yield "predict, JSON Lines", (one, (many - one) / rows)
    if spark:
        from benchmarks.backfill import on_spark

        frame.assign(id=np.arange(rows)).to_parquet(file := folder / "many.parquet")
        yield "Spark", (np.nan, on_spark(file, model, folder / "spark")[1] / rows)


def main():
    kinds = {kind.__name__: kind for kind in (text, table, nested, images)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--spark", action="store_true")
    options = parser.parse_args()
    for name in options.kinds:
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
            for way, (one, each) in measure(kinds[name], Path(folder), options.spark):
                print(f"{name:<8}{way:<22}{one * 1e3:8.2f} ms a call{each * 1e6:8.1f} µs a row", flush=True)


if __name__ == "__main__":
    main()

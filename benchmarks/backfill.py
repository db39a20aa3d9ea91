"""The rate and the memory of `labelsieve predict` on a folder of Parquet files, and the rate of Spark.

python -m benchmarks.backfill [--rows N ...] [--spark] [--set NAME]

A rate for each core is rows over the processor seconds of all processes, Java's included, so other work on
the machine changes it little. The command's time includes its start, and Spark's leaves out the cluster's.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import labelsieve
from benchmarks.estimator import as_frame
from labelsieve.inputs.datasets import load_split
from tests.support.spark import cluster

LABELS, FILES, CORES = 1000, 4, 2


def write_rows(folder, events, rows):
    """Rows that are drawn from the set with replacement, each with an id of its own."""
    table, rng = pa.Table.from_pandas(events), np.random.default_rng(0)
    folder.mkdir()
    for number, ids in enumerate(np.array_split(np.arange(rows), FILES)):
        part = table.take(rng.integers(len(table), size=len(ids))).append_column("id", pa.array(ids))
        pq.write_table(part, folder / f"{number}.parquet")


def clocks():
    """The time, and the processor seconds of this process and all that it started, ended or not."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return np.array([time.monotonic(), sum(sum(each.cpu_times()[:4]) for each in family)])


def predict(folder, model, output, workers):
    """The `clocks` that it took, and the memory in MB of the command and its workers as it ran."""
    command = ["predict", folder, "--model", model, "--output", output, "--workers", str(workers)]
    started, memory, own = clocks(), [], time.process_time()
    program = Path(sys.executable).with_name("labelsieve")
    process = psutil.Popen([program, *command], stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            memory.append(sum(each.memory_info().rss for each in [process, *process.children()]) / 1e6)
        time.sleep(0.2)
    assert process.returncode == 0
    return clocks() - started - [0, time.process_time() - own], memory


def on_spark(folder, model, output):
    with cluster(CORES) as spark:
        rows = spark.read.parquet(str(folder))
        labelsieve.spark.predict(rows.sample(0.02), model).write.parquet(f"{output}-warm")
        started, found = clocks(), labelsieve.spark.predict(rows, model)
        found.select("id", "label", "confidence", "sure", "unfamiliar").write.parquet(str(output))
        return clocks() - started


def rates(rows, taken):
    return f"{rows / taken[0]:,.0f} rows/s, {rows / taken[1]:,.0f} for each core"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    parser.add_argument("--workers", type=int, nargs="*", default=[CORES])
    parser.add_argument("--spark", action="store_true")
    parser.add_argument("--set", default="adult")
    options = parser.parse_args()
    data = load_split(options.set, "train")
    events, known = as_frame(data.events), np.random.default_rng(0).permutation(len(data))[:LABELS]
    with tempfile.TemporaryDirectory() as name:
        model, output = Path(name, "model.labelsieve"), Path(name, "out.parquet")
        labelsieve.SieveClassifier().fit(events.iloc[known], np.array(data.labels)[known]).export(model)
        for rows in options.rows:
            write_rows(folder := Path(name, str(rows)), events, rows)
            for workers in options.workers:
                taken, memory = predict(folder, model, output, workers)
                peaks = ", ".join(f"{part.max():.0f}" for part in np.array_split(memory, 5))
                print(f"{options.set}, {rows:,} rows, {workers} workers: {rates(rows, taken)}")
                print(f"Peak MB in each fifth of the time: {peaks}", flush=True)
            if options.spark:
                theirs = on_spark(folder, model, other := Path(name, f"spark-{rows}"))
                labels = pd.read_parquet(other).sort_values("id")["label"].to_numpy()
                same = np.mean(labels == pd.read_parquet(output)["label"].to_numpy())
                print(f"Spark: {rates(rows, theirs)}, {taken[1] / theirs[1]:.0%} of the command's")
                print(f"{same:.4%} of the labels are the same")


if __name__ == "__main__":
    main()

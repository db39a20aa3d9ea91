"""How the time and the memory of the commands and of the desk's pages grow with the ledger.

python -m benchmarks.growth [--answers 5000 50000] [--folder DIR]

The events are rows of adult, drawn with replacement, and a tenth of the answers are wrong.
"""

import argparse
import asyncio
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.hosts import command, desk_client, write_lines
from labelsieve.inputs.datasets import load_split

PAGES = ("overview", "queue/expert", "unfamiliar", "classes", "history", "labels?text=exec", "labels")


def rows(count):
    data, rng = load_split("adult", "train"), np.random.default_rng(0)
    classes = sorted(set(data.labels))
    for number, row in enumerate(rng.integers(len(data), size=count).tolist()):
        label = classes[classes.index(data.labels[row]) ^ (rng.random() < 0.1)]
        yield {**data.events.records[row], "id": f"row-{number}", "label": label}


def peak_megabytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith("VmHWM")).split()[1]) / 1e3


def pages(state):
    """The processor seconds of each page's second load, and the desk's peak MB so far."""

    async def visit():
        found = {}
        async with desk_client(state, "expert") as client:
            for page in PAGES:
                for _ in range(2):
                    started = time.process_time()
                    assert (await client.get(f"/{page}", allow_redirects=False)).status == 200
                found[f"/{page}"] = time.process_time() - started, peak_megabytes()
        return found

    return asyncio.run(visit())


def measure(folder, count):
    folder.mkdir(parents=True)
    file, state = write_lines(folder / "labels.jsonl", rows(count)), ("--state", folder / "state")
    yield "import", command("import", file, "--labeller", "agency", *state)
    # The ledger has these labels, so this reads and checks them but fits nothing, as an import on Kafka does.
    yield "import again", command("import", file, "--labeller", "agency", *state)
    yield "status", command("status", *state)
    for kind in ("jsonl", "csv", "parquet"):
        yield f"export {kind}", command("export", folder / f"out.{kind}", *state)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as desk:
        yield from desk.submit(pages, state[1]).result().items()
    yield "erase", command("erase", "--where", "id=row-7", *state)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--answers", type=int, nargs="+", default=[5000, 50_000])
    parser.add_argument("--folder", type=Path, help="Keep the files and the states here.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for count in options.answers:
            for what, (seconds, megabytes) in measure((options.folder or Path(name)) / str(count), count):
                print(f"{count:>9,} answers  {what:<20}{seconds:8.3f} s{megabytes:6.0f} MB", flush=True)


if __name__ == "__main__":
    main()

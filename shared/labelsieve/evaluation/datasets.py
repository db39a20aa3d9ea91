"""Public datasets by name. docs/inputs.md gives their credits and licences."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from labelsieve.errors import InputError
from labelsieve.evaluation.sources import SOURCES, fetch
from labelsieve.inputs.fields import Fields
from labelsieve.inputs.files import load_file
from labelsieve.inputs.labelled import Labelled
from labelsieve.task import Input

DATASETS = ("digits", *SOURCES)

_DIGITS_TEST_ROWS = 450
_SUFFIXES = (".csv.gz", ".jsonl.gz")


@dataclass(frozen=True, slots=True)
class Dataset:
    train: Labelled
    test: Labelled | None


def load_dataset(name: str) -> Dataset:
    """A dataset from the folder LABELSIEVE_DATA if it is there, and otherwise from its official source."""
    folder = os.environ.get("LABELSIEVE_DATA")
    if folder and (found := _from_folder(Path(folder), name)):
        return found
    if name == "digits":
        return _digits()
    if folder and not Path(folder).is_dir():
        raise InputError(f"LABELSIEVE_DATA names {folder}, which is not a folder")
    if name not in SOURCES:
        raise InputError(
            f"there is no dataset called {name!r}. "
            f"Name a file, one of {', '.join(DATASETS)}, or a set in the folder LABELSIEVE_DATA"
        )
    cached = _cache() / name
    if not cached.exists():
        fetch(name, cached)
    if found := _from_folder(cached, name):
        return found
    raise InputError(f"{cached} has lost its files. Delete it to download {name} again")


def _cache() -> Path:
    if chosen := os.environ.get("LABELSIEVE_CACHE"):
        return Path(chosen)
    usual = {"darwin": "Library/Caches", "win32": "AppData/Local"}.get(sys.platform, ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / usual) / "labelsieve"


def _from_folder(folder: Path, name: str) -> Dataset | None:
    def part(stem: str) -> Labelled | None:
        for path in (folder / f"{stem}{suffix}" for suffix in _SUFFIXES):
            if path.is_file():
                rows = load_file(path, Fields(Input()))
                return _without_headers(rows) if name == "20newsgroups" else rows
        return None

    train = part(f"{name}-train") or part(name)
    return Dataset(train, part(f"{name}-test")) if train else None


def _without_headers(posts: Labelled) -> Labelled:
    """A post's headers name its poster and often its newsgroup, which gives the class away."""
    records = [{**record, "text": record["text"].partition("\n\n")[2]} for record in posts.events.records]
    return Labelled(Fields(Input()).batch(records, posts.events.ids), posts.labels, posts.answers)


def _digits() -> Dataset:
    from sklearn.datasets import load_digits  # Slow to import, and needed only here.

    pixels, digits = load_digits(return_X_y=True)
    names = [f"f{index}" for index in range(pixels.shape[1])]
    records = [dict(zip(names, row, strict=True)) for row in pixels.tolist()]
    events = Fields(Input()).batch(records, [str(row + 1) for row in range(len(records))])
    whole = Labelled(events, [str(digit) for digit in digits], [()] * len(records))
    order = np.random.default_rng(0).permutation(len(whole))
    return Dataset(whole.take(order[_DIGITS_TEST_ROWS:]), whole.take(order[:_DIGITS_TEST_ROWS]))

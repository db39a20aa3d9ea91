"""Public datasets by name. docs/reference/datasets.md gives their credits and licences."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from labelsieve.core.cache import cache_folder
from labelsieve.core.errors import InputError
from labelsieve.core.image_files import holds_images
from labelsieve.inputs.datasets.downloads import SOURCES, fetch
from labelsieve.inputs.files import load_file
from labelsieve.inputs.images import IMAGE, is_inline
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.schema import Schema
from labelsieve.inputs.survey import infer_file
from labelsieve.task import Input

Split = Literal["train", "test"]

DATASETS = ("digits", *SOURCES)

_DIGITS_TEST_ROWS = 450
_SUFFIXES = (".csv.gz", ".jsonl.gz")


def load_split(name: str, split: Split) -> Labelled | None:
    """A dataset's training or test rows, or None if it has no test split.

    Its events follow the default rules for fields, so that any task can read them. A set of images has
    them in the field `image`.
    """
    if (folder := _folder(name)) is None:
        return _digits(split)
    if (path := _file(folder, name, split)) is None:
        return None
    try:
        rows = load_file(path, Schema(Input()))
    except InputError:
        # A column such as 1, 2 and "more" needs inference. Both splits take the training rows' result.
        schema, _ = infer_file(_file(folder, name, "train") or path, Input())
        rows = load_file(path, Schema(schema.input))
        rows = replace(rows, events=Schema(Input()).batch(rows.events.records, rows.events.ids))
    if is_inline(rows.events.records[0].get(IMAGE)):
        return load_file(path, Schema(Input(image=IMAGE)))
    return _without_headers(rows) if name == "20newsgroups" else rows


def split_files(name: str) -> tuple[Path, Path | None] | None:
    """A dataset's training and test files, or None if loading it takes more than reading them."""
    folder = None if name == "20newsgroups" else _folder(name)
    train = _file(folder, name, "train") if folder else None
    return (train, _file(folder, name, "test")) if folder and train else None


def _folder(name: str) -> Path | None:
    """The folder of a dataset's files, after downloading them if need be. None for scikit-learn's digits."""
    folder = os.environ.get("LABELSIEVE_DATA")
    if folder and _file(Path(folder), name, "train"):
        return Path(folder)
    if name == "digits":
        return None
    if folder and not Path(folder).is_dir():
        raise InputError(f"LABELSIEVE_DATA names {folder}, which is not a folder")
    if name not in SOURCES:
        raise InputError(
            f"there is no dataset called {name!r}. "
            f"Name a file, one of {', '.join(DATASETS)}, or a set in the folder LABELSIEVE_DATA"
        )
    cached = cache_folder() / name
    if not cached.exists():
        fetch(name, cached)
    if _file(cached, name, "train"):
        return cached
    raise InputError(f"{cached} has lost its files. Delete it to download {name} again")


def _file(folder: Path, name: str, split: Split) -> Path | None:
    stems = (f"{name}-train", name) if split == "train" else (f"{name}-test",)
    paths = (folder / f"{stem}{suffix}" for stem in stems for suffix in _SUFFIXES)
    return next(filter(Path.is_file, paths), None)


def _without_headers(posts: Labelled) -> Labelled:
    """The posts without their headers, which name the poster and often give the newsgroup away."""
    records = [{**record, "text": record["text"].partition("\n\n")[2]} for record in posts.events.records]
    return Labelled(Schema(Input()).batch(records, posts.events.ids), posts.labels, posts.answers)


def _digits(split: Split) -> Labelled:
    from sklearn.datasets import load_digits  # Slow to import, and needed only here.

    pixels, digits = load_digits(return_X_y=True)
    names = [f"f{index}" for index in range(pixels.shape[1])]
    records = [dict(zip(names, row, strict=True)) for row in pixels.tolist()]
    events = Schema(Input()).batch(records, [str(row + 1) for row in range(len(records))])
    whole = Labelled(events, [str(digit) for digit in digits], [()] * len(records))
    order = np.random.default_rng(0).permutation(len(whole))
    return whole.take(order[_DIGITS_TEST_ROWS:] if split == "train" else order[:_DIGITS_TEST_ROWS])


def is_dataset(source: str) -> bool:
    """Whether a source is the bare name of a dataset, and not a file or a folder of images."""
    return source == Path(source).stem and not Path(source).is_file() and not holds_images(Path(source))


def load_rows(source: str, fields: Schema) -> Labelled:
    """All of a file, or a dataset's training rows if `source` is a bare name."""
    rows = load_split(source, "train") if is_dataset(source) else load_file(Path(source), fields)
    assert rows is not None
    return rows

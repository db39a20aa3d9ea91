"""A model as it is stored: a JSON header and plain arrays in an .npz archive, its large parts in others."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import numpy as np

from labelsieve.assurance.policy import Policy
from labelsieve.core.batch import Arrays
from labelsieve.core.entries import Example
from labelsieve.core.errors import ModelError, TaskError
from labelsieve.core.messages import Question
from labelsieve.inputs.schema import Schema
from labelsieve.learners import learner_type
from labelsieve.ledger.format import FORMAT
from labelsieve.ledger.store import Store, stored_task
from labelsieve.serving.parts import PREFIX, Parts, archive, unarchive
from labelsieve.serving.release import Release

_HEADER = "__header__"


class _Header(msgspec.Struct):
    format: int
    learner: str
    version: int
    entry: int
    made_at: float
    features: frozenset[str]
    settings: dict[str, Any]
    policy: Policy = Policy()
    parts: dict[str, str] = {}
    """The digest of each part that is stored by itself."""
    schema: str = ""
    top_classes: int = 0
    """Formats 1 and 2 kept these two only in the stored task."""
    explain: int = 0
    audited: dict[str, tuple[str, float]] = {}


class StoredRelease:
    """Follows the release in a store, and fetches only the parts of it that have changed."""

    def __init__(self) -> None:
        self.release: Release | None = None
        self._parts, self._version = Parts(), 0

    def refresh(self, store: Store) -> None:
        if (version := store.number("model_version")) != self._version:
            self.release, self._version = load_model(store, self._parts), version


class ReleaseWriter:
    """Numbers a trainer's releases and stores them. It writes only the parts that have changed."""

    def __init__(self, store: Store, first_version: int = 0) -> None:
        self._store, self._parts = store, Parts()
        self._written, self._version = store.number("model_version"), first_version

    def next_version(self) -> int:
        self._version = max(self._version, self._store.number("model_version")) + 1
        return self._version

    def stored(self) -> Release | None:
        """The release that an earlier trainer left, if it can be read."""
        with suppress(ModelError):
            return load_model(self._store)
        return None

    def write(self, release: Release | None, *, whole: bool = False) -> None:
        """Replace the stored release in one write. None leaves no model, as when its last label is undone."""
        if self._written == (release.version if release else 0) and not whole:
            return
        # The store is asked, as a damaged header would not list parts that an erasure must delete.
        before = [PREFIX + name for name in self._parts.digests] or self._store.names(PREFIX)
        if whole or release is None:
            self._parts = Parts()
        values = {"model": b""}
        if release:
            settings, arrays = release.model.dump()
            rest, values = self._parts.split(arrays)
            values["model"] = _pack(release, settings, rest, self._parts.digests)
        values |= {name: b"" for name in before if name.removeprefix(PREFIX) not in self._parts.digests}
        # Having no model gets a version too, so that scorers notice.
        if release or self._store.get("model"):
            version = release.version if release else self.next_version()
            self._store.put(values | {"model_version": b"%d" % version})
        self._written = release.version if release else 0


def pack(release: Release) -> bytes:
    """Serialise a whole release as one value, as kept models are stored."""
    return _pack(release, *release.model.dump(), {})


def unpack(packed: bytes, store: Store) -> Release:
    """The release that `pack` wrote to this store."""
    with _reading():
        return _release(*_open(packed), store)


def unpack_alone(packed: bytes) -> Release:
    """The release that `pack` wrote, which needs no store. It raises whatever a damaged one causes."""
    return _release(*_open(packed), None)


def load_model(store: Store, parts: Parts | None = None) -> Release | None:
    """Read the stored release. `parts` remembers the last one read, so that only changes are fetched."""
    parts, tried = parts or Parts(), None
    # The trainer may replace the model between two reads. The digests show it, and the new one is read.
    while packed := store.get("model"):
        with _reading():
            if packed == tried:
                raise ValueError("a part of it is missing or damaged")
            header, arrays = _open(tried := packed)
            if (fetched := parts.fetch(store, header.parts)) is not None:
                return _release(header, {**arrays, **fetched}, store)
    return None


def known_numbers(store: Store) -> frozenset[str]:
    """The features that the stored model knows as numbers. There are none if it cannot be read."""
    with suppress(ModelError), _reading():
        if (packed := store.get("model")) and (schema := _open(packed)[0].schema):
            return Schema.from_json(schema.encode()).numbers
    return frozenset()


def _pack(release: Release, settings: dict[str, Any], arrays: Arrays, parts: dict[str, str]) -> bytes:
    about = release.learner, release.version, release.entry, release.made_at, release.features
    reading = release.schema.to_json().decode(), release.top_classes, release.explain, dict(release.audited)
    header = msgspec.json.encode(_Header(FORMAT, *about, settings, release.policy, parts, *reading))
    return archive({**arrays, _HEADER: np.frombuffer(header, np.uint8)})


def _open(packed: bytes) -> tuple[_Header, Arrays]:
    arrays = unarchive(packed)
    header = msgspec.json.decode(arrays.pop(_HEADER).tobytes(), type=_Header)
    if header.format > FORMAT:
        raise ValueError(f"it has format {header.format}, and this release reads up to {FORMAT}")
    return header, arrays


def _release(header: _Header, arrays: Arrays, store: Store | None) -> Release:
    if header.format == 1 and header.learner != "paper":
        from labelsieve.serving.format_1 import committee_model

        model = committee_model(header.learner, header.settings, arrays)
    else:
        model = learner_type(header.learner).model_type.load(header.settings, arrays)
    if header.schema or store is None:
        schema, top_classes = Schema.from_json(header.schema.encode()), header.top_classes
    else:
        task = stored_task(store)
        schema, top_classes = Schema(task.input), task.routing.top_classes
        # The ledger's first events show which fields this model knows as numbers.
        first = [entry.event for entry in store.read(0) if isinstance(entry, Example | Question)]
        schema = schema.learned(schema.of_events(first))
    about = header.learner, header.version, header.entry, header.made_at
    extras = top_classes, header.explain, header.audited
    return Release(model, *about, schema, header.features, header.policy, *extras)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, EOFError, OSError, zipfile.BadZipFile, TaskError) as error:
        raise ModelError(
            f"the stored model cannot be read ({error}); `labelsieve rebuild` makes a new one"
        ) from error

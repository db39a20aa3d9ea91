"""A file that is checked once and then streamed, with only a few bytes of each row kept in memory."""

import difflib
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from labelsieve.core.batch import Batch, LazyRecords, Record
from labelsieve.core.errors import InputError
from labelsieve.core.messages import Event, Vote
from labelsieve.core.spool import Spool
from labelsieve.core.values import MISSING
from labelsieve.inputs.files import Source, load_file, read_file
from labelsieve.inputs.labelled import Labelled, join_labelled
from labelsieve.inputs.schema import Schema

_STRAY_ROWS, _USUAL_ROWS = 2, 10
_SHOWN = 5


class IndexedFile:
    """A file with the `labels`, `answers` and `take` of a Labelled, whose events stay on disk."""

    def __init__(self, path: Source, fields: Schema) -> None:
        """Read the whole file once, so that a bad row is reported before any work starts."""
        self.path, self._fields = path, fields
        self.labels: list[str | None] = []
        self.answers: list[tuple[Vote, ...]] = []
        self.features: set[str] = set()
        self.has_text = False
        hashes = array("q")
        for chunk in read_file(path, fields):
            if not self.labels:
                self.first = chunk.events.take([0])
            self.labels += chunk.labels
            self.answers += chunk.answers
            self.features |= chunk.events.features
            self.has_text = self.has_text or any(map(str.strip, chunk.events.texts or ()))
            hashes.extend(map(hash, chunk.events.ids))
        if self.features == {"text"} and not self.has_text:
            raise InputError(f"{path}: {', '.join(map(repr, fields.text))} is empty in every row")
        self._ids = np.frombuffer(hashes, np.int64)
        ordered = np.sort(self._ids)
        self._repeats = ordered[1:][ordered[1:] == ordered[:-1]]
        self._keys = np.zeros(len(self) if len(self._repeats) else 0, np.int64)

    def __len__(self) -> int:
        return len(self.labels)

    def load(self) -> Labelled:
        """The whole file. Of images, only the small copies that models read are held in memory."""
        if not self._fields.image:
            return load_file(self.path, self._fields)
        records, parts = Spool(Record), []
        for chunk in read_file(self.path, self._fields):
            records.extend(chunk.events.records)
            parts.append(replace(chunk, events=replace(chunk.events, records=[{}] * len(chunk))))
        whole = join_labelled(parts)
        spooled = LazyRecords(records.__getitem__, range(len(records)))
        return replace(whole, events=replace(whole.events, records=spooled))

    def take(self, rows: Sequence[int]) -> Labelled:
        """Read these rows, whose numbers must be in rising order."""
        parts, start, wanted = [], 0, np.array(rows, dtype=np.intp)
        for chunk in read_file(self.path, self._fields) if rows else ():
            parts.append(chunk.take(wanted[(start <= wanted) & (wanted < start + len(chunk))] - start))
            if (start := start + len(chunk)) > rows[-1]:
                break
        return join_labelled(parts)

    def chunks(self) -> Iterator[Batch]:
        """The file's events in order. Raises an InputError if the file has changed since it was checked."""
        start = 0
        for chunk in read_file(self.path, self._fields):
            events, ids = chunk.events, self._ids[start : start + len(chunk)]
            if ids.tolist() != list(map(hash, events.ids)):
                break
            for row in self._repeated(ids).tolist():
                self._keys[start + row] = hash(Event(events.ids[row], events.records[row]).key)
            start += len(chunk)
            yield events
        else:
            if start == len(self):
                return
        raise InputError(f"{self.path} changed while it was in use; run the command again")

    def row_of(self, event: Event) -> int:
        """The row of an event that `chunks` has given. Rows that share an id are told apart by content."""
        rows = np.flatnonzero(self._ids == hash(event.id))
        return int(rows[(self._keys[rows] == hash(event.key)).argmax() if len(rows) > 1 else 0])

    def warnings(self) -> Iterator[str]:
        """Messages about repeated ids, and about labels that look like mistakes."""
        if len(self._repeats):
            example = self.take([int((self._ids == self._repeats[0]).argmax())]).events.ids[0]
            yield (
                f"{len(self._repeats):,} rows repeat an earlier row's id, such as {example[:40]!r}. "
                "They are kept, so ids will repeat in predictions and exports"
            )
        counts = Counter(filter(None, self.labels))
        for label in counts:
            if label.lower() in MISSING:
                yield f"{label!r} is a class. If it means no label, empty its {counts[label]:,} cells"
        usual = [label for label, count in counts.items() if count >= _USUAL_ROWS]
        strays = [label for label, count in counts.items() if count <= _STRAY_ROWS]
        for label in strays[:_SHOWN] if len(strays) <= len(usual) else ():
            like = "".join(f" Is it {name!r}?" for name in difflib.get_close_matches(label, usual, n=1))
            where = f"row {self.labels.index(label) + 1:,}" + " and one more" * (counts[label] > 1)
            yield f"the label {label!r} is only in {where}, and is a class of its own.{like}"

    def _repeated(self, ids: np.ndarray) -> np.ndarray:
        if not len(self._repeats):
            return np.empty(0, np.intp)
        places = np.searchsorted(self._repeats, ids).clip(max=len(self._repeats) - 1)
        return np.flatnonzero(self._repeats[places] == ids)

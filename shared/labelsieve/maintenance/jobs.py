"""Maintenance jobs: importing labels, excluding labellers, changing classes, pinning and erasing."""

import copy
import getpass
import logging
import os
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, Self, get_args

import msgspec
from msgspec import Struct, structs

from labelsieve.assurance.estimates import Estimate
from labelsieve.core.classes import Classes, fold_label, tidy
from labelsieve.core.entries import Action, Amendment, Change, Example
from labelsieve.core.errors import InputError, ModelError
from labelsieve.core.messages import MAX_NAME, Event
from labelsieve.core.progress import step, tracked
from labelsieve.core.spool import Spool
from labelsieve.inputs.frames import Records
from labelsieve.inputs.schema import Schema
from labelsieve.ledger.change_checks import check_change, listed
from labelsieve.ledger.changes import Changes
from labelsieve.ledger.erasure import Matcher, condition_for
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import all_histories, read_histories, read_index
from labelsieve.ledger.lookup import EventIndex
from labelsieve.ledger.store import PAGE, Store
from labelsieve.ledger.task_classes import known_classes
from labelsieve.maintenance.given import Given, check_classes, given_in_file, given_in_records
from labelsieve.maintenance.source_files import match_files
from labelsieve.reporting.change_log import ChangeKind, ChangeLog, LoggedChange
from labelsieve.reporting.status import LabellerStatus, Status, read_status
from labelsieve.serving.exported_model import Manifest, ModelFile
from labelsieve.serving.storage import known_numbers, load_model
from labelsieve.task import Task
from labelsieve.training.kept_models import KeptModel, kept_models
from labelsieve.training.labels import class_sizes
from labelsieve.training.purge import Erasure, Remaining, receipts
from labelsieve.training.report import read_report

Send = Callable[[Iterable[Amendment]], Iterable[None]]
"""Sends amendments to the trainer, and yields once for each when the ledger has it."""
Progress = Callable[[int, int], object]
"""Called with the number of labels recorded so far, and the total."""

BYTES_AT_A_TIME = 500_000

log = logging.getLogger(__name__)


class Imported(Struct, frozen=True):
    """The counts that an import returns."""

    new: int
    held: int
    """Labels that the ledger already had."""
    unlabelled: int
    """Rows with no label, which are left out."""
    unknown: dict[str, int]
    """Labels that name no class. They are kept, and count once there is such a class."""
    erased: int = 0
    """Rows whose events were erased, which are left out."""
    to_add: dict[str, str] = {}
    """For each unknown label, the class to add. A class that was renamed returns under its latest name."""
    accuracy_fell: tuple[Estimate, Estimate] | None = None
    """The model's accuracy before and after, if the trainer has already reported a clear fall."""


class LabellerSummary(LabellerStatus, frozen=True):
    excluded: bool = False


class Maintenance:
    """The maintenance jobs of one task. A method that changes it returns once the ledger has the change."""

    def __init__(
        self,
        task: Task,
        store: Store,
        send: Send,
        status: Callable[[], Status] | None = None,
        numbers: Callable[[], frozenset[str]] | None = None,
    ) -> None:
        """A caller that holds the trainer passes its `status` and known `numbers`, as the store's may lag."""
        self.task, self._store, self._send = task, store, send
        self._status = status or (lambda: read_status(task, store))
        self._numbers = numbers or (lambda: known_numbers(store))
        self.by = _present_user()
        """The name under which changes are recorded."""

    def acting_as(self, name: str) -> Self:
        """The same jobs, whose changes are recorded under this name in place of your own."""
        if not name.strip() or len(name) > MAX_NAME:
            raise InputError(f"the name of whoever makes a change needs 1 to {MAX_NAME} characters")
        other = copy.copy(self)
        other.by = name
        return other

    def history(self, *, by: str | None = None, kind: ChangeKind | None = None) -> list[LoggedChange]:
        """Who changed what, newest first: imports, classes, exclusions, pins, erasures and corrections."""
        if kind not in (None, *get_args(ChangeKind)):
            raise InputError(f"{kind!r} is no kind of change; choose from {listed(get_args(ChangeKind))}")
        changes = ChangeLog(self.task, self._store.counters())
        starts = range(0, length := self._store.length(), PAGE)
        for after in tracked("Reading the ledger", starts, lambda _: PAGE, length):
            changes.read(self._store, after)
        return changes.newest_first(by=by, kind=kind)

    def import_labels(
        self,
        records: Records,
        labels: Iterable[str | int | None],
        *,
        labeller: str,
        trusted: bool = False,
    ) -> Imported:
        """Record existing labels as this labeller's answers, without spending any budget."""
        return self._import(given_in_records(records, labels, self._schema(), labeller), trusted)

    def import_file(
        self,
        path: str | Path,
        *,
        labeller: str | None = None,
        columns: Sequence[str] = (),
        trusted: bool = False,
        progress: Progress | None = None,
    ) -> Imported:
        """Import a file's labels. With several label `columns`, each column is a labeller of that name."""
        return self._import(given_in_file(Path(path), self._schema(), columns, labeller), trusted, progress)

    def labellers(self) -> list[LabellerSummary]:
        """Everyone who has answered, busiest first."""
        found, excluded = {one.name: one for one in self._status().labellers()}, self._changes().excluded
        found |= {name: LabellerStatus(name, 0, 0) for name in excluded if name not in found}
        return [
            LabellerSummary(**structs.asdict(one), excluded=name in excluded) for name, one in found.items()
        ]

    def exclude(self, labeller: str) -> None:
        """Stop learning from this labeller's answers, including any that arrive later."""
        if labeller in self.task.labellers:
            raise InputError(f"{labeller!r} would still be called and paid; first take it out of [labellers]")
        if not self._labeller(labeller).excluded:
            self._change("exclude", labeller)

    def include(self, labeller: str) -> None:
        """Learn again from a labeller who was excluded."""
        if self._labeller(labeller).excluded:
            self._change("include", labeller)

    def classes(self) -> dict[str, int]:
        """Each class, and how many events have it as their best label."""
        return class_sizes(self._classes(), self._store)

    def add_class(self, name: str) -> None:
        """Add a class. One that was removed comes back with its labels."""
        if self._classes().find(name) != tidy(name):
            self._change("add", into=(tidy(name),))

    def rename_class(self, old: str, new: str) -> None:
        """Give a class another name. Its labels follow it."""
        self._change("rename", self._class(old), (tidy(new),))

    def merge_classes(self, name: str, into: str) -> None:
        """Make the class `name` part of the class `into`, with all its labels. This cannot be undone."""
        self._change("merge", self._class(name), (self._class(into),))

    def remove_class(self, name: str) -> None:
        """Remove a class, and set its labels aside."""
        self._change("remove", self._class(name))

    def split_class(self, old: str, into: Sequence[str]) -> None:
        """Replace a class by several, one of which may keep its name, and ask again about a few events."""
        old, names = self._class(old), Classes(() if isinstance(into, str) else into)
        others = tuple(name for name in names.names if name != names.find(old))
        self._change("split", old, (old, *others) if names.find(old) else others)

    def dismiss(self, events: Sequence[Event], *, by: str) -> None:
        """Stop showing these unfamiliar events, and groups like them. They get no label."""
        self.acting_as(by)._change("dismiss", by, tuple(event.key for event in events))

    def models(self) -> list[KeptModel]:
        """The kept models, oldest first."""
        return kept_models(self._store)

    def pinned(self) -> int | None:
        """The version of the kept model that is served in place of the latest."""
        version = self._changes().pinned
        return version if any(model.version == version for model in self.models()) else None

    def pin(self, version: int) -> None:
        """Serve a kept model in place of the latest, while learning goes on."""
        models = {model.version: model for model in self.models()}
        if version not in models:
            raise InputError(f"no model {version} is kept; the kept ones are: {listed(map(str, models))}")
        self._change("pin", version=version, entry=models[version].entry)

    def unpin(self) -> None:
        """Serve the latest model again."""
        if self._changes().pinned is not None:
            self._change("unpin")

    def export_model(self, path: str | Path) -> Manifest:
        """Write the served model as one file, which `Predictor` loads anywhere. Returns its description."""
        self._status()  # A `Loop` stores its latest model when it is asked for its status.
        if (release := load_model(self._store)) is None:
            raise ModelError("there is no model yet, as nothing has been labelled")
        exported = ModelFile.of(release, self.task)
        exported.save(Path(path))
        return exported.manifest

    def erase(self, path: str, value: object) -> Erasure:
        """Erase, for good, every event that has this value at this path, and all that was learned from it."""
        matcher = Matcher(condition := condition_for(path, value), Schema(self.task.input))
        unreadable = match_files(self._store, self.task.input, matcher)
        found = self._erase(
            Amendment(uuid.uuid4().hex, erase=condition, keys=(*matcher.keys,), contents=(*matcher.contents,))
        )
        path_found = found.path_found or matcher.path_found
        return structs.replace(found, path_found=path_found, remaining=tuple(unreadable))

    def count_matches(self, path: str, value: object) -> int:
        """How many of the ledger's events `erase` would erase."""
        matcher = Matcher(condition_for(path, value), Schema(self.task.input))
        return sum(matcher.take_held(history) for page in all_histories(self._store) for history in page)

    def expire_topics(self) -> list[Remaining]:
        """Give a retention to the topics that keep events for ever. An embedded task has no topics."""
        return []

    def _erase(self, amendment: Amendment) -> Erasure:
        with step("Erasing, and fitting the model again"):
            list(self._send([structs.replace(amendment, by=self.by)]))
        # The receipt is missing only if the store was lost just after the erasure.
        receipt = receipts(self._store).get(amendment.id, Erasure(len(amendment.keys), path_found=True))
        if receipt.uncertain:
            log.warning("Not erased: %d events whose number was stored rounded may match", receipt.uncertain)
        return receipt

    def _import(self, given: Iterable[Given], trusted: bool, progress: Progress | None = None) -> Imported:
        # Every row is checked before any is recorded. Meanwhile they wait in spools, and not in memory.
        index = read_index(self.task, self._store)
        rows, said, erased, unlabelled = Spool(Given), Counter[str](), 0, 0
        for row in tracked("Checking rows", given, lambda _: 1):
            if row.event in index.erased:
                erased += 1
            elif row.votes:
                rows.append(row)
                said.update(vote.label for vote in row.votes)
            else:
                unlabelled += 1
        classes = self._classes()
        first_classes = not classes.names
        if trusted or first_classes:
            check_classes([name for name in said if not classes.match(name)], said.total())
            for name in said:
                classes.add(classes.match(name) or name)
        found = {name: classes.match(name) for name in said}
        labels, latest = _labels_of(rows, index, found, trusted)
        parts, sizes, labellers = Spool(tuple[Example, ...]), [], dict[str, None]()
        for part in self._in_parts(labels, latest):
            parts.append(part)
            sizes.append(len(part))
            labellers |= dict.fromkeys(label.labeller for label in part)
        total, held = sum(sizes), len(latest) - sum(sizes)
        del rows, labels, latest  # The fit that follows needs the memory.
        before = self._accuracy()
        if first_classes and not trusted:
            self._change("add", into=classes.names)
        if parts:
            # The record goes first, so that an import which is cut short leaves no label unaccounted for.
            record = self._new_change("import", listed(labellers), count=total, trusted=trusted)
            rest = (Amendment(uuid.uuid4().hex, labels=p, keep_model=not n) for n, p in enumerate(parts))
            with step("Recording labels", total) as recording:
                sent = self._send(chain([Amendment(record.id, record)], rest))
                for _, recording.done in zip(sent, accumulate(sizes, initial=0), strict=True):
                    if progress and recording.done:
                        progress(recording.done, total)
        unknown = {name: count for name, count in said.most_common() if not found[name]}
        to_add = dict(zip(unknown, map(self._changes().present_name, unknown), strict=True))
        after = self._accuracy()
        fell = (before, after) if before and after and after.high < before.low else None
        return Imported(total, held, unlabelled, unknown, erased, to_add, fell)

    def _accuracy(self) -> Estimate | None:
        return report.today if (report := read_report(self._store)) else None

    def _in_parts(
        self, labels: Spool[tuple[str, Example]], latest: Sequence[int]
    ) -> Iterator[tuple[Example, ...]]:
        """Those of the `latest` labels that the ledger lacks, in parts that each fit in one Kafka record."""
        part: list[Example] = []
        classes, changes, size = self._classes(), self._changes(), 0

        def meaning(label: str) -> str:
            return fold_label(classes.find(label) or changes.present_name(label))

        for page in tracked(
            "Comparing labels with the ledger", labels.blocks(PAGE, latest), len, len(latest)
        ):
            held = {history.key: history for history in read_histories(self._store, dict(page))}
            for label in (label for key, label in page if not _already_said(held[key], label, meaning)):
                part.append(label)
                if (size := size + len(msgspec.json.encode(label))) >= BYTES_AT_A_TIME:
                    yield tuple(part)
                    part, size = [], 0
        if part:
            yield tuple(part)

    def _new_change(self, action: Action, name: str, into: tuple[str, ...] = (), **details: Any) -> Change:
        return Change(uuid.uuid4().hex, action, self._store.now(), name, into, by=self.by, **details)

    def _change(self, action: Action, name: str = "", into: tuple[str, ...] = (), **pin: Any) -> None:
        change = self._new_change(action, name, into, **pin)
        check_change(change, self._classes(), self._changes())
        with step("Applying the change"):
            list(self._send([Amendment(change.id, change, keep_model=action in ("exclude", "include"))]))
        if refusal := self._changes().refusals.get(change.id):
            raise InputError(refusal)

    def _schema(self) -> Schema:
        return Schema(self.task.input, self._numbers())

    def _changes(self) -> Changes:
        return Changes(self._store.counters())

    def _classes(self) -> Classes:
        return known_classes(self.task, self._store.counters())

    def _labeller(self, name: str) -> LabellerSummary:
        known = {labeller.name: labeller for labeller in self.labellers()}
        if name not in known:
            raise InputError(f"nobody called {name!r} has answered; the labellers are: {listed(known)}")
        return known[name]

    def _class(self, name: str) -> str:
        """The name as the task spells it. A former name is left as it is, for `check_change` to refuse."""
        classes = self._classes()
        if (found := classes.find(name)) is None:
            raise InputError(f"{name!r} is not a class; the classes are: {listed(classes.names)}")
        return found if fold_label(found) == fold_label(name) else name


def _present_user() -> str:
    """LABELSIEVE_USER, or else the name of this process's account."""
    try:
        return (os.environ.get("LABELSIEVE_USER", "").strip() or getpass.getuser())[:MAX_NAME]
    except (KeyError, OSError):
        # A container may run under a number that has no name.
        return f"uid {os.getuid()}"


def _labels_of(
    rows: Spool[Given], index: EventIndex, classes: Mapping[str, str | None], trusted: bool
) -> tuple[Spool[tuple[str, Example]], list[int]]:
    """Each label with its event's key, and the place of each labeller's last label for each event."""
    labels, latest = Spool(tuple[str, Example]), dict[str, int]()
    for page in tracked("Looking up events", rows.blocks(PAGE), len, len(rows)):
        for row, history in zip(page, index.find([row.event for row in page]), strict=True):
            if trusted and len({classes[vote.label] for vote in row.votes}) > 1:
                raise InputError(f"the labels of row {row.id} disagree, so they cannot all be trusted")
            for vote in row.votes:
                latest[f"{history.key} {vote.labeller}"], name = (
                    len(labels),
                    classes[vote.label] or vote.label,
                )
                label = Example("", row.event, name, "example" if trusted else "import", 0, vote.labeller)
                labels.append((history.key, label))
    return labels, list(latest.values())


def _already_said(history: History, label: Example, meaning: Callable[[str], str]) -> bool:
    """Whether the label's labeller has already given it to this event, under any of the class's names."""
    said, name = meaning(label.label), label.labeller
    if imports := [old for old in history.imports if old.labeller == name]:
        return (meaning(imports[-1].label), imports[-1].source) == (said, label.source)
    answers = (answer.label for answer in history.said_by("labeller") if answer.labeller == name)
    return label.source == "import" and any(old is not None and meaning(str(old)) == said for old in answers)

"""Setting labels aside when their labeller is excluded or their class is removed, and bringing them back.

Each affected event gets a SetAside entry, so that its history alone says which of its labels count.
"""

from collections.abc import Iterable, Iterator

from msgspec import structs

from labelsieve.core.classes import Classes, fold_label
from labelsieve.core.entries import Change, SetAside
from labelsieve.ledger.changes import Changes
from labelsieve.ledger.history import History

ASKED_AGAIN_PER_CLASS = 5
"""How many events a split asks about at once, for each new class. The learner chooses among the rest."""


def for_change(
    change: Change, histories: Iterable[History], classes: Classes, changes: Changes
) -> list[SetAside]:
    """The entries to write with a change. `classes` and `changes` are the state before it."""
    name = change.name
    match change.action:
        case "exclude":
            return [_aside(h, change.at, labeller=name) for h in histories if name in h.labellers()]
        case "include":
            return [_lifted(h, aside) for h in histories for aside in h.asides if aside.labeller == name]
        case "add":
            added = {(name, changes.removed.get(name)) for name in map(fold_label, change.into)}
            return [
                _lifted(h, a) for h in histories for a in h.asides if (fold_label(a.label), a.at) in added
            ]
        case "remove" | "split":
            # A restore may meet a task file that no longer lists the class.
            classes = classes if classes.find(name) else Classes([name])
            asides, unlabelled = [], []
            for history in histories:
                if aside := _for_class(history, change, classes):
                    asides.append(aside)
                    if History(history.key, [*history.entries, aside]).lost_its_label():
                        unlabelled.append(history.key)
            # Keys are hashes, so the first ones are a random sample.
            asked = sorted(unlabelled)[: ASKED_AGAIN_PER_CLASS * len(change.into)]
            return [structs.replace(aside, ask_again=aside.key in asked) for aside in asides]
    return []


def _for_class(history: History, change: Change, classes: Classes) -> SetAside | None:
    """The entry that sets aside an event's labels of a class that is removed or split, if it has any."""
    old, aside = classes.find(change.name), _aside(history, change.at, label=change.name)
    if trusted := history.trusted():
        # The answers that a trusted label overruled are known to be wrong, so none may take its place.
        return aside if classes.find(trusted[0]) == old else None
    said = (answer.label for answer in history.said_by("labeller"))
    only = dict.fromkeys(label for label in said if label is not None and classes.find(label) == old)
    return structs.replace(aside, only=tuple(only)) if only else None


def for_late_labels(history: History, changes: Changes) -> Iterator[SetAside]:
    """The entries for labels that arrived after their labeller was excluded or their class removed."""
    if changes.excluded:
        done = {aside.labeller for aside in history.asides}
        for name in sorted(history.labellers().intersection(changes.excluded) - done):
            yield _aside(history, changes.excluded[name], labeller=name)
    if changes.removed and (trusted := history.trusted()):
        name = changes.present_name(trusted[0])
        if fold_label(name) in changes.removed:
            yield _aside(history, changes.removed[fold_label(name)], label=name)


def _aside(history: History, at: float, *, labeller: str = "", label: str = "") -> SetAside:
    return SetAside(f"aside-{len(history.entries)}-{labeller}-{label}", history.key, at, labeller, label)


def _lifted(history: History, aside: SetAside) -> SetAside:
    return structs.replace(_aside(history, aside.at, labeller=aside.labeller, label=aside.label), lifted=True)

"""The classes of a task, and how a label is read and matched to one of them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache

from labelsieve.core.errors import InputError
from labelsieve.core.values import as_text, plain_value

MAX_CLASSES = 1000
ZERO_FRACTION = re.compile(r"(?<=\d)[.,]0+$")
"""The end of a number such as 3.0, which a spreadsheet or pandas may have added."""
_WHOLE_NUMBER = re.compile(r"([+-]?\d+)([.,]0+)?")


def read_label(value: object) -> str | None:
    """The text of a label from any source, or None if it is missing. Anything else raises an InputError.

    A list of one label, as doccano writes it, is that label.

    >>> [read_label(value) for value in (" a ", 0.0, ["a"], float("nan"), [], "")]
    ['a', '0', 'a', None, None, None]
    """
    try:
        label = plain_value(value)
    except (TypeError, ValueError):
        label = {}
    if isinstance(label, list) and len(label) < 2:
        label = label[0] if label else None
    if isinstance(label, list | dict):
        raise InputError(f"the label is {str(value)[:40]}, and should be one name or number")
    return as_text(label)


def tidy(label: str | int) -> str:
    """A label without stray spaces, and with one encoding for each accented letter."""
    return unicodedata.normalize("NFC", " ".join(str(label).split()))


@lru_cache(maxsize=4 * MAX_CLASSES, typed=True)
def fold_label(label: str | int) -> str:
    """A label without case or stray spaces, for comparing it with another."""
    return tidy(label).casefold()


class Classes:
    """Class names in the order of their declaration. Case and stray spaces do not tell two apart."""

    def __init__(
        self,
        names: Iterable[str] = (),
        renamed: Mapping[str, str] | None = None,
        removed: Iterable[str] = (),
        *,
        exact: bool = False,
    ) -> None:
        """`renamed` maps former names to present ones. A `removed` class is never added again.

        `exact` is the task's `input.exact_labels`.
        """
        self._exact = exact
        self._removed = set(map(fold_label, removed))
        self._by_folded: dict[str, str] = {}
        self._renamed = {fold_label(old): fold_label(new) for old, new in (renamed or {}).items()}
        for name in names:
            self.add(name)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._by_folded.values())

    def find(self, label: str | int | None) -> str | None:
        """The class that has this name, or that had it before a rename. None if there is no such class."""
        if label is None:
            return None
        folded = fold_label(label)
        return self._by_folded.get(self._renamed.get(folded, folded))

    def match(self, label: str | int) -> str | None:
        """The class that an incoming label means, if any. Raises an InputError if it means several.

        Unlike `find`, it takes 3 and 3.0 for the same class, and true for 1 where the classes are 0 and 1.
        A task with exact labels does neither.
        """
        if (found := self.find(label)) or self._exact:
            return found
        if self._by_folded.keys() == {"0", "1"} and fold_label(label) in ("false", "true"):
            return "1" if fold_label(label) == "true" else "0"
        self.check_single(tidy(label))
        whole = _WHOLE_NUMBER.fullmatch(tidy(label))
        return (self.find(whole[1]) or self.find(f"{whole[1]}.0")) if whole else None

    def check_single(self, label: str) -> None:
        """Refuse a label that joins several classes with "#", as doccano's CSV export does."""
        if len(parts := label.split("#")) > 1 and all(map(self.find, parts)):
            raise InputError(
                f"{label[:40]!r} is {len(parts)} labels, and an event has one class. "
                "If it is the name of one class, set exact_labels = true in the task's [input]"
            )

    def add(self, label: str | int) -> str:
        """The class that has this name, which is added first if it is new."""
        if known := self.find(label):
            return known
        name = tidy(label)
        if not name:
            raise InputError("a class name cannot be blank")
        if self._renamed.get(name.casefold(), name.casefold()) in self._removed:
            return name
        if len(self._by_folded) >= MAX_CLASSES:
            raise InputError(f"{name!r} would be class {MAX_CLASSES + 1}, and the limit is {MAX_CLASSES}")
        self._by_folded[name.casefold()] = name
        return name

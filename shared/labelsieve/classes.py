"""The classes of a task, and how a typed label is matched to one."""

import unicodedata
from collections.abc import Iterable

from labelsieve.errors import InputError

MAX_CLASSES = 1000


def tidy(label: str | int) -> str:
    """A label without stray spaces, and with one encoding for each accented letter."""
    return unicodedata.normalize("NFC", " ".join(str(label).split()))


class Classes:
    """Class names in the order of their declaration. Case and stray spaces do not tell two apart."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._by_folded: dict[str, str] = {}
        for name in names:
            self.add(name)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._by_folded.values())

    def find(self, label: str | int | None) -> str | None:
        """The class that this label names, if any."""
        return None if label is None else self._by_folded.get(tidy(label).casefold())

    def add(self, label: str | int) -> str:
        """The class that this label names, made if it is new."""
        if known := self.find(label):
            return known
        name = tidy(label)
        if not name:
            raise InputError("a class name cannot be blank")
        if len(self._by_folded) >= MAX_CLASSES:
            raise InputError(f"{name!r} would be class {MAX_CLASSES + 1}, and the limit is {MAX_CLASSES}")
        self._by_folded[name.casefold()] = name
        return name

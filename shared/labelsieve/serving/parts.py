"""A model's arrays in parts, so that only those that changed are written and fetched."""

import hashlib
import io
import operator
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from labelsieve.core.batch import Arrays
from labelsieve.ledger.store import Store

PREFIX = "model:"
SMALLEST = 4096
"""The fewest bytes for which a part is stored by itself. A smaller one is not worth a request."""


def archive(arrays: Arrays) -> bytes:
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, **arrays)
    return packed.getvalue()


def unarchive(packed: bytes) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
        return dict(arrays)


class Parts:
    """Remembers the parts of a model that were last written or read, so that unchanged ones are skipped."""

    def __init__(self, prefix: str = PREFIX) -> None:
        self._prefix = prefix
        self._held: dict[str, tuple[str, Arrays]] = {}

    @property
    def digests(self) -> dict[str, str]:
        return {name: digest for name, (digest, _) in self._held.items()}

    def split(self, arrays: Arrays) -> tuple[Arrays, dict[str, bytes]]:
        """Return a model's small arrays, which go with its header, and those of its parts that changed."""
        groups: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for name, array in arrays.items():
            groups[name.rpartition("/")[0]][name] = array
        rest, values, before, self._held = groups.pop("", {}), {}, self._held, {}
        for name, group in groups.items():
            if sum(array.nbytes for array in group.values()) < SMALLEST:
                rest |= group
                continue
            old_digest, old = before.get(name, ("", {}))
            same = list(old) == list(group) and all(map(operator.is_, old.values(), group.values()))
            self._held[name] = (digest := old_digest if same else _digest(group)), group
            if digest != old_digest:
                values[self._prefix + name] = archive(group)
        return rest, values

    def fetch(self, store: Store, digests: Mapping[str, str]) -> Arrays | None:
        """The arrays of these parts, or None if the store no longer has them all."""
        self._held = {name: part for name, part in self._held.items() if name in digests}
        for name, digest in digests.items():
            if name not in self._held or self._held[name][0] != digest:
                arrays = unarchive(packed) if (packed := store.get(self._prefix + name)) else {}
                self._held[name] = _digest(arrays), arrays
        if self.digests != digests:
            return None
        return {name: array for _, arrays in self._held.values() for name, array in arrays.items()}


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in arrays.items():
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]

"""The stored copy of a learner's fit, from which a new trainer resumes instead of fitting from nothing."""

import logging
from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np

from labelsieve.core.errors import StoreUnavailableError
from labelsieve.core.keys import fingerprint
from labelsieve.core.values import plain_value
from labelsieve.learners.base import Learner, Model
from labelsieve.ledger.format import FORMAT
from labelsieve.ledger.store import Store
from labelsieve.serving.parts import Parts, archive, unarchive
from labelsieve.task import Task

NAME = "checkpoint"
_HEADER = "__header__"

log = logging.getLogger(__name__)


class _CheckpointHeader(msgspec.Struct):
    made_under: str
    """A hash of all the settings that shape a fit."""
    settings: dict[str, Any]
    parts: dict[str, str]


class Checkpoint:
    """Saves and loads a learner's fit. It is only a cache, so one that cannot be used is passed over."""

    def __init__(self, task: Task, store: Store, encoders: list[bytes]) -> None:
        """`encoders` identifies the pretrained models that the learner reads events with."""
        settings = task.learner_name, task.learner, task.input, task.classes
        self._made_under = fingerprint(FORMAT, version("labelsieve"), settings, encoders)
        self._store, self._parts = store, Parts(f"{NAME}:")
        self._saved: Model | None = None

    def load_into(self, learner: Learner) -> None:
        """Offer the stored fit to a learner that has not been taught anything yet."""
        if not (packed := self._store.get(NAME)):
            return
        try:
            arrays = unarchive(packed)
            header = msgspec.json.decode(arrays.pop(_HEADER).tobytes(), type=_CheckpointHeader)
            if header.made_under != self._made_under:
                return
            if (large := self._parts.fetch(self._store, header.parts)) is None:
                raise ValueError("a part of it is missing or damaged")
            learner.resume(header.settings, {**arrays, **large})
        except Exception as error:  # Damaged bytes fail in many ways. A store that is away fails again later.
            log.warning("the checkpoint cannot be read (%s); fitting from nothing", type(error).__name__)
            self._parts = Parts(f"{NAME}:")

    def save(self, learner: Learner) -> None:
        """Store the parts of the learner's fit that have changed, in one write."""
        if learner.model() is self._saved or (state := learner.checkpoint()) is None:
            return
        self._saved, (settings, arrays) = learner.model(), state
        small, values = self._parts.split(arrays)
        about = _CheckpointHeader(self._made_under, settings, self._parts.digests)
        header = msgspec.json.encode(about, enc_hook=plain_value)
        values[NAME] = archive({**small, _HEADER: np.frombuffer(header, np.uint8)})
        unused = set(self._store.names(f"{NAME}:")) - {f"{NAME}:{part}" for part in self._parts.digests}
        try:
            self._store.put(dict.fromkeys(unused, b"") | values)
        except StoreUnavailableError as error:
            # It may be over a limit of Redis that the model is within, which must not stop the trainer.
            log.warning("the checkpoint was not stored: %s", error)
            self._parts = Parts(f"{NAME}:")

    def delete(self) -> None:
        """Delete every part, including those that a damaged header no longer lists."""
        self._store.put(dict.fromkeys([NAME, *self._store.names(f"{NAME}:")], b""))
        self._parts, self._saved = Parts(f"{NAME}:"), None

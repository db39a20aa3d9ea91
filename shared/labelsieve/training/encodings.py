"""What the encoders made of the ledger, kept so that no refit or new trainer computes it again."""

from itertools import islice
from typing import Any

import msgspec
import numpy as np

from labelsieve.core.batch import Batch
from labelsieve.core.errors import TaskError
from labelsieve.features import TFIDF, EncoderNames, torch_jobs
from labelsieve.features.field_encoder import VectorEncoder
from labelsieve.features.pretrained import PretrainedEncoder, StoredVectors, key_of
from labelsieve.features.space import VECTOR_ENCODERS
from labelsieve.learners.tuning.tuner import TUNED, TunedEncoder
from labelsieve.ledger.ledger import Ledger, all_histories
from labelsieve.ledger.store import Store
from labelsieve.task import Task

PAGE = 256
_TUNED = "tuned_encoder"

_StoredTuning = tuple[str, dict[str, bytes], dict[bytes, str]]


class KeptEncodings:
    """The vectors of the ledger's texts and images, and the tuned encoder. An erasure must replace them."""

    def __init__(self, task: Task, store: Store) -> None:
        self.names = EncoderNames(task.learner.get("encoder", TFIDF), task.learner.get("image_encoder"))
        used = (kind for kind in VECTOR_ENCODERS if kind.kind != "image" or task.input.image)
        models = {kind: model for kind in used if (model := kind.pretrained(self.names))}
        self.model_names = [model.name for model in models.values()]
        self._vectors = [_KeptVectors(kind, model, store) for kind, model in models.items()]
        self.signatures = [vectors.signature for vectors in self._vectors]
        self.tuned: TunedEncoder | None = None
        if task.learner.get("fine_tune") and (stored := store.get(_TUNED)):
            name, files, labels = msgspec.msgpack.decode(stored, type=_StoredTuning)
            if name.rpartition(TUNED)[0] in self.model_names:
                self.tuned = TunedEncoder.of(name, files, labels)
        if task.learner.get("fine_tune") and not self.tuned and not torch_jobs.is_installed():
            raise TaskError(f"learner.fine_tune: it needs PyTorch; {torch_jobs.INSTALL}")
        self._saved = self.tuned

    def add(self, events: Batch) -> None:
        for vectors in self._vectors:
            vectors.add(events)

    def save(self, store: Store) -> None:
        for vectors in self._vectors:
            vectors.save(store)
        if (tuned := self.tuned) and tuned is not self._saved:
            parts = tuned.encoder.name, tuned.encoder.files(), tuned.labels
            store.put({_TUNED: msgspec.msgpack.encode(parts)})
            self._saved = tuned

    def forget_erased(self, ledger: Ledger) -> None:
        """Delete all that is stored, whichever encoder left it. The next `save` writes what may stay."""
        self.tuned = self._saved = None
        ledger.store.put({_TUNED: b""})
        for kind in VECTOR_ENCODERS:
            name, page = _stored_as(kind), 0
            ledger.store.put({f"{name}_pages": b"0"})
            while ledger.store.get(f"{name}:{page}") is not None:
                ledger.store.put({f"{name}:{page}": b""})
                page += 1
        for vectors in self._vectors:
            vectors.keep_only(ledger)


class _KeptVectors:
    """One pretrained encoder's vectors, which are stored in pages."""

    def __init__(self, kind: type[VectorEncoder], encoder: PretrainedEncoder[Any], store: Store) -> None:
        self._kind, self._name, self._encoder, self._kept = kind, _stored_as(kind), encoder, StoredVectors()
        encoder.add_source(self._kept)
        self._entry = np.dtype([("key", "V16"), ("vector", "f2", encoder.width)])
        # A name may come to mean another model, so the model is known by what it says.
        self.signature = np.signbit(encoder.encode([encoder.probe])).tobytes()
        for page in range(
            store.number(f"{self._name}_pages") if store.get(self._name) == self.signature else 0
        ):
            entries = np.frombuffer(store.get(f"{self._name}:{page}") or b"", self._entry)
            self._kept.vectors.update(zip(entries["key"].tolist(), entries["vector"], strict=True))
        self._saved = len(self._kept.vectors)

    def keep_only(self, ledger: Ledger) -> None:
        """Forget the vectors of what the ledger no longer holds."""
        pages = (ledger.schema.of_events([h.event for h in page]) for page in all_histories(ledger.store))
        items = (item for events in pages for item in self._kind.items(events) or ())
        for key in self._kept.vectors.keys() - set(map(key_of, items)):
            del self._kept.vectors[key]
        self._saved = 0

    def add(self, events: Batch) -> None:
        self._encoder.keep(list(filter(None, self._kind.items(events) or ())), self._kept)

    def save(self, store: Store) -> None:
        name, vectors = self._name, self._kept.vectors
        if self._saved < len(vectors):
            page, unsaved = self._saved // PAGE, islice(vectors.items(), self._saved // PAGE * PAGE, None)
            while entries := list(islice(unsaved, PAGE)):
                packed = np.array(entries, self._entry).tobytes()
                store.put(
                    {f"{name}:{page}": packed, f"{name}_pages": b"%d" % (page + 1), name: self.signature}
                )
                page += 1
            self._saved = len(vectors)


def _stored_as(kind: type[VectorEncoder]) -> str:
    return "encodings" if kind.kind == "text" else f"{kind.kind}_encodings"

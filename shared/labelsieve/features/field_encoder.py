"""The interface of an encoder, which turns one kind of field into columns of numbers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from scipy import sparse

from labelsieve.core.batch import Arrays, Batch, Floats
from labelsieve.features import EncoderNames
from labelsieve.features.model_files import Files
from labelsieve.features.pretrained import PretrainedEncoder


class FieldEncoder(ABC):
    """Encodes all of a batch's fields of one kind. It is immutable, so threads may share one."""

    @classmethod
    @abstractmethod
    def fit(cls, events: Batch, names: EncoderNames) -> Self:
        """Fit the encoding on some typical events, without their labels."""

    @abstractmethod
    def encode(self, events: Batch) -> Floats:
        """A row for each event, which does not depend on the other events."""

    @abstractmethod
    def dump(self) -> tuple[dict[str, Any], Arrays]:
        """Serialise it as settings that JSON can hold and plain arrays, under names of its kind's own."""

    @classmethod
    @abstractmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self: ...


class VectorEncoder(FieldEncoder):
    """Encodes a field that is one whole, such as a text or an image, as a vector of length 1.

    A new kind is a subclass in a file of its own, listed in `space.VECTOR_ENCODERS`. The classifiers, the
    search for unfamiliar events and the store of vectors then use it.
    """

    kind: ClassVar[str]
    """The name of the kind of field, under which the encoder is stored."""
    name: str

    @staticmethod
    @abstractmethod
    def items(events: Batch) -> Sequence[Any] | None:
        """Each event's value, which is empty where it is missing. None if no event has this kind of field."""

    @classmethod
    @abstractmethod
    def pretrained(cls, names: EncoderNames) -> PretrainedEncoder[Any] | None:
        """The pretrained model that these names choose for this kind of field, if they choose one."""

    @staticmethod
    @abstractmethod
    def open_pretrained(name: str, files: Files) -> PretrainedEncoder[Any]:
        """Make a pretrained model of this kind from its files."""

    @abstractmethod
    def model(self) -> PretrainedEncoder[Any] | None:
        """The pretrained model that this encoder runs, if it runs one."""

    def encode_in_parts(self, events: Batch) -> tuple[Floats, sparse.csr_matrix | None]:
        """The vectors as a dense part and, if they have many columns that are mostly zero, a sparse part."""
        return self.encode(events), None

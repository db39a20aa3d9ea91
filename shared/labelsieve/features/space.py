"""The vector space in which events are compared, and the kernel on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from labelsieve.core.batch import Arrays, Batch, Floats, Ints
from labelsieve.features import EncoderNames
from labelsieve.features.columns import Columns
from labelsieve.features.field_encoder import VectorEncoder
from labelsieve.features.hashing import TERMS
from labelsieve.features.images import ImageEncoder
from labelsieve.features.products import dense_product
from labelsieve.features.smoothing import smoothed
from labelsieve.features.texts import TextEncoder

VECTOR_ENCODERS: tuple[type[VectorEncoder], ...] = (TextEncoder, ImageEncoder)
NUMBERS_SCALE, VECTOR_SCALE = 1.6, 1.4
"""The default scales: the typical distance between two events' columns, and a field's vector's length."""


@dataclass(frozen=True, slots=True)
class Points:
    """Events as vectors, each with a dense part and, under tf-idf, a sparse part for its rare terms."""

    table: Floats
    """Each point's squared length, a 1, and its dense part, so that one product gives squared distances."""
    rare: sparse.csr_matrix | None = None
    by_term: sparse.csr_matrix | None = None
    """The transpose of `rare`, with which a product reads only the terms that the other points have."""

    @classmethod
    def of(cls, dense: Floats, rare: sparse.csr_matrix | None = None) -> Self:
        table = np.ones((len(dense), dense.shape[1] + 2), dtype=dense.dtype)
        table[:, 0], table[:, 2:] = np.einsum("ij,ij->i", dense, dense), dense
        if rare is not None:
            table[:, 0] += np.bincount(
                np.repeat(np.arange(len(dense)), np.diff(rare.indptr)), rare.data**2, len(dense)
            )
        return cls(table, rare)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def dense(self) -> Floats:
        return self.table[:, 2:]

    def take(self, rows: Ints | slice) -> "Points":
        return Points(self.table[rows], None if self.rare is None else self.rare[rows])

    def indexed(self) -> "Points":
        """Add the index `by_term`, which speeds up repeated calls of `distances`."""
        return self if self.rare is None else Points(self.table, self.rare, self.rare.T.tocsr())

    def extended(self, more: "Points") -> "Points":
        if not len(more):
            return self
        rare = None if self.rare is None else sparse.vstack([self.rare, more.rare], format="csr")
        return Points(np.concatenate([self.table, more.table]), rare)

    def distances(self, few: "Points", dtype: type[np.floating[Any]] = np.float64) -> Floats:
        """Squared distances, with a row for each of these points and a column for each of `few`.

        Rounding can leave one just below zero.
        """
        others = np.multiply(few.table, -2, dtype=dtype)
        others[:, 0], others[:, 1] = 1, few.table[:, 0]
        if self.by_term is not None and few.rare is not None:
            by_few: Floats = others @ self.table.astype(dtype, copy=False).T
            by_few += dense_product(-2 * few.rare, self.by_term)
            return by_few.T
        distances: Floats = self.table.astype(dtype, copy=False) @ others.T
        if self.rare is not None and few.rare is not None:
            distances += dense_product(self.rare, (-2 * few.rare).T.tocsr())
        return distances

    def dump(self) -> Arrays:
        if (rare := self.rare) is None:
            return {"table": self.table}
        return {"table": self.table, "values": rare.data, "terms": rare.indices, "starts": rare.indptr}

    @classmethod
    def load(cls, arrays: Arrays) -> Self:
        if "values" not in arrays:
            return cls(arrays["table"])
        parts = arrays["values"], arrays["terms"], arrays["starts"]
        rare = sparse.csr_matrix(parts, shape=(len(arrays["table"]), TERMS))
        rare.check_format()
        return cls(arrays["table"], rare)


@dataclass(frozen=True, slots=True)
class FeatureSpace:
    """Maps events to points: the projected columns, followed by the vectors of the text and the image."""

    columns: Columns
    projection: Floats
    """A matrix that mixes the columns, or a vector that only scales them."""
    encoders: Mapping[str, VectorEncoder]
    weights: Mapping[str, float]
    """The squared length of each encoder's vectors. Both are by the kind of field."""
    unlabelled: Mapping[str, Floats] = field(default_factory=dict)
    """For some kinds, the vectors of unlabelled events, towards which each event's vector is smoothed."""

    @classmethod
    def fit(cls, events: Batch, names: EncoderNames) -> Self:
        """Fit the scaling on these events, so that every column counts alike."""
        columns, encoders = Columns.fit(events), vector_encoders(events, names)
        spread = float(np.sqrt(2 * columns.encode(events).var(axis=0).sum())) or 1.0
        projection = np.full(len(columns.keys), NUMBERS_SCALE / spread, dtype=np.float32)
        return cls(columns, projection, encoders, dict.fromkeys(encoders, VECTOR_SCALE**2))

    def smoothed_by(self, events: Batch) -> Self:
        """The same space, with a pretrained model's vectors smoothed by those of these unlabelled events."""
        found = {kind: each.encode(events) for kind, each in self.encoders.items() if each.model()}
        # They go into the stored model, and were rounded to half precision already.
        return replace(self, unlabelled={kind: each.astype(np.float16) for kind, each in found.items()})

    def vectors(self, kind: str, events: Batch) -> tuple[Floats, sparse.csr_matrix | None]:
        """The vectors of length 1 for one kind of field, as a dense and a sparse part."""
        dense, rare = self.encoders[kind].encode_in_parts(events)
        return smoothed(dense, self.unlabelled[kind]) if kind in self.unlabelled else dense, rare

    def transform(self, events: Batch) -> Points:
        blocks, rare = [project(self.columns.encode(events), self.projection)], None
        for kind in self.encoders:
            (dense, rest), length = self.vectors(kind, events), np.float32(np.sqrt(self.weights[kind]))
            blocks.append(length * dense)
            rare = rare if rest is None else rest * length
        return Points.of(np.hstack(blocks) if self.encoders else blocks[0], rare)

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        columns, arrays = self.columns.dump()
        settings: dict[str, Any] = {"columns": columns}
        for kind, encoder in self.encoders.items():
            settings[kind], own = encoder.dump()
            settings[f"{kind}_weight"], arrays = self.weights[kind], {**arrays, **own}
        unlabelled = {f"{kind}_unlabelled": vectors for kind, vectors in self.unlabelled.items()}
        return settings, {"projection": self.projection, **arrays, **unlabelled}

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        stored = [each for each in VECTOR_ENCODERS if settings.get(each.kind)]
        encoders = {each.kind: each.load(settings[each.kind], arrays) for each in stored}
        weights = {kind: settings[f"{kind}_weight"] for kind in encoders}
        unlabelled = {kind: arrays[name] for kind in encoders if (name := f"{kind}_unlabelled") in arrays}
        return cls(
            Columns.load(settings["columns"], arrays), arrays["projection"], encoders, weights, unlabelled
        )


def vector_encoders(events: Batch, names: EncoderNames) -> dict[str, VectorEncoder]:
    """Fit an encoder for each kind of field that these events have, by that kind."""
    return {each.kind: each.fit(events, names) for each in VECTOR_ENCODERS if each.items(events) is not None}


def project(numbers: Floats, projection: Floats) -> Floats:
    return numbers @ projection if projection.ndim == 2 else numbers * projection


def kernel(distances: Floats) -> Floats:
    """The Matérn 3/2 kernel, (1 + r) exp(-r). It overwrites the squared distances, which saves time."""
    radii = np.sqrt(np.abs(distances, out=distances), out=distances)
    decay = np.negative(radii)
    np.exp(decay, out=decay)
    radii += 1
    radii *= decay
    return radii

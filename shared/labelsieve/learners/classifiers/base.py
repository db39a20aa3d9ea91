"""The interface between the committee and a classifier. docs/guides/learners.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from labelsieve.core.batch import Arrays, Batch, Bools, Floats, Ints, join
from labelsieve.features.field_encoder import VectorEncoder
from labelsieve.features.space import FeatureSpace, Points
from labelsieve.learners.options import Options
from labelsieve.learners.timeline import Timeline

FOLDS = 3
FEW_PER_CLASS = 8
MIN_AUDITS = 30
SCALED_BY = 3000
"""How many labelled events are enough to estimate a column's scale or a word's frequency."""
SCALED_BY_UNLABELLED = 1000


@dataclass(frozen=True, slots=True)
class TrainingSet:
    """The labelled events to train on. A later set has the same rows in the same order, and then new ones."""

    events: Batch
    labels: Ints
    classes: int
    """The number of classes. Labels count from 0, and some classes may have no row."""
    confidence: Floats
    """The probability that each label is right. It is exactly 0 for a label that was withdrawn."""
    noise: Floats
    """The prior probability that each label is wrong: the labellers' error rate, or 0 if it is trusted."""
    outliers: Bools
    """Marks the labels that are plainly wrong, which should not be used to choose hyperparameters."""
    positions: Floats
    """Each event's position in the stream."""
    timeline: Timeline
    unlabelled: Batch
    rng: np.random.Generator
    groups: Ints
    """For each row, the first row among its copies and near copies. A group is held out as a whole."""
    audited: Ints = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    """The rows on which the model is certified. A flexible search on them would flatter the certificate."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def has_few_labels(self) -> bool:
        """Whether the classes have so few labels that the unlabelled events say more about their shape."""
        return len(self) <= FEW_PER_CLASS * self.classes

    @property
    def is_audited(self) -> bool:
        """Whether there are so many audits that the ranking of confidences matters more than speed."""
        return len(self.audited) >= MIN_AUDITS

    def weights(self, least: float = 0.25) -> Floats:
        """Sample weights, which are lower for doubted labels and for those that drift has outdated.

        A doubted label keeps at least the weight `least`, as it may be right about a hard case.
        """
        weights: Floats = self.confidence.clip(least) * (self.confidence > 0)
        return weights * self.timeline.remaining(self.positions)

    def typical(self) -> Batch:
        """A sample of the labelled and unlabelled events, on which to fit the scaling of features."""
        labelled = self.events.pick(range(0, len(self), len(self) // SCALED_BY + 1))
        return join([labelled, self.unlabelled.pick(range(len(self.unlabelled))[-SCALED_BY_UNLABELLED:])])

    def folds(self, count: int = FOLDS) -> Ints:
        """Each row's fold: the first part of each class's rows, the second part, and so on.

        Neighbours in a stream are often alike, and in different folds they would flatter a classifier.
        For the same reason, copies share a fold.
        """
        _, firsts, places = np.unique(self.groups, return_index=True, return_inverse=True)
        labels = self.labels[firsts]
        sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
        ranks = np.empty(len(labels))
        ranks[order] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        folds: Ints = ((ranks + 0.5) * count / sizes[labels]).astype(np.intp)[places]
        return folds

    def take(self, rows: Ints) -> "TrainingSet":
        columns = ("labels", "confidence", "noise", "outliers", "positions", "groups")
        taken = {name: getattr(self, name)[rows] for name in columns}
        audited = np.flatnonzero(np.isin(rows, self.audited))
        return replace(self, events=self.events.pick(rows), audited=audited, **taken)


@dataclass(frozen=True, slots=True)
class Geometry:
    """What the query policy needs from a Gaussian process: which events are alike, and where it is unsure.

    The defaults are those of a model that has learned nothing.
    """

    space: FeatureSpace
    ridge: float = 0.5
    """The variance of the noise in a label, where the prior variance of the signal is 1."""
    variances: Floats | float = 1.0
    """For each labelled row, the signal's posterior variance given the other rows."""
    explained: Callable[[Points], Floats] | None = None
    """Computes how much of the prior covariance between some points the labels have removed."""


class FittedClassifier(ABC):
    """What a classifier has learned, ready to predict. It is immutable, so threads may share one."""

    @abstractmethod
    def logits(self, events: Batch) -> Floats:
        """For each event and class, roughly the log-probability. The committee fits the scale."""

    def encoders(self) -> Sequence[VectorEncoder]:
        """The encoders that may run a pretrained model for it."""
        return ()

    @abstractmethod
    def dump(self) -> tuple[dict[str, Any], Arrays]:
        """Serialise it as settings that JSON can hold and plain arrays, like `Model.dump`."""

    @classmethod
    @abstractmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self: ...


class Classifier(ABC):
    """A member of the committee. It trains a `predictor`, and predicts each row out of sample."""

    predictor_type: ClassVar[type[FittedClassifier]]
    quick: ClassVar[bool] = False
    """Whether `update` learns new answers. If not, the classifier learns them at the next refit."""
    follows_time: ClassVar[bool] = False
    """Whether, under drift, it scores an old row by the answers from that row's own time."""
    resumable: ClassVar[bool] = False
    """Whether `resume` restores all that `fit` sets. If not, a new trainer fits the classifier again."""

    predictor: FittedClassifier
    logits: Floats
    """For each row, the logits of a predictor that has seen neither the row nor its copies."""

    def __init__(self, options: Options) -> None:
        self.options = options

    def suits(self, data: TrainingSet) -> bool:
        """Whether this classifier is worth trying on the data."""
        return True

    @abstractmethod
    def fit(self, data: TrainingSet) -> None:
        """Set `predictor` and `logits`.

        It runs on a shallow copy while the original goes on, so assign attributes and change none in place.
        """

    def update(self, data: TrainingSet, changed: Ints) -> None:
        """Extend `logits` to the new rows. A quick classifier also learns the changed rows here."""
        if (known := len(self.logits)) < len(data):
            logits = np.concatenate([self.logits, self.predictor.logits(data.events.span(known, len(data)))])
            # The predictor has seen a new row's earlier copies, so the row takes their held-out logits.
            logits[known:] = logits[np.where(data.groups < known, data.groups, np.arange(len(data)))[known:]]
            self.logits = logits

    def checkpoint(self) -> Arrays:
        """What `resume` needs beside the predictor."""
        return {"logits": self.logits}

    def resume(self, data: TrainingSet, predictor: Any, arrays: Arrays) -> None:
        """Take up the state in which another process left this classifier, on the same data."""
        self.predictor, self.logits = predictor, arrays["logits"]

    def logits_as_served(self, rows: Ints) -> Floats:
        """These rows' `logits`, without any adjustment that `predictor` does not make too."""
        return self.logits[rows]

    def logits_for_judging(self, rows: Ints | slice) -> Floats:
        """These rows' `logits`, as far as possible without what the audits taught.

        An audit that helped to judge the answers near it would still be at work in their weights when it is
        left out, and so would flatter the certificate.
        """
        return self.logits[rows]

    def geometry(self) -> Geometry | None:
        return None


def out_of_fold(data: TrainingSet, train: Callable[[TrainingSet], FittedClassifier]) -> Floats:
    """Each row's logits, from a predictor that was trained on the other folds."""
    logits, folds = np.zeros((len(data), data.classes), dtype=np.float32), data.folds()
    for fold in np.unique(folds) if np.ptp(folds) else ():
        held = np.flatnonzero(folds == fold)
        logits[held] = train(data.take(np.flatnonzero(folds != fold))).logits(data.events.pick(held))
    return logits


def nested(prefix: str, arrays: Arrays) -> Arrays:
    """Put the arrays' names under a prefix, as one part of a stored model."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """Take out the arrays that `nested` put under this prefix."""
    return {name[len(prefix) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{prefix}/")}

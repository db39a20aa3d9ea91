"""`SieveClassifier`: the learner behind scikit-learn's interface."""

import io
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from labelsieve.assurance.policy import Policy
from labelsieve.core.batch import Batch, Floats, Ints, in_parts, join
from labelsieve.core.classes import MAX_CLASSES, read_label
from labelsieve.core.errors import InputError, LabelsieveError, TaskError
from labelsieve.core.messages import Vote
from labelsieve.core.values import as_text, plain_value
from labelsieve.embedded.feature_reader import FeatureReader
from labelsieve.features import TFIDF
from labelsieve.inputs.frames import values_of
from labelsieve.learners.base import Verdict
from labelsieve.maintenance.cleaning import NAMELESS, Cleaner, suspicion_of
from labelsieve.serving.exported_model import ModelFile
from labelsieve.serving.prediction_list import Predictions
from labelsieve.serving.predictor import Predictor
from labelsieve.serving.release import DEFAULT_REASONS, Release
from labelsieve.task import Task


class EstimatorError(LabelsieveError, ValueError):
    """The estimator's data or parameters cannot be used. It is a ValueError, as scikit-learn expects."""


@dataclass(frozen=True, slots=True)
class _Lesson:
    """The events of one call to `partial_fit`, with what was said about each."""

    events: Batch
    votes: list[tuple[Vote, ...]]
    trusted: list[str | None]


class SieveClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier that learns from labels of which some are wrong, and says which.

    `X` is an array, a list of texts, a list of dicts, or a pandas, Polars or Arrow frame. A frame may mix
    numbers, categories, times and texts, and may have blanks.

    `encoder`, `classifiers` and `miss_costs` are the keys of those names in a task's [learner] table, and
    `learner` holds any others. `fields` is an [input] table, such as `{"categorical": ["zip"]}`. It
    overrules the kinds that are inferred for a frame's columns.

    >>> sizes = [[size] for size in (1, 2, 3, 4, 11, 12, 13, 14)]
    >>> model = SieveClassifier().fit(sizes, [0, 0, 0, None, 1, 1, 1, 1])
    >>> model.predict([[2.5], [12.5]]), model.labels_[3]
    (array([0, 1]), np.int64(0))
    """

    classes_: NDArray[Any]
    """The classes in sorted order, in the labels' own type."""
    labels_: NDArray[Any]
    """The best label for each row of the latest call to `fit` or `partial_fit`, even an unlabelled one."""
    suspicion_: Floats
    """For each of those rows, the chance that its given label is wrong. It is 0 where none was given."""
    reliability_: dict[Any, float]
    """For each labeller, the estimated share of labels that are right. A nameless one is called "given"."""
    left_out_: dict[str, str]
    """The frame's columns that were not learned from, each with the reason."""
    _reader: FeatureReader
    _release: Release
    _cleaner: Cleaner | None
    _lessons: list[_Lesson]
    _labellers: dict[str | None, Any]

    def __init__(
        self,
        *,
        encoder: str = TFIDF,
        classifiers: Sequence[str] | None = None,
        miss_costs: Mapping[Any, float] | None = None,
        learner: Mapping[str, Any] | None = None,
        fields: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.encoder = encoder
        self.classifiers = classifiers
        self.miss_costs = miss_costs
        self.learner = learner
        self.fields = fields
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, labeller: Any = None, trusted: Any = False) -> Self:
        """Learn from these rows alone. A row whose label is None, NaN or blank is unlabelled.

        `labeller` says who gave each label, and `trusted` which labels are known to be right. Each is one
        value, or one for each row. Equal rows from different labellers are several answers about one event.
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        return self.partial_fit(X, y, labeller=labeller, trusted=trusted)

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, *, labeller: Any = None, trusted: Any = False
    ) -> Self:
        """Learn these rows as well as the earlier ones. They may bring new classes, listed or not."""
        is_first, X = not self.__sklearn_is_fitted__(), list(X) if isinstance(X, Iterator) else X
        with _as_value_errors():
            # 1. Read and check everything, so that bad input leaves the estimator as it was.
            labels, listed = _read_labels(y), [] if classes is None else _read_labels(classes)
            known = [] if is_first else self.classes_.tolist()
            classes = _classes([*known, *labels, *listed], y if is_first else self.classes_)
            names = {label: _name(label) for label in classes.tolist()}
            given = [names.get(label) for label in labels]
            if is_first and not any(given):
                raise InputError(f"none of the {len(labels)} sample(s) has a label")
            reader = FeatureReader(X, given, self.fields) if is_first else self._reader
            events = reader.read(X)
            labellers = _for_each_row(labeller, len(events), "labellers")
            lesson, places = _lesson(events, values_of(given, len(events)), _sources(labellers, trusted))
            # 2. Learn.
            if is_first:
                self._start(reader, list(names.values()))
            verdicts = self._learn(lesson, list(names.values()))
        # 3. Give the results in the caller's own terms.
        column_of = {name: column for column, name in enumerate(names.values())}
        self._columns: Ints = np.array([column_of[name] for name in self._release.model.classes])
        self._labellers |= {as_text(name): name for name in labellers}
        self.classes_ = classes
        self.labels_ = classes[[column_of[verdicts[place].label] for place in places]]
        self.suspicion_ = np.array([*map(suspicion_of, given, (verdicts[place] for place in places))])
        shares = self._taught_cleaner().learner.insight().reliability
        self.reliability_ = {self._labellers.get(name, name): share for name, share in shares.items()}
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's label, in the type that the labels were given in."""
        columns = self._assess(X)[0]
        return self.classes_[columns]

    def predict_proba(self, X: Any) -> Floats:
        """Return a row of probabilities for each row of `X`, with a column for each of `classes_`."""
        return self._assess(X)[1]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a label. The others are left out."""
        with _as_value_errors():
            labels = _read_labels(y)
            if not (rows := [row for row, label in enumerate(labels) if label is not None]):
                raise InputError(f"none of the {len(labels)} sample(s) has a label to score against")
        check_consistent_length(predicted := self.predict(X), labels, sample_weight)
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(accuracy_score([labels[row] for row in rows], predicted[rows], sample_weight=weights))

    def explain(self, X: Any, reasons: int = DEFAULT_REASONS) -> Predictions:
        """Return each row's prediction, with the fields and words that most speak for its label."""
        events = self._read(X)
        predictor = Predictor(self._release.explaining(reasons))
        return Predictions(predictor.predict_batch(events), self._reader.origin_of(X))

    def export(self, path: str | Path) -> None:
        """Write the model as a file for `Predictor`. Nothing audited it, so no prediction of it is sure."""
        check_is_fitted(self)
        ModelFile.of(self._release, self._task).save(Path(path))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The model goes as a model file. The learner is left out, as its lessons can teach a new one."""
        state = dict(super().__getstate__())
        if "_release" in state:
            ModelFile.of(self._release, self._task).write(packed := io.BytesIO())
            state |= {"_release": packed.getvalue(), "_cleaner": None}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_release" in state:
            state = state | {"_release": ModelFile.read(io.BytesIO(state["_release"]), "the pickle").release}
        super().__setstate__(state)

    def _new_task(self, reader: FeatureReader, classes: list[str]) -> Task:
        costs = {_name(label): cost for label, cost in (self.miss_costs or {}).items()}
        for name in costs.keys() - set(classes):
            raise TaskError(f"miss_costs: {name!r} is not among the classes")
        # With no costs the learner would favour rare classes, and `predict` would leave `predict_proba`.
        options = {"miss_costs": costs or {classes[0]: 1.0}, **(self.learner or {})}
        if options.get("name") == "paper" and not costs:
            del options["miss_costs"]
        options |= {"encoder": self.encoder} if self.encoder != TFIDF else {}
        options |= {"classifiers": self.classifiers} if self.classifiers is not None else {}
        seed = self.random_state
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        return Task.from_dict(
            {"name": "estimator", "seed": seed, "input": reader.schema.spec, "learner": options}
        )

    def _start(self, reader: FeatureReader, classes: list[str]) -> None:
        """Forget any earlier fit, and take the columns of the first `X`."""
        self._task, self._reader = self._new_task(reader, classes), reader
        self._lessons, self._labellers, self._cleaner = [], {}, None
        self.left_out_, self.n_features_in_ = reader.left_out, reader.width
        if reader.names is not None:
            self.feature_names_in_ = np.array(reader.names, dtype=object)
        if reader.left_out:
            said = "; ".join(f"{name!r}, as {reason}" for name, reason in reader.left_out.items())
            warnings.warn(f"Left out {said}. To use a column, name its kind in `fields`", stacklevel=4)

    def _learn(self, lesson: _Lesson, classes: list[str]) -> list[Verdict]:
        """Teach the learner, and make a release of its model. Returns a verdict on each event."""
        cleaner, before = self._taught_cleaner(), self._release if self._lessons else None
        # A learner's classes only grow at their end, whereas `classes_` is sorted.
        names = tuple(dict.fromkeys([*(before.model.classes if before else ()), *classes]))
        verdicts = cleaner.learn(lesson.events, lesson.votes, lesson.trusted, names, thoroughly=not before)
        self._lessons.append(lesson)
        model, features = (
            cleaner.learner.model(),
            lesson.events.features.union(before.features if before else ()),
        )
        assert model
        about = self._task.learner_name, len(self._lessons), 0, time.time()
        self._release = Release(model, *about, self._reader.schema, frozenset(features), Policy())
        return verdicts

    def _taught_cleaner(self) -> Cleaner:
        """The cleaner that knows all the lessons so far. After unpickling, a new one is taught them."""
        if self._cleaner is None:
            self._cleaner = Cleaner(self._task)
            if lessons := self._lessons:
                votes = [said for lesson in lessons for said in lesson.votes]
                trusted = [label for lesson in lessons for label in lesson.trusted]
                events = join([lesson.events for lesson in lessons])
                self._cleaner.learn(events, votes, trusted, self._release.model.classes)
        return self._cleaner

    def _read(self, X: Any) -> Batch:
        check_is_fitted(self)
        with _as_value_errors():
            return self._reader.read(X)

    def _assess(self, X: Any) -> tuple[Ints, Floats]:
        """Each row's predicted column of `classes_`, and its probabilities in that order."""
        events = self._read(X)
        found = [Predictor(self._release).assess(part)[1] for part in in_parts(events)]
        probabilities = np.zeros((len(events), len(self.classes_)), dtype=np.float32)
        probabilities[:, self._columns] = np.concatenate([raw.assessment.probabilities for raw in found])
        return self._columns[np.concatenate([raw.columns for raw in found])], probabilities


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, TaskError) as error:
        raise EstimatorError(str(error)) from None


def _read_labels(y: Any) -> list[Any]:
    """The labels as Python's own values, with None for a missing one."""
    if y is None:
        raise InputError("SieveClassifier requires y to be passed, but the target y is None")
    if isinstance(y, Iterator):
        y = list(y)
    # These keep whole numbers whole beside a missing value, where NumPy would make floats of them.
    y = y.to_pylist() if hasattr(y, "to_pylist") else y.to_list() if hasattr(y, "to_list") else y
    values = column_or_1d(np.asarray(y, dtype=object), warn=True).tolist()
    for value in values:
        if isinstance(value, complex) or (isinstance(value, float) and np.isinf(value)):
            raise InputError(f"Complex data not supported, and nor is infinity: y holds {value}")
    own = (value.item() if isinstance(value, np.generic) else value for value in values)
    return [None if read_label(value) is None else value for value in own]


def _classes(labels: Iterable[Any], like: Any) -> NDArray[Any]:
    """The distinct labels, sorted. They get the NumPy type of `like`, such as int8, if they fit in it."""
    try:
        classes = np.array(sorted(set(labels) - {None}))
    except TypeError:
        raise InputError(
            "the labels cannot be sorted, as when they mix text and numbers; give them one type"
        ) from None
    if classes.dtype.kind == "f":
        check_classification_targets(classes)
    if len(classes) > MAX_CLASSES:
        raise InputError(f"the labels have {len(classes):,} values, and the limit is {MAX_CLASSES:,} classes")
    if classes.dtype.kind == "U":
        return classes.astype(object)
    is_alike = isinstance(kind := getattr(like, "dtype", None), np.dtype) and kind.kind == classes.dtype.kind
    return classes.astype(kind) if is_alike and np.array_equal(classes.astype(kind), classes) else classes


def _name(label: Any) -> str:
    """The text by which the learner, and an exported model, know a class."""
    return str(label) if isinstance(label, str | bool) else read_label(label) or ""


def _for_each_row(value: Any, rows: int, what: str) -> list[Any]:
    is_single = isinstance(value, str) or not isinstance(value, Iterable)
    return [plain_value(value)] * rows if is_single else plain_value(values_of(value, rows, what))


def _sources(labellers: list[Any], trusted: Any) -> list[str | None]:
    """For each row, the name of its labeller, or None if its label is trusted."""
    flags = _for_each_row(trusted, len(labellers), "values of trusted")
    if not all(flag in (True, False, None) for flag in flags):
        raise InputError("trusted should be True or False, or one of them for each row")
    return [None if flag else as_text(name) or NAMELESS for name, flag in zip(labellers, flags, strict=True)]


def _lesson(
    events: Batch, labels: Sequence[str | None], sources: Sequence[str | None]
) -> tuple[_Lesson, list[int]]:
    """Gather the rows into events. Also returns the number of each row's event.

    Equal rows are one event if different labellers gave them, and otherwise each is an event of its own.
    """
    places = firsts = list(range(len(events)))
    if len(set(sources)) > 1:
        columns = [*events.categories.values(), *filter(None, [events.texts, events.images])]
        numbers: dict[object, int] = {}
        repeats: Counter[object] = Counter()
        places, firsts = [], []
        for row, source in enumerate(sources):
            content = events.numbers[row].tobytes(), *(column[row] for column in columns)
            places.append(numbers.setdefault((content, repeats[content, source]), len(numbers)))
            repeats[content, source] += 1
            firsts += [row] * (len(numbers) - len(firsts))
    # The raw records are not learned from, and would keep the caller's data alive.
    bare = replace(events.pick(firsts), records=[{}] * len(firsts))
    lesson = _Lesson(bare, [()] * len(firsts), [None] * len(firsts))
    for place, label, source in zip(places, labels, sources, strict=True):
        if label is not None and source is None:
            lesson.trusted[place] = label
        elif label is not None and source is not None:
            lesson.votes[place] += (Vote(source, label),)
    return lesson, places

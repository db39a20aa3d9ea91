"""Each peer's classifiers behind one interface, and the settings that it may choose from."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

import numpy as np
from msgspec import Struct
from river import forest, linear_model, neighbors, optim, tree
from skactiveml.classifier import ParzenWindowClassifier, SklearnClassifier
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from vowpalwabbit import Workspace

from labelsieve.core.batch import Floats, Ints
from labelsieve.learners.paper import classifiers

RIVER, ACTIVEML, VOWPAL = "River", "scikit-activeml", "Vowpal Wabbit"
EVERY_ANSWER = 100_000
MAX_FEATURES_FOR_CUBIC = 20

Asking = Literal["pool", "latest", "random"]


class Setting(Struct, frozen=True):
    library: str
    model: str
    parameters: dict[str, Any]
    asking: Asking = "pool"

    def __str__(self) -> str:
        return ", ".join([self.model, *(f"{name} {value}" for name, value in self.parameters.items())])

    def make(self, classes: int, features: int, seed: int) -> "Peer":
        kind = {RIVER: RiverPeer, ACTIVEML: ActivemlPeer, VOWPAL: VowpalPeer}[self.library]
        return kind(self, classes, features, seed)


class Peer(ABC):
    refits = False
    """It learns from all answers again each time, so it is given them a few at a time."""
    preparing = 0.0
    """CPU seconds spent turning arrays into the library's own form, which the race does not count."""

    @abstractmethod
    def learn(self, rows: Floats, labels: Ints) -> None: ...

    @abstractmethod
    def probabilities(self, rows: Floats) -> Floats: ...

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        start = time.process_time()
        yield
        self.preparing += time.process_time() - start


class RiverPeer(Peer):
    def __init__(self, setting: Setting, classes: int, features: int, seed: int) -> None:
        self._classes = range(classes)
        self._model = {
            "k-NN": lambda k, window=EVERY_ANSWER: neighbors.KNNClassifier(k, neighbors.LazySearch(window)),
            "Mondrian forest": lambda trees: forest.AMFClassifier(trees, dirichlet=1 / classes, seed=seed),
            "adaptive forest": lambda trees: forest.ARFClassifier(trees, seed=seed),
            "adaptive tree": lambda grace: tree.HoeffdingAdaptiveTreeClassifier(grace, seed=seed),
            "linear": lambda rate: linear_model.SoftmaxRegression(optim.SGD(rate)),
        }[setting.model](**setting.parameters)

    def learn(self, rows: Floats, labels: Ints) -> None:
        for event, label in zip(self._dicts(rows), labels.tolist(), strict=True):
            self._model.learn_one(event, label)

    def probabilities(self, rows: Floats) -> Floats:
        found = [self._model.predict_proba_one(event) for event in self._dicts(rows)]
        with self.off_the_clock():
            return np.array([[shares.get(label, 0.0) for label in self._classes] for shares in found])

    def _dicts(self, rows: Floats) -> list[dict[int, float]]:
        with self.off_the_clock():
            return [dict(enumerate(row)) for row in rows.tolist()]


class CoupledSVC(ClassifierMixin, BaseEstimator):
    """An SVC with the `paper` learner's probabilities. scikit-learn's own are slow and deprecated."""

    def __init__(self, penalty: float, gamma: float) -> None:
        self.penalty = penalty
        self.gamma = gamma

    def fit(self, X: Floats, y: Ints) -> Self:
        svm = SVC(C=self.penalty, gamma=self.gamma, decision_function_shape="ovo")
        self.classes_ = np.unique(y)
        self.probabilities_ = classifiers.fit(svm, X, y, np.ones(len(y)), 0)
        return self

    def predict_proba(self, X: Floats) -> Floats:
        return self.probabilities_(X)


class ActivemlPeer(Peer):
    refits = True

    def __init__(self, setting: Setting, classes: int, features: int, seed: int) -> None:
        shared = {"classes": np.arange(classes), "missing_label": -1, "random_state": seed}
        self._rows, self._labels = np.empty((0, features)), np.empty(0, dtype=int)
        self._model = {
            "Parzen": lambda gamma: ParzenWindowClassifier(metric_dict={"gamma": gamma / features}, **shared),
            "SVC": lambda penalty, gamma: SklearnClassifier(CoupledSVC(penalty, gamma / features), **shared),
            "linear": lambda penalty: SklearnClassifier(
                LogisticRegression(C=penalty, max_iter=300), **shared
            ),
        }[setting.model](**setting.parameters)

    def learn(self, rows: Floats, labels: Ints) -> None:
        self._rows, self._labels = np.vstack([self._rows, rows]), np.concatenate([self._labels, labels])
        self._model.fit(self._rows, self._labels)

    def probabilities(self, rows: Floats) -> Floats:
        return self._model.predict_proba(rows)


class VowpalPeer(Peer):
    def __init__(self, setting: Setting, classes: int, features: int, seed: int) -> None:
        terms = {"linear": "", "quadratic": "-q ff", "cubic": "-q ff --cubic fff"}[setting.model]
        self._workspace = Workspace(
            f"--oaa {classes} --probabilities --loss_function logistic --quiet {terms} "
            f"--learning_rate {setting.parameters['rate']}"
        )
        self._line = "|f " + " ".join(f"{column}:%.4f" for column in range(features))
        self._replays = setting.parameters["replays"]
        self._answers: list[str] = []
        self._rng = np.random.default_rng(seed)

    def learn(self, rows: Floats, labels: Ints) -> None:
        for row, label in zip(rows.tolist(), labels.tolist(), strict=True):
            self._answers.append(f"{label + 1} {self._line % tuple(row)}")
            for answer in (-1, *self._rng.integers(len(self._answers), size=self._replays)):
                self._workspace.learn(self._answers[answer])

    def probabilities(self, rows: Floats) -> Floats:
        with self.off_the_clock():
            examples = [self._workspace.parse(self._line % tuple(row)) for row in rows.tolist()]
        found = [self._workspace.predict(example) for example in examples]
        with self.off_the_clock():
            while examples:
                self._workspace.finish_example(examples.pop())
            return np.array(found)


def candidates(library: str, features: int) -> list[Setting]:
    """For shuffled streams."""
    richer = "cubic" if features <= MAX_FEATURES_FOR_CUBIC else "linear"
    models: list[tuple[str, dict[str, Any]]] = {
        RIVER: [*(("k-NN", {"k": k}) for k in (4, 7, 12)), ("Mondrian forest", {"trees": 20})],
        ACTIVEML: [
            *(("Parzen", {"gamma": gamma}) for gamma in (6, 15)),
            *(
                ("SVC", {"penalty": c, "gamma": gamma})
                for c, gamma in ((1, 0.5), (3, 0.5), (1, 1.5), (3, 1.5))
            ),
        ],
        VOWPAL: [
            (model, {"rate": rate, "replays": replays})
            for model in ("quadratic", richer)
            for rate, replays in ((0.5, 0), (2, 0), (0.1, 8), (0.5, 8))
        ],
    }[library]
    return [Setting(library, *model) for model in models]


def drift_candidates() -> list[Setting]:
    models: list[tuple[str, dict[str, Any]]] = [
        *(("linear", {"rate": rate}) for rate in (0.01, 0.03, 0.1)),
        *(("k-NN", {"k": k, "window": window}) for k, window in ((9, 100), (21, 500))),
        ("adaptive forest", {"trees": 10}),
        ("adaptive tree", {"grace": 50}),
    ]
    return [Setting(RIVER, *model, asking="random") for model in models]

"""The classifiers that a committee may use: those built in, and those that other packages register."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from labelsieve.core.errors import TaskError
from labelsieve.learners.classifiers.base import Classifier, FittedClassifier, TrainingSet, out_of_fold

__all__ = [
    "Classifier",
    "FittedClassifier",
    "Predictor",
    "TrainingSet",
    "classifier_type",
    "out_of_fold",
    "registered",
]

Predictor = FittedClassifier
"""The other public name of `FittedClassifier`, after the attribute `predictor` that holds one."""

GROUP = "labelsieve.classifiers"
_BUILT_IN = {
    "gaussian-process": "gaussian_process.classifier:GaussianProcess",
    "naive-bayes": "naive_bayes.classifier:NaiveBayes",
    "centroid": "centroid:NearestCentroid",
    "linear": "linear:Linear",
    "additive": "additive:Additive",
    "forest": "forest:Forest",
    "boosting": "boosting:Boosting",
}


@cache
def registered() -> dict[str, EntryPoint]:
    built_in = [EntryPoint(name, f"{__name__}.{path}", GROUP) for name, path in _BUILT_IN.items()]
    return {point.name: point for point in [*built_in, *sorted(entry_points(group=GROUP), key=str)]}


def classifier_type(name: str) -> type[Classifier]:
    if name not in registered():
        raise TaskError(
            f"learner.classifiers: {name!r} is not installed; there are {', '.join(registered())}"
        )
    found: type[Classifier] = registered()[name].load()
    return found

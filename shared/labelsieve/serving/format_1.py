"""Reading the models that `sieve` and `nb-em` stored in format 1. Each is a committee of one."""

from typing import Any

import numpy as np
from scipy import sparse

from labelsieve.core.batch import Arrays
from labelsieve.features import TFIDF
from labelsieve.features.bags import Tokenisation
from labelsieve.features.hashing import TERMS
from labelsieve.features.imputation import HotDeckImputer
from labelsieve.features.sentence_models import PLAIN
from labelsieve.features.space import FeatureSpace, Points
from labelsieve.learners.base import Model
from labelsieve.learners.classifiers.base import FittedClassifier
from labelsieve.learners.classifiers.gaussian_process.predictor import KernelExpansion, KernelPredictor
from labelsieve.learners.classifiers.naive_bayes.classifier import NaiveBayesPredictor
from labelsieve.learners.classifiers.naive_bayes.vocabulary import Vocabulary
from labelsieve.learners.model import CommitteeModel

GRAM_CHARACTERS = 20_000
"""From how much of a text format 1 took n-grams."""


def committee_model(learner: str, settings: dict[str, Any], arrays: Arrays) -> Model:
    name, read = {"sieve": ("gaussian-process", _kernels), "nb-em": ("naive-bayes", _words)}[learner]
    no_imputer = HotDeckImputer((), np.empty((0, 0)), {})
    return CommitteeModel(tuple(settings["classes"]), {name: read(settings, arrays)}, {name: 1.0}, no_imputer)


def _kernels(settings: dict[str, Any], arrays: Arrays) -> FittedClassifier:
    old = settings["space"]
    text = old["text"] and {**old["text"], "grams": GRAM_CHARACTERS}
    if text and text["encoder"] != TFIDF:
        text["encoder"] += PLAIN
    space = FeatureSpace.load({**old, "columns": {**old["columns"], "gaps": ()}, "text": text}, arrays)
    dense, rare = arrays["centres"], None
    if text:
        length = np.float32(np.sqrt(space.weights["text"]))
        parts = arrays["text_values"] * length, arrays["text_terms"], arrays["text_rows"]
        rare = sparse.csr_matrix(parts, shape=(len(dense), TERMS))
        rare.check_format()
        dense = np.hstack([dense, length * arrays["text_dense"]])
    points = Points.of(dense, rare)
    cell = KernelExpansion(np.arange(len(points)), np.vstack([arrays["coefficients"], arrays["offsets"]]))
    return KernelPredictor(space, points, points.take(slice(0)), points.dense[:1], (cell,))


def _words(settings: dict[str, Any], arrays: Arrays) -> FittedClassifier:
    reading = Tokenisation(settings["fold_case"], settings["punctuation"])
    vocabulary = Vocabulary(reading, arrays["words"], arrays.get("idf"))
    known = np.ones(len(vocabulary.words), dtype=bool)
    return NaiveBayesPredictor(vocabulary, known, arrays["table"], arrays["log_prior"], settings["sharpness"])

"""Deciding a deferred event's label from the language model's answer, and how far to trust it."""

import math

import numpy as np

from labelsieve.assurance.calibration import Calibration
from labelsieve.core.values import keep_latest
from labelsieve.learners.base import Learner, Verdict
from labelsieve.serving.deferral import Decision, Deferral
from labelsieve.serving.scores import PLACES

OVERRULE_IF_BETTER, OVERRULE_IF_ACCURATE = 0.5, 0.9
"""How sure the model must be to overrule an answer: if it is proven better, and if it is only accurate."""
MIN_TRUSTED, MAX_TRUSTED = 20, 1000
UNCHECKED_CONFIDENCES = 0.5, 0.9
"""Until trusted labels say otherwise, an answer is taken to be right this often: if the model thinks it
impossible, and if the model is certain of it. The model learns a labeller's mistakes, so its own belief in
an answer is far too high."""


class Arbiter:
    """Accepts or overrules answers. Only trusted labels can show how good the answers and the model are."""

    def __init__(self, labeller: str) -> None:
        self._labeller = labeller
        self._checked: dict[str, tuple[str | None, str]] = {}
        """For events with a trusted label, by key: the language model's answer, if any, and that label."""
        self._to_overrule = math.inf
        self._calibration = Calibration()

    def track(self, key: str, answer: str | None, truth: str | None) -> None:
        self._checked.pop(key, None)
        if truth is not None:
            self._checked[key] = answer, truth
            keep_latest(self._checked, MAX_TRUSTED)

    def review(self, learner: Learner) -> None:
        """Judge the latest model and the answers on the trusted labels. Call it before `decide`."""
        own = learner.out_of_sample(list(self._checked))
        checks = [(own[key], said, truth) for key, (said, truth) in self._checked.items() if key in own]
        answered = [(predicted, said, truth) for predicted, said, truth in checks if said]
        sides = [(label == truth) - (said == truth) for (label, _), said, truth in answered]
        right = sum(label == truth for (label, _), _, truth in checks)
        # A sign test, at two standard errors, on the events where the two differ.
        if sum(sides) > 2 * math.sqrt(sum(map(abs, sides))):
            self._to_overrule = OVERRULE_IF_BETTER
        elif right >= OVERRULE_IF_ACCURATE * max(len(checks), MIN_TRUSTED):
            self._to_overrule = OVERRULE_IF_ACCURATE
        else:
            self._to_overrule = math.inf
        beliefs = np.array([_unchecked_confidence(said, *predicted) for predicted, said, _ in answered])
        rights = np.array([said == truth for _, said, truth in answered], dtype=bool)
        self._calibration = Calibration.fit(beliefs, rights, np.ones(len(rights)))

    @property
    def may_overrule(self) -> bool:
        return self._to_overrule < math.inf

    def decide(self, deferral: Deferral, answer: str, verdict: Verdict | None) -> Decision:
        """With no `verdict` from the learner, the answer stands."""
        if verdict and verdict.label != answer and verdict.confidence > self._to_overrule:
            return Decision(verdict.label, round(float(verdict.confidence), PLACES), answered=True)
        belief = np.array(_unchecked_confidence(answer, deferral.label, deferral.confidence))
        confidence = float(self._calibration.confidences(belief, classes=None))
        return Decision(answer, round(confidence, PLACES), self._labeller, answered=True)


def _unchecked_confidence(answer: str, predicted: str | None, confidence: float) -> float:
    """The chance that an answer is right, from what the model predicted before it had learned the answer."""
    lowest, highest = UNCHECKED_CONFIDENCES
    # A model that predicted another class left at most the rest of its probability for this one.
    support = confidence if predicted == answer else min(confidence, 1 - confidence)
    return lowest + (highest - lowest) * support

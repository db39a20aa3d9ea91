"""The committee: several classifiers whose logits are added up with weights (stacking).

The weights maximise the likelihood of the answers under the classifiers' out-of-sample logits, so fitting
them also calibrates the probabilities.
"""

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np

from labelsieve.core.batch import Arrays, Floats, Ints
from labelsieve.core.errors import TaskError
from labelsieve.learners.classifiers.base import Classifier, Geometry, TrainingSet, nested, under
from labelsieve.learners.copies import first_of_each
from labelsieve.learners.model import CommitteeModel, blended
from labelsieve.learners.options import Options
from labelsieve.learners.probabilities import normalised, softmax

MAX_LOGITS = 500_000
"""The weights are fitted on at most this many rows times classes."""
MAX_STEP, MAX_LOG_WEIGHT = 0.3, 2.0
"""Bounds on one step of a weight's logarithm, and on the logarithm itself."""
STEPS = 8
LEAST_GAIN, CHANCE_GAIN = 0.002, 8.0
"""A classifier is dropped unless it adds this much log-likelihood: for each row, and in all."""
MIN_ROWS_TO_DROP = 150
RETRY_GROWTH = 2.0
"""A dropped classifier is tried again when the labels have grown by this factor."""
TIE_BREAKER_SHARE = 0.1
"""A member with a smaller share barely moves a confidence, so it runs only where it could change a label."""
RIVAL_GAP = 0.05
"""In a task that is audited, a classifier stays if its log-likelihood for each row is this close to
the committee's. Those that improved the ranking were within 0.04, and most others beyond 0.12."""


class Committee:
    """The classifiers in use (`members`) and their `weights`, both by name."""

    def __init__(self, types: Mapping[str, type[Classifier]], options: Options) -> None:
        self._types, self._options = types, options
        self.members: dict[str, Classifier] = {}
        self.weights: dict[str, float] = {}
        self.tie_breakers: Mapping[str, float] = {}
        """As in `CommitteeModel`."""
        self._dropped_until: dict[str, float] = {}
        self._leader: str | None = None

    def successor(self) -> "Committee":
        """Return a copy that can be refitted while this committee stays in use."""
        other = copy(self)
        other.members = {name: copy(member) for name, member in self.members.items()}
        other._dropped_until, other.tie_breakers = dict(self._dropped_until), {}
        other._leader = max(shares := self.shares(), key=shares.__getitem__)
        return other

    def fit(self, data: TrainingSet, *, only_quick: bool = False) -> None:
        """Fit the classifiers that suit the data and are not dropped, or only the quick ones among them."""
        everyone = {name: self.members.get(name) or kind(self._options) for name, kind in self._types.items()}
        suited = {name: member for name, member in everyone.items() if member.suits(data)}
        if not suited:
            names = ", ".join(everyone)
            raise TaskError(
                f"learner.classifiers: none of {names} suits these events; remove the key to try all"
            )
        active = {name: m for name, m in suited.items() if len(data) >= self._dropped_until.get(name, 0)}
        quick = {name: member for name, member in (active or suited).items() if member.quick}
        self.members = (quick if only_quick else {}) or active or suited
        for member in self.members.values():
            member.fit(data)
        if self.weights.keys() != self.members.keys():
            total = max(1.0, sum(self.weights.values()))
            self.weights = dict.fromkeys(self.members, total / len(self.members))

    def checkpoint(self) -> tuple[dict[str, Any], Arrays]:
        """What `resume` needs beside the model."""
        arrays: dict[str, Any] = {}
        for name, member in self.members.items():
            arrays |= nested(name, member.checkpoint()) if member.resumable else {}
        return self._dropped_until, arrays

    def resume(
        self, data: TrainingSet, model: CommitteeModel, settings: dict[str, Any], arrays: Arrays
    ) -> None:
        """Take up the members and weights of this model, which was fitted on the same data."""
        self.tie_breakers = model.tie_breakers
        self.members = {name: self._types[name](self._options) for name in model.predictors}
        self.weights, self._dropped_until = dict(model.weights), settings
        for name, member in self.members.items():
            if member.resumable:
                member.resume(data, model.predictors[name], under(name, arrays))
            else:
                member.fit(data)

    def update(self, data: TrainingSet, changed: Ints) -> None:
        for member in self.members.values():
            member.update(data, changed)

    def held_out(self, data: TrainingSet, rows: Ints | slice) -> Floats:
        """The out-of-sample probabilities by which these rows' answers are judged."""
        logits = self._stacked([m.logits_for_judging(rows) for m in self.members.values()], data, rows)
        return softmax(np.tensordot(self._vector(), logits, 1))

    def as_served(self, rows: Ints) -> Floats:
        """Out-of-sample probabilities on the served model's own scale, so that one threshold suits both."""

        def logits_of(name: str, some: Ints | None) -> Floats:
            return self.members[name].logits_as_served(rows if some is None else rows[some])

        return softmax(blended(logits_of, self.weights, self.tie_breakers))

    def find_tie_breakers(self, data: TrainingSet) -> None:
        """Choose the members that need not score every event. Under audit, each one helps the ranking."""
        self.tie_breakers = {
            name: float(np.ptp(self.members[name].logits, axis=1).max())
            for name, share in self.shares().items()
            if share < min(TIE_BREAKER_SHARE, 1 / len(self.members)) and not data.is_audited
        }

    def geometry(self) -> Geometry | None:
        return next(filter(None, (member.geometry() for member in self.members.values())), None)

    def shares(self) -> dict[str, float]:
        """Each member's share of the model, measured by the spread of its weighted logits between classes."""
        spreads = [
            self.weights[name] * m.logits.std(axis=1).mean() + 1e-9 for name, m in self.members.items()
        ]
        return dict(zip(self.members, normalised(np.array([spreads]))[0].tolist(), strict=True))

    def weigh(self, data: TrainingSet, evidence: Floats, steps: int = 1, *, drop: bool = False) -> None:
        """Improve the weights, and with `drop`, drop the members that add too little.

        `evidence` has, for each row and class, the probability of the row's labels if that class were true.
        """
        # Copies count once. A class's only row is skipped, as it cannot be predicted from the others.
        rows = first_of_each(data.groups, np.flatnonzero(data.confidence > 0))
        rows = rows[np.bincount(data.labels[rows])[data.labels[rows]] > 1]
        rows = rows[:: len(rows) * data.classes // MAX_LOGITS + 1]
        logits = self._stacked([member.logits[rows] for member in self.members.values()], data, rows)
        evidence, names = evidence[rows], list(self.members)
        weights, likelihood = _fitted(logits, evidence, self._vector(), steps)
        drop &= len(names) > 1 and len(rows) >= MIN_ROWS_TO_DROP
        # The best quick member stays, so that a new answer takes effect at once. So does the last fit's
        # leader: the questions were chosen where it was least sure, so it looks worse on them than it is.
        audited = data.is_audited
        alone = {
            name: _fitted(logits[[place]], evidence, weights.sum(keepdims=True), STEPS)[1]
            for place, name in enumerate(names)
            if drop and (audited or self.members[name].quick)
        }
        quick = [name for name in alone if self.members[name].quick]
        staying = {max(quick, key=alone.__getitem__, default=None), self._leader}
        if data.has_few_labels:
            # A member that reads a pretrained model's vectors looks worse on so few, hard rows than it is.
            staying |= {n for n in names if any(e.model() for e in self.members[n].predictor.encoders())}
        if audited:
            # A close rival adds little likelihood, but it makes other mistakes. So fewer errors have the
            # highest confidences, and the audits certify many more predictions as sure.
            staying |= {name for name in alone if likelihood - alone[name] < RIVAL_GAP * len(rows)}
        while drop and len(names) > 1 and set(names) - staying:
            trials = {
                place: _fitted(np.delete(logits, place, 0), evidence, _without(weights, place), STEPS // 2)
                for place, name in enumerate(names)
                if name not in staying
            }
            place = max(trials, key=lambda place: trials[place][1])
            if likelihood - trials[place][1] > max(LEAST_GAIN * len(rows), CHANCE_GAIN):
                break
            self._dropped_until[names.pop(place)] = RETRY_GROWTH * len(data)
            logits, (weights, likelihood) = np.delete(logits, place, 0), trials[place]
        self.members = {name: self.members[name] for name in names}
        self.weights = dict(zip(names, weights.tolist(), strict=True))

    def _vector(self) -> Floats:
        return np.array([self.weights[name] for name in self.members], dtype=np.float32)

    def _stacked(self, by_member: list[Floats], data: TrainingSet, rows: Ints | slice) -> Floats:
        logits = np.array(by_member, dtype=np.float32)
        # A classifier that ignores time fits the present, so after drift it says less about old rows.
        if data.timeline.rate or data.timeline.breaks:
            timeless = [not member.follows_time for member in self.members.values()]
            logits[timeless] *= data.timeline.remaining(data.positions)[rows, None].astype(np.float32)
        return logits


def _without(weights: Floats, place: int) -> Floats:
    """Remove one weight, and scale up the others to keep the sum."""
    rest = np.delete(weights, place)
    scaled: Floats = rest * weights.sum() / rest.sum()
    return scaled


def _fitted(logits: Floats, evidence: Floats, weights: Floats, steps: int) -> tuple[Floats, float]:
    """Improve the weights by Fisher scoring. Returns them, and the log-likelihood before the last step.

    The weights' logarithms have a standard normal prior around an equal share.
    """
    count, likelihood = len(weights), 0.0
    logits = logits - logits.mean(axis=2, keepdims=True)
    flat = logits.reshape(count, -1)
    for _ in range(steps):
        expected = np.ascontiguousarray(softmax((weights @ flat).reshape(evidence.shape)))
        joint = expected * evidence
        likelihood = float(np.log(joint.sum(axis=1)).sum(dtype=float))
        slope = weights * (flat @ (normalised(joint) - expected).ravel()) - np.log(weights * count)
        weighted = logits * expected
        means = weighted @ np.ones(evidence.shape[1], dtype=np.float32)
        information = (weighted.reshape(count, -1) @ flat.T - means @ means.T) * np.outer(weights, weights)
        step = np.linalg.solve(information + np.eye(count), slope)
        step *= MAX_STEP / max(MAX_STEP, np.abs(step).max() / steps**0.5)
        weights = np.exp((np.log(weights) + step).clip(max=MAX_LOG_WEIGHT)).astype(np.float32)
    return weights, likelihood

"""Knowledge distillation: a linear model on hashed words that imitates the committee's probabilities.

The committee costs ten times as much as hashed words, and a sentence model a hundred times. So the student
answers wherever it is sure to agree with the committee, which reads only the other texts.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar

from labelsieve.core.batch import EMPTY, Arrays, Batch, Bools, Floats, Ints, in_parts, join
from labelsieve.features.texts import GRAM_CHARACTERS, TextEncoder
from labelsieve.learners.base import Model
from labelsieve.learners.classifiers import linear
from labelsieve.learners.classifiers.base import TrainingSet, nested, under
from labelsieve.learners.novelty.content import FLAGGED, ContentNovelty
from labelsieve.learners.probabilities import normalised, softmax, top_margins

MAX_LOSS = 0.004
"""The accuracy that the student may lose, as estimated by the committee's own probabilities."""
MAX_OVERLOOKED = 0.01
"""The share of all texts that the student may answer although they are unfamiliar."""
SCREENED = 2 * FLAGGED
"""The share of texts that go to the committee for their odd words, so that it sees the unfamiliar ones."""
HELD_OUT = 1000
"""How many unlabelled texts are held out to measure those limits."""
MAX_LABELLED = 10_000
MIN_COVERAGE = 0.25
"""A student that would answer a smaller share of the texts saves too little to be used."""
LONG_STREAM = 8000
"""Without a sentence model, distilling pays only on a stream that has nearly filled the sample of texts."""
EPOCHS, ROWS_PER_STEP, LEARNING_RATE = 10, 256, 1.5
"""The settings of AdaGrad. On held-out training texts, rates from 1 to 2 did equally well."""
SHARPENING = 1.25
"""The power of the teacher's probabilities. Sharper ones give more right labels, and a worse ranking."""
BAR_RAISE = 0.5
"""How far a class's bar is raised above the margin of a mistake, so that it covers similar texts too."""


@dataclass(frozen=True, eq=False)
class Student:
    """The distilled model, with the margins above which it answers for the committee."""

    predictor: linear.LinearPredictor
    """It has one more class than the task, for the texts that must go to the committee."""
    min_margins: Floats
    """For each class, how far its logit must exceed the next for the student to answer."""
    logit_scale: float
    coverage: float = 0.0
    """The share of the held-out texts that it answered."""
    screen: ContentNovelty | None = None
    """Finds the texts that may be unfamiliar. The students of formats 1 and 2 have none."""

    @classmethod
    def fit(cls, data: TrainingSet, teacher: Model, *, reads_meaning: bool) -> Self | None:
        """Distil the teacher, which `reads_meaning` if it has a sentence model.

        Returns None if there are too few texts, or the student would answer too few.
        """
        if data.events.images is not None or data.events.texts is None:
            return None  # It reads words, and would answer without a look at an image.
        # The committee ranks its confidences a little better, which matters more once audits certify them.
        if not reads_meaning and (len(data.unlabelled) < LONG_STREAM or data.is_audited):
            return None
        labelled = set(data.events.texts)
        unseen = {text: row for row, text in enumerate(data.unlabelled.texts or ()) if text not in labelled}
        if len(unseen) < 2 * HELD_OUT:
            return None
        # The audits are left out, so that the certificate sees the student's own mistakes on them.
        known = np.setdiff1d(np.arange(len(data)), data.audited)[-MAX_LABELLED:]
        rows = data.rng.permutation(list(unseen.values()))
        events = join([data.unlabelled.pick(rows), data.events.pick(known)])
        targets, probabilities = _targets(teacher, events)
        distilled = replace(data, events=events, labels=targets.argmax(axis=1), classes=data.classes + 1)
        # N-grams take most of the student's time, which is worth it only to spare a sentence model.
        blank, matrix = linear.features(distilled, least_uses=2, grams=GRAM_CHARACTERS * reads_meaning)

        def train(first: int) -> Floats:
            """Fit the coefficients on the rows from this one on."""
            coefficients = _softmax_regression(matrix[first:], targets[first:], data.rng)
            if not reads_meaning:
                return coefficients
            # A sentence model's probabilities are far from linear in words, and an SVM adds accuracy there.
            weights = (np.arange(len(events)) >= first).astype(float)
            return (coefficients + linear.train(matrix, replace(distilled, noise=0 * weights), weights)) / 2

        trial = train(HELD_OUT)
        logits, labels = matrix[:HELD_OUT] @ trial[:-1] + trial[-1], distilled.labels[:HELD_OUT]
        assert blank.encoder
        own, every = replace(data.take(known), unlabelled=EMPTY), np.ones(len(known), dtype=bool)
        expected = probabilities[len(rows) :]
        screen = ContentNovelty.fit(own, expected, teacher.probabilities, blank.encoder, every, SCREENED)
        novelty = screen.novelty(events.span(0, HELD_OUT), softmax(logits[:, :-1]))
        screen = replace(screen, limit=float(np.quantile(novelty, 1 - SCREENED)))
        is_ordinary = (logits.argmax(axis=1) < data.classes) & (novelty <= screen.limit)
        leads = np.where(is_ordinary, top_margins(logits), -np.inf)
        order = np.argsort(-leads, kind="stable")
        chances = probabilities[:HELD_OUT]
        losses = chances.max(axis=1) - chances[np.arange(HELD_OUT), logits[:, :-1].argmax(axis=1)]
        allowed = np.cumsum(losses[order]) <= MAX_LOSS * HELD_OUT
        allowed &= np.cumsum(labels[order] == data.classes) <= MAX_OVERLOOKED * HELD_OUT
        answered = order[allowed & np.isfinite(leads[order])]
        if len(answered) < MIN_COVERAGE * HELD_OUT:
            return None
        min_margins = np.append(np.full(data.classes, leads[answered[-1]]), np.inf)
        predictor = replace(blank, coefficients=train(0))
        logit_scale = _fit_logit_scale(logits[answered, :-1], probabilities[answered])
        return cls(predictor, min_margins, logit_scale, len(answered) / HELD_OUT, screen)

    def answers(self, events: Batch) -> tuple[Bools, Floats]:
        """Mark the events that the student is sure of, and give its probabilities for all events."""
        logits = self.predictor.logits(events)
        sure = top_margins(logits) >= self.min_margins[logits.argmax(axis=1)]
        probabilities = softmax(self.logit_scale * logits[:, :-1])
        if self.screen:
            sure &= self.screen.novelty(events, probabilities) <= self.screen.limit
        return sure, probabilities

    def corrected_by(self, events: Batch, labels: Ints) -> Self:
        """Return a student that leaves to the committee the events that these labels show it to get wrong.

        The student learns only at a refit, and this lets a new answer take effect before then.
        """
        logits, min_margins = self.predictor.logits(events), self.min_margins.copy()
        said, margins = logits.argmax(axis=1), top_margins(logits)
        wrong = (margins >= min_margins[said]) & (said != labels)
        np.maximum.at(min_margins, said[wrong], margins[wrong] + BAR_RAISE)
        return replace(self, min_margins=min_margins)

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        settings, arrays = self.predictor.dump()
        screen, words = self.screen.dump() if self.screen else (None, {})
        arrays = {**nested("linear", arrays), **nested("screen", words), "bars/bars": self.min_margins}
        return settings | {"sharpness": self.logit_scale, "coverage": self.coverage, "screen": screen}, arrays

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        predictor, own = (
            linear.LinearPredictor.load(settings, under("linear", arrays)),
            settings.get("screen"),
        )
        screen = ContentNovelty.load(TextEncoder, own, under("screen", arrays)) if own else None
        return cls(
            predictor, arrays["bars/bars"], settings["sharpness"], settings.get("coverage", 0.0), screen
        )


def _targets(teacher: Model, events: Batch) -> tuple[Floats, Floats]:
    """Return the probabilities for the student to learn, and the teacher's own.

    The extra class takes the unfamiliar texts, and those whose label is decided by the costs of misses.
    """
    parts = [teacher.assess(part) for part in in_parts(events)]
    probabilities = np.concatenate([part.probabilities for part in parts])
    passed = np.concatenate([part.unfamiliar for part in parts])
    passed |= probabilities.argmax(axis=1) != teacher.choose(probabilities)[0]
    sharper = normalised(probabilities**SHARPENING)
    return np.column_stack([sharper * ~passed[:, None], passed]).astype(np.float32), probabilities


def _softmax_regression(matrix: sparse.csr_matrix, targets: Floats, rng: np.random.Generator) -> Floats:
    """Fit probabilities by AdaGrad, as scikit-learn takes only hard labels. The last row has the offsets."""
    coefficients = np.zeros((matrix.shape[1] + 1, targets.shape[1]), dtype=np.float32)
    # The offsets stay at the classes' shares, so that a text of unknown words has no margin to speak of.
    coefficients[-1] = np.log((targets.sum(axis=0) + 1) / len(targets))
    squares, steps = np.full(len(coefficients), 1e-3, dtype=np.float32), []
    for rows in np.array_split(rng.permutation(len(targets)), len(targets) // ROWS_PER_STEP + 1):
        # A step reads and changes only the columns that its rows use.
        used = np.unique((part := matrix[rows]).indices)
        steps.append((part[:, used].astype(np.float32), used, targets[rows]))
    for part, used, wanted in steps * EPOCHS:
        own = coefficients[used]
        slopes = part.T @ (wanted - softmax(part @ own + coefficients[-1]))
        squares[used] += np.vecdot(slopes, slopes)
        coefficients[used] = own + slopes * (LEARNING_RATE / np.sqrt(squares[used]))[:, None]
    return coefficients


def _fit_logit_scale(logits: Floats, probabilities: Floats) -> float:
    """Scale the student's logits to match the teacher's probabilities, so one threshold serves both."""

    def loss(logit_scale: float) -> float:
        return -float(np.sum(probabilities * np.log(softmax(logit_scale * logits))))

    return float(minimize_scalar(loss, bounds=(0.05, 10)).x)

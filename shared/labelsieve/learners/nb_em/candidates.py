"""Choosing which recent events to ask a labeller about."""

from collections.abc import Sequence

import numpy as np

from labelsieve.learners.nb_em.bags import Reading, read
from labelsieve.learners.nb_em.model import NaiveBayesModel, worth

RANDOM_SHARE = 0.2
"""Of the questions. They find what the model is confidently wrong about."""

_SHORTLIST = 20
_QUESTIONS_PER_FULL_SCORING = 30


class Candidates:
    """Asks by smallest margin. One answer moves the model little, so most margins are remembered."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._worth: dict[str, float] = {}
        self._asked_since_scoring = 0

    def choose(
        self, texts: Sequence[str], count: int, model: NaiveBayesModel | None
    ) -> tuple[list[int], list[int]]:
        """The rows to ask about, and those to dismiss: texts with no words, and copies of a chosen one."""
        self._asked_since_scoring += count
        if self._asked_since_scoring >= _QUESTIONS_PER_FULL_SCORING:
            self._worth, self._asked_since_scoring = {}, 0
        merit = np.array([self._worth.get(text, np.inf) for text in texts])
        # The new texts, and the best of the rest.
        stale = np.argsort(-merit, kind="stable")[: np.isinf(merit).sum() + count + _SHORTLIST]
        bags = read([texts[row] for row in stale], model.vocabulary.reading if model else Reading())
        values = worth(model.beliefs(bags), bags) if model else self._rng.random(len(stale))
        merit[stale] = np.where(bags.sizes > 0, values, -1)
        self._worth = dict(zip(texts, merit.tolist(), strict=True))
        empty, usable = np.flatnonzero(merit < 0), np.flatnonzero(merit >= 0)
        merit[self._rng.permutation(usable)[: self._rng.binomial(count, RANDOM_SHARE)]] = 1
        ask: dict[str, int] = {}
        for row in usable[np.argsort(-merit[usable], kind="stable")].tolist():
            if len(ask) == count:
                break
            ask.setdefault(texts[row], row)
        copies = [row for row, text in enumerate(texts) if ask.get(text, row) != row]
        return list(ask.values()), [*empty.tolist(), *copies]

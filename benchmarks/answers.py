"""The answers that a benchmark learns from: a set's recorded ones, or else simulated ones."""

import numpy as np

from labelsieve.core.messages import Vote


def answered(data, labeller, noise, rng):
    """The rows that have an answer, and their votes. With no `labeller`, everyone's count."""
    if any(data.answers):
        votes = [[vote for vote in row if labeller in (None, vote.labeller)] for row in data.answers]
    else:
        classes = sorted(set(data.labels))
        wrong = [rng.choice([other for other in classes if other != label]) for label in data.labels]
        noisy = np.where(rng.random(len(data)) < noise, wrong, data.labels)
        votes = [[Vote("noisy", str(label))] for label in noisy]
    return data.take([row for row, said in enumerate(votes) if said]), list(filter(None, votes))

"""The events: scikit-learn's digits with a little noise as 64 decimals, or banking77's short texts."""

import json

import numpy as np
from sklearn.datasets import load_digits

from labelsieve.evaluation.datasets import load_dataset

DISTINCT = 20_000


def digits(count, seed=0):
    pixels, labels = load_digits(return_X_y=True)
    rng = np.random.default_rng(seed)
    rows = rng.integers(len(labels), size=count)
    return (pixels[rows] + rng.normal(size=(count, 64))).round(2).tolist(), labels[rows].astype(str).tolist()


def short_texts():
    data = load_dataset("banking77").train
    rows = np.random.default_rng(1).permutation(len(data.labels))
    return [data.events.texts[row] for row in rows], [data.labels[row] for row in rows]


class Stream:
    """Event n is a function of n alone. Beside its id it has one field, "features" or "text"."""

    def __init__(self, field="features"):
        self.field = field
        self.values, self._labels = short_texts() if field == "text" else digits(DISTINCT, seed=1)
        self.classes = sorted(set(self._labels))
        self._encoded = [json.dumps({field: value}, separators=(",", ":")).encode() for value in self.values]

    def data(self, number):
        return {self.field: self.values[number % len(self.values)]}

    def event(self, number):
        return b'{"id":"%d",%s' % (number, self._encoded[number % len(self._encoded)][1:])

    def record(self, first, rows):
        return (
            self.event(first)
            if rows == 1
            else b"[%s]" % b",".join(map(self.event, range(first, first + rows)))
        )

    def label(self, event_id):
        return self._labels[int(event_id) % len(self._labels)]

"""The events: scikit-learn's digits with a little noise, as 64 decimals under one key."""

import json

import numpy as np
from sklearn.datasets import load_digits

DISTINCT = 20_000


def digits(count, seed=0):
    pixels, labels = load_digits(return_X_y=True)
    rng = np.random.default_rng(seed)
    rows = rng.integers(len(labels), size=count)
    return (pixels[rows] + rng.normal(size=(count, 64))).round(2).tolist(), labels[rows].astype(str).tolist()


class Stream:
    """Event n is a function of n alone."""

    def __init__(self):
        features, self._labels = digits(DISTINCT, seed=1)
        self._encoded = [json.dumps(row, separators=(",", ":")).encode() for row in features]

    def event(self, number):
        return b'{"id":"%d","features":%s}' % (number, self._encoded[number % DISTINCT])

    def record(self, first, rows):
        return (
            self.event(first)
            if rows == 1
            else b"[%s]" % b",".join(map(self.event, range(first, first + rows)))
        )

    def label(self, event_id):
        return self._labels[int(event_id) % DISTINCT]

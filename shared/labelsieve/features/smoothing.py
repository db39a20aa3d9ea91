"""Moving each vector towards its nearest unlabelled neighbours, which draws clusters together.

A label then speaks for its whole cluster. That helps most while each class has only a few labels.
"""

import numpy as np

from labelsieve.core.batch import Floats
from labelsieve.features.pretrained import unit

NEIGHBOURS = 4
SAME = 0.999
"""The cosine above which a neighbour is the event itself. It is passed over, as a new event would lack it."""


def smoothed(vectors: Floats, unlabelled: Floats) -> Floats:
    """Each vector of length 1, averaged with the mean of its nearest neighbours. A missing one stays zero."""
    cosines = vectors @ unlabelled.T.astype(np.float32)
    cosines[cosines > SAME] = -1
    nearest = np.argpartition(cosines, -NEIGHBOURS, axis=1)[:, -NEIGHBOURS:]
    pull = unlabelled[nearest].mean(axis=1, dtype=np.float32)
    return unit(vectors + pull * vectors.any(axis=1, keepdims=True))

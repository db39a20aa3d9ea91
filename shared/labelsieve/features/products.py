"""Products of sparse matrices."""

import numpy as np
from scipy import sparse

from labelsieve.core.batch import Floats

FEW_ROWS = 16
"""Up to this many rows gain next to nothing, so a command that predicts them need not wait for the import."""


def dense_product(left: sparse.csr_matrix, right: sparse.csr_matrix) -> Floats:
    """Multiply two sparse matrices into a dense one, several times as fast as through a sparse result."""
    if left.shape[0] <= FEW_ROWS:
        return np.asarray((left @ right).toarray())
    from sklearn.utils.extmath import safe_sparse_dot  # Slow to import, and only texts need it.

    product: Floats = safe_sparse_dot(left, right, dense_output=True)
    return product

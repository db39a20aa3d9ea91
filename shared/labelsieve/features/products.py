"""Products of sparse matrices."""

from scipy import sparse

from labelsieve.core.batch import Floats


def dense_product(left: sparse.csr_matrix, right: sparse.csr_matrix) -> Floats:
    """Several times as fast as SciPy's, which would first build it as a sparse matrix."""
    from sklearn.utils.extmath import safe_sparse_dot  # Slow to import, and only texts need it.

    product: Floats = safe_sparse_dot(left, right, dense_output=True)
    return product

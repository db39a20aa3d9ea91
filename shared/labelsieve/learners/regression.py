"""The linear algebra of Gaussian process regression, with updates that cost n² instead of n³."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack, solve_triangular

from labelsieve.core.batch import Floats, Ints

BLOCK = 600
"""The largest matrix for one LAPACK call, which holds Python's GIL: for about 5 ms at this size."""
SPARE_ROWS = 128
"""How many rows can be added before the inverse is copied into a larger matrix."""
MAX_GATHERED = 96
"""The rank of the pending updates at which they are added into the inverse."""
MIN_VARIANCE = 1e-7
RIDGE_RANGE = (0.002, 4.5)
"""Bounds on the ridge, which is the variance of the noise in the targets."""
RIDGE_STEP = 2.0


def invert(covariance: Floats) -> Floats:
    """Invert a positive definite matrix, overwriting it. A large one is inverted in halves."""
    if len(covariance) <= BLOCK:
        lower, _ = lapack.dpotri(cholesky(covariance), lower=True, overwrite_c=True)
        inverse: Floats = lower + lower.T
        np.fill_diagonal(inverse, lower.diagonal())
        return inverse
    half = len(covariance) // 2
    first, cross = invert(covariance[:half, :half]), covariance[:half, half:]
    solved = first @ cross
    second = invert(covariance[half:, half:] - cross.T @ solved)
    corner = solved @ -second
    covariance[:half, :half], covariance[:half, half:] = first - corner @ solved.T, corner
    covariance[half:, :half], covariance[half:, half:] = corner.T, second
    return covariance


def prefix_losses(covariance: Floats, targets: Floats, ridge: Floats | float) -> Floats:
    """The negative log marginal likelihood of the first row, of the first two, and so on.

    The targets are centred over their columns, and their scale is fitted to all the rows.
    """
    return losses(*innovations(covariance, targets, ridge), targets.shape[1])


def innovations(covariance: Floats, targets: Floats, ridge: Floats | float) -> tuple[Floats, Floats]:
    """Predict each row from those before it.

    Returns the log variances and the standardised squared errors.
    """
    factor = cholesky(with_noise(covariance, ridge))
    misfits = np.sum(solve_triangular(factor, targets, lower=True, check_finite=False) ** 2, axis=1)
    return 2 * np.log(factor.diagonal()), misfits


def losses(log_variances: Floats, misfits: Floats, classes: int) -> Floats:
    """The cumulative negative log-likelihood of these innovations, at their best overall scale."""
    scale = misfits.mean() + MIN_VARIANCE
    summed: Floats = (classes - 1) / 2 * np.cumsum(log_variances + np.log(scale) + misfits / scale)
    return summed


def centred(labels: Ints) -> Floats:
    """Encode labels as one-hot rows that sum to 0, with a column only for the classes that occur."""
    named = labels[:, None] == np.unique(labels)
    targets: Floats = named - 1 / max(named.shape[1], 1)
    return targets


def best_ridge(start: float, loss: Callable[[float], float]) -> float:
    """Double or halve the ridge for as long as the loss falls."""
    ridge, lowest = start, loss(start)
    for factor in (RIDGE_STEP, 1 / RIDGE_STEP):
        while RIDGE_RANGE[0] <= ridge * factor <= RIDGE_RANGE[1] and (found := loss(ridge * factor)) < lowest:
            ridge, lowest = ridge * factor, found
        if ridge != start:
            break
    return ridge


def cholesky(covariance: Floats) -> Floats:
    """Compute the lower Cholesky factor, overwriting the matrix."""
    factor: Floats
    factor, failed_row = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True, clean=True)
    if failed_row:
        raise np.linalg.LinAlgError("the covariance is not positive definite")
    return factor


def with_noise(covariance: Floats, noise: Floats | float) -> Floats:
    noisy = covariance.copy()
    noisy.flat[:: len(noisy) + 1] += noise
    return noisy


class Regression:
    """A Gaussian process regression to which rows can be added, and whose rows can be changed.

    Each row has its own noise variance, and all columns of the targets share one covariance. The inverse of
    the covariance is `_base + _left @ _right.T`. Small updates gather in the two thin matrices, since adding
    each to the base would mean a pass over all of its memory.
    """

    _base: Floats
    _left: Floats
    _right: Floats
    _rank: int

    def __init__(self, covariance: Floats, noise: Floats, targets: Floats) -> None:
        self.noise = noise.copy()
        self.targets = targets.copy()
        inverse = invert(with_noise(covariance, noise))
        self.coefficients: Floats = inverse @ targets
        self._precisions = inverse.diagonal().copy()
        self._make_room(inverse)

    def __len__(self) -> int:
        return len(self.noise)

    def left_out(self, groups: Ints, hidden: Ints | None = None) -> tuple[Floats, Floats]:
        """For each row, the mean and the variance that the rows outside its group predict.

        The `hidden` rows, which must be whole groups, help to predict only each other.
        """
        coefficients, precisions, (left, right) = self.coefficients, self._precisions, self._gathered()
        if hidden is not None:
            # The inverse for the other rows alone is the Schur complement of the hidden rows' block.
            columns = self._columns(hidden)
            say = np.linalg.solve(columns[hidden], columns.T).T
            say[hidden] = 0
            coefficients = coefficients - say @ coefficients[hidden]
            precisions = precisions - np.einsum("ij,ij->i", say, columns)
            left, right = np.hstack([left, -say]), np.hstack([right, columns])
        errors, variances = coefficients / precisions[:, None], 1 / precisions
        order = np.argsort(groups, kind="stable")
        sizes = np.bincount(groups)[groups[order]]
        for size in np.unique(sizes[sizes > 1]):
            rows = order[sizes == size].reshape(-1, size)
            blocks = self._base[rows[:, :, None], rows[:, None]] + left[rows] @ right[rows].mT
            covariances = np.linalg.inv(blocks)
            errors[rows] = covariances @ coefficients[rows]
            variances[rows] = covariances.diagonal(axis1=1, axis2=2)
        return self.targets - errors, np.maximum(variances - self.noise, MIN_VARIANCE)

    def left_out_at(self, cross: Floats, rows: Ints, groups: Ints, means: Floats) -> Floats:
        """The mean at one other point for each of these rows, as the rows outside its group predict it.

        `cross` has a column for each point, with its covariance with every row. `means` are from `left_out`.
        """
        own_say = self.solve(cross) * (groups[:, None] == groups[rows])
        found: Floats = cross.T @ self.coefficients - own_say.T @ (self.targets - means)
        return found

    def solve(self, columns: Floats) -> Floats:
        left, right = self._gathered()
        solved: Floats = self._base[: len(self), : len(self)] @ columns + left @ (right.T @ columns)
        return solved

    def append(self, cross: Floats, own: Floats, noise: Floats, targets: Floats) -> None:
        """Add rows, given their covariance with the present rows and with each other."""
        solved = self.solve(cross)
        middle = np.linalg.inv(with_noise(own, noise) - cross.T @ solved)
        self.noise = np.concatenate([self.noise, noise])
        self.targets = np.concatenate([self.targets, targets])
        self.coefficients = np.concatenate([self.coefficients, np.zeros_like(targets)])
        self._precisions = np.concatenate([self._precisions, np.zeros_like(noise)])
        if len(self) > len(self._base):
            self._merge(self._left[:, : self._rank], self._right[:, : self._rank])
            self._make_room(self._base)
        self._add(np.concatenate([solved, -np.eye(len(noise))]), middle)

    def revise(self, rows: Ints, noise: Floats, targets: Floats) -> None:
        """Give these rows other noises and targets, by Woodbury's identity."""
        columns = self._columns(rows)
        self.coefficients += columns @ (targets - self.targets[rows])
        change = noise - self.noise[rows]
        self.targets[rows], self.noise[rows] = targets, noise
        middle = np.linalg.solve(np.eye(len(rows)) + change[:, None] * columns[rows], np.diag(change))
        self._add(columns, -middle)

    def _columns(self, rows: Ints) -> Floats:
        """These rows' columns of the inverse."""
        left, right = self._gathered()
        columns: Floats = self._base[: len(self), rows] + left @ right[rows].T
        return columns

    def _gathered(self) -> tuple[Floats, Floats]:
        return self._left[: len(self), : self._rank], self._right[: len(self), : self._rank]

    def _add(self, columns: Floats, middle: Floats) -> None:
        """Add `columns @ middle @ columns.T` to the inverse."""
        scaled = columns @ ((middle + middle.T) / 2)
        self.coefficients += scaled @ (columns.T @ self.targets)
        self._precisions += np.einsum("ij,ij->i", scaled, columns)
        start, stop = self._rank, self._rank + len(middle)
        if stop <= MAX_GATHERED:
            self._left[: len(self), start:stop], self._right[: len(self), start:stop] = scaled, columns
            self._rank = stop
        else:
            spare = ((0, len(self._base) - len(self)), (0, 0))
            left, right = self._gathered()
            self._merge(np.pad(np.hstack([left, scaled]), spare), np.pad(np.hstack([right, columns]), spare))

    def _merge(self, left: Floats, right: Floats) -> None:
        for start in range(0, len(right), SPARE_ROWS):
            self._base.T[start : start + SPARE_ROWS] += right[start : start + SPARE_ROWS] @ left.T
        self._rank = 0

    def _make_room(self, inverse: Floats) -> None:
        size = len(self) + SPARE_ROWS
        self._base = np.zeros((size, size), order="F")
        self._base[: len(inverse), : len(inverse)] = inverse if inverse.flags.f_contiguous else inverse.T
        self._left, self._right = (np.zeros((size, MAX_GATHERED), order="F") for _ in range(2))
        self._rank = 0

"""Gaussian process regression that keeps its inverse, so that an update costs n² and not n³."""

import numpy as np
from scipy.linalg import blas, lapack

from labelsieve.batch import Floats, Ints

SPARE_ROWS = 64
MIN_VARIANCE = 1e-7


def invert(covariance: Floats) -> tuple[Floats, float]:
    """The inverse of a covariance matrix, which is overwritten, and its log determinant."""
    factor = cholesky(covariance)
    log_determinant = 2 * float(np.log(factor.diagonal()).sum())
    lower, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
    inverse = lower + lower.T
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse, log_determinant


def cholesky(covariance: Floats) -> Floats:
    """The lower factor. The matrix is overwritten."""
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
    """Each row has its own noise variance. All the columns of the targets share one covariance."""

    def __init__(self, covariance: Floats, noise: Floats, targets: Floats) -> None:
        self.noise = noise.copy()
        self.targets = targets.copy()
        inverse, _ = invert(with_noise(covariance, noise))
        self.coefficients: Floats = inverse @ targets
        # Spare rows and columns of zeros let a new row be added in place.
        self._inverse = _padded(inverse, len(noise) + SPARE_ROWS)

    def __len__(self) -> int:
        return len(self.noise)

    def left_out(self) -> tuple[Floats, Floats]:
        """For each row, the mean and the variance that all the other rows predict."""
        precisions = self._inverse.diagonal()[: len(self)]
        means = self.targets - self.coefficients / precisions[:, None]
        return means, np.maximum(1 / precisions - self.noise, MIN_VARIANCE)

    def solve(self, columns: Floats) -> Floats:
        return self._inverse[: len(self), : len(self)] @ columns

    def append(self, cross: Floats, own: Floats, noise: Floats, targets: Floats) -> None:
        """Add rows, given their covariance with the present rows and with each other."""
        solved = self.solve(cross)
        middle = np.linalg.inv(with_noise(own, noise) - cross.T @ solved)
        self.noise = np.concatenate([self.noise, noise])
        self.targets = np.concatenate([self.targets, targets])
        self.coefficients = np.concatenate([self.coefficients, np.zeros_like(targets)])
        if len(self) > len(self._inverse):
            self._inverse = _padded(self._inverse, len(self) + SPARE_ROWS)
        self._add(np.concatenate([solved, -np.eye(len(noise))]), middle)

    def revise(self, rows: Ints, noise: Floats, targets: Floats) -> None:
        """Give these rows other noises and targets, by Woodbury's identity."""
        columns = self._inverse[: len(self), rows]
        self.coefficients += columns @ (targets - self.targets[rows])
        change = noise - self.noise[rows]
        self.targets[rows], self.noise[rows] = targets, noise
        middle = np.linalg.solve(np.eye(len(rows)) + change[:, None] * columns[rows], np.diag(change))
        self._add(columns, -middle)

    def _add(self, columns: Floats, middle: Floats) -> None:
        """Add columns @ middle @ columns.T to the inverse."""
        middle = (middle + middle.T) / 2
        self.coefficients += columns @ (middle @ (columns.T @ self.targets))
        tall = np.zeros((len(self._inverse), len(middle)))
        tall[: len(self)] = columns
        self._inverse = blas.dgemm(
            1.0, tall @ middle, tall, 1.0, self._inverse, trans_b=True, overwrite_c=True
        )


def _padded(matrix: Floats, size: int) -> Floats:
    padded = np.zeros((size, size), order="F")
    padded[: len(matrix), : len(matrix)] = matrix if matrix.flags.f_contiguous else matrix.T
    return padded

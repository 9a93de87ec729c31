"""The Gaussian beliefs of a table's rows, and the closed forms of the parents of their prior."""

import math
from functools import cached_property

import numpy as np

from pyrotensor.ops import compiled
from pyrotensor.ops.plan.contraction import padded
from pyrotensor.ops.plan.layout import Parents


class Rows:
    """The prior's mean and flattened precision are given for each row or for all, and may change in place."""

    def __init__(self, count: int, prior_mean: np.ndarray, prior_precision: np.ndarray) -> None:
        self.prior_mean, self.prior_precision, self.log_det = prior_mean, prior_precision, 0.0
        self.count, self.d = count, prior_mean.shape[1]
        width = padded(self.d)
        self.padded = np.zeros((count, width)), np.zeros((count, self.d * width))
        self.mean = self.padded[0][:, : self.d]
        self.covariance = self.padded[1].reshape(count, self.d, width)[..., : self.d]
        self._arguments = prior_mean, prior_precision, np.zeros((width + 1) * width), *self.padded

    def solve(self, precision: np.ndarray, shift: np.ndarray) -> None:
        """The beliefs become the prior times this message."""
        self.log_det = compiled.belief_loops.solve(*self._arguments, precision, shift)

    def half_scatter(self) -> np.ndarray:
        """The sum of E[(x - m)(x - m)'] / 2 about the prior's mean."""
        out = np.empty((self.d, self.d))
        compiled.belief_loops.scatter(self.prior_mean, *self.padded, out)
        return out

    @property
    def entropy(self) -> float:
        """Without the log(2 pi) / 2 of each number, which cancels that of its prior."""
        return (self.log_det + self.count * self.d) / 2

    def divergence(self) -> float:
        """From a prior whose precision stays as it is."""
        if len(self.prior_precision) == 1:
            half_trace = float(np.vdot(self.prior_precision, self.half_scatter()))
            return half_trace - self._prior_log_det / 2 - self.entropy
        deviations = self.mean - self.prior_mean
        squares = self.covariance + deviations[:, :, None] * deviations[:, None]
        trace = (self.prior_precision * squares.reshape(self.count, -1)).sum()
        return float(trace - self._prior_log_det) / 2 - self.entropy

    @cached_property
    def _prior_log_det(self) -> float:
        return self.count * float(
            np.linalg.slogdet(self.prior_precision.reshape(-1, self.d, self.d))[1].mean()
        )


class Hierarchy:
    """Some `rows` under their `parents`: the belief of their `centre`, and their precision's `rate`."""

    def __init__(self, rows: Rows, parents: Parents | None) -> None:
        self.rows, self.parents, d = rows, parents, rows.d
        self.centre: Rows | None = None
        self.precision, self.rate = rows.prior_precision[0].reshape(d, d), np.empty(0)
        if parents is None:
            return
        if parents.precision is not None and parents.shift is not None:
            mean = np.linalg.solve(parents.precision, parents.shift)
            self.centre = Rows(1, mean[None], parents.precision.reshape(1, -1).copy())
        if parents.shape is not None and parents.rate is not None:
            self.shape = parents.shape + rows.count / 2
            self._inverse = Rows(1, np.zeros((1, d)), np.zeros((1, d * d)))
            log_rate = np.linalg.slogdet(parents.rate)[1] if parents.is_matrix else np.log(parents.rate)
            shapes = parents.posterior_shapes
            self._constant = (
                log_gamma_ratio(shapes, shapes - rows.count / 2) + (parents.shape * log_rate).sum()
            )

    def update(self) -> float:
        """The centre and then the precision. It returns what they and the rows add to the ELBO.

        For a precision that has just been updated, that is the log of the ratio of its two normalisers.
        """
        rows, centre, parents, elbo = self.rows, self.centre, self.parents, 0.0
        if centre:
            centre.solve(
                rows.count * rows.prior_precision[:1], rows.mean.sum(0, keepdims=True) @ self.precision
            )
            rows.prior_mean[:], elbo = centre.mean, -centre.divergence()
        spread = rows.count / 2 * centre.covariance[0] if centre else None
        if parents is None or parents.rate is None:
            return (
                elbo - rows.divergence() - (0.0 if spread is None else float(np.vdot(self.precision, spread)))
            )
        half = rows.half_scatter() if spread is None else rows.half_scatter() + spread
        if parents.is_matrix:
            self.rate = parents.rate + half
            self._inverse.solve(self.rate.reshape(1, -1), self._inverse.prior_mean)
            self.precision[:] = self.shape * self._inverse.covariance[0]
            elbo += self.shape[0] * self._inverse.log_det
        else:
            self.rate = parents.rate + half.diagonal()
            rows.prior_precision[:, :: rows.d + 1] = self.shape / self.rate
            elbo -= self.shape @ np.log(self.rate)
        return float(elbo + self._constant + rows.entropy)


def log_gamma_ratio(above: np.ndarray, below: np.ndarray) -> float:
    return sum(math.lgamma(a) - math.lgamma(b) for a, b in zip(above, below, strict=True))

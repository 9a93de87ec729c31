"""A chain's draws of the coefficients B, where a table's rows have the prior N(centre + X B, P^-1)."""

import math

import numpy as np
from scipy.linalg import lapack

from pyrotensor.ops.plan.layout import Operand, Regression


class RegressionDraws:
    """It works on views of one chain's `values`."""

    def __init__(self, regression: Regression, child: Operand, values: np.ndarray) -> None:
        self.design, self.gram = regression.design, regression.gram
        self.rows, self.means, precision = child.within(values)
        self.residuals, self.centre, _ = regression.residuals.within(values)
        self.coefficients, self.prior_mean, prior = regression.coefficients.within(values)
        d = child.table.d
        self.precision, self.prior = precision.reshape(d, d), prior.reshape(-1, d, d)

    def draw(self, rng: np.random.Generator, stay: float) -> None:
        """Given the rows. A draw keeps the share `stay` of B's distance from its conditional mean."""
        now, each = self.coefficients, np.arange(len(self.gram))
        slope = self.design.T @ (self.rows - self.means) @ self.precision
        slope += (self.prior @ (self.prior_mean - now)[..., None])[..., 0]
        curvature = self.gram[:, None, :, None] * self.precision[:, None]
        curvature[each, :, each] += self.prior
        root = lapack.dpotrf(curvature.reshape(now.size, -1).T, clean=False, overwrite_a=True)[0]
        white = (1 - stay) * lapack.dtrtrs(root, slope.ravel(), trans=1)[0]
        white += math.sqrt(1 - stay**2) * rng.standard_normal(now.size)
        now += lapack.dtrtrs(root, white)[0].reshape(now.shape)
        np.subtract(self.rows, self.design @ now, out=self.residuals)

    def follow(self) -> None:
        """Give each row its prior's mean."""
        np.matmul(self.design, self.coefficients, out=self.means)
        self.means += self.centre

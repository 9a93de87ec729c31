"""What a mixture says about some cells."""

from collections.abc import Hashable
from typing import cast

import numpy as np
import pandas as pd
import scipy.stats
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.models import LatentClass
from pyrotensor.ops.classes import LEAST
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.isolation import isolated
from pyrotensor.posterior.predictions import COLUMNS
from pyrotensor.posterior.rows import relabel
from pyrotensor.poutine.families import DirichletBelief
from pyrotensor.priors.base import factor_site


def concentration(fitted: Fitted, site: str) -> Tensor:
    """With the classes, on the first axis, by falling weight."""
    weights, own = (cast(DirichletBelief, fitted.beliefs[name]).concentration for name in ("core", site))
    return own[weights.argsort(descending=True, stable=True)]


class ClassPredictions:
    """A cell's count is Poisson, with its probability times the total as the rate.

    The total is as uncertain as a count of its size. A new label is one that had no event in the fit.
    """

    def __init__(self, fitted: Fitted, data: Observations, warn: bool = True) -> None:
        self.fitted, self.total, self.weights = fitted, fitted.units.scale, concentration(fitted, "core")
        self.rows = relabel(data, {mode: fitted.labels[mode] for mode in data.modes}, warn)._to(fitted.device)

    def log_joint(self, power: int = 1) -> Tensor:
        """log E[p(cell, class)^power], of shape (rows, classes)."""
        parts = [(self.weights, self.weights.sum())]
        for mode, index in self.rows.index.items():
            table, sums = self._profiles(mode)
            parts.append((table.T[index], sums))
        return sum(((own + k) / (sums + k)).log() for own, sums in parts for k in range(power))  # type: ignore[return-value]

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's expected count, and the std of that mean."""
        mean, shape = self._rate()
        return mean, mean / shape**0.5

    def table(self, level: float) -> tuple[pd.DataFrame, None]:
        """The rate is taken as a Gamma with its exact two moments, so a count is negative binomial."""
        mean, shape = self._rate()
        lower, upper = scipy.stats.nbinom.ppf(
            [[(1 - level) / 2], [(1 + level) / 2]], shape, shape / (shape + mean)
        )
        columns = mean, (mean + mean**2 / shape) ** 0.5, lower, upper, mean / shape**0.5
        return pd.DataFrame(np.stack(columns, 1), self.rows._rows, COLUMNS), None

    def upper(self, reach: float) -> np.ndarray:
        mean, shape = self._rate()
        return scipy.stats.gamma.ppf(scipy.stats.norm.cdf(reach), shape) * mean / shape

    def draws(self, count: int, noisy: bool, seed: int) -> np.ndarray:
        result, gamma = np.empty((count, len(self.rows))), torch.distributions.Gamma
        tables = {mode: self._profiles(mode)[0] for mode in self.rows.modes}
        with isolated(seed, self.fitted.device):
            for k in range(count):
                total = gamma(self.weights.new_tensor(self.total), 1.0).sample()
                rates = total * torch.distributions.Dirichlet(self.weights).sample()
                for mode, table in tables.items():
                    draw = gamma(table, 1.0).sample()
                    rates = (
                        rates
                        * (draw.T / draw[:, : len(self.fitted.labels[mode])].sum(1))[self.rows.index[mode]]
                    )
                result[k] = (torch.poisson(rates.sum(1)) if noisy else rates.sum(1)).cpu()
        return result

    def _profiles(self, mode: Hashable) -> tuple[Tensor, Tensor]:
        """The concentrations with a column for each new label, and each class's sum without those."""
        table = concentration(self.fitted, factor_site(mode))
        prior = LEAST if self.fitted.method == "em" else cast(LatentClass, self.fitted.model).concentration
        return torch.nn.functional.pad(
            table, (0, self.rows.size[mode] - table.shape[1]), value=prior
        ), table.sum(1)

    def _rate(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each cell's rate, and its square over its variance."""
        first, events = self.log_joint(), self.weights.sum()
        log_mean = first.logsumexp(1, keepdim=True)
        # Two classes' profiles are independent, and E[w_r w_s] = E[w_r] E[w_s] events / (events + 1).
        across = (1 - (2 * (first - log_mean)).exp().sum(1)) * events / (events + 1)
        ratio = (across + (self.log_joint(2) - 2 * log_mean).exp().sum(1)) * (1 + 1 / self.total)
        return (self.total * log_mean[:, 0].exp()).cpu().numpy(), (
            1 / (ratio - 1).clamp(min=1e-15)
        ).cpu().numpy()

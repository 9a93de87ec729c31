"""What a mixture says about some cells."""

import math
from collections.abc import Callable, Hashable, Iterator
from functools import reduce
from typing import cast

import numpy as np
import pyro
import pyro.distributions as dist
import scipy
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.engine.latents.dirichlet import DirichletBelief
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.errors import DataError
from pyrotensor.guide.sites import particles
from pyrotensor.likelihoods.predictive import Predictive
from pyrotensor.models import LatentClass
from pyrotensor.models.latent_class import cell_probabilities
from pyrotensor.models.rows import relabel
from pyrotensor.ops.classes import LEAST
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.predictions import Predictions
from pyrotensor.predict.sources import NO_CHAINS, chunks
from pyrotensor.priors.base import factor_site


def concentrations(fitted: Fitted, site: str) -> Tensor:
    """(draws, classes, ...), with the classes by falling weight. Only a sampler has more than one draw."""
    weights = cast(DirichletBelief, fitted.beliefs["core"]).concentration
    if fitted.sampled is None:
        draws = cast(DirichletBelief, fitted.beliefs[site]).concentration[None]
    else:
        draws = fitted.sampled.draws[site].flatten(0, 1).double()
    return draws[:, weights.argsort(descending=True, stable=True)]


class NegativeBinomial(Predictive):
    """Poisson counts, whose rates are Gammas of that `mean` and `shape`."""

    support = torch.distributions.constraints.nonnegative_integer

    def __init__(self, mean: np.ndarray, shape: np.ndarray) -> None:
        self.counts = scipy.stats.nbinom(shape, shape / (shape + mean))
        self.mean, self.mean_variance = torch.tensor(mean), torch.tensor(mean**2 / shape)
        self.variance = self.mean + self.mean_variance

    def quantile(self, probability: float) -> Tensor:
        return torch.tensor(self.counts.ppf(probability))

    def log_prob(self, value: Tensor) -> Tensor:
        return torch.tensor(self.counts.logpmf(value.cpu()))

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        return torch.tensor(self.counts.cdf(value.cpu() - 1)), torch.tensor(self.counts.cdf(value.cpu()))


class ClassPredictions(Predictions):
    """A cell's count is Poisson, with its probability times the total as the rate.

    The total is as uncertain as a count of its size. A new label is one that had no event in the fit.
    """

    support = NegativeBinomial.support

    def __init__(self, fitted: Fitted, data: Observations, warn: bool = True) -> None:
        self.fitted, self.total, self.shares = fitted, fitted.units.scale, concentrations(fitted, "core")
        known = {mode: fitted.labels[mode] for mode in data.modes}
        self.rows = relabel(data, known, known if warn else ())._to(fitted.device)
        self.profiles = {mode: self._profiles(mode) for mode in self.rows.modes}

    def log_joint(self) -> Tensor:
        """log E[p(cell, class)], of shape (rows, classes)."""
        return self._log_mean(self._log_joint)

    def by_chain(self) -> np.ndarray:
        if self.fitted.sampled is None:
            raise DataError(NO_CHAINS)
        logs = torch.stack([self._log_joint(draw).logsumexp(1) for draw in range(len(self.shares))])
        return self.total * logs.exp().unflatten(0, self.fitted.sampled.shape).cpu().numpy()

    def chunks(self, size: int | None = None) -> Iterator[tuple[slice, Predictive]]:
        """A rate is taken as a Gamma with its exact two moments."""
        mean, shape = self._rate()
        for chunk in chunks(len(self.rows), size or self.at_once):
            yield chunk, NegativeBinomial(mean[chunk], shape[chunk])

    def values(self) -> Tensor:
        return self.rows.values

    def upper(self, reach: float) -> np.ndarray:
        mean, shape = self._rate()
        return scipy.stats.gamma.ppf(scipy.stats.norm.cdf(reach), shape) * mean / shape

    def draws(self, count: int, noisy: bool, seed: int) -> np.ndarray:
        result, gamma = np.empty((count, len(self.rows))), torch.distributions.Gamma
        with Isolated(seed, self.fitted.device):
            for k in range(count):
                chosen = int(torch.randint(len(self.shares), ())) if self.fitted.sampled else 0
                total = gamma(self.shares.new_tensor(self.total), 1.0).sample()
                rates = total * torch.distributions.Dirichlet(self.shares[chosen]).sample()
                for mode, (table, _) in self.profiles.items():
                    draw = gamma(table[chosen], 1.0).sample()
                    profiles = draw.T / draw[:, : len(self.fitted.labels[mode])].sum(1)
                    rates = rates * profiles[self.rows.index[mode]]
                result[k] = (torch.poisson(rates.sum(1)) if noisy else rates.sum(1)).cpu()
        return result

    def model(self, is_observed: bool) -> Tensor:
        """A count is Poisson, at its cell's share of a `total` that has a vague prior."""
        model, like = cast(LatentClass, self.fitted.model), self.rows.values
        total = pyro.sample("total", dist.Exponential(like.new_tensor(1 / self.total)))
        rates = total * cell_probabilities(*model._sample_tables(self.rows.size, like), self.rows)
        with pyro.plate("data", len(self.rows), device=like.device):
            return pyro.sample("y", dist.Poisson(rates), obs=like if is_observed else None)

    def guide(self) -> None:
        batch = particles()
        chosen = torch.randint(len(self.shares), (*batch, 1) if batch else ()).to(self.fitted.device)
        pyro.sample("total", dist.Gamma(self.shares.new_tensor(self.total), 1.0))
        pyro.sample("core", dist.Dirichlet(self.shares[chosen]))
        for mode, (table, _) in self.profiles.items():
            pyro.sample(factor_site(mode), dist.Dirichlet(table[chosen]).to_event(1))

    def under_draws(self, count: int, valued: bool, seed: int) -> list[np.ndarray]:
        """As for a predictor. A count is Poisson, given its cell's rate."""
        rates = self.by_chain().reshape(count, -1) if self.fitted.sampled else self.draws(count, False, seed)
        logs = [scipy.stats.poisson.logpmf(self.values().cpu().numpy(), rates)] if valued else []
        return [rates, np.random.default_rng(seed).poisson(rates).astype(float), *logs]

    def _profiles(self, mode: Hashable) -> tuple[Tensor, Tensor]:
        """The concentrations with a column for each new label, and each class's sum without those."""
        table = concentrations(self.fitted, factor_site(mode))
        prior = LEAST if self.fitted.method == "em" else cast(LatentClass, self.fitted.model).concentration
        new = self.rows.size[mode] - table.shape[2]
        return torch.nn.functional.pad(table, (0, new), value=prior), table.sum(2)

    def _log_joint(self, draw: int, power: int = 1) -> Tensor:
        """log E[p(cell, class)^power] under one draw's Dirichlets."""
        parts = [(self.shares[draw], self.shares[draw].sum())]
        for mode, (table, sums) in self.profiles.items():
            parts.append((table[draw].T[self.rows.index[mode]], sums[draw]))
        logs = (((part + k) / (total + k)).log() for part, total in parts for k in range(power))
        return reduce(torch.add, logs)

    def _log_moments(self, draw: int) -> Tensor:
        """The logs of E[p(cell)] and of E[p(cell)^2]."""
        first, events = self._log_joint(draw), self.shares[draw].sum()
        log_mean = first.logsumexp(1, keepdim=True)
        # Two classes' profiles are independent, and E[w_r w_s] = E[w_r] E[w_s] events / (events + 1).
        across = (1 - (2 * (first - log_mean)).exp().sum(1)) * events / (events + 1)
        ratio = across + (self._log_joint(draw, 2) - 2 * log_mean).exp().sum(1)
        return torch.stack([log_mean[:, 0], 2 * log_mean[:, 0] + ratio.log()])

    def _log_mean(self, logs: Callable[[int], Tensor]) -> Tensor:
        return reduce(torch.logaddexp, map(logs, range(len(self.shares)))) - math.log(len(self.shares))

    def _rate(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each cell's rate, and its square over its variance."""
        first, second = self._log_mean(self._log_moments).cpu().numpy()
        ratio = np.exp(second - 2 * first) * (1 + 1 / self.total)
        return self.total * np.exp(first), 1 / (ratio - 1).clip(min=1e-15)

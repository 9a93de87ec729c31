"""What a sampler's draws say about some rows. A prediction is the average over the draws."""

from collections.abc import Iterator, Mapping
from operator import itemgetter
from statistics import NormalDist
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pyrotensor.beliefs import Sampled
from pyrotensor.latents.families import GaussianBelief, PointBelief, map_tensors
from pyrotensor.latents.kinds import prior_belief
from pyrotensor.likelihoods.predictive import Mixture
from pyrotensor.ops.gaussian import matvec
from pyrotensor.posterior.predict.draws import in_step
from pyrotensor.posterior.predict.predictions import Predictions
from pyrotensor.posterior.predict.query import Query
from pyrotensor.tracing.isolation import isolated
from pyrotensor.tracing.record import replay

HELD = 2**23  # values of the predictor, over all draws
MIXED = 2**17  # and of those, how many go through the likelihood together


class SampledPredictions(Predictions):
    """A new label's row is drawn from its prior, as each draw has that."""

    def by_draw(self) -> np.ndarray:
        """Each row's mean under each draw, (draws, rows)."""
        means = torch.cat([mixture.means for _, mixture in self._predictives()], 1)
        return self.offset + self.scale * means.cpu().numpy()

    def log_likelihoods(self) -> np.ndarray:
        """That of each row's value under each draw, (draws, rows)."""
        values = self._encoded()[0]
        logs = torch.cat([mixture.parts.log_prob(values[chunk]) for chunk, mixture in self._predictives()], 1)
        return logs.cpu().numpy() - np.log(self.scale)

    def upper(self, reach: float) -> np.ndarray:
        highs = [
            np.quantile(own.means.cpu(), NormalDist().cdf(reach), axis=0) for _, own in self._predictives()
        ]
        return self.offset + self.scale * np.concatenate(highs)

    def draws(self, count: int, noisy: bool, seed: int) -> np.ndarray:
        """No stored draw comes twice before each has come once."""
        parts, stored = [], len(next(iter(self._stored.values())))
        with isolated(seed, self.fitted.device):
            chosen = torch.randperm(stored)[torch.arange(count) % stored]
            for own in chosen.split(max(min(HELD // len(self.rows), stored), 1)):
                values = {name: draws[own.to(draws.device)] for name, draws in self._stored.items()}
                given = self._given(*_predictors(self.query, values, joint=True), self.rows)
                parts.append((given.sample() if noisy else given.mean).expand(len(own), -1).cpu())
        return self.offset + self.scale * torch.cat(parts).numpy()

    @property
    def _stored(self) -> dict[str, Tensor]:
        return {name: own.flatten(0, 1) for name, own in cast(Sampled, self.fitted.sampled).draws.items()}

    def _given(self, predictors: Tensor, parameters: Mapping[str, Tensor], rows: Any) -> Any:
        """The draws take the place of Pyro's particles, in front of the data's plate."""
        return self.likelihood._given(predictors, {n: own[:, None] for n, own in parameters.items()}, rows)

    def _predictives(self) -> Iterator[tuple[slice, Mixture]]:
        count = len(next(iter(self._stored.values())))
        weights, width = self.rows.values.new_full((count,), 1 / count), max(MIXED // count, 1)
        for part in torch.arange(len(self.rows)).split(max(HELD // count, 1)):
            whole = len(part) == len(self.rows)
            with isolated(0, self.fitted.device):
                query = self.query if whole else Query(self.fitted, self.rows._take(part), warn=False)
                predictors, parameters = _predictors(query, self._stored, joint=False)
            for own in torch.arange(len(part)).split(width):
                with isolated(0, self.fitted.device):
                    given = self._given(predictors[:, own], parameters, query.rows._take(own))
                yield slice(int(part[own[0]]), int(part[own[-1]]) + 1), Mixture(given, weights)


def _predictors(query: Query, draws: Mapping[str, Tensor], joint: bool) -> tuple[Tensor, dict[str, Tensor]]:
    """The predictor under each of `draws`, and the likelihood's own latents.

    Unless the draws are `joint`, all new rows take the same steps, so that no row depends on the others.
    """
    count, noise = len(next(iter(draws.values()))), {}
    for k, name in enumerate(query.latent):
        if (new := query.new_rows.get(name)) is None:
            continue
        with isolated(int(torch.randint(2**62, ())) if joint else k, query.fitted.device):
            if not isinstance(new, GaussianBelief):
                noise[name] = new.distribution().sample((count,)) if joint else in_step(new, count)
                continue
            shape = list(new.covariance.shape[:-1])
            steps = torch.randn(count, shape[0] if joint else 1, *shape[1:]).to(new.mean)
            noise[name] = steps if joint else torch.stack([steps, -steps], 1).flatten(0, 1)[:count]

    def one(draw: dict[str, Tensor], noise: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        values = {name: own.double() for name, own in draw.items()}
        for name, new in noise.items():
            if isinstance(query.new_rows[name], GaussianBelief):
                prior = prior_belief(query.latent[name], {n: PointBelief(own) for n, own in values.items()})
                prior = map_tensors(itemgetter(slice(len(values[name]), None)), cast(GaussianBelief, prior))
                new = prior.mean + matvec(torch.linalg.cholesky(prior.covariance), new).reshape(
                    prior.mean.shape
                )
            values[name] = torch.cat([values[name], new])
        return replay(query.predictor, values), {name: values[name] for name in query.noise}

    return torch.vmap(one, chunk_size=query.draws.at_once())(dict(draws), noise)

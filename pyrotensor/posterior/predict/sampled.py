"""What a sampler's draws say about some rows. A prediction is the average over the draws."""

from collections.abc import Iterator, Mapping
from statistics import NormalDist
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pyrotensor.distributions.stacked import batched, moments_of
from pyrotensor.engine.beliefs import Sampled
from pyrotensor.engine.latents.point import PointBelief
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.record import replay
from pyrotensor.likelihoods.predictive import Mixture
from pyrotensor.posterior.predict.predictions import Predictions
from pyrotensor.posterior.predict.query import Query

HELD = 2**23  # values of the predictor, over all draws
MIXED = 2**17  # and of those, how many go through the likelihood together


class SampledPredictions(Predictions):
    """A new label's row is drawn from its prior, as each draw has that."""

    def by_draw(self) -> np.ndarray:
        """Each row's mean under each draw, (draws, rows)."""
        means = torch.cat([mixture.means for _, mixture in self._predictives()], 1)
        return self.offset + self.scale * means.cpu().numpy()

    def under_draws(self, count: int, valued: bool, seed: int) -> list[np.ndarray]:
        """Under the stored draws, however many are asked for."""
        values, parts = [self.encoded()[0]] if valued else [], []
        with Isolated(seed, self.fitted.device):
            for chunk, mixture in self._predictives():
                logs = (mixture.parts.log_prob(own[chunk]) for own in values)
                parts.append(
                    torch.stack(torch.broadcast_tensors(mixture.means, mixture.parts.sample(), *logs))
                )
        return self._in_units(torch.cat(parts, 2))

    def upper(self, reach: float) -> np.ndarray:
        highs = [
            np.quantile(mixture.means.cpu(), NormalDist().cdf(reach), axis=0)
            for _, mixture in self._predictives()
        ]
        return self.offset + self.scale * np.concatenate(highs)

    def draws(self, count: int, noisy: bool, seed: int) -> np.ndarray:
        """No stored draw comes twice before each has come once."""
        parts, stored = [], len(next(iter(self._stored.values())))
        with Isolated(seed, self.fitted.device):
            chosen = torch.randperm(stored)[torch.arange(count) % stored]
            for some in chosen.split(max(min(HELD // len(self.rows), stored), 1)):
                values = {name: draws[some.to(draws.device)] for name, draws in self._stored.items()}
                given = self._given(*_predictors(self.query, values, joint=True), self.rows)
                parts.append((given.sample() if noisy else moments_of(given)[0]).expand(len(some), -1).cpu())
        return self.offset + self.scale * torch.cat(parts).numpy()

    @property
    def _stored(self) -> dict[str, Tensor]:
        return {name: table.flatten(0, 1) for name, table in cast(Sampled, self.fitted.sampled).draws.items()}

    def _given(self, predictors: list[Tensor], parameters: Mapping[str, Tensor], rows: Any) -> Any:
        """The draws take the place of Pyro's particles, in front of the data's plate."""

        def one(k: int) -> Any:
            return self.likelihood._given(
                [predictor[k] for predictor in predictors],
                {n: parameter[k] for n, parameter in parameters.items()},
                rows,
            )

        def together() -> Any:
            return self.likelihood._given(
                predictors, {n: parameter[:, None] for n, parameter in parameters.items()}, rows
            )

        return batched(one, together, len(predictors[0]))

    def _predictives(self) -> Iterator[tuple[slice, Mixture]]:
        count = len(next(iter(self._stored.values())))
        weights, width = self.rows.values.new_full((count,), 1 / count), max(MIXED // count, 1)
        for part in torch.arange(len(self.rows)).split(max(HELD // count, 1)):
            whole = len(part) == len(self.rows)
            with Isolated(0, self.fitted.device):
                query = self.query if whole else Query(self.fitted, self.rows._take(part), warn=False)
                predictors, parameters = _predictors(query, self._stored, joint=False)
            for some in torch.arange(len(part)).split(width):
                with Isolated(0, self.fitted.device):
                    given = self._given(
                        [each[:, some] for each in predictors], parameters, query.rows._take(some)
                    )
                    mixture = Mixture(given, weights)
                yield slice(int(part[some[0]]), int(part[some[-1]]) + 1), mixture


def predictor_moments(query: Query) -> list[tuple[Tensor, ...]]:
    """Each predictor's mean and variance over the draws, for a few rows."""
    draws = {name: table.flatten(0, 1) for name, table in cast(Sampled, query.fitted.sampled).draws.items()}
    return [(f.mean(0), f.var(0, correction=0)) for f in _predictors(query, draws, joint=False)[0]]


def _predictors(
    query: Query, draws: Mapping[str, Tensor], joint: bool
) -> tuple[list[Tensor], dict[str, Tensor]]:
    """The predictors under each of `draws`, and the likelihood's own latents.

    Unless the draws are `joint`, all new rows take the same steps, so that no row depends on the others.
    """
    count, noise = len(next(iter(draws.values()))), {}
    known = query.fitted.beliefs
    draws = {name: known[name].draws_at(query.sites[name], own, joint) for name, own in draws.items()}
    for k, name in enumerate(query.sites):
        if (new := query.known.new.get(name)) is not None:
            with Isolated(int(torch.randint(2**62, ())) if joint else k, query.fitted.device):
                noise[name] = new.noise(count, shared=not joint, paired=not joint)

    def one(draw: dict[str, Tensor], noise: dict[str, Tensor]) -> tuple[list[Tensor], dict[str, Tensor]]:
        values = {name: value.double() for name, value in draw.items()}
        for name, steps in noise.items():
            prior = query.known.prior(
                name, {n: PointBelief(value) for n, value in values.items()}, len(values[name])
            )
            values[name] = torch.cat([values[name], prior.from_noise(steps)])
        return replay(query.predictors, values), {name: values[name] for name in query.parameters}

    return torch.vmap(one, chunk_size=query.draws.at_once())(dict(draws), noise)

"""Where a query's latents come from: a fit's beliefs, or a sampler's draws. Nothing above asks which."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import cached_property
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data.entries import Entries
from pyrotensor.distributions.stacked import batched, moments_of
from pyrotensor.engine.beliefs import Sampled
from pyrotensor.engine.latents.belief import typical_values
from pyrotensor.engine.latents.point import PointBelief
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.record import replay
from pyrotensor.errors import DataError
from pyrotensor.infer.mcmc.aligned import aligned
from pyrotensor.likelihoods.base import Gaussians
from pyrotensor.likelihoods.observing import given
from pyrotensor.likelihoods.predictive import OTHER_NODES, Mixture, Predictive
from pyrotensor.predict.query import Query

CHUNK = 2**13  # rows whose predictive distributions are held at once
HELD, MIXED = 2**23, 2**17  # values of the predictor over all draws, and those that go through the likelihood
NO_CHAINS = "this posterior has no chains: those come from gibbs or nuts, and go at an update"


def source_of(query: Query) -> "Source":
    return Source(query) if query.fitted.sampled is None else FromDraws(query, query.fitted.sampled)


class Source:
    """From the beliefs. Everything is on the likelihood's own scale."""

    def __init__(self, query: Query) -> None:
        self.query, self.fitted, self.likelihood = query, query.fitted, query.fitted.model.likelihood

    @cached_property
    def moments(self) -> Gaussians:
        """Each predictor's mean and variance at each row."""
        with nullcontext() if self.query.formula else Isolated(0, self.fitted.device):
            return self.query.moments()

    def variances(self, k: int) -> list[Tensor]:
        """The k-th predictor's variance, as a sum over independent latents."""
        return self.query.variances(k) or [self.moments[k][1]]

    def predictives(self) -> Iterator[tuple[slice, Predictive]]:
        """Those of the rows, a chunk at a time."""
        rows, size = self.query.rows, CHUNK // OTHER_NODES ** (len(self.moments) > 1)
        beliefs = {name: self.query.beliefs[name] for name in self.query.parameters}
        for chunk in chunks(len(rows), size):
            predictors = [(mean[chunk], variance[chunk]) for mean, variance in self.moments]
            with Isolated(0, self.fitted.device):
                predictive = self.likelihood.predictive(predictors, beliefs, part_of(rows, chunk))
            yield chunk, predictive

    def draws(self, count: int, in_order: bool) -> Iterator[tuple[int, Any]]:
        """The rows' distribution under `count` joint draws: so many at a time, along its first axis."""
        query, at_once = self.query, self.query.draws.at_once()
        for start in range(0, count, at_once):
            predictors, latents = query.draws.joint(query.predictors, min(at_once, count - start))
            for k in range(len(predictors[0])):
                parameters = {name: latents[name][k] for name in query.parameters}
                yield 1, given(self.likelihood, [f[k] for f in predictors], parameters, query.rows)

    def upper(self, reach: float) -> Tensor:
        """The highest mean that a predictor `reach` standard deviations from its own would give."""
        (mean, variance), *others = self.moments
        parameters, rest = typical_values(self.query.beliefs, self.query.parameters), [f for f, _ in others]
        with Isolated(0, self.fitted.device):
            ends = [
                given(self.likelihood, [mean + side * variance.sqrt(), *rest], parameters, self.query.rows)
                for side in (-reach, reach)
            ]
            return torch.maximum(*(moments_of(fn)[0] for fn in ends))

    def site_draws(self, count: int) -> dict[str, Tensor]:
        """Of each latent, (chains, draws, ...)."""
        return {
            name: belief.distribution().sample((1, count)) for name, belief in self.fitted.beliefs.items()
        }

    def by_chain(self) -> Tensor:
        """Each row's mean under each stored draw, (chains, draws, rows)."""
        raise DataError(NO_CHAINS)


class FromDraws(Source):
    """A prediction is the average over the draws. A new label's row is drawn from each draw's prior."""

    def __init__(self, query: Query, sampled: Sampled) -> None:
        super().__init__(query)
        self.sampled, self.stored, self.count = sampled, sampled.flat(), sampled.shape.numel()

    @cached_property
    def moments(self) -> Gaussians:
        with Isolated(0, self.fitted.device):
            predictors, _ = _predictors(self.query, self.stored, joint=False)
            return [(f.mean(0), f.var(0, correction=0)) for f in predictors]

    def variances(self, k: int) -> list[Tensor]:
        return [self.moments[k][1]]

    def predictives(self) -> Iterator[tuple[slice, Mixture]]:
        rows, device = self.query.rows, self.fitted.device
        weights = rows.values.new_full((self.count,), 1 / self.count)
        for part in chunks(len(rows), HELD // self.count):
            with Isolated(0, device):
                some = part_of(rows, part)
                query = self.query if some is rows else Query(self.fitted, some, warn=False)
                predictors, parameters = _predictors(query, self.stored, joint=False)
            for chunk in chunks(len(some), MIXED // self.count):
                with Isolated(0, device):
                    drawn = [f[:, chunk] for f in predictors]
                    mixture = Mixture(self._given(drawn, parameters, part_of(query.rows, chunk)), weights)
                yield slice(part.start + chunk.start, part.start + chunk.stop), mixture

    def draws(self, count: int, in_order: bool) -> Iterator[tuple[int, Any]]:
        """No stored draw comes twice before each has come once."""
        order = torch.arange(self.count) if in_order else torch.randperm(self.count)
        at_once = max(min(HELD // len(self.query.rows), self.count), 1)
        for some in order[torch.arange(count) % self.count].split(at_once):
            values = {name: draws[some.to(draws.device)] for name, draws in self.stored.items()}
            yield len(some), self._given(*_predictors(self.query, values, joint=True), self.query.rows)

    def upper(self, reach: float) -> Tensor:
        level = NormalDist().cdf(reach)
        return torch.cat([mixture.means.quantile(level, 0) for _, mixture in self.predictives()])

    def site_draws(self, count: int) -> dict[str, Tensor]:
        """The stored ones, however many are asked for. The factors are aligned, and their parents are not."""
        moved = aligned(self.stored, self.query.terms(), self.query.known.latents)
        return self.sampled.draws | self.sampled.holding(moved).draws

    def by_chain(self) -> Tensor:
        shape = self.sampled.shape
        if not len(self.query.rows):
            return self.query.rows.values.new_empty(*shape, 0)
        return torch.cat([mixture.means for _, mixture in self.predictives()], 1).unflatten(0, shape)

    def _given(self, predictors: list[Tensor], parameters: Mapping[str, Tensor], rows: Entries) -> Any:
        """The draws take the place of Pyro's particles, in front of the data's plate."""

        def at(k: Any, along: Any) -> Any:
            values = {name: draws[along] for name, draws in parameters.items()}
            return given(self.likelihood, [f[k] for f in predictors], values, rows)

        return batched(lambda k: at(k, k), lambda: at(slice(None), (slice(None), None)), len(predictors[0]))


def chunks(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + max(size, 1), count)) for start in range(0, count, max(size, 1))]


def part_of(rows: Any, chunk: slice) -> Any:
    return rows if chunk == slice(0, len(rows)) else rows._take(torch.arange(chunk.start, chunk.stop))


def _predictors(
    query: Query, draws: Mapping[str, Tensor], joint: bool
) -> tuple[list[Tensor], dict[str, Tensor]]:
    """The predictors under each of `draws`, and the likelihood's own latents.

    Unless the draws are `joint`, all new rows take the same steps, so that no row depends on the others.
    """
    count, noise = len(next(iter(draws.values()))), {}
    known = query.fitted.beliefs
    draws = {name: known[name].draws_at(query.sites[name], table, joint) for name, table in draws.items()}
    for k, name in enumerate(query.sites):
        if (new := query.known.new.get(name)) is not None:
            with Isolated(int(torch.randint(2**62, ())) if joint else k, query.fitted.device):
                noise[name] = new.noise(count, shared=not joint, paired=not joint)

    def one(draw: dict[str, Tensor], noise: dict[str, Tensor]) -> tuple[list[Tensor], dict[str, Tensor]]:
        values = {name: value.double() for name, value in draw.items()}
        for name, steps in noise.items():
            parents = {site: PointBelief(value) for site, value in values.items()}
            prior = query.known.prior(name, parents, len(values[name]))
            values[name] = torch.cat([values[name], prior.from_noise(steps)])
        return replay(query.predictors, values), {name: values[name] for name in query.parameters}

    return torch.vmap(one, chunk_size=query.draws.at_once())(dict(draws), noise)

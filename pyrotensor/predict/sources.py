"""Where a query's latents come from: a fit's beliefs, or a sampler's draws. Nothing above asks which."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any

import pyro
import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.data.entries import Entries
from pyrotensor.distributions.ranges import Ranges
from pyrotensor.distributions.stacked import batched, mean_of, moments_of, takes_batches
from pyrotensor.engine.beliefs import Sampled
from pyrotensor.engine.latents.belief import typical_values
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.errors import DataError
from pyrotensor.infer.mcmc.aligned import aligned
from pyrotensor.likelihoods.base import Gaussians
from pyrotensor.likelihoods.grouped import over_draws
from pyrotensor.likelihoods.observing import given
from pyrotensor.likelihoods.predictive import OTHER_NODES, Predictive
from pyrotensor.predict.mean_curves import POINTS, MeanCurves
from pyrotensor.predict.query import Query
from pyrotensor.predict.stored import UnderDraws, stored_draws

CHUNK = 2**13  # rows whose predictive distributions are held at once
HELD, MIXED = 2**23, 2**19  # values of the predictor over all draws, and those that go through the likelihood
AGREE = 1e-7  # how nearly a table of the likelihood's mean must give it, as a share of its range
NO_CHAINS = "this posterior has no chains: those come from gibbs or nuts, and go at an update"


def source_of(query: Query) -> "Source":
    return Source(query) if query.fitted.sampled is None else FromDraws(query, query.fitted.sampled)


class Source:
    """From the beliefs. Everything is on the likelihood's own scale."""

    def __init__(self, query: Query) -> None:
        self.query, self.fitted, self.likelihood = query, query.fitted, query.fitted.model.likelihood
        self.takes_batches = False  # whether the likelihood has been seen to take the draws along an axis

    @cached_property
    def moments(self) -> Gaussians:
        """Each predictor's mean and variance at each row."""
        with nullcontext() if self.query.formula else Isolated(0, self.fitted.device):
            return self.query.moments()

    def variances(self, k: int) -> list[Tensor]:
        """The k-th predictor's variance, as a sum over independent latents."""
        return self.query.variances(k) or [self.moments[k][1]]

    @property
    def at_once(self) -> int:
        """For how many rows memory holds the predictive distributions."""
        return CHUNK // OTHER_NODES ** bool(self.likelihood.further_predictors)

    def means(self) -> tuple[Tensor, Tensor]:
        """Each row's mean, and the variance of that mean."""
        each = ((p.mean, p.mean_variance) for _, p in self.predictives())
        mean, variance = map(torch.cat, zip(*each, strict=True))
        return mean, variance

    def curves(self) -> MeanCurves:
        """The first row's mean as a function of the one predictor."""
        parameters, rows = typical_values(self.query.beliefs, self.query.parameters), self._first_row()
        with Isolated(0, self.fitted.device):
            return MeanCurves(
                lambda f: mean_of(given(self.likelihood, [f[0]], parameters, rows)), 1, rows.values
            )

    def _first_row(self) -> Entries:
        return self.query.rows._take(torch.zeros(POINTS, dtype=torch.int64))

    def predictives(self, size: int | None = None) -> Iterator[tuple[slice, Predictive]]:
        """Those of the rows, `size` at a time."""
        rows, beliefs = self.query.rows, {name: self.query.beliefs[name] for name in self.query.parameters}
        for chunk in chunks(len(rows), size or self.at_once):
            predictors = [(mean[chunk], variance[chunk]) for mean, variance in self.moments]
            with Isolated(0, self.fitted.device):
                predictive = self.likelihood.predictive(predictors, beliefs, part_of(rows, chunk))
            yield chunk, predictive

    def draws(self, count: int, in_order: bool) -> Iterator[tuple[int, Any]]:
        """The rows' distribution under `count` joint draws: so many at a time, along its first axis."""
        query, at_once = self.query, self.query.draws.at_once()
        for start in range(0, count, at_once):
            predictors, latents = query.draws.joint(query.predictors, min(at_once, count - start))
            parameters = {name: latents[name] for name in query.parameters}
            yield len(predictors[0]), self._given(predictors, parameters, query.rows)

    def latents(self, count: int) -> dict[str, Tensor]:
        """Joint draws of the rows' latents, each (count, ...)."""
        return self.query.draws.latents(count)

    def distributions(self) -> dict[str, Any]:
        """Those of the latents that are independent of the others, and have no new row or time."""
        known = self.query.known
        whole = {name: belief for name, belief in self.fitted.beliefs.items() if name not in known.new}
        return {name: belief.distribution() for name, belief in whole.items() if not belief.over_time}

    def predictors_at(self, predictors: list[Tensor], values: Mapping[str, Tensor]) -> list[Tensor]:
        """The model's own at these `values` of the latents, or their tangents, if those were fitted."""
        query = self.query
        if not (query.curves and self.fitted.linearised):
            return predictors
        shapes = {name: site.shape for name, site in query.sites.items()}
        shapes |= dict.fromkeys(query.draws.fresh, query.rows.values.shape)
        flat = {name: value.reshape(-1, *shapes[name]) for name, value in values.items() if name in shapes}
        with pyro.poutine.block():  # the draws are no longer Pyro's particles
            tangents = query.draws.at(query.predictors, flat)
        return [f.reshape_as(own) for f, own in zip(tangents, predictors, strict=True)]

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

    def _given(
        self,
        predictors: list[Tensor],
        parameters: Mapping[str, Tensor],
        rows: Entries,
        only: int | None = None,
    ) -> Any:
        """The draws take the place of Pyro's particles, in front of the data's plate, unless `only` one."""

        def at(k: Any) -> Any:
            values = {
                name: draws[k] if type(k) is int else draws[k][:, None] for name, draws in parameters.items()
            }
            return given(self.likelihood, [f[k] for f in predictors], values, rows)

        if only is not None:
            return at(only)
        self.takes_batches = self.takes_batches or takes_batches(at)
        return batched(at, len(predictors[0]), self.takes_batches)


class FromDraws(Source):
    """A prediction is the average over the draws. A new label's row is drawn from each draw's prior."""

    def __init__(self, query: Query, sampled: Sampled) -> None:
        super().__init__(query)
        self.sampled, self.stored, self.count = sampled, stored_draws(sampled), sampled.shape.numel()

    @cached_property
    def moments(self) -> Gaussians:
        each = ([_moments(f) for f in predictors] for _, _, predictors in self._predictors(self.at_once))
        return [tuple(map(torch.cat, zip(*parts, strict=True))) for parts in zip(*each, strict=True)]

    def variances(self, k: int) -> list[Tensor]:
        return [self.moments[k][1]]

    @property
    def at_once(self) -> int:
        return max(MIXED // self.count, 1)

    def means(self) -> tuple[Tensor, Tensor]:
        mean, variance = map(torch.cat, zip(*map(_moments, self._means()), strict=True))
        return mean, variance

    def curves(self) -> MeanCurves:
        under, rows = UnderDraws(self.query, self.stored, joint=False), self._first_row()
        with Isolated(0, self.fitted.device):
            return MeanCurves(
                lambda f: mean_of(self._given([f], under.parameters, rows)), self.count, rows.values
            )

    def predictives(self, size: int | None = None) -> Iterator[tuple[slice, Predictive]]:
        weights = self.query.rows.values.new_full((self.count,), 1 / self.count)
        for chunk, distribution, predictors in self._predictors(size or self.at_once):
            with Isolated(0, self.fitted.device):
                mixture = over_draws(distribution(predictors), weights)
            yield chunk, mixture

    def draws(self, count: int, in_order: bool) -> Iterator[tuple[int, Any]]:
        """No stored draw comes twice before each has come once."""
        query, order = self.query, torch.arange(self.count) if in_order else torch.randperm(self.count)
        at_once, every = max(min(HELD // len(query.rows), self.count), 1), None
        if at_once == self.count and UnderDraws.reads_tables(query):  # which is quicker than cutting those
            every = UnderDraws(query, self.stored, joint=True)
            whole = every.predictors(slice(None))
        for some in order[torch.arange(count) % self.count].to(self.fitted.device).split(at_once):
            if every is None:
                under = UnderDraws(
                    query, {name: draws[some] for name, draws in self.stored.items()}, joint=True
                )
                predictors, parameters = under.predictors(slice(None)), under.parameters
            else:
                predictors = [f[some] for f in whole]
                parameters = {name: draws[some] for name, draws in every.parameters.items()}
            yield len(some), self._given(predictors, parameters, query.rows)

    def latents(self, count: int) -> dict[str, Tensor]:
        some = torch.randint(self.count, (count,)).to(self.fitted.device)
        draws = {name: draws[some] for name, draws in self.stored.items()}
        return UnderDraws(self.query, draws, joint=True).latents(draws)

    def distributions(self) -> dict[str, Any]:
        return {}

    def predictors_at(self, predictors: list[Tensor], values: Mapping[str, Tensor]) -> list[Tensor]:
        return predictors

    def upper(self, reach: float) -> Tensor:
        return torch.cat([_high(means, NormalDist().cdf(reach)) for means in self._means()])

    def site_draws(self, count: int) -> dict[str, Tensor]:
        """The stored ones, however many are asked for. The factors are aligned, and their parents are not."""
        moved = aligned(self.stored, self.query.terms(), self.query.known.latents)
        return self.sampled.draws | self.sampled.holding(moved).draws

    def by_chain(self) -> Tensor:
        shape = self.sampled.shape
        if not len(self.query.rows):
            return self.query.rows.values.new_empty(*shape, 0)
        return torch.cat(list(self._means()), 1).unflatten(0, shape)

    def _predictors(self, size: int) -> Iterator[tuple[slice, Callable[..., Any], list[Tensor]]]:
        """`size` rows at a time: the likelihood as a function of the predictors, and those, (draws, rows)."""
        rows = self.query.rows
        held = len(rows) if UnderDraws.reads_tables(self.query) else max(HELD // self.count // size, 1) * size
        for part in chunks(len(rows), held):
            some = part_of(rows, part)
            query = self.query if some is rows else Query(self.fitted, some, warn=False)
            under = UnderDraws(query, self.stored, joint=False)
            for chunk in chunks(len(some), size):
                distribution = partial(self._given_rows, under, chunk)
                predictors, steep = under.predictors(chunk), _has_no_end(query.support, some)[chunk]
                if not self.likelihood.standardises and steep.any():
                    predictors = [_winsorised(f).where(steep, f) for f in predictors]
                yield slice(part.start + chunk.start, part.start + chunk.stop), distribution, predictors

    def _means(self) -> Iterator[Tensor]:
        """Each row's mean under each draw, (draws, rows), a chunk at a time.

        Many rows read it from a table of each draw's curve, if that is right for each of them under one draw.
        """
        is_curved = not self.likelihood.standardises and not self.likelihood.further_predictors
        is_curved = is_curved and self.fitted.units.by is None
        curves = self.curves() if is_curved and len(self.query.rows) > 3 * POINTS else None
        for _, distribution, predictors in self._predictors(self.at_once):
            with Isolated(0, self.fitted.device):
                found = None
                if curves and (found := curves.at(predictors[0].mT.clone())) is not None:
                    exact = mean_of(distribution(predictors, 0))
                    found = (
                        found.mT if (found[:, 0] - exact).abs().max() <= AGREE * exact.abs().max() else None
                    )
                means = mean_of(distribution(predictors)).expand(self.count, -1) if found is None else found
            yield means

    def _given_rows(
        self, under: UnderDraws, chunk: slice, predictors: list[Tensor], k: int | None = None
    ) -> Any:
        rows = part_of(under.query.rows, chunk)
        return self._given(predictors, under.parameters, rows, k)


def _moments(draws: Tensor) -> tuple[Tensor, Tensor]:
    """Along the first axis. torch's own variance takes ten times as long."""
    mean = draws.mean(0)
    return mean, torch.linalg.vector_norm(draws - mean, dim=0).square_() / len(draws)


def _has_no_end(support: Any, rows: Entries) -> Tensor:
    """Whether each row's values start somewhere and have no upper end, as those behind a log link do."""
    if isinstance(support, Ranges):
        return support.lower_bound.isfinite() & support.upper_bound.isinf()
    is_open = hasattr(support, "lower_bound") and not hasattr(support, "upper_bound")
    return torch.full_like(rows.values, is_open, dtype=torch.bool)


def _winsorised(draws: Tensor) -> Tensor:
    """Along the first axis. A product of three Gaussians has such tails that its exponential has no mean.

    One draw far out in them would make a count's mean as large as it liked.
    """
    mean = draws.mean(0)
    reach = settings.FARTHEST_DRAW * (draws - mean).abs_().mean(0)
    return draws.clamp(mean - reach, mean + reach)


def _high(draws: Tensor, level: float) -> Tensor:
    """A quantile along the first axis, as torch defines it. Only the draws above it are sorted."""
    place = (1 - level) * (len(draws) - 1)
    highest = draws.topk(min(int(place) + 2, len(draws)), 0).values
    return highest[int(place)].lerp(highest[-1], place % 1)


def chunks(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + max(size, 1), count)) for start in range(0, count, max(size, 1))]


def part_of(rows: Any, chunk: slice) -> Any:
    return rows if chunk == slice(0, len(rows)) else rows._take(torch.arange(chunk.start, chunk.stop))

"""A Gibbs chain of a whole graph. The plan's loops draw what they can, and the plain rules the rest."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrotensor.engine.graph.likelihood import Link, Seen
from pyrotensor.engine.latents.belief import Belief, Draw, Known
from pyrotensor.engine.plan.reader import Planned
from pyrotensor.ops.plan.chain import PRECISION, PREDICTOR, SHIFT, Chain
from pyrotensor.ops.plan.layout import Group
from pyrotensor.ops.predictor import Moments
from pyrotensor.ops.quadrature import LogDensity
from pyrotensor.ops.random import Random

YOUTH = 12  # sweeps after a start, in which a likelihood's Gaussian follows f and every proposal is taken
AGEING = 1.3  # the ratio between the later ages at which that Gaussian is fitted again
PARAMETERS_EVERY = 4  # sweeps, or for a vector up to three times as many. A plain draw takes as long as those


class Given:
    """What a likelihood asks of a predictor, from the chain's own numbers."""

    indexes: tuple[str, ...] = ()

    def __init__(self, mean: np.ndarray, variance: np.ndarray | None = None) -> None:
        self.moments = (
            torch.from_numpy(mean),
            torch.from_numpy(np.zeros(()) if variance is None else variance),
        )

    def predictor(self, beliefs: Known) -> "Given":
        return self

    def mean(self) -> Tensor:
        return self.moments[0]

    def variance(self) -> Tensor:
        return self.moments[1]


class _InVector(Draw):
    """The latents that a plan's vector holds, whose numbers are gathered at once."""

    def __init__(self, planned: Planned, vector: np.ndarray) -> None:
        super().__init__(planned.views(vector))
        places = [np.arange(x.start, x.start + x.rows * x.d, step) for x, step in planned.places.values()]
        self.vector, self.places = vector, np.concatenate(places)

    def flat(self) -> Tensor:
        return torch.from_numpy(self.vector.take(self.places))


class GraphChain(Chain):
    """`beliefs` holds the present draws of the latents that are not in the plan's vector."""

    def __init__(self, planned: Planned, seed: Any) -> None:
        super().__init__(planned.plan, seed)
        self.planned, self.graph, self.views = planned, planned.graph, _InVector(planned, self.values)
        self.beliefs = {
            name: planned.priors[name].drawn(planned.priors[name].typical) for name in planned.others
        }
        self.others = {name: self.graph.latents[name].adapting() for name in planned.others}
        self.random = Random(int(self.rng.integers(2**62)), self.graph.device)
        self.given: dict[Any, Any] = {
            link.linear: Given(self.states[each][:, PREDICTOR]) for link, each in planned.sums.items()
        }
        self.likelihoods = {  # those that the loops do not know
            link: link.likelihood.with_predictors(self.given.__getitem__)
            for link, each in planned.sums.items()
            if each.noise is None
        }
        self.groups = {link: [x for x in self.plan.groups if x.sum is y] for link, y in planned.sums.items()}
        self.sums_of_f: dict[Link, np.ndarray] = {}  # its powers 0 to 2, since its Gaussian was last fitted

    def draws(self) -> Draw:
        """The next sweep overwrites them."""
        return (
            Draw(self.views | {n: x.stored for n, x in self.beliefs.items()}) if self.beliefs else self.views
        )

    def start_at(self, values: Mapping[str, Tensor]) -> None:
        for name, view in self.views.items():
            view.copy_(values[name])
        self.beliefs = {name: belief.drawn(values[name]) for name, belief in self.beliefs.items()}
        self.planned.write_priors(self.values, self.beliefs)
        self.moved()

    def state(self) -> Any:
        return super().state(), dict(self.beliefs)

    def restore(self, state: Any) -> None:
        self.beliefs = dict(state[1])
        super().restore(state[0])

    @property
    def work(self) -> int:
        return self.planned.work

    def draw_rows(self) -> None:
        if not self.likelihoods:
            return super().draw_rows()
        for link, groups in self.groups.items():
            likelihood = self.likelihoods.get(link)
            if likelihood is not None and not likelihood.is_augmented:
                self._metropolis(link, groups)
                continue
            if likelihood is not None:
                self._set(link, likelihood.augment(self.given[link.linear], self.beliefs, self.random))
            self.stay[0] = -self.overrelaxation
            for group in groups:
                self.row_steps[group]()

    def draw_noise(self) -> None:
        super().draw_noise()
        if self.beliefs and self.age % PARAMETERS_EVERY == 0:
            self._draw_others()

    def score(self) -> float:
        return super().score() + self._unplanned() if self.likelihoods else super().score()

    def log_likelihood(self) -> float:
        return super().log_likelihood() + self._unplanned()

    def _observed(self) -> list[tuple[Any, Moments]]:
        return [
            (x, Moments(*self.given[link.linear].moments))
            for link, x in self.likelihoods.items()
            if link.is_first
        ]

    def _unplanned(self) -> float:
        return sum(float(likelihood.log_likelihood(f, self.beliefs)) for likelihood, f in self._observed())

    def _draw_others(self) -> None:
        planned, graph = self.planned, self.graph
        known: dict[str, Belief] = {x: planned.priors[x].drawn(self.views[x]) for x in planned.unplanned}
        known |= self.beliefs
        for name, latent in self.others.items():
            if self.age <= YOUTH or self.age // PARAMETERS_EVERY % min(latent.shape.numel(), 3) == 0:
                seen = [Seen(*each) for each in self._observed() if name in each[0].parents]
                known[name] = latent.draw(known, [*graph.children(name), *seen], self.random)
                self.beliefs[name] = known[name]
        planned.write_priors(self.values, known)

    def _set(self, link: Link, gaussian: tuple[Tensor, Tensor]) -> None:
        state = self.states[self.planned.sums[link]]
        state[:, PRECISION], state[:, SHIFT] = (part.numpy() for part in gaussian)

    def _metropolis(self, link: Link, groups: list[Group]) -> None:
        """A Gaussian that stands for the likelihood proposes each row, and the remainder judges that.

        Half of the sweeps propose only a part of the way, which works where the two differ much.
        """
        state, likelihood = self.states[self.planned.sums[link]], self.likelihoods[link]
        self._adapt(link)
        self.stay[0] = math.sqrt(1 - min(2 * self.rng.random(), 1.0) ** 2) * (self.age > YOUTH)
        log_density = likelihood.log_density(self.beliefs, certain=True)
        before = _remainders(log_density, state)
        for group in groups:
            tables = [each.table.within(self.values) for each in (group.latent, group.offset) if each]
            rows, f = [table.copy() for table in tables], state[:, PREDICTOR].copy()
            self.row_steps[group]()
            after = _remainders(log_density, state)
            gain = np.bincount(group.rows, after - before, len(rows[0]))
            if (
                self.age <= YOUTH
            ):  # far from the mode, the way back is so unlikely that no step would be taken
                gain += np.bincount(group.rows, _rise(state, f), len(gain)) + np.diff(group.bounds)
            refused = ~(-self.rng.standard_exponential(len(gain)) < gain)
            for table, old in zip(tables, rows, strict=True):
                np.copyto(table, old, where=refused[:, None])
            np.copyto(state[:, PREDICTOR], f, where=(stays := refused[group.rows]))
            before = np.where(stays, before, after)

    def _adapt(self, link: Link) -> None:
        """The Gaussian is fitted again ever more seldom, so that the draws are right in the long run."""
        likelihood, f = self.likelihoods[link], self.states[self.planned.sums[link]][:, PREDICTOR]
        if self.age <= YOUTH:
            self._set(link, likelihood.at_a_point(self.given[link.linear], self.beliefs))
            self.sums_of_f[link] = np.zeros((3, len(f)))
            return
        sums = self.sums_of_f[link]
        sums += [np.ones_like(f), f, f**2]
        if self.age >= AGEING * (self.age - sums[0, 0]):
            mean, square = sums[1:] / sums[0]
            moments: Any = Given(mean, (square - mean**2).clip(min=0))
            self._set(link, likelihood.natural(moments, self.beliefs, is_first=False))
            sums[:] = 0


def _remainders(log_density: LogDensity, state: np.ndarray) -> np.ndarray:
    """Each entry's log likelihood, less the log of the Gaussian that stands for it."""
    f = state[:, PREDICTOR].copy()
    return log_density(torch.from_numpy(f)).numpy() - f * (state[:, SHIFT] - state[:, PRECISION] * f / 2)


def _rise(state: np.ndarray, before: np.ndarray) -> np.ndarray:
    """That of the log of that Gaussian."""
    f = state[:, PREDICTOR]
    return (f - before) * (state[:, SHIFT] - state[:, PRECISION] * (f + before) / 2)

"""One Gibbs chain on a plan. A sweep is a list of calls of compiled loops, whose arguments never change."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from pyrotensor import settings
from pyrotensor.ops import compiled, threads
from pyrotensor.ops.plan.hidden import HiddenValues
from pyrotensor.ops.plan.layout import Group, Noise, Plan, Product, Sum
from pyrotensor.ops.plan.regression import RegressionDraws

Step = Callable[[], Any]
PREDICTOR, PRECISION, SHIFT = range(3)  # the columns of a sum's state
NONE = np.empty(0)


class Chain:
    """`values` is the plan's vector. A sum's `states` have each entry's f, and its Gaussian in f.

    A subclass may fit a sum that has no noise in the plan, and priors that have no parents there.
    """

    was_stuck = False  # and has gone on from another chain

    def __init__(self, plan: Plan, seed: Any) -> None:
        self.plan, self.rng, self.values = plan, np.random.default_rng(seed), plan.vector()
        self.states = {each: np.zeros((len(each), 3)) for each in plan.sums}
        self.stay, self.overrelaxation, self.age = np.zeros(1), settings.OVERRELAXATION, 0
        noises = {each: each.noise for each in plan.sums if each.noise}
        shapes = [x.posterior_shapes for x in plan.parents] + [x.posterior_shapes for x in noises.values()]
        counts = [group.latent.table.rows * group.d for group in plan.groups]
        counts += [each.child.table.d * (each.child.table.d + 1) for each in plan.parents]
        counts += [noise.places[:, 1:].size for noise in noises.values()]
        self.shapes = np.concatenate([NONE, *shapes])
        self.normals, self.gammas = np.zeros(sum(counts)), self.shapes.copy()
        normals, gammas = _cut(self.normals, counts), _cut(self.gammas, list(map(len, shapes)))
        self.room = np.zeros(max(group.room for group in plan.groups) + 4)
        self.row_steps = {group: self._row_step(group, next(normals)) for group in plan.groups}
        self.parent_steps = [
            partial(
                compiled.draw_loops.parents,
                *(self.values, np.array(each.sharing.numbers), each.child.table.rows, each.numbers),
                *(next(normals), next(gammas), self.room),
            )
            for each in plan.parents
        ]
        self.regressions = [
            RegressionDraws(each.regression, each.child, self.values)
            for each in plan.parents
            if each.regression
        ]
        self.hidden: list[HiddenValues] = []
        self.noise_steps = [self._noise_step(*pair, next(normals), next(gammas)) for pair in noises.items()]

    def sweep(self) -> None:
        """Draw everything once."""
        self.age += 1
        self.rng.standard_normal(out=self.normals)
        self.rng.standard_gamma(self.shapes, out=self.gammas)
        self.draw_rows()
        for regression in self.regressions:
            regression.draw(self.rng, -self.overrelaxation)
        for step in self.parent_steps:
            step()
        for regression in self.regressions:
            regression.follow()
        self.draw_noise()

    def score(self) -> float:
        """The log likelihood after a sweep."""
        return self.heard + sum(hidden.correction() for hidden in self.hidden)

    def run(self, sweeps: int, overrelaxation: float) -> None:
        usual, self.overrelaxation = self.overrelaxation, overrelaxation
        for _ in range(sweeps):
            self.sweep()
        self.overrelaxation = usual

    @property
    def work(self) -> int:
        """About the nanoseconds of a sweep."""
        return self.plan.work

    def draw_rows(self) -> None:
        self.stay[0] = -self.overrelaxation
        for step in self.row_steps.values():
            step()

    def draw_noise(self) -> None:
        for hidden in self.hidden:
            hidden.draw(self.rng)
        self.heard = sum([step() for step in self.noise_steps])

    def log_likelihood(self) -> float:
        """At the present f. It also gives each entry its Gaussian."""
        return self._heard() + sum(hidden.correction() for hidden in self.hidden)

    def moved(self) -> None:
        """After `values` were set from outside."""
        self.age = 0
        for regression in self.regressions:
            regression.follow()
        for each, state in self.states.items():
            state[:, PREDICTOR] = each.known + sum(self._added(x, len(each)) for x in each.products)
        self._heard()
        for hidden in self.hidden:
            hidden.draw(self.rng)
            self._heard()

    def state(self) -> Any:
        """All that `restore` needs to go on from here."""
        return self.values.copy()

    def restore(self, state: Any) -> None:
        self.values[:] = state
        self.moved()

    def predictors(self) -> list[np.ndarray]:
        return [state[:, PREDICTOR].copy() for state in self.states.values()]

    def beside(self, others: Sequence[np.ndarray]) -> tuple[float, float]:
        """In nats: how much worse some `others`' predictors fit than its own, and how far off they are."""
        own, logs = self.predictors(), []
        for share in (1.0, 0.5, 0.0):
            for state, f, other in zip(self.states.values(), own, others, strict=True):
                state[:, PREDICTOR] = f + share * (other - f) if share else f
            logs.append(self.log_likelihood())
        return logs[2] - logs[0], 4 * logs[1] - 2 * (logs[0] + logs[2])

    def _heard(self) -> float:
        return sum(step.func(*step.args[:-1], NONE) for step in self.noise_steps)

    def _added(self, product: Product, count: int) -> np.ndarray:
        """What it adds to each entry's f."""
        if product.core is not None:
            self._kronecker(product.operands, outer := np.empty((count, product.core.table.d)))()
            return outer @ product.core.table.within(self.values)[0]
        rows = (each.table.within(self.values).take(each.rows(count), 0) for each in product.operands)
        return reduce(np.multiply, rows) @ np.ones(product.operands[0].table.d)

    def _row_step(self, group: Group, normals: np.ndarray) -> Step:
        """Threads take parts of the rows, which do not depend on each other."""
        given = (
            self.values,
            self.states[group.sum],
            group.blocks,
            group.reads,
            group.bounds,
            normals,
            self.stay,
        )
        firsts = [first for first, _ in threads.spans(len(group.sum), group.work // 2)]
        cuts = [0, *group.bounds.searchsorted(firsts[1:]).tolist(), group.latent.table.rows]
        parts = [
            partial(compiled.draw_loops.rows, *given, np.zeros(group.room + 4) if k else self.room, *span)
            for k, span in enumerate(pairwise(sorted(set(cuts))))
        ]
        step = parts[0] if len(parts) == 1 else partial(threads.each, _call, parts)
        return partial(_in_turn, [*self._slope_steps(group), step]) if group.slopes else step

    def _slope_steps(self, group: Group) -> list[Step]:
        """A core's slope is the rows' outer product, and a row's is the core times that of the others."""
        assert group.slopes is not None and group.product.core is not None
        slopes, operands = group.slopes.table.within(self.values), list(group.product.operands)
        if group.latent is group.product.core:
            return [self._kronecker(operands, slopes)]
        core = group.product.core.table.within(self.values).reshape([each.table.d for each in operands])
        unfolded = np.moveaxis(core, operands.index(group.latent), -1)
        operands.remove(group.latent)
        outer = np.empty((len(slopes), math.prod(unfolded.shape[:-1])))
        return [
            self._kronecker(operands, outer),
            lambda: np.matmul(outer, unfolded.reshape(outer.shape[1], -1), out=slopes),
        ]

    def _kronecker(self, operands: Sequence[Any], out: np.ndarray) -> Step:
        reads = np.stack([each.starts(len(out)) for each in operands], 1)
        sizes = np.array([each.table.d for each in operands])
        return partial(compiled.draw_loops.kronecker, self.values, reads, sizes, out)

    def _noise_step(self, predictor: Sum, noise: Noise, normals: np.ndarray, gammas: np.ndarray) -> Any:
        rates = np.zeros((2, noise.precisions.d))
        rates[0, : len(noise.rates)] = noise.rates
        state, data = self.states[predictor], noise.data.copy() if noise.intervals else noise.data
        if noise.intervals:
            self.hidden.append(
                HiddenValues(noise.intervals, data[:, 0], state[:, PREDICTOR], state[:, PRECISION])
            )
        given = noise.precisions.within(self.values)[0], state, data, noise.places
        return partial(compiled.draw_loops.noise, *given, rates, normals, gammas)


def _cut(numbers: np.ndarray, counts: Sequence[int]) -> Any:
    return iter(np.split(numbers, np.cumsum(counts)))


def _call(step: Step) -> None:
    step()


def _in_turn(steps: Sequence[Step]) -> None:
    for step in steps:
        step()

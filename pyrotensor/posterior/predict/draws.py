"""Draws of a fitted model's latents, and of what it computes from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.latents.families import Belief, ChainBelief, GaussianBelief, map_tensors
from pyrotensor.ops.gaussian import matvec
from pyrotensor.ops.operands import cell_numbers
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.tracing.isolation import isolated
from pyrotensor.tracing.reader import Site
from pyrotensor.tracing.record import Node, replay, sites_of

PAIRS = 64  # of mirrored draws, for the moments of a predictor that has no closed form
AT_ONCE = 2**14  # entries that go through a function together


@dataclass(frozen=True, eq=False)
class Draws:
    """For one run of the model on `rows`. `beliefs` include the `new_rows`, and `fresh` sites have none."""

    fitted: Fitted
    rows: Observations
    latent: Mapping[str, Site]
    beliefs: Mapping[str, Belief]
    new_rows: Mapping[str, Belief]
    fresh: list[str]
    curves: list[Node]

    def joint(self, record: Any, count: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Joint draws of `record`, (count, rows), and of every latent."""
        values = self._known(count)
        for name, belief in self.new_rows.items():
            values[name] = torch.cat([values[name], belief.distribution().sample((count,))], dim=1)
        cells = _cell_numbers(self.rows) if self.fresh else None  # a cell that is asked twice has one value
        values |= {
            name: torch.randn(count, len(self.rows)).to(self.rows.values)[:, cells] for name in self.fresh
        }
        return self._at(record, values), values

    def moments(self, record: Any) -> tuple[Tensor, Tensor]:
        """Each row's mean and variance, from mirrored pairs of draws that the other rows do not change."""
        total = squares = torch.zeros_like(self.rows.values)
        for seed in range(PAIRS // 16):
            values = self._marginal_draws(16, seed)
            for own in (values, {name: self._mirrored(name, value) for name, value in values.items()}):
                draws = self._at(record, own)
                total, squares = total + draws.sum(0), squares + draws.square().sum(0)
        mean = total / (2 * PAIRS)
        return mean, (squares / (2 * PAIRS) - mean**2).clamp(min=0)

    def _known(self, count: int) -> dict[str, Tensor]:
        values = {}
        for name, belief in self.fitted.beliefs.items():
            if isinstance(belief, ChainBelief):
                chain, rows = belief.distribution().reaching(self.latent[name].base.knots)
                values[name] = chain.sample((count,))[:, rows]
            else:
                values[name] = belief.distribution().sample((count,))
        return values

    def _marginal_draws(self, count: int, seed: int) -> dict[str, Tensor]:
        """What differs between queries shares its random numbers, so that no row depends on its position."""
        with isolated(seed, self.fitted.device):
            like = self.rows.values
            fresh = {name: torch.randn(count, 1).to(like).expand(-1, len(like)) for name in self.fresh}
            values = self._known(count)
        for k, name in enumerate(values):
            if (new := self.new_rows.get(name)) is not None:
                with isolated(PAIRS * (k + 1) + seed, self.fitted.device):
                    values[name] = torch.cat([values[name], in_step(new, count)], dim=1)
        return values | fresh

    def _mirrored(self, name: str, value: Tensor) -> Tensor:
        if name in self.fresh:
            return -value
        belief = self.beliefs[name]
        return 2 * belief.mean - value if isinstance(belief, GaussianBelief) else value

    def _at(self, record: Any, values: Mapping[str, Tensor]) -> Tensor:
        """`record` at each draw. It has the curves' tangents, if that is how they were fitted."""
        means = {name: self.beliefs[name].mean for name in sites_of(self.curves) - set(self.fresh)}

        def one(draw: dict[str, Tensor]) -> Tensor:
            cuts: dict[Any, Tensor] = {}
            if self.curves and self.fitted.linearised:
                steps = {name: draw[name] - mean for name, mean in means.items()}
                at_means, rises = torch.func.jvp(partial(replay, self.curves), (means,), (steps,))[:2]
                cuts = {node: a + b for node, a, b in zip(self.curves, at_means, rises, strict=True)}
            return replay(record, draw | cuts)

        needed = {name: values[name] for name in sites_of(record)}
        return torch.vmap(one, chunk_size=max(AT_ONCE // len(self.rows), 1) if self.curves else None)(needed)

    def at_once(self) -> int:
        """How many draws fit in about 100 MB."""
        widest = max(site.blocks[1] for site in self.latent.values())
        numbers = len(self.rows) * widest + sum(
            belief.mean.numel() for belief in [*self.beliefs.values(), *self.fitted.beliefs.values()]
        )
        return max(2**23 // numbers, 1)


def _cell_numbers(rows: Observations) -> Tensor:
    times = [] if rows.times is None else [rows.times.unique(return_inverse=True)[1]]
    return cell_numbers([*rows.index.values(), *times])


def in_step(belief: Belief, count: int) -> Tensor:
    """Draws of some rows, which all take the same random step from their means."""
    if not isinstance(belief, GaussianBelief):
        first = map_tensors(itemgetter(slice(1)), belief)
        return first.distribution().sample((count,)) / first.mean * belief.mean
    roots = torch.linalg.cholesky(belief.covariance)
    noise = torch.randn(count, 1, *roots.shape[1:-1]).to(roots)
    return belief.mean + matvec(roots, noise).reshape(count, *belief.mean.shape)

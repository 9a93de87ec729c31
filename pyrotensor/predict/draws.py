"""Draws of a fitted model's latents, and of what it computes from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.record import Node, replay, sites_of
from pyrotensor.ops.operands import cell_numbers
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.new_rows import Extended

PAIRS = 64  # of mirrored draws, for the moments of a predictor that has no closed form
AT_ONCE = 2**14  # entries that go through a function together


@dataclass(frozen=True, eq=False)
class Draws:
    """For one run of the model on `rows`. `curves` are its functions' records."""

    fitted: Fitted
    rows: Observations
    known: Extended
    curves: list[Node]

    @property
    def fresh(self) -> list[str]:
        """The sites that are drawn afresh for each entry, and have no belief."""
        return sorted(self.known.reader.fresh)

    def joint(self, records: list[Any], count: int) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Joint draws of each of `records`, (count, rows), and of every latent."""
        values = self.latents(count)
        return self.at(records, values), values

    def latents(self, count: int) -> dict[str, Tensor]:
        sites = self.known.reader.latent
        values = {name: belief.sample_at(sites[name], count) for name, belief in self.fitted.beliefs.items()}
        for name, belief in self.known.new.items():
            values[name] = _with_rows(values[name], belief, shared=False)
        return values | self.afresh(count, joint=True)

    def afresh(self, count: int, joint: bool) -> dict[str, Tensor]:
        """Of the `fresh` sites. A cell that is asked twice has one value, and unless `joint` all have."""
        if not self.fresh:
            return {}
        like = self.rows.values
        cells = _cell_numbers(self.rows) if joint else torch.zeros_like(like, dtype=torch.long)
        return {name: torch.randn(count, len(like) if joint else 1).to(like)[:, cells] for name in self.fresh}

    def moments(self, record: Any) -> tuple[Tensor, Tensor]:
        """Each row's mean and variance, from mirrored pairs of draws that the other rows do not change."""
        total = squares = torch.zeros_like(self.rows.values)
        for seed in range(PAIRS // 16):
            values = self._marginal_draws(16, seed)
            for side in (values, {name: self._mirrored(name, value) for name, value in values.items()}):
                draws = self.at(record, side)
                total, squares = total + draws.sum(0), squares + draws.square().sum(0)
        mean = total / (2 * PAIRS)
        return mean, (squares / (2 * PAIRS) - mean**2).clamp(min=0)

    def _marginal_draws(self, count: int, seed: int) -> dict[str, Tensor]:
        """What differs between queries shares its random numbers, so that no row depends on its position."""
        with Isolated(seed, self.fitted.device):
            fresh = self.afresh(count, joint=False)
            values, later = {}, {}
            for name, belief in self.fitted.beliefs.items():
                if (first := self._first_rows(name)) is not None:
                    belief, later[name] = belief.take(slice(first)), belief.take(slice(first, None))
                values[name] = belief.sample_at(self.known.reader.latent[name], count)
        for k, name in enumerate(values):
            for new in (new for new in (later.get(name), self.known.new.get(name)) if new is not None):
                with Isolated(PAIRS * (k + 1) + seed, self.fitted.device):
                    values[name] = _with_rows(values[name], new, shared=True)
        return values | fresh

    def _first_rows(self, name: str) -> int | None:
        """How many rows a table had in the first fit, if it has grown. The rest must not move their draws."""
        modes, belief = self.fitted.modes_of(name), self.fitted.beliefs[name]
        if belief.over_time or len(modes) != 1 or modes[0] not in self.fitted.empty:
            return None
        first = len(self.fitted.empty[modes[0]])
        return first if first < len(belief.mean) else None

    def _mirrored(self, name: str, value: Tensor) -> Tensor:
        return -value if name in self.fresh else self.known.beliefs[name].mirrored(value)

    def at(self, record: Any, values: Mapping[str, Tensor]) -> Any:
        """`record` at each draw. It has the curves' tangents, if that is how they were fitted."""
        means = {name: self.known.beliefs[name].mean for name in sites_of(self.curves) - set(self.fresh)}

        def one(draw: dict[str, Tensor]) -> Any:
            cuts: dict[Any, Tensor] = {}
            if self.curves and self.fitted.linearised:
                steps = {name: draw[name] - mean for name, mean in means.items()}
                at_means, rises = torch.func.jvp(partial(replay, self.curves), (means,), (steps,))[:2]
                cuts = {node: a + b for node, a, b in zip(self.curves, at_means, rises, strict=True)}
            return replay(record, draw | cuts)

        needed = {name: values[name] for name in sites_of([record, self.curves])}
        return torch.vmap(one, chunk_size=max(AT_ONCE // len(self.rows), 1) if self.curves else None)(needed)

    def at_once(self) -> int:
        """How many draws fit in about 100 MB."""
        widest = max(site.blocks[1] for site in self.known.reader.latent.values())
        beliefs = [*self.known.beliefs.values(), *self.fitted.beliefs.values()]
        numbers = len(self.rows) * widest + sum(belief.mean.numel() for belief in beliefs)
        return max(2**23 // numbers, 1)


def _with_rows(draws: Tensor, new: Belief, shared: bool) -> Tensor:
    """Each of a table's `draws`, and after it a draw of its `new` rows."""
    return torch.cat([draws, new.from_noise(new.noise(len(draws), shared=shared))], dim=1)


def _cell_numbers(rows: Observations) -> Tensor:
    times = [] if rows.times is None else [rows.times.unique(return_inverse=True)[1]]
    return cell_numbers([*rows.index.values(), *times])

"""A query's predictors under each of a sampler's stored draws."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data.memo import memoised
from pyrotensor.engine.beliefs import Sampled
from pyrotensor.engine.latents.point import PointBelief
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.record import replay, sites_of
from pyrotensor.ops.drawn import DrawnPredictor, draws_last
from pyrotensor.predict.query import Query


@memoised
def stored_draws(sampled: Sampled) -> dict[str, Tensor]:
    """With the chains end to end. A finished fit's already lie as they are read, and are not copied."""
    return {name: draws_last(draws) for name, draws in sampled.flat().items()}


class UnderDraws:
    """The latents of `query` under `draws`, with its times and new labels. `parameters` are the likelihood's.

    Unless the draws are `joint`, all new rows take the same steps, so that no row depends on the others.
    """

    def __init__(self, query: Query, draws: Mapping[str, Tensor], joint: bool) -> None:
        self.query, self.draws, self.new = query, draws, dict[str, Tensor]()
        if not self.reads_tables(query):
            known, sites = query.fitted.beliefs, query.sites
            self.draws = {
                name: known[name].draws_at(sites[name], each, joint) for name, each in draws.items()
            }
            self.new = self._new_rows(joint)
        self.joint = joint
        self.parameters = {name: self._whole(name) for name in query.parameters}
        self.sums = self._sums()

    @staticmethod
    def reads_tables(query: Query) -> bool:
        """Whether the stored draws are all that it needs, as they are."""
        return query.formula is not None and not any(each.over_time for each in query.fitted.beliefs.values())

    def predictors(self, rows: slice) -> list[Tensor]:
        """Each is (draws, rows)."""
        if self.sums is not None:
            return [each.take(rows).values().mT for each in self.sums]

        return [f[:, rows] for f in self._replayed]

    def latents(self, names: Iterable[str]) -> dict[str, Tensor]:
        """Each is (draws, ...). Those that are drawn afresh for each entry come with them."""
        query, count = self.query, len(next(iter(self.draws.values())))
        with nullcontext() if self.joint else Isolated(0, query.fitted.device):
            fresh = query.draws.afresh(count, self.joint)
        return {name: self._whole(name) for name in names if name not in fresh} | fresh

    def _sums(self) -> list[DrawnPredictor] | None:
        """None unless every predictor is a sum of contractions."""
        sums = []
        for linear in [None] if self.query.curves else self.query.linear:
            if linear is None:
                return None
            latents = {name: block.index for name, block in linear.blocks.items() if name in self.draws}
            data = {name: block for name, block in linear.blocks.items() if name not in latents}
            sums.append(DrawnPredictor.of(linear.terms, linear.offset, latents, data, self.draws, self.new))
        return sums

    @cached_property
    def _replayed(self) -> list[Tensor]:
        """By running the model's recorded operations again on each draw."""
        query, count = self.query, len(next(iter(self.draws.values())))
        values = self.latents(sites_of(query.predictors))

        def one(draw: dict[str, Tensor], _: Tensor) -> Any:
            return replay(query.predictors, draw)

        with Isolated(0, query.fitted.device):
            return torch.vmap(one, chunk_size=query.draws.at_once())(values, torch.empty(count))

    def _whole(self, name: str) -> Tensor:
        draws = self.draws[name].to(torch.float64, memory_format=torch.contiguous_format)
        return torch.cat([draws, self.new[name]], 1) if name in self.new else draws

    def _new_rows(self, joint: bool) -> dict[str, Tensor]:
        """Each from its draw's prior."""
        query, count, noise = self.query, len(next(iter(self.draws.values()))), {}
        for k, name in enumerate(query.sites):
            if (new := query.known.new.get(name)) is not None:
                with Isolated(int(torch.randint(2**62, ())) if joint else k, query.fitted.device):
                    noise[name] = new.noise(count, shared=not joint, paired=not joint)

        def one(draw: dict[str, Tensor], noise: dict[str, Tensor]) -> dict[str, Tensor]:
            rows: dict[str, Tensor] = {}

            def belief(name: str) -> PointBelief:
                value = draw[name].double()
                return PointBelief(torch.cat([value, rows[name]]) if name in rows else value)

            for name, steps in noise.items():
                rows[name] = query.known.prior(name, _OnDemand(belief, draw), len(draw[name])).from_noise(
                    steps
                )
            return rows

        if not noise:
            return {}
        with Isolated(0, query.fitted.device):
            return torch.vmap(one, chunk_size=query.draws.at_once())(dict(self.draws), noise)


class _OnDemand(Mapping[str, Any]):
    """A prior reads few of the latents, and the others' tables may be large."""

    def __init__(self, make: Callable[[str], Any], names: Mapping[str, Any]) -> None:
        self.make, self.names = make, names

    def __getitem__(self, name: str) -> Any:
        return self.make(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

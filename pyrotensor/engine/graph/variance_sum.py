"""A Gaussian's variance that is a sum of parts, each of which is a known multiple of one over a precision."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import cast

import pandas as pd
import torch
from torch import Tensor

from pyrotensor.engine.latents.base import Dependence, Natural
from pyrotensor.engine.latents.belief import Known
from pyrotensor.engine.latents.gaussian_precision import GaussianPrecision
from pyrotensor.engine.latents.precision import PrecisionBelief, is_precision
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.ops.operands import hashed
from pyrotensor.ops.random import uniform_like


@dataclass(frozen=True, eq=False)
class VarianceSum:
    """The variance in group g is the sum over the parents t of `multiples`[g] / t[`owners`[g]].

    `groups` has each entry's. They are often few, and all but the sums over them then costs nothing.
    """

    groups: Tensor
    multiples: dict[str, Tensor]
    owners: dict[str, Tensor]

    @classmethod
    def of(cls, precision: GaussianPrecision, latent: Mapping[str, Site], count: int) -> "VarianceSum | None":
        """From the variance at some values of the parents, if it has this form."""
        sites = {name: latent[name] for name in sorted(precision.parents)}
        if len(sites) < 2 or not all(is_precision(s) and not s.base.event_shape for s in sites.values()):
            return None
        ones = {name: torch.ones_like(site.like, dtype=torch.float64) for name, site in sites.items()}
        nothing = {name: math.inf * one for name, one in ones.items()}

        def variance(values: Mapping[str, Tensor]) -> Tensor:
            return precision.at(values).flatten().reciprocal().expand(count)

        multiples, owners = {name: variance(nothing | {name: one}) for name, one in ones.items()}, {}
        for name, one in ones.items():
            if one.numel() > 1:
                numbered = variance(nothing | {name: 1 / one.flatten().cumsum(0).reshape(one.shape)})
                owners[name] = (numbered / multiples[name]).nan_to_num(1.0).round().clamp(
                    1, one.numel()
                ).long() - 1
        bits = hashed(
            [*(each.contiguous().view(torch.int64) for each in multiples.values()), *owners.values()]
        )
        codes, distinct = pd.factorize(bits.cpu().numpy())
        groups = torch.from_numpy(codes).to(bits)
        one_of = groups.new_empty(len(distinct)).index_copy_(0, groups, torch.arange(count).to(groups))
        found = cls(
            groups,
            {name: each[one_of] for name, each in multiples.items()},
            {name: owners[name][one_of] if name in owners else 0 * one_of for name in sites},
        )
        generator = torch.Generator().manual_seed(0)
        probe = {name: (4 * uniform_like(one, generator) - 2).exp() for name, one in ones.items()}
        is_sum = torch.allclose(cls._total(found._parts(probe))[groups], variance(probe), rtol=1e-9, atol=0)
        return found if is_sum else None

    def precision(self, beliefs: Known) -> Tensor:
        """Each entry's, or one number for all, at the parents' means."""
        each = self._total(self._at_means(beliefs)).reciprocal()
        return each[0] if len(each) == 1 else each[self.groups]

    def summed(self, each: Tensor) -> Tensor:
        """Over the entries of each group."""
        return self.groups.bincount(each)

    def expected_log_density(self, beliefs: Known, count: Tensor, squares: Tensor) -> Tensor:
        """To the first order in the logs of the parents, which is exact where one part is the whole."""
        parts = self._at_means(beliefs)
        total = self._total(parts)
        log_precision = -(math.tau * total).log()
        for name, part in parts.items():
            belief = cast(PrecisionBelief, beliefs[name])
            gap = (belief.geometric_mean / belief.mean).log().flatten()[self.owners[name]]
            log_precision = log_precision + gap * part / total
        return (count * log_precision - squares / total).sum() / 2

    def log_density(self, beliefs: Known, count: Tensor, squares: Tensor) -> Tensor:
        total = self._total(self._at_means(beliefs))
        return -(count * (math.tau * total).log() + squares / total).sum() / 2

    def dependence_on(self, parent: str, beliefs: Known, count: Tensor, squares: Tensor) -> Dependence:
        """Its `tangent` gives the parent its share of each entry, as Fellner and Schall do."""
        parts, mean = self._at_means(beliefs), beliefs[parent].mean
        own, owners, multiples = parts.pop(parent), self.owners[parent], self.multiples[parent]
        rest = self._total(parts)

        def by_owner(each: Tensor) -> Tensor:
            return each.new_zeros(mean.numel()).index_add(0, owners, each).reshape(mean.shape)

        def terms(value: Tensor) -> Iterator[Tensor]:
            total = rest + multiples / value.flatten()[owners]
            yield by_owner(count * total.log() + squares / total) / -2

        def tangent() -> Natural:
            share = own / (own + rest)
            return by_owner(count * share) / 2, by_owner(squares * share / (own + rest)) / mean / 2

        return Dependence(terms, sharded=True, tangent=tangent)

    def _at_means(self, beliefs: Known) -> dict[str, Tensor]:
        return self._parts({name: beliefs[name].mean for name in self.multiples})

    def _parts(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: each / values[name].flatten()[self.owners[name]] for name, each in self.multiples.items()
        }

    @staticmethod
    def _total(parts: Mapping[str, Tensor]) -> Tensor:
        return cast(Tensor, sum(parts.values()))

"""A likelihood whose distribution brings closed forms of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyrotensor.distributions.rebuilding import tensors_of, with_tensors
from pyrotensor.engine.graph.any_likelihood import AnyLikelihood
from pyrotensor.engine.graph.likelihood import Moments
from pyrotensor.engine.latents.base import Dependence, Natural
from pyrotensor.engine.latents.belief import Known, typical_values
from pyrotensor.engine.tracing.record import node_of, replay
from pyrotensor.ops import quadrature
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.random import Random
from pyrotensor.ops.sites import Tilt

BINS = 24  # of the predictor, for each level


@dataclass(eq=False)
class RuledLikelihood(AnyLikelihood):
    """Its distribution has a `predictor`, and `tilt(value, mean, variance)` or `augment`, as `Probit` does.

    Neither holds for a power of the likelihood, so entries whose weight is not 0 or 1 go by quadrature.
    """

    fn: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        self.records, self.place = list(map(node_of, tensors_of(self.fn))), self.fn.predictor.node
        is_plain = bool((self.weight.square() == self.weight).all())
        self.is_tilted = is_plain and hasattr(self.fn, "tilt")
        self.is_augmented = is_plain and hasattr(self.fn, "augment")

    def tilt(self, mean: Tensor, variance: Tensor, beliefs: Known) -> Tilt:
        if self.is_tilted:
            return self._weighted_tilt(mean, variance, beliefs)
        return super().tilt(mean, variance, beliefs)

    def augment(self, predictor: Predictor, beliefs: Known, random: Random) -> Natural:
        f = predictor.mean()
        precision, shift = self._rule(typical_values(beliefs, self.parents), f).augment(self.y, f, random)
        return (precision, shift) if self.unweighted else (self.weight * precision, self.weight * shift)

    def dependence_on(self, parent: str, moments: Moments, beliefs: Known) -> Dependence:
        """Entries of one level whose predictors are close count as one, with their moments together."""
        exact = super().dependence_on(parent, moments, beliefs)
        levels = getattr(self.fn.support, "levels", None)
        if levels is None or len(self.y) < BINS * len(levels):
            return exact
        (mean, variance), values = moments, typical_values(beliefs, self.parents)
        place = (mean - mean.min()) / (mean.max() - mean.min()).clamp(min=1e-300)
        bins = torch.searchsorted(levels, self.y) * BINS + (place * BINS).long().clamp(max=BINS - 1)
        powers = torch.ones_like(mean), mean, mean**2 + variance
        sums = torch.stack([bins.bincount(self.weight * power) for power in powers])
        kept = sums[0].nonzero()[:, 0]
        count, centre, square = sums[:, kept]
        nodes, weights = quadrature.gauss_hermite(5, mean.dtype, mean.device)
        f = centre / count + (square / count - (centre / count) ** 2).clamp(min=0).sqrt() * nodes[:, None]

        def terms(value: Tensor) -> Iterator[Tensor]:
            yield count * (weights @ self._rule(values | {parent: value}, f).log_prob(levels[kept // BINS]))

        return exact._replace(approximate=terms) if variance.dim() == 0 else Dependence(terms, sharded=True)

    def _rule(self, values: dict[Any, Tensor], f: Tensor) -> Any:
        """The distribution, at values of its parents and its predictor."""
        given = values | {self.predictor: f, self.place: f}
        return with_tensors(self.fn, replay(self.records, given))

    @cached_property
    def _fixed_rule(self) -> Any:
        return self._rule({}, self.y)

    def _expected(self, mean: Tensor, variance: Tensor, beliefs: Known) -> tuple[Tensor, ...]:
        found = self.fn._expected(self.y, mean, variance) if hasattr(self.fn, "_expected") else None
        if found is None:
            return super()._expected(mean, variance, beliefs)
        return found if self.unweighted else tuple(self.weight * part for part in found)

    def _derivatives(self, f: Tensor, beliefs: Known) -> tuple[Tensor, ...]:
        if hasattr(self.fn, "tilt"):
            return self._weighted_tilt(f, f.new_zeros(()), beliefs)
        return super()._derivatives(f, beliefs)

    def _weighted_tilt(self, mean: Tensor, variance: Tensor, beliefs: Known) -> Tilt:
        rule = self._rule(typical_values(beliefs, self.parents), mean) if self.parents else self._fixed_rule
        tilt = rule.tilt(self.y, mean, variance)
        return tilt if self.unweighted else Tilt(*(self.weight * part for part in tilt))

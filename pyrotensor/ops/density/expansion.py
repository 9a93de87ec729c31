"""A low-rank expansion as a density that is nowhere negative, on the scale where the bounds are -1 and 1."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pyrotensor.ops.density.basis import Basis, integrals
from pyrotensor.ops.random import uniform_like

FLOOR = 0.01  # the share of the envelope that is added everywhere, so that no log is minus infinity
GRID = 4096  # cells of an axis, from which draws are taken
PROBES = 2**16  # draws, by which the dips are measured


@dataclass(frozen=True, eq=False)
class Expansion:
    """p(t) = sum_r weights[r] prod_k basis(t_k) . factors[k, :, r], and `factors` is (columns, size, rank).

    Its envelope is the same sum of absolute values, which is a mixture that is easy to draw from.
    """

    basis: Basis
    factors: Tensor
    weights: Tensor

    @classmethod
    def normalised(cls, basis: Basis, factors: Tensor) -> "Expansion":
        mass = (integrals(basis, factors.shape[1])[0].to(factors) @ factors).prod(0).sum()
        return cls(basis, factors, torch.ones_like(factors[0, 0]) / mass)

    def marginal(self, kept: list[int]) -> "Expansion":
        others = [k for k in range(len(self.factors)) if k not in kept]
        return Expansion(self.basis, self.factors[kept], self.weights * self._integrals[others, 0].prod(0))

    def moments(self) -> tuple[Tensor, Tensor]:
        """`pdf`'s mean and covariance: p's own, which are contractions, and the rest from the probes."""
        columns = torch.arange(len(self.factors), device=self.factors.device)
        once = torch.eye(len(columns)).to(columns)
        mean, second = (
            self._integrals[columns, function].prod(-2) @ self.weights
            for function in (once, once[:, None] + once)
        )
        points, terms, volumes = self._probes
        rest = volumes * (self._raised(terms) - terms.sum(1))
        mean = (mean + rest @ points) / (1 + rest.sum())
        return mean, (second + (rest * points.T) @ points) / (1 + rest.sum()) - mean.outer(mean)

    def terms(self, design: Tensor) -> Tensor:
        """Each component at each point, from the basis's values there, (columns, points, size)."""
        return (design @ self.factors).prod(0) * self.weights

    def design(self, points: Tensor) -> Tensor:
        return self.basis(points.T, self.factors.shape[1])

    def pdf(self, points: Tensor) -> Tensor:
        """The density that is nearest to p, max(p - level, 0), mixed with a little of the envelope."""
        return self._raised(self.terms(self.design(points)))

    @cached_property
    def negative_mass(self) -> float:
        _, terms, volumes = self._probes
        return float(volumes @ (-terms.sum(1)).clamp(min=0))

    @cached_property
    def typical(self) -> Tensor:
        """E[p^2] / E[p], which the noise of a coefficient's sample mean is proportional to."""
        _, terms, volumes = self._probes
        heights = terms.sum(1).clamp(min=0)
        return volumes @ heights**3 / (volumes @ heights**2)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Draws from `pdf`, by rejection from the envelope."""
        kept: list[Tensor] = []
        while sum(map(len, kept)) < count:
            points = self._from_envelope(min(4 * count + 64, PROBES), generator)
            terms = self.terms(self.design(points))
            envelope = terms.abs().sum(1)
            kept.append(points[uniform_like(envelope, generator) * envelope < self._raised(terms)])
        return torch.cat(kept)[:count]

    def _raised(self, terms: Tensor) -> Tensor:
        cut = (terms.sum(1) - self._level).clamp(min=0)
        return (1 - FLOOR) * cut + FLOOR * terms.abs().sum(1) / self._masses.sum()

    @cached_property
    def _probes(self) -> tuple[Tensor, Tensor, Tensor]:
        """Draws from the envelope, their terms, and the volume that each stands for."""
        points = self._from_envelope(PROBES, torch.Generator().manual_seed(0))
        terms = torch.cat([self.terms(self.design(chunk)) for chunk in points.split(2**13)])
        return points, terms, (self._masses.sum() / PROBES / terms.abs().sum(1)).nan_to_num(posinf=0.0)

    @cached_property
    def _level(self) -> Tensor:
        """Lowering p by this much loses the mass that cutting off its dips gains."""
        _, terms, volumes = self._probes
        heights, order = terms.sum(1).clamp(min=0).sort()
        above = volumes[order].flip(0).cumsum(0).flip(0)
        lost = (heights.diff(prepend=heights[:1] * 0) * above).cumsum(0)
        k = torch.searchsorted(lost, self.negative_mass).clamp(max=PROBES - 1)
        return (heights[k] - (lost[k] - self.negative_mass) / above[k]).clamp(min=0)

    @cached_property
    def _integrals(self) -> Tensor:
        return integrals(self.basis, self.factors.shape[1]).to(self.factors) @ self.factors

    @cached_property
    def _cumulative(self) -> Tensor:
        """The integral of each factor's absolute value up to each cell's end, (columns, rank, GRID)."""
        reach = self.basis.reach
        centres = ((torch.arange(GRID).to(self.factors) + 0.5) / GRID * 2 - 1) * reach
        return (self.basis(centres, self.factors.shape[1]) @ self.factors).abs().mT.cumsum(-1) * reach / GRID

    @cached_property
    def _masses(self) -> Tensor:
        return self._cumulative[..., -1].prod(0) * self.weights.abs()

    def _from_envelope(self, count: int, generator: torch.Generator) -> Tensor:
        component = torch.multinomial(self._masses.cpu(), count, replacement=True, generator=generator)
        component = component.to(self.factors.device)
        columns, rank = len(self.factors), torch.arange(len(self.weights)).to(self.factors)
        # Component r's cumulative shares run from r to r + 1, so that one search serves all of them.
        shares = ((self._cumulative / self._cumulative[..., -1:]).nan_to_num(1.0) + rank[:, None]).flatten(1)
        cell, within = uniform_like(shares.new_empty(2, columns, count), generator)
        found = torch.searchsorted(shares, cell + component) - GRID * component
        return (((found.clamp(0, GRID - 1) + within) / GRID * 2 - 1) * self.basis.reach).T

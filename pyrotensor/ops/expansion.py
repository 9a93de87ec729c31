"""A low-rank expansion as a density that is nowhere negative, on the scale where the bounds are -1 and 1."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pyrotensor.ops.basis import Basis, integrals

FLOOR = 1e-3  # the share of the envelope that is added everywhere, so that no log is minus infinity
GRID = 4096  # cells of an axis, from which draws are taken
PROBES = 2**16  # draws that measure the mass below zero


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
        """The mean and the covariance of p itself."""
        columns = torch.arange(len(self.factors), device=self.factors.device)
        once = torch.eye(len(columns)).to(columns)
        mean, second = (
            self._integrals[columns, own].prod(-2) @ self.weights for own in (once, once[:, None] + once)
        )
        return mean, second - mean.outer(mean)

    def terms(self, design: Tensor) -> Tensor:
        """Each component at each point, from the basis's values there, (columns, points, size)."""
        return (design @ self.factors).prod(0) * self.weights

    def design(self, points: Tensor) -> Tensor:
        return self.basis(points.T, self.factors.shape[1])

    def pdf(self, points: Tensor) -> Tensor:
        """p where it is positive, plus the floor, scaled to integrate to 1."""
        scale = 1 + self.negative_mass + FLOOR * self._masses.sum()
        return _raised(self.terms(self.design(points))) / scale

    @cached_property
    def negative_mass(self) -> float:
        """The integral of p's part below zero, by importance sampling from the envelope."""
        terms = self.terms(self.design(self._from_envelope(PROBES, torch.Generator().manual_seed(0))))
        return float(((-terms.sum(1)).clamp(min=0) / terms.abs().sum(1)).nanmean() * self._masses.sum())

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Draws from `pdf`, by rejection from the envelope."""
        kept: list[Tensor] = []
        while sum(map(len, kept)) < count:
            points = self._from_envelope(min(4 * count + 64, PROBES), generator)
            terms = self.terms(self.design(points))
            kept.append(
                points[
                    self._uniform(len(points), generator) * (1 + FLOOR) * terms.abs().sum(1) < _raised(terms)
                ]
            )
        return torch.cat(kept)[:count]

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
        component = torch.multinomial(self._masses.cpu(), count, replacement=True, generator=generator).to(
            self.factors.device
        )
        columns, rank = len(self.factors), torch.arange(len(self.weights)).to(self.factors)
        # Component r's cumulative shares run from r to r + 1, so that one search serves all of them.
        shares = ((self._cumulative / self._cumulative[..., -1:]).nan_to_num(1.0) + rank[:, None]).flatten(1)
        cell, within = self._uniform(2 * columns * count, generator).reshape(2, columns, count)
        found = torch.searchsorted(shares, cell + component) - GRID * component
        return (((found.clamp(0, GRID - 1) + within) / GRID * 2 - 1) * self.basis.reach).T

    def _uniform(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.rand(count, generator=generator, dtype=torch.float64, device="cpu").to(self.factors)


def _raised(terms: Tensor) -> Tensor:
    return terms.sum(1).clamp(min=0) + FLOOR * terms.abs().sum(1)

"""The few latents that a model is not linear in, as one vector u of unbounded numbers."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Gamma, biject_to

from pyrotensor.distributions.bounds import Bounds
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.parameter import VECTORS, ParameterBelief
from pyrotensor.engine.latents.precision import PrecisionBelief
from pyrotensor.engine.tracing.reader import Site

Values = dict[str, Tensor]


class Hyperparameters:
    """`supports` has each site's bounds, or the name of the constraint that ties its numbers together."""

    def __init__(self, sites: Mapping[str, Site], supports: Mapping[str, Bounds | str], like: Tensor) -> None:
        self.sites, self.supports, self.like = sites, supports, like
        self.transforms = {
            name: biject_to(VECTORS[own]) if isinstance(own := supports[name], str) else own for name in sites
        }
        self.shapes = {
            name: torch.Size(self.transforms[name].inverse_shape(sites[name].shape)) for name in sites
        }
        self.size = sum(shape.numel() for shape in self.shapes.values())

    def split(self, u: Tensor) -> Values:
        """Each site's free numbers, at each row of u."""
        parts = u.split([shape.numel() for shape in self.shapes.values()], 1) if self.sites else []
        return {
            name: part.reshape(len(u), *self.shapes[name])
            for name, part in zip(self.sites, parts, strict=True)
        }

    def positions(self, names: Iterable[str]) -> Tensor:
        """Those of some sites in u."""
        every = self.split(torch.arange(self.size, device=self.like.device)[None])
        return torch.cat([own.flatten() for name, own in every.items() if name in names])

    def values(self, u: Tensor) -> Values:
        return {name: self.transforms[name](free) for name, free in self.split(u).items()}

    def at(self, point: Tensor) -> Values:
        return {name: value[0] for name, value in self.values(point[None]).items()}

    def each(self, function: Callable[[Values], Any], u: Tensor, chunk: int | None = None) -> Any:
        """A function of the sites' values, at each row of u."""
        values = self.values(u)
        return torch.vmap(lambda _, own: function(own), chunk_size=chunk)(u.new_zeros(len(u)), values)

    def log_prior(self, u: Tensor) -> Tensor:
        """The density of the free numbers."""
        free, total, sites = self.split(u), u.new_zeros(len(u)), self.sites.values()
        for site in sites:
            transform = self.transforms[site.name]
            jacobian = transform.log_abs_det_jacobian(free[site.name], transform(free[site.name]))
            total = total + jacobian.reshape(len(u), -1).sum(1)

        def log_density(values: Values) -> Any:
            return sum(site.at(values).log_prob(values[site.name]).sum() for site in sites)

        return total + self.each(log_density, u) if sites else total

    def beliefs(self, u: Tensor, weights: Tensor) -> dict[str, Belief]:
        """With the means and the variances of the weighted rows."""
        free, values = self.split(u), self.values(u)
        return {name: self._belief(name, free[name], values[name], weights) for name in self.sites}

    def _belief(self, name: str, free: Tensor, values: Tensor, weights: Tensor) -> Belief:
        site, support = self.sites[name], self.supports[name]
        if isinstance(support, str):
            loc, variance = _moments(free, weights)
            return ParameterBelief(
                loc, variance.sqrt(), site.like - torch.inf, site.like + torch.inf, support
            )
        mean, variance = _moments(values, weights)
        if not any(support.sides):
            return GaussianBelief.independent(mean, variance, 0)
        if isinstance(site.base, Gamma | torch.distributions.Exponential):
            return PrecisionBelief(mean**2 / variance, mean / variance)
        loc, variance = support.matching(mean, variance)
        return ParameterBelief(loc, variance.sqrt(), support.lower, support.upper)


def _moments(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    values, weights = values[weights > 0], weights[weights > 0]
    mean = torch.tensordot(weights, values, 1)
    return mean, torch.tensordot(weights, (values - mean) ** 2, 1).clamp(min=1e-300)

"""The precision of a Gaussian site, as a function of its Gamma and Wishart parents."""

import math
from collections.abc import Mapping
from copy import copy
from typing import Any, cast

import torch
from torch import Tensor

from pyrotensor.latents.base import take_rows
from pyrotensor.latents.families import Belief, PrecisionBelief
from pyrotensor.ops.gaussian import invert, log_det
from pyrotensor.tracing.reader import Site
from pyrotensor.tracing.record import replay, sites_of, unbroadcast, unsupported

Values = Mapping[str, Tensor]


def is_precision(site: Site) -> bool:
    return type(site.base).__name__ in ("Gamma", "Exponential", "Chi2", "Wishart")


def precision_prior(site: Site) -> PrecisionBelief:
    """A Gamma or Wishart site's prior."""
    fn = site.base
    if sites_of(list(vars(fn).values())):
        raise unsupported(site.name, "the prior of a precision depends on another latent")
    if isinstance(fn, torch.distributions.Wishart):
        rate = invert(fn.covariance_matrix.detach().double()) / 2
        return PrecisionBelief((fn.df.detach().double() / 2).expand(site.shape[:-2]), rate.expand(site.shape))
    rate = fn.rate.detach().double().expand(site.shape)
    shape = fn.concentration.detach().double() if hasattr(fn, "concentration") else torch.ones_like(rate)
    return PrecisionBelief(shape.expand(site.shape), rate)


class Precision:
    """P, of shape (..., e, e) and not broadcast, for a `Normal` (e = 1) or a `MultivariateNormal`.

    The site's log density is `count` log|P| / 2 - trace(P `scatter`) / 2, summed over P's leading
    axes, where `count` events have the summed squared deviations `scatter`.
    """

    def __init__(self, fn: Any) -> None:
        self.is_scale = isinstance(fn, torch.distributions.Normal)
        self.record = unbroadcast(fn.scale if self.is_scale else fn.precision_matrix)
        self.parents = sites_of(self.record)
        self._own_shape: torch.Size | None = None  # where P is its one parent, in another shape

    def at(self, values: Values) -> Tensor:
        if self._own_shape is not None:
            return values[min(self.parents)].reshape(self._own_shape)
        value = replay(self.record, values)
        return value.pow(-2)[..., None, None] if self.is_scale else value

    def mean(self, beliefs: Mapping[str, Belief]) -> Tensor:
        return self.at(self._means(beliefs))

    def is_conjugate(self, latent: Mapping[str, Site]) -> bool:
        """Whether, for each parent t, P is proportional to t and log|P| is linear in log t."""
        if not all(is_precision(latent[name]) for name in self.parents):
            return False
        first, second = ({name: _probe(latent[name], seed) for name in self.parents} for seed in (1, 2))
        for name in self.parents:
            a, b = first[name], second[name]
            if len(self.parents) == 1 and self._is_itself(latent[name], a):
                return True
            matrix = isinstance(latent[name].base, torch.distributions.Wishart)
            at_a, at_b, at_sum = (self.at({**first, name: value}) for value in (a, b, a + b))
            if not torch.allclose(at_sum, at_a + at_b, rtol=1e-6, atol=1e-9 * float(at_sum.abs().max())):
                return False
            if matrix:  # P must be a multiple of the Wishart matrix itself
                ratio = at_a @ invert(a) if _repeats(at_a, a) else at_a * math.nan
                linear = torch.allclose(
                    ratio, ratio[..., :1, :1] * torch.eye(ratio.shape[-1]).to(ratio), atol=1e-6
                )
            else:
                between = self.at({**first, name: (a * b).sqrt()})
                linear = torch.allclose(2 * log_det(between), log_det(at_a) + log_det(at_b), atol=1e-6)
            if not linear:
                return False
        return True

    def message(
        self, parent: str, beliefs: Mapping[str, Belief], count: Tensor, scatter: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What to add to a parent's shape and rate. Both are derivatives of the log density."""
        belief = cast(PrecisionBelief, beliefs[parent])
        if self._own_shape is not None:
            return (count / 2).reshape(belief.shape.shape), (scatter / 2).reshape(belief.rate.shape)
        values = self._means(beliefs)
        with torch.enable_grad():
            t = values[parent] = values[parent].clone().requires_grad_()
            precision = self.at(values)
            (slope,) = torch.autograd.grad((count * log_det(precision)).sum() / 2, t, retain_graph=True)
            (rate,) = torch.autograd.grad((precision * scatter).sum() / 2, t)
        if belief.is_matrix:
            return (slope * t.detach()).sum((-1, -2)) / t.shape[-1], (rate + rate.mT) / 2
        return slope * t.detach(), rate

    def expected_log_density(self, beliefs: Mapping[str, Belief], count: Tensor, scatter: Tensor) -> Tensor:
        typical = {
            name: b.geometric_mean for name in self.parents if isinstance(b := beliefs[name], PrecisionBelief)
        }
        normaliser = log_det(self.at(typical)) - scatter.shape[-1] * math.log(2 * math.pi)
        return ((count * normaliser).sum() - (self.mean(beliefs) * scatter).sum()) / 2

    def take(self, rows: Tensor, dims: int) -> "Precision":
        """That of some rows of a table with `dims` axes."""
        taken = copy(self)
        taken.record = take_rows(self.record, rows, dims + (not self.is_scale))
        taken._own_shape = self._own_shape if taken.record is self.record else None
        return taken

    def _is_itself(self, parent: Site, probe: Tensor) -> bool:
        """The usual case, which needs neither the record nor its derivatives."""
        value = self.at({parent.name: probe})
        size = probe.shape[-1] if isinstance(parent.base, torch.distributions.Wishart) else 1
        same = value.numel() == probe.numel() and value.shape[-1] == size
        if same and torch.allclose(value.flatten(), probe.flatten(), rtol=1e-12, atol=0):
            self._own_shape = value.shape
        return self._own_shape is not None

    def _means(self, beliefs: Mapping[str, Belief]) -> dict[str, Tensor]:
        return {name: beliefs[name].mean for name in self.parents}


def _probe(site: Site, seed: int) -> Tensor:
    """An arbitrary value in a precision's support."""
    generator = torch.Generator().manual_seed(seed)
    value = torch.rand(site.shape, generator=generator, dtype=torch.float64, device="cpu").to(
        site.value.device
    )
    if isinstance(site.base, torch.distributions.Wishart):
        return value @ value.mT + torch.eye(site.shape[-1]).to(value)
    return (4 * value - 2).exp()


def _repeats(matrices: Tensor, parent: Tensor) -> bool:
    """Whether the parent's matrices broadcast to these."""
    pairs = zip(reversed(matrices.shape), reversed(parent.shape), strict=False)
    return matrices.shape[-2:] == parent.shape[-2:] and all(own in (1, size) for size, own in pairs)

"""The precision of a Gaussian prior or of Gaussian noise, as a function of its parents."""

import math
from collections.abc import Mapping
from copy import copy
from typing import Any, cast

import torch
from torch import Tensor

from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Known, typical_values
from pyrotensor.engine.latents.precision import PrecisionBelief, is_precision
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.engine.tracing.record import Node, replay, sites_of, unbroadcast
from pyrotensor.ops.gaussian import invert, log_det
from pyrotensor.ops.random import uniform_like


class GaussianPrecision:
    """P, of shape (..., e, e) and not broadcast, for a `Normal` (e = 1) or a `MultivariateNormal`.

    The site's log density is `count` log|P| / 2 - trace(P `scatter`) / 2, summed over P's leading
    axes, where `count` events have the summed squared deviations `scatter`.
    """

    def __init__(self, fn: Any, sites: Mapping[str, Site]) -> None:
        self.is_scale = isinstance(fn, torch.distributions.Normal)
        self.record = unbroadcast(fn.scale if self.is_scale else fn.precision_matrix)
        self.parents = sites_of(self.record)
        self._reshaped: torch.Size | None = None  # where P is its one parent, in another shape
        self.is_conjugate = self._seems_conjugate(sites)

    def at(self, values: Mapping[str, Tensor]) -> Tensor:
        if self._reshaped is not None:
            return values[min(self.parents)].reshape(self._reshaped)
        value = replay(self.record, values)
        return value.pow(-2)[..., None, None] if self.is_scale else value

    def mean(self, beliefs: Known) -> Tensor:
        """Exact if it `is_conjugate`, and otherwise at the parents' typical values."""
        return self.at(typical_values(beliefs, self.parents))

    def message_to(self, parent: str, beliefs: Known, count: Tensor, scatter: Tensor) -> Natural:
        """What to add to a conjugate parent's shape and rate. Both are derivatives of the log density."""
        belief = cast(PrecisionBelief, beliefs[parent])
        if self._reshaped is not None:
            return (count / 2).reshape(belief.shape.shape), (scatter / 2).reshape(belief.rate.shape)
        values = typical_values(beliefs, self.parents)
        with torch.enable_grad():
            t = values[parent] = values[parent].clone().requires_grad_()
            precision = self.at(values)
            (slope,) = torch.autograd.grad((count * log_det(precision)).sum() / 2, t, retain_graph=True)
            (rate,) = torch.autograd.grad((precision * scatter).sum() / 2, t)
        if belief.is_matrix:
            return (slope * t.detach()).sum((-1, -2)) / t.shape[-1], (rate + rate.mT) / 2
        return slope * t.detach(), rate

    def expected_log_density(self, beliefs: Known, count: Tensor, scatter: Tensor) -> Tensor:
        typical = typical_values(beliefs, self.parents)
        if self.is_conjugate:
            typical = {name: cast(PrecisionBelief, beliefs[name]).geometric_mean for name in self.parents}
        normaliser = log_det(self.at(typical)) - scatter.shape[-1] * math.log(2 * math.pi)
        return ((count * normaliser).sum() - (self.mean(beliefs) * scatter).sum()) / 2

    def take(self, rows: Tensor, dims: int) -> "GaussianPrecision":
        """That of some rows of a table with `dims` axes."""
        taken = copy(self)
        taken.record = take_rows(self.record, rows, dims + (not self.is_scale))
        taken._reshaped = self._reshaped if taken.record is self.record else None
        return taken

    def _seems_conjugate(self, latent: Mapping[str, Site]) -> bool:
        """Whether each parent t is a precision, to which P is proportional, with log|P| linear in log t."""
        if not all(is_precision(latent[name]) for name in self.parents):
            return False
        first, second = ({name: _probe(latent[name], seed) for name in self.parents} for seed in (1, 2))
        for name in self.parents:
            a, b = first[name], second[name]
            small, large = (self.at({**first, name: size * a}) / size for size in (1e-8, 1e8))
            if not torch.allclose(small, large, rtol=1e-6, atol=1e-9 * float(large.abs().max())):
                return False  # as under a clamp, which moderate values would not show
            if len(self.parents) == 1 and self._is_itself(latent[name], a):
                return True
            at_a, at_b, at_sum = (self.at({**first, name: value}) for value in (a, b, a + b))
            if not torch.allclose(at_sum, at_a + at_b, rtol=1e-6, atol=1e-9 * float(at_sum.abs().max())):
                return False
            if isinstance(latent[name].base, torch.distributions.Wishart):  # P must be a multiple of it
                ratio = at_a @ invert(a) if _repeats(at_a, a) else at_a * math.nan
                multiple = ratio[..., :1, :1] * torch.eye(ratio.shape[-1]).to(ratio)
                linear = torch.allclose(ratio, multiple, atol=1e-6)
            else:
                between = self.at({**first, name: (a * b).sqrt()})
                linear = torch.allclose(2 * log_det(between), log_det(at_a) + log_det(at_b), atol=1e-6)
            if not linear:
                return False
        return True

    def _is_itself(self, parent: Site, probe: Tensor) -> bool:
        """The usual case, which needs neither the record nor its derivatives."""
        value = self.at({parent.name: probe})
        size = probe.shape[-1] if isinstance(parent.base, torch.distributions.Wishart) else 1
        same = value.numel() == probe.numel() and value.shape[-1] == size
        if same and torch.allclose(value.flatten(), probe.flatten(), rtol=1e-12, atol=0):
            self._reshaped = value.shape
        return self._reshaped is not None


def take_rows(value: Any, rows: Tensor, dims: int) -> Any:
    """Some rows of a constant or a record that broadcasts to `dims` axes. One that all rows share stays."""
    if len(value.shape) < dims or value.shape[0] == 1:
        return value
    if isinstance(value, Node):
        shape = torch.Size([len(rows), *value.shape[1:]])
        return Node("index_select", shape, sites_of(value), torch.index_select, (value, 0, rows))
    return value[rows]


def _probe(site: Site, seed: int) -> Tensor:
    """An arbitrary value in a precision's support."""
    value = uniform_like(site.like, torch.Generator().manual_seed(seed))
    if isinstance(site.base, torch.distributions.Wishart):
        return value @ value.mT + torch.eye(site.shape[-1]).to(value)
    return (4 * value - 2).exp()


def _repeats(matrices: Tensor, parent: Tensor) -> bool:
    """Whether the parent's matrices broadcast to these."""
    pairs = zip(reversed(matrices.shape), reversed(parent.shape), strict=False)
    return matrices.shape[-2:] == parent.shape[-2:] and all(wanted in (1, size) for size, wanted in pairs)

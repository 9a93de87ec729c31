"""The families of belief: Gaussian blocks, precisions, points and probabilities. All hold float64."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeVar

import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.distributions.block_normal import BlockNormal
from pyrotensor.distributions.matern import MaternChain
from pyrotensor.distributions.smoothed_chain import SmoothedChain
from pyrotensor.distributions.wishart import Wishart
from pyrotensor.errors import DataError
from pyrotensor.ops.gaussian import Message, invert, log_det
from pyrotensor.ops.moments import Block
from pyrotensor.ops.operands import Index
from pyrotensor.ops.statespace.knots import Knots, merged


@dataclass(frozen=True, eq=False)
class GaussianBelief:
    """Independent Gaussian blocks. `mean` has the site's shape, `covariance` its leading axes and (d, d)."""

    mean: Tensor
    covariance: Tensor

    @staticmethod
    def from_message(message: Message, shape: torch.Size, block_dims: int) -> "GaussianBelief":
        mean, covariance = message.moments()
        batch = shape[: len(shape) - block_dims]
        return GaussianBelief(mean.reshape(shape), covariance.reshape(*batch, *covariance.shape[1:]))

    @property
    def variance(self) -> Tensor:
        return self.covariance.diagonal(dim1=-2, dim2=-1).reshape(self.mean.shape)

    def block(self, index: Index | None = None, block_dims: int | None = None) -> Block:
        d = self.covariance.shape[-1]
        return Block(self.mean.reshape(-1, d), self.covariance.reshape(-1, d, d), index)

    def entropy(self) -> Tensor:
        return (log_det(self.covariance).sum() + self.mean.numel() * math.log(2 * math.pi * math.e)) / 2

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        batch = self.covariance.shape[:-2]
        block = self.mean.shape[len(batch) :]
        mean = self.mean.to(dtype, copy=True)
        if not block:
            return dist.Normal(mean, self.variance.sqrt().to(dtype))
        scale_tril = torch.linalg.cholesky(self.covariance).to(dtype)
        flat = dist.MultivariateNormal(mean.reshape(*batch, -1), scale_tril=scale_tril)
        return flat if len(block) == 1 else BlockNormal(flat, block)


@dataclass(frozen=True, eq=False)
class SparseBelief(GaussianBelief):
    """Gaussian blocks in which each number has a `probability` of not being 0.

    The prior of each number w stands in them as the site exp(site_shift w - site_precision w^2 / 2).
    """

    probability: Tensor
    site_precision: Tensor
    site_shift: Tensor

    def sites(self) -> Message:
        d = self.covariance.shape[-1]
        return Message(self.site_precision.reshape(-1, d).diag_embed(), self.site_shift.reshape(-1, d))

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        gaussian = super().distribution(dtype)
        gaussian.probability = self.probability.to(dtype, copy=True)
        return gaussian


@dataclass(frozen=True, eq=False)
class ChainBelief(GaussianBelief):
    """The blocks at the knots of a `SmoothedChain`, and all that defines it.

    `kernel` is nu, the lengthscale and the std. `slope` and `log_evidence` are the chain's.
    """

    labels: Tensor
    times: Tensor
    site_precision: Tensor
    site_shift: Tensor
    kernel: Tensor
    slope: Tensor
    log_evidence: Tensor

    @staticmethod
    def of(chain: SmoothedChain) -> "ChainBelief":
        prior, sites = chain.prior, chain.sites
        parts = prior.knots.labels, prior.knots.times, sites.precision, sites.shift, _kernel(prior)
        return ChainBelief(chain.mean, chain.covariance_matrix, *parts, chain.slope(), chain.log_evidence)

    @staticmethod
    def before_data(prior: MaternChain) -> "ChainBelief":
        variance, kernel = prior.variance.reshape(len(prior.knots), -1), _kernel(prior)
        parts = prior.knots.labels, prior.knots.times, 0 * variance.diag_embed(), 0 * variance, kernel
        return ChainBelief(prior.mean, variance.diag_embed(), *parts, 0 * kernel[1:], 0 * kernel[0])

    @property
    def knots(self) -> Knots:
        return Knots(self.labels, self.times)

    def sites(self) -> Message:
        return Message(self.site_precision, self.site_shift)

    def distribution(self, dtype: torch.dtype = torch.float64) -> SmoothedChain:
        """It stays in float64, which the filter needs."""
        nu, lengthscale, std = self.kernel
        prior = MaternChain(self.knots, self.mean.shape[1:], float(nu), lengthscale, std)
        return SmoothedChain(prior, self.sites())

    def at(self, knots: Knots) -> "ChainBelief":
        """The blocks, and the sites, at other knots."""
        both, (_, rows) = merged(self.knots, knots)
        whole = self
        if len(both) > len(self.times):
            chain, rows = self.distribution().reaching(knots)
            whole = ChainBelief.of(chain)
        by_knot = "mean", "covariance", "labels", "times", "site_precision", "site_shift"
        return replace(whole, **{name: getattr(whole, name)[rows] for name in by_knot})


def _kernel(prior: MaternChain) -> Tensor:
    return torch.stack([prior.std.new_tensor(prior.nu), prior.lengthscale, prior.std])


@dataclass(frozen=True, eq=False)
class PointBelief:
    """One value: the posterior's mode, or for a positive one such as a lengthscale, that of its log."""

    mean: Tensor

    @property
    def variance(self) -> Tensor:
        return torch.zeros_like(self.mean)

    def block(self, index: Index | None, block_dims: int) -> Block:
        return Block(self.mean.reshape(1, -1), None, index)

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        return dist.Delta(self.mean.to(dtype, copy=True))


@dataclass(frozen=True, eq=False)
class PrecisionBelief:
    """A Wishart, with density |P|^(shape - (d + 1) / 2) exp(-trace(rate P)), or a Gamma, its 1 x 1 case.

    A Gamma's `rate` has the axes of `shape`; a Wishart's has (d, d) after them.
    """

    shape: Tensor
    rate: Tensor

    @property
    def is_matrix(self) -> bool:
        return self.rate.dim() > self.shape.dim()

    @cached_property
    def mean(self) -> Tensor:
        return self.shape[..., None, None] * invert(self.rate) if self.is_matrix else self.shape / self.rate

    @property
    def variance(self) -> Tensor:
        return self.distribution().variance

    @cached_property
    def geometric_mean(self) -> Tensor:
        """The multiple of the mean whose log determinant is the expected one."""
        ratio = self._halves().digamma().mean(-1).exp() / self.shape
        return self.mean * (ratio[..., None, None] if self.is_matrix else ratio)

    def block(self, index: Index | None, block_dims: int) -> Block:
        """A Gamma's first two moments, which are all that a contraction's own depend on."""
        d = self.mean.shape[self.mean.dim() - block_dims :].numel()
        return Block(self.mean.reshape(-1, d), self.variance.reshape(-1, d).diag_embed(), index)

    def divergence(self, prior: "PrecisionBelief") -> Tensor:
        """KL(self || prior)."""
        rate, prior_rate = (b.rate if b.is_matrix else b.rate[..., None, None] for b in (self, prior))
        trace = (prior_rate * invert(rate)).sum((-1, -2))
        return (
            (self.shape - prior.shape) * self._halves().digamma().sum(-1)
            + (prior._halves().lgamma() - self._halves().lgamma()).sum(-1)
            + prior.shape * (log_det(rate) - log_det(prior_rate))
            + self.shape * (trace - rate.shape[-1])
        ).sum()

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        if self.is_matrix:
            scale_tril = torch.linalg.cholesky(invert(2 * self.rate))
            return Wishart((2 * self.shape).to(dtype), scale_tril=scale_tril.to(dtype))
        return dist.Gamma(self.shape.to(dtype, copy=True), self.rate.to(dtype, copy=True))

    def _halves(self) -> Tensor:
        """shape, shape - 1/2, ...: the arguments of the multivariate gamma function."""
        d = self.rate.shape[-1] if self.is_matrix else 1
        return self.shape[..., None] - torch.arange(d, dtype=self.shape.dtype, device=self.shape.device) / 2


class GaussianDraw(GaussianBelief):
    """A sampler's present value. With no variance, the averages over it that `cmm` takes are conditionals."""

    @staticmethod
    def at(value: Tensor, block_dims: int) -> "GaussianDraw":
        d = value.shape[value.dim() - block_dims :].numel()
        return GaussianDraw(value, value.new_zeros(()).expand(*value.shape[: value.dim() - block_dims], d, d))

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        return PointBelief(self.mean).distribution(dtype)


class PrecisionDraw(PrecisionBelief):
    """A sampler's present value, as the mean of a belief."""

    @staticmethod
    def at(value: Tensor, like: PrecisionBelief) -> "PrecisionDraw":
        shape = like.shape[..., None, None] if like.is_matrix else like.shape
        draw = PrecisionDraw(like.shape, shape * (invert(value) if like.is_matrix else 1 / value))
        vars(draw)["mean"] = value
        return draw

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        return PointBelief(self.mean).distribution(dtype)


@dataclass(frozen=True, eq=False)
class DirichletBelief:
    """Probabilities that sum to 1 along the last axis."""

    concentration: Tensor

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def block(self, index: Index | None, block_dims: int) -> Block:
        raise NotImplementedError("no predictor holds a Dirichlet")

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        return dist.Dirichlet(self.concentration.to(dtype, copy=True))


Belief = GaussianBelief | PrecisionBelief | PointBelief | DirichletBelief
AnyBelief = TypeVar("AnyBelief", bound=Belief)


def map_tensors(function: Callable[..., Tensor], *beliefs: AnyBelief) -> AnyBelief:
    """The belief whose every tensor is `function` of the same tensor of each of `beliefs`."""
    names = [field.name for field in fields(beliefs[0])]
    return type(beliefs[0])(*(function(*(getattr(belief, name) for belief in beliefs)) for name in names))


def drawn(value: Tensor, like: Belief) -> Belief:
    """A sampler's stored value, as the state of its chain."""
    if isinstance(like, PrecisionBelief):
        return PrecisionDraw.at(value, like)
    if isinstance(like, GaussianBelief):
        return GaussianDraw.at(value, value.dim() - like.covariance.dim() + 2)
    return DirichletBelief(value)


def stacked(first: AnyBelief, *others: AnyBelief) -> AnyBelief:
    """The rows of several beliefs, one after another."""
    return map_tensors(lambda *parts: torch.cat(parts), first, *others)


def other_shape(name: str, shape: torch.Size, held: torch.Size) -> DataError:
    return DataError(
        f"site {name!r} has the shape {tuple(shape)}, but these beliefs hold {tuple(held)}; "
        "start a new pt.Beliefs()"
    )

"""A number that is exactly zero, or else Gaussian."""

from typing import Any, ClassVar, NamedTuple

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions.utils import broadcast_all
from torch.nn.functional import logsigmoid


class Tilted(NamedTuple):
    """The integral of a prior times a Gaussian site, and the product's moments and chance of not being 0."""

    log_evidence: Tensor
    mean: Tensor
    variance: Tensor
    probability: Tensor


class _RealWithAtom(torch.distributions.constraints.Constraint):
    """No transform is registered for it, so NUTS refuses it and does not sample the slab alone."""

    def check(self, value: Tensor) -> Tensor:
        return ~value.isnan()


class SpikeAndSlab(dist.TorchDistribution):
    """w = s x slab, with s ~ Bernoulli(`probability`) and slab ~ N(`loc`, `std`^2).

    `log_prob` is the log of the mass at 0, and of the density elsewhere. `logits` may stand in for
    `probability`.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {
        "logits": constraints.real,
        "std": constraints.positive,
        "loc": constraints.real,
    }
    support = _RealWithAtom()
    has_rsample = True

    def __init__(
        self,
        probability: Any = 0.5,
        std: Any = 1.0,
        loc: Any = 0.0,
        *,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        logits = torch.as_tensor(probability).logit() if logits is None else logits
        self.logits, self.std, self.loc = broadcast_all(logits, std, loc)
        super().__init__(self.logits.shape, validate_args=validate_args)

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> "SpikeAndSlab":
        logits = self.logits.expand(batch_shape)
        return SpikeAndSlab(std=self.std, loc=self.loc, logits=logits, validate_args=self._validate_args)

    @property
    def probability(self) -> Tensor:
        return self.logits.sigmoid()

    @property
    def mean(self) -> Tensor:
        return self.probability * self.loc

    @property
    def variance(self) -> Tensor:
        return self.probability * (self.std**2 + (-self.logits).sigmoid() * self.loc**2)

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        """The selector s is 0 or 1, and only its gradient is relaxed: ds / dlogit = |s - q| / 2.

        That averages the slopes at 0 and at 1, so it is unbiased wherever the ELBO is quadratic in s,
        as it is with Gaussian noise.
        """
        probability = self.probability.detach().expand(self._extended_shape(sample_shape))
        selector, logits = torch.bernoulli(probability), self.logits.nan_to_num()
        selector = selector + (logits - logits.detach()) * (selector - probability).abs() / 2
        slab = self.loc + self.std * torch.randn_like(probability)
        value = selector * slab
        value._parts = selector, slab  # type: ignore[attr-defined]
        return value

    def log_prob(self, value: Tensor) -> Tensor:
        selector, slab = getattr(value, "_parts", None) or ((value != 0).to(value.dtype), value)
        on = logsigmoid(self.logits) + dist.Normal(self.loc, self.std).log_prob(slab)
        return selector * on.nan_to_num() + (1 - selector) * logsigmoid(-self.logits).nan_to_num()

    def tilted(self, precision: Tensor, shift: Tensor) -> Tilted:
        """The message rule: this prior times exp(shift w - precision w^2 / 2), for each number w."""
        variance = 1 / (precision + self.std**-2)
        mean = variance * (shift + self.loc / self.std**2)
        slab = ((variance / self.std**2).log() + mean**2 / variance - (self.loc / self.std) ** 2) / 2
        on, off = (self.logits + slab).sigmoid(), (-self.logits - slab).sigmoid()
        log_evidence = torch.logaddexp(logsigmoid(self.logits) + slab, logsigmoid(-self.logits))
        return Tilted(log_evidence, on * mean, on * (variance + off * mean**2), on)

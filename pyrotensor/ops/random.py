"""Random numbers from a generator of their own: a start's, and a Gibbs sampler's."""

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops.gaussian import cholesky, invert

TINY = 1e-300


def normal_like(like: Tensor, generator: torch.Generator) -> Tensor:
    """Drawn on the host, so that a seed gives the same start on any device."""
    return torch.randn(like.shape, generator=generator, dtype=torch.float64, device="cpu").to(like)


def uniform_like(like: Tensor, generator: torch.Generator, bounds: tuple[float, float] = (0, 1)) -> Tensor:
    """The same, between the `bounds`."""
    drawn = torch.empty(like.shape, dtype=torch.float64, device="cpu")
    return drawn.uniform_(*bounds, generator=generator).to(like)


class Random:
    def __init__(self, seed: int, device: torch.device) -> None:
        self.generator = torch.Generator(device).manual_seed(seed)
        self._host = np.random.default_rng(seed)  # whose normal draws are several times faster than torch's

    def normal(self, like: Tensor) -> Tensor:
        if like.is_cpu:
            return torch.from_numpy(self._host.standard_normal(like.shape)).to(like.dtype)
        return like.new_empty(like.shape).normal_(generator=self.generator)

    def uniform(self, like: Tensor) -> Tensor:
        return like.new_empty(like.shape).uniform_(generator=self.generator)

    def gamma(self, shape: Tensor) -> Tensor:
        """With a rate of 1."""
        return torch._standard_gamma(shape.contiguous(), self.generator).clamp_(min=TINY)

    def wishart(self, shape: Tensor, rate: Tensor) -> Tensor:
        """From the density |P|^(shape - (d + 1) / 2) exp(-trace(rate P)), by Bartlett's decomposition."""
        lost = torch.arange(rate.shape[-1], dtype=rate.dtype, device=rate.device) / 2
        below = self.normal(rate).tril(-1) / 2**0.5
        root = cholesky(invert(rate)) @ (below + self.gamma(shape[..., None] - lost).sqrt().diag_embed())
        return root @ root.mT

    def positive_normal(self, mean: Tensor) -> Tensor:
        """From N(mean, 1), given that the draw is above 0."""
        share = mean.new_empty(mean.shape).uniform_(0, 0.5, generator=self.generator)
        below = (mean * -(0.5**0.5)).erfc_().mul_(share)
        return (mean - torch.special.ndtri(below.clamp_(min=TINY))).clamp_(min=0)

    def split(self, counts: Tensor, shares: Tensor) -> Tensor:
        """Each of `counts` as a multinomial over its row of `shares`, which need not sum to 1."""
        later, parts = shares.flip(1).cumsum(1).flip(1), []
        for probability in (shares / later.clamp(min=TINY)).T[:-1].contiguous():
            parts.append(torch.binomial(counts, probability, self.generator))
            counts = counts - parts[-1]
        return torch.stack([*parts, counts], 1)

"""The half-normal and the Laplace distribution, with their products with a Gaussian in closed form."""

import math

import pyro.distributions as dist
import torch
from torch import Tensor

FAR = 40.0  # standard deviations below 0, beyond which a series keeps more digits than the closed form


def half_line(precision: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The log integral, the mean and the variance of exp(shift w - precision w^2 / 2) over w > 0."""
    std = precision.rsqrt()
    z = shift * std
    above, small = z.clamp(min=0), z.clamp(max=-FAR) ** -2
    log_ratio = torch.where(  # of Phi(z) to phi(z)
        z < 0,
        (torch.special.erfcx(-z.clamp(-FAR, 0) / math.sqrt(2)) * math.sqrt(math.pi / 2)).log(),
        torch.special.log_ndtr(above) + (above**2 + math.log(math.tau)) / 2,
    )
    log_ratio = torch.where(z < -FAR, small.log() / 2 - small * (1 - small * (2.5 - 12 * small)), log_ratio)
    hazard = (-log_ratio).exp()
    mean = torch.where(z < -FAR, small.sqrt() * (1 - small * (2 - 10 * small)), z + hazard)
    variance = torch.where(z < -FAR, small * (1 - small * (6 - 50 * small)), 1 - hazard * mean)
    return log_ratio + std.log(), mean * std, variance * std**2


class HalfNormal(dist.HalfNormal):
    def tilted(self, precision: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log integral and the moments of this prior times exp(shift w - precision w^2 / 2)."""
        log_integral, mean, variance = half_line(precision + self.scale**-2, shift)
        return log_integral - (self.scale * math.sqrt(math.pi / 2)).log(), mean, variance


class Laplace(dist.Laplace):
    def tilted(self, precision: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The same, from the half-lines on either side of `loc`."""
        rate, slope = 1 / self.scale, shift - precision * self.loc
        at_loc, precision = (shift + slope) * self.loc / 2, precision + 1e-12 * rate**2
        up, down = half_line(precision, slope - rate), half_line(precision, -slope - rate)
        share, rest = (up[0] - down[0]).sigmoid(), (down[0] - up[0]).sigmoid()
        variance = share * up[2] + rest * down[2] + share * rest * (up[1] + down[1]) ** 2
        log_integral = at_loc + torch.stack([up[0], down[0]]).logsumexp(0) + (rate / 2).log()
        return log_integral, self.loc + share * up[1] - rest * down[1], variance

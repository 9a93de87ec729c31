"""A standard normal between two bounds. `FAR` stands for no bound, and keeps gradients finite."""

import math

import torch
from torch import Tensor

from pyrotensor.ops.random import TINY, Random
from pyrotensor.ops.sites import Tilt

FAR = 1e6
NARROW = 1e-5  # the width below which a density times it is more exact than the mass
TAIL = 20.0  # standard deviations, beyond which the derivatives of log erfc would soon overflow


def log_between(low: Tensor, high: Tensor) -> Tensor:
    """log(Phi(high) - Phi(low)). Beyond `TAIL` it falls as the density does, which is nearly right."""
    low, high = torch.minimum(low, -high), torch.minimum(high, -low)
    beyond = (high + TAIL).clamp(max=0)
    twice = ((beyond - high) * 0.5**0.5).erfc() - ((beyond - low) * 0.5**0.5).erfc()
    return (twice / 2).clamp(min=TINY**0.5).log() - beyond * (beyond / 2 - TAIL)


def tilt_between(low: Tensor, high: Tensor, mean: Tensor, variance: Tensor) -> Tilt:
    """The chance that N(mean, variance) lies between the bounds, with its derivatives in the mean."""
    inverse = variance.rsqrt()
    low, high = (low - mean) * inverse, (high - mean) * inverse
    log_evidence = log_between(low, high)
    below, above = ((-(z**2 + math.log(math.tau)) / 2 - log_evidence).exp() for z in (low, high))
    shift, nearer = below - above, low.clamp(min=0) + high.clamp(max=0)
    narrowing = (shift**2 - low * below + high * above).clamp(0, 1)
    far = nearer.abs() > TAIL
    alpha = torch.where(far, nearer, shift) * inverse
    return Tilt(log_evidence, alpha, narrowing.masked_fill(far, 1) / variance)


def draw_between(low: Tensor, high: Tensor, random: Random) -> Tensor:
    sign = torch.where(low + high > 0, -1.0, 1.0)  # to the lower tail, where Phi keeps its digits
    low, high = torch.minimum(low, -high), torch.minimum(high, -low)
    below, above = ((z * -(0.5**0.5)).erfc() / 2 for z in (low, high))
    drawn = torch.special.ndtri(below.lerp(above, random.uniform(high)).clamp(TINY, 1 - 1e-16))
    return sign * drawn.clamp(low, high)

"""x = log(y - start) - log(end - y). It is a log if `end` is infinite, and y itself if `start` is too."""

import math

import torch
from torch import Tensor

from pyrotensor.ops.intervals import FAR, log_between
from pyrotensor.ops.quadrature import gauss_legendre

MAX_LOG = 150.0  # keeps a vague Gaussian's moments finite
NODES, REACH = 20, 5.5  # of a logit's integrals, and how many standard deviations those span each way


def forward(y: Tensor, start: float, end: float) -> Tensor:
    if start == -math.inf:
        return y
    return (y - start).log() if end == math.inf else ((y - start) / (end - y)).log()


def inverse(x: Tensor, start: float, end: float) -> Tensor:
    if start == -math.inf:
        return x
    return start + (x.clamp(max=MAX_LOG).exp() if end == math.inf else (end - start) * x.sigmoid())


def log_slope(y: Tensor, start: float, end: float) -> Tensor:
    if start == -math.inf:
        return torch.zeros_like(y)
    return -(y - start).log() if end == math.inf else ((end - start) / (y - start) / (end - y)).log()


def moments(
    loc: Tensor, scale: Tensor, start: float, end: float, lower: float, upper: float
) -> tuple[Tensor, Tensor]:
    """The mean and the variance of y, cut off at `lower` and `upper`, if x ~ N(`loc`, `scale`^2).

    They are taken around the median, which keeps the digits of a nearly certain value.
    """
    if (lower, upper) == (-math.inf, math.inf):
        return loc + 0 * scale, 0 * loc + scale**2
    limits = forward(loc.new_tensor([lower, upper]), start, end)
    low, high = (((limit - loc) / scale).clamp(-FAR, FAR) for limit in limits)
    centre = inverse(loc, start, end).clamp(lower, upper)
    if start == -math.inf:
        first, second = _of_line(loc - centre, scale, low, high)
    elif end == math.inf:
        first, second = _of_exponential(loc, scale, low, high, centre - start)
    else:
        first, second = _of_sigmoid(loc, scale, low, high, (centre - start) / (end - start))
        first, second = first * (end - start), second * (end - start) ** 2
    for limit, side in ((lower, low), (upper, -high)):
        if math.isfinite(limit):
            step = (limit - centre) * torch.special.ndtr(side)
            first, second = first + step, second + step * (limit - centre)
    return (centre + first).clamp(lower, upper), (second - first**2).clamp(min=0)


# Each of these gives E[d] and E[d^2] over a standard normal z from `low` to `high`, of some distance d.


def _of_line(shift: Tensor, scale: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """d = shift + scale z."""
    mass, (left, right) = _mass(low, high), (_height(z) for z in (low, high))
    first = shift * mass + scale * (left - right)
    return first, shift * (first + scale * (left - right)) + scale**2 * (mass + low * left - high * right)


def _of_exponential(
    loc: Tensor, scale: Tensor, low: Tensor, high: Tensor, centre: Tensor
) -> tuple[Tensor, Tensor]:
    """d = exp(loc + scale z) - centre."""
    mass = _mass(low, high)
    once, twice = (
        (k * loc + (k * scale) ** 2 / 2 + log_between(low - k * scale, high - k * scale))
        .clamp(max=k * MAX_LOG)
        .exp()
        for k in (1, 2)
    )
    return once - centre * mass, twice - 2 * centre * once + centre**2 * mass


def _of_sigmoid(
    loc: Tensor, scale: Tensor, low: Tensor, high: Tensor, centre: Tensor
) -> tuple[Tensor, Tensor]:
    """d = sigmoid(loc + scale z) - centre."""
    begin, width = low.clamp(-REACH, REACH), high.clamp(-REACH, REACH) - low.clamp(-REACH, REACH)
    total, first, second = (torch.zeros_like(begin) for _ in range(3))
    for node, weight in zip(*gauss_legendre(NODES, loc.dtype, loc.device), strict=True):
        z = torch.addcmul(begin, width, node)
        share, distance = weight * (z * z / -2).exp(), torch.addcmul(loc, scale, z).sigmoid() - centre
        total, part = total + share, share * distance
        first, second = first + part, torch.addcmul(second, part, distance)
    mass = _mass(low, high) / total
    return first * mass, second * mass


def _mass(low: Tensor, high: Tensor) -> Tensor:
    return torch.special.ndtr(torch.minimum(high, -low)) - torch.special.ndtr(torch.minimum(low, -high))


def _height(z: Tensor) -> Tensor:
    return (z * z / -2).exp() / math.sqrt(math.tau)

"""A value and its slope as a Markov chain: A and Q of each step, (steps, 2, 2), for a std of 1."""

import torch
from torch import Tensor

SHORT = 0.01  # of a lengthscale, within which a closed form would cancel


def line(steps: Tensor) -> Tensor:
    return _matrices(1 + 0 * steps, steps, 0 * steps, 1 + 0 * steps)


def walking(steps: Tensor, lengthscale: Tensor) -> tuple[Tensor, Tensor]:
    """The slope is a random walk."""
    integrals = _matrices(steps**3 / 3, steps**2 / 2, steps**2 / 2, steps)
    return line(steps), integrals / lengthscale[:, None, None] ** 3


def damped(steps: Tensor, lengthscale: Tensor) -> tuple[Tensor, Tensor]:
    """The slope is an Ornstein-Uhlenbeck process, which fades by a factor of e in one `lengthscale`."""
    x = steps / lengthscale
    faded, short = -torch.expm1(-x), x.clamp(max=SHORT)
    series = short**3 * (2 / 3 - short / 2 + 7 * short**2 / 30 - short**3 / 12 + 31 * short**4 / 1260)
    value = lengthscale**2 * torch.where(x < SHORT, series, 2 * (x - faded) - faded**2)
    both = lengthscale * faded**2
    transition = _matrices(1 + 0 * x, lengthscale * faded, 0 * x, 1 - faded)
    return transition, _matrices(value, both, both, faded * (2 - faded))


def _matrices(*numbers: Tensor) -> Tensor:
    return torch.stack(numbers, 1).view(-1, 2, 2)

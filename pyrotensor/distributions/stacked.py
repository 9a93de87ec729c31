"""What a prediction needs of any distribution, whatever that leaves out."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from pyrotensor.distributions.rebuilding import tensors_of, with_tensors
from pyrotensor.ops.quadrature import gauss_hermite

DRAWS = 256  # for the moments of a distribution that offers nothing else


def moments_of(fn: Any) -> tuple[Tensor, Tensor]:
    """The mean and the variance. Where tails are too heavy for a mean, the mode stands in for it."""
    try:
        mean, variance = fn.mean, fn.variance
        if not mean.isnan().any():
            return mean, variance
        if not fn.has_enumerate_support:
            return torch.where(mean.isnan(), fn.mode, mean), variance
    except NotImplementedError:
        pass
    values, weights = _nodes(fn)
    mean = (weights * values).sum(0)
    return mean, (weights * (values - mean) ** 2).sum(0)


def _nodes(fn: Any) -> tuple[Tensor, Tensor]:
    """Values and their weights, along a first axis."""
    like, axes = max(tensors_of(fn), key=Tensor.numel), [1] * len(fn.batch_shape)
    if fn.has_enumerate_support:
        values = fn.enumerate_support(expand=False)
        return values.to(like), fn.log_prob(values).exp()
    nodes, weights = (part.reshape(-1, *axes) for part in gauss_hermite(12, like.dtype, like.device))
    try:
        return fn.icdf(torch.special.ndtr(nodes)), weights
    except NotImplementedError:
        return fn.sample((DRAWS,)).to(like), like.new_tensor(1 / DRAWS)


def batched(one: Callable[[int], Any], together: Callable[[], Any], count: int) -> Any:
    """`count` distributions along a first batch axis: `together`, if that agrees with `one` at a time.

    A user's code may count axes from the left, as in `x[:, None]`, and then knows no batch axis.
    """
    with suppress(RuntimeError, IndexError, ValueError):
        every = together()
        moments = [part.expand(count, -1) for part in moments_of(every)]
        pairs = (
            (part[k], single)
            for k in (0, -1)
            for part, single in zip(moments, moments_of(one(k)), strict=True)
        )
        if all(torch.allclose(*pair, equal_nan=True) for pair in pairs):
            return every
    return Stacked([one(k) for k in range(count)])


class Stacked:
    """Distributions of one kind, as one with a first batch axis. Their code never sees that axis."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts, self.support = parts, parts[0].support
        self.atoms = getattr(parts[0], "atoms", ())
        self.tensors = [torch.stack(each) for each in zip(*map(tensors_of, parts), strict=True)]
        self.like = with_tensors(parts[0], tensors_of(parts[0]))  # which gains no lazy attribute
        self.mean, self.variance = map(torch.stack, zip(*map(moments_of, parts), strict=True))

    def log_prob(self, value: Tensor) -> Tensor:
        return torch.vmap(lambda *tensors: with_tensors(self.like, tensors).log_prob(value))(*self.tensors)

    def cdf(self, value: Tensor) -> Tensor:
        return torch.vmap(lambda *tensors: with_tensors(self.like, tensors).cdf(value))(*self.tensors)

    def sample(self) -> Tensor:
        return torch.stack([part.sample() for part in self.parts])

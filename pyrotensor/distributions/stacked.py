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
        if not _has_nan(mean):
            return mean, variance
        if not fn.has_enumerate_support:
            return torch.where(mean.isnan(), fn.mode, mean), variance
    except NotImplementedError:
        pass
    values, weights = _nodes(fn)
    mean = (weights * values).sum(0)
    return mean, (weights * (values - mean) ** 2).sum(0)


def mean_of(fn: Any) -> Tensor:
    """The first of those, without the second where that can be."""
    with suppress(NotImplementedError):
        if not _has_nan(mean := fn.mean):
            return mean
    return moments_of(fn)[0]


def variance_of(fn: Any) -> Tensor:
    """The second alone."""
    with suppress(NotImplementedError):
        if not _has_nan(variance := fn.variance):
            return variance
    return moments_of(fn)[1]


def _has_nan(numbers: Tensor) -> bool:
    return bool(numbers.sum().isnan() and numbers.isnan().any())  # the sum is much quicker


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


def batched(at: Callable[[Any], Any], count: int, together: bool) -> Any:
    """`count` distributions along a first batch axis. `at` gives one, or those of a slice `together`."""
    if together:
        with suppress(RuntimeError, IndexError, ValueError):
            return at(slice(None))
    return Stacked([at(k) for k in range(count)])


def takes_batches(at: Callable[[Any], Any]) -> bool:
    """Whether the first and the last together agree with one at a time.

    A user's code may count axes from the left, as in `x[:, None]`, and then knows no batch axis.
    """
    with suppress(RuntimeError, IndexError, ValueError):
        together = [part.expand(2, -1) for part in moments_of(at([0, -1]))]
        alone = [moments_of(at(k)) for k in (0, -1)]
        pairs = ((part[k], alone[k][j]) for k in (0, 1) for j, part in enumerate(together))
        return all(torch.allclose(*pair, equal_nan=True) for pair in pairs)
    return False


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

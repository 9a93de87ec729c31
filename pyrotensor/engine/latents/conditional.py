"""The log density of one latent given all else, for children that are not conjugate to it."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import torch
from torch import Tensor

from pyrotensor.engine.latents.base import Dependence
from pyrotensor.ops import shards
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.metropolis import metropolis, toward_gaussian
from pyrotensor.ops.random import Random
from pyrotensor.ops.slices import Reach, slice_step


@dataclass
class Conditional:
    """A function of free numbers u, which `transform` turns into the latent's value.

    It is the sum of what the `children` say of that value, and of the terms of the `prior` on u.
    """

    children: Sequence[Dependence]
    transform: Callable[[Tensor], Tensor] = torch.clone
    prior: Callable[[Tensor], Iterable[Tensor]] = lambda free: ()

    def __call__(self, free: Tensor, shape: Sequence[int] = ()) -> Tensor:
        """Summed to `shape`."""
        total = free.new_zeros(shape)
        for terms, sharded, *_ in self._parts():
            summed = sum((term.sum_to_size(shape) for term in terms(free)), torch.zeros_like(total))
            total = total + (shards.total(summed)[0] if sharded else summed)
        return total

    def secant(self, free: Tensor, reach: Tensor) -> Tensor:
        """How far the slope falls within `reach` of `free`. That sees a kink, as no derivative does."""
        return self.derivatives(free - reach, None)[1] - self.derivatives(free + reach, None)[1]

    def derivatives(self, free: Tensor, jointly: bool | None) -> tuple[Tensor, ...]:
        """The value, the slope, and minus the Hessian: whole if `jointly`, its rows' sums, or for None 0."""
        free, count = free.detach().requires_grad_(), free.numel()
        probes = torch.eye(count).to(free).reshape(count, *free.shape) if jointly else torch.ones_like(free)
        parts = []
        for terms, sharded, *_ in self._parts():
            value, slope, curvature = free.new_zeros(()), torch.zeros_like(free), torch.zeros_like(probes)
            with torch.enable_grad(), warnings.catch_warnings(action="ignore"):  # vmap may loop, and say so
                for term in map(torch.sum, terms(free)):
                    value += term.detach()
                    first = _gradient(term, free, create_graph=True)
                    slope += first.detach()
                    if jointly is not None:
                        second = _gradient(first, free, grad_outputs=probes, is_grads_batched=jointly)
                        curvature -= second.detach()
            parts.append(shards.total(value, slope, curvature) if sharded else (value, slope, curvature))
        return tuple(reduce(add, each) for each in zip(*parts, strict=True))

    def draw(self, free: Tensor, spread: Tensor, reach: Reach, random: Random) -> Tensor:
        """A step of slice sampling for each number, which is taken for all at once if they never meet."""

        def each_alone(moves: Tensor) -> Tensor:
            return self(free + moves[0], free.shape)[None]

        def along_unit(moves: Tensor) -> Tensor:
            return self(free + moves[0] * unit)[None]

        if any(child.approximate for child in self.children):
            return self._metropolis(free, spread, random)
        start = free
        if free.numel() > 1 and self._is_separable(free):
            free = free + slice_step(each_alone, reach.width(spread), random, 1)
        else:
            for position, width in enumerate(reach.width(spread).flatten()):
                unit = (torch.arange(free.numel(), device=free.device) == position).reshape(free.shape)
                free = free + unit * slice_step(along_unit, width, random, 1)
        reach.follow(free - start, spread)
        return free

    def approximated(self) -> "Conditional":
        children = [Dependence(child.approximate or child.terms, child.sharded) for child in self.children]
        return replace(self, children=children)

    def _metropolis(self, free: Tensor, spread: Tensor, random: Random) -> Tensor:
        """One step for all the numbers, which Newton's method proposes from the approximate terms."""
        approximate, least = self.approximated(), spread.flatten() ** -2

        def near(rows: Tensor) -> tuple[Tensor, Message]:
            _, slope, curvature = approximate.derivatives(rows.reshape(free.shape), jointly=True)
            values, vectors = torch.linalg.eigh(curvature.reshape(len(least), -1).nan_to_num(0.0))
            precision = vectors * values.abs() @ vectors.T + least.diag()
            shift = rows @ precision + slope.flatten().nan_to_num(0.0)
            return self(rows.reshape(free.shape))[None], Message(precision[None], shift)

        row = free.reshape(1, -1)
        propose = toward_gaussian(row, random, heavy_tails=True)
        return metropolis(row, near, propose, random).reshape(free.shape)

    def _is_separable(self, free: Tensor) -> bool:
        """Whether each number has terms of its own, which no other number changes."""
        shapes = [term.shape for terms, *_ in self._parts() for term in terms(free)]
        if not all(_sums_to(shape, free.shape) for shape in shapes):
            return False
        before, generator = self(free, free.shape), torch.Generator().manual_seed(0)
        position = torch.randperm(free.numel(), generator=generator, device="cpu").to(free.device)
        halves = [(position.reshape(free.shape) >> bit) % 2 == side for bit in range(3) for side in (0, 1)]
        return all(torch.equal(self(free + half / 8, free.shape)[~half], before[~half]) for half in halves)

    def _parts(self) -> list[Dependence]:
        def of_free(child: Dependence) -> Dependence:
            return Dependence(lambda free: child.terms(self.transform(free)), child.sharded)

        return [Dependence(self.prior), *map(of_free, self.children)]


def _gradient(of: Tensor, free: Tensor, **options: Any) -> Tensor:
    """Zeros, where `of` does not depend on `free`."""
    if not of.requires_grad:
        return torch.zeros_like(free)
    return torch.autograd.grad(of, free, retain_graph=True, materialize_grads=True, **options)[0]


def _sums_to(shape: torch.Size, target: torch.Size) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) >= len(target) and all(wanted in (1, size) for size, wanted in pairs)

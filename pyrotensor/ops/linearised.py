"""A predictor that adds functions of Gaussian blocks to a sum of contractions, each as its tangent plane."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from pyrotensor.errors import DataError
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.jacobian import Jacobian, linearise
from pyrotensor.ops.moments import Block, Term
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.sites import Sites, covariance_times, dot, entry_means


@dataclass(frozen=True, eq=False)
class Curve:
    """`weights` x `function` of the named blocks, where an entry's operand k has the shape `shapes[k]`."""

    function: Callable[..., Tensor]
    names: Sequence[str]
    shapes: Sequence[torch.Size]
    weights: Tensor

    def operands(
        self, blocks: Mapping[str, Block], count: int, moves: Mapping[str, Tensor]
    ) -> tuple[list[Tensor], list[bool]]:
        """The blocks' means plus any `moves`, (entries, d), and for each whether every entry has its own."""
        operands, each = [], []
        for name, shape in zip(self.names, self.shapes, strict=True):
            block = blocks[name]
            means = entry_means(block) + moves[name] if name in moves else entry_means(block)
            split = block.index is not None or block.widening is not None or name in moves
            each.append(split)
            operands.append(means.expand(count, -1).reshape(count, *shape) if split else means.reshape(shape))
        return operands, each

    def values(self, blocks: Mapping[str, Block], count: int, moves: Mapping[str, Tensor]) -> Tensor:
        """At the blocks' means, where each entry's own row of some has first moved by its row of `moves`."""
        operands, each = self.operands(blocks, count, moves)
        values = torch.vmap(self.function, tuple(0 if split else None for split in each))(*operands)
        return self.weights * values.reshape(count)


def is_network_weights(block: Block) -> bool:
    """Whether every entry reads all its rows, each of which is one independent number."""
    return block.index is None and block.covariance is not None and len(block.covariance) > 1


class Tangent:
    """The sum of some curves at the blocks' means, and its Jacobian in each random block."""

    def __init__(self, curves: Sequence[Curve], blocks: Mapping[str, Block], count: int) -> None:
        self.value = torch.zeros_like(curves[0].weights).expand(count)
        self.slopes: dict[str, Tensor] = {}
        self.of_weights: dict[str, Jacobian] = {}
        for curve in curves:
            read = [blocks[name] for name in curve.names]
            wanted = [k for k, block in enumerate(read) if block.covariance is not None]
            values, jacobians = linearise(curve.function, *curve.operands(blocks, count, {}), wanted)
            self.value = self.value + curve.weights * values
            for k, jacobian in jacobians.items():
                name, weights = curve.names[k], curve.weights.reshape(-1, 1)
                if is_network_weights(read[k]):
                    self.of_weights[name] = Jacobian(weights * jacobian.left, jacobian.right)
                else:
                    self.slopes[name] = weights * jacobian.dense() + self.slopes.get(name, 0)

    @cached_property
    def squares(self) -> dict[str, Jacobian]:
        return {name: jacobian.squared() for name, jacobian in self.of_weights.items()}


class Linearised(Predictor):
    """f = offset + `terms` + `curves`. A curve is taken as linear, around each entry's own means.

    `undone` is added to the mean. It makes a cavity of a network's weights, which keep no sites.
    """

    is_multilinear = False

    def __init__(
        self, terms: Sequence[Term], curves: Sequence[Curve], offset: Tensor, blocks: Mapping[str, Block]
    ) -> None:
        super().__init__(terms, offset, blocks)
        self.curves, self.undone = curves, torch.zeros_like(offset)
        self.keeps_tangent = False  # when a row moves, which saves time where the moves are small
        self._tangent: Tangent | None = None
        self._spreads: dict[str, Tensor] = {}  # what each block adds to the variance

    @property
    def tangent(self) -> Tangent:
        if self._tangent is None:
            self._tangent, self._spreads = Tangent(self.curves, self.blocks, self.count), {}
            parts = self._tangent.value, *self._tangent.slopes.values()
            if not all(part.isfinite().all() for part in parts):
                names = ", ".join(map(repr, [*self._tangent.slopes, *self._tangent.of_weights]))
                raise DataError(f"the function of {names} has no finite value or slope at their means")
        return self._tangent

    def replace(self, name: str, block: Block) -> None:
        old, tangent = self.blocks[name], self._tangent
        super().replace(name, block)
        self._spreads = {n: kept for n, kept in self._spreads.items() if n != name and not self.holders(n)}
        if tangent is not None and name in tangent.slopes and self.keeps_tangent:
            tangent.value = tangent.value + dot(tangent.slopes[name], entry_means(block) - entry_means(old))
        elif any(name in curve.names for curve in self.curves):
            self._tangent = None

    def mean(self) -> Tensor:
        return super().mean() + self.tangent.value + self.undone

    def variance(self) -> Tensor:
        spreads = map(self._spread, [*self.tangent.slopes, *self.tangent.of_weights])
        return sum(spreads, super().variance()).clamp(min=0)

    def weights_variance(self) -> Tensor:
        return sum(map(self._spread, self.tangent.of_weights), torch.zeros_like(self.offset))

    def gradient(self, name: str) -> Tensor:
        return self.tangent.slopes.get(name, 0) + self._contracted(name)  # type: ignore[return-value]

    def message(self, name: str, precision: Tensor, shift: Tensor) -> Message:
        """A block of a curve gets the message of f's tangent, which makes a Gauss-Newton step."""
        if name not in self.tangent.slopes:
            return super().message(name, precision, shift - precision * self.tangent.value)
        block, gradient = self.blocks[name], self.gradient(name)
        rest = self.mean() - dot(gradient, entry_means(block))
        return Sites(gradient, precision.expand(self.count), shift - precision * rest, block.index).message()

    def miss(self, name: str, moves: Tensor) -> tuple[Tensor, Tensor]:
        """If each entry's row of a block moves: the tangent's rise, and how far the curves end from it."""
        rise = dot(self.tangent.slopes[name], moves)
        ends = sum(curve.values(self.blocks, self.count, {name: moves}) for curve in self.curves)
        return rise, ends - self.tangent.value - rise

    def _spread(self, name: str) -> Tensor:
        """g'V g for a block's slope g, and twice its covariance with the contractions that hold it."""
        block = self.blocks[name]
        if name in self._spreads:
            return self._spreads[name]
        if name in self.tangent.of_weights:
            spread = self.tangent.squares[name].times(cast(Tensor, block.covariance))
        else:
            slope = self.tangent.slopes[name]
            both = slope + 2 * self._contracted(name)
            spread = dot(both, covariance_times(block, slope))
            if block.widening is not None:
                spread += dot(both, block.widening) * dot(slope, block.widening)
        self._spreads[name] = spread
        return spread

    def _contracted(self, name: str) -> Tensor | float:
        return super().gradient(name) if self.holders(name) else 0.0

"""The sites of expectation propagation: one rank-1 Gaussian factor per entry and block."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.einsum import per_entry, per_row
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.moments import Block
from pyrotensor.ops.operands import Index, Operand


class Tilt(NamedTuple):
    """log Z, alpha = d log Z / dm and beta = -d2 log Z / dm2, for Z = integral p(y | f) N(f | m, s) df."""

    log_evidence: Tensor
    alpha: Tensor
    beta: Tensor

    def moments(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of f under the tilted distribution."""
        return mean + variance * self.alpha, (variance * (1 - variance * self.beta)).clamp(min=0)

    def natural(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The precision and the shift of the Gaussian in f that has the likelihood's effect."""
        beta = self.beta.clamp(min=0)
        remaining = (1 - beta * variance).clamp(min=1e-15)
        return beta / remaining, (self.alpha + beta * mean) / remaining


@dataclass(frozen=True, eq=False)
class Sites:
    """exp(shift g.x - precision (g.x)^2 / 2) for each entry's row x, where g is `direction` (entries, d)."""

    direction: Tensor
    precision: Tensor
    shift: Tensor
    index: Index | None

    @classmethod
    def match(cls, cavity: Block, gradient: Tensor, tilt: Tilt) -> "Sites":
        """The sites that move each cavity to its tilted moments, with f linear in x along `gradient`.

        Where the likelihood would widen the cavity (beta < 0), only the mean is matched. No site's
        precision is then negative, so every belief and every cavity is proper.
        """
        spread = dot(gradient, covariance_times(cavity, gradient))
        if cavity.widening is not None:
            spread += dot(gradient, cavity.widening).square()
        return cls(gradient, *tilt.natural(dot(gradient, entry_means(cavity)), spread), cavity.index)

    def toward(self, new: "Sites", step: float) -> "Sites":
        """Damping. Blending the directions, and not the matrices, keeps each site at rank 1."""
        return Sites(
            self.direction.lerp(new.direction, step),
            self.precision.lerp(new.precision, step),
            self.shift.lerp(new.shift, step),
            new.index,
        )

    def message(self) -> Message:
        """The product of each row's sites."""
        g, count = self.direction, len(self.direction)
        weighted, left = Operand(self.precision, "n"), Operand(g, "na")
        return Message(
            per_row([left, Operand(g, "nb"), weighted], "ab", count, self.index),
            per_row([left, Operand(self.shift, "n")], "a", count, self.index),
        )

    def cavity(self, belief: Block) -> Block:
        """`belief` with each entry's own site divided out, by the Sherman-Morrison formula."""
        mean, pull = entry_means(belief), covariance_times(belief, self.direction)
        remaining = (1 - self.precision * dot(self.direction, pull)).clamp(min=1e-15)
        step = (self.precision * dot(self.direction, mean) - self.shift) / remaining
        mean = torch.addcmul(mean, pull, step[:, None])
        return Block(
            mean, belief.covariance, belief.index, pull.mul_((self.precision / remaining).sqrt()[:, None])
        )


def dot(left: Tensor, right: Tensor) -> Tensor:
    if left.shape[1] == 1:
        return left[:, 0] * right[:, 0]
    if left.shape != right.shape or len(left) < dispatch.MANY:
        return (left * right) @ left.new_ones(left.shape[1])
    return per_entry([Operand(left, "na"), Operand(right, "na")], "", len(left))


def entry_means(block: Block) -> Tensor:
    if block.index is None or block.widening is not None:
        return block.mean
    rows = block.index.rows  # a vector is gathered several times faster than a column
    return block.mean.squeeze(1).index_select(0, rows).view(len(rows), block.mean.shape[1])


def covariance_times(block: Block, vectors: Tensor) -> Tensor:
    """V g for each entry, where V is the covariance of the entry's row."""
    assert block.covariance is not None
    if block.index is None:
        return vectors @ block.covariance[0]
    if vectors.shape[1] == 1:
        return block.covariance.flatten().index_select(0, block.index.rows)[:, None] * vectors
    return per_entry(
        [Operand(block.covariance, "nba", block.index), Operand(vectors, "nb")], "a", len(vectors)
    )

"""The sites of expectation propagation: one rank-1 Gaussian factor per entry and block."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyrotensor.ops import shards
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.einsum import per_entry, per_row
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.moments import Block
from pyrotensor.ops.operands import Index, Operand
from pyrotensor.ops.predictor import Moments, Predictor


class Tilt(NamedTuple):
    """log Z, alpha = d log Z / dm and beta = -d2 log Z / dm2, for Z = integral p(y | f) N(f | m, s) df."""

    log_evidence: Tensor
    alpha: Tensor
    beta: Tensor

    def moments(self, mean: Tensor, variance: Tensor) -> Moments:
        """The mean and variance of f under the tilted distribution."""
        return Moments(mean + variance * self.alpha, (variance * (1 - variance * self.beta)).clamp(min=0))

    def natural(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The precision and the shift of the Gaussian in f that has the likelihood's effect.

        Where the likelihood would widen the cavity (beta < 0), only the mean is matched. No site's
        precision is then negative, so every belief and every cavity is proper.
        """
        beta = self.beta.relu()
        remaining = torch.addcmul(beta.new_ones(()), beta, variance, value=-1).clamp_min_(1e-15)
        return beta / remaining, torch.addcmul(self.alpha, beta, mean) / remaining

    def excess(self, variance: Tensor) -> Tensor:
        """The share of f's `variance` without which the entries would be predicted best, from 0 to 1.

        It is one step of Fisher scoring: log Z has the slope (alpha^2 - beta) / 2 in a variance, and
        the expected curvature beta^2 / 2.
        """
        expected, found = variance * self.beta, variance * self.alpha.square()
        slope, curvature = shards.total((expected - found).sum(), expected @ expected)
        return (slope / curvature).nan_to_num(0.0).clamp(0, 1)


@dataclass(frozen=True, eq=False)
class Sites:
    """exp(shift g.x - precision (g.x)^2 / 2) for each entry's row x, where g is `direction` (entries, d)."""

    direction: Tensor
    precision: Tensor
    shift: Tensor
    index: Index | None

    @classmethod
    def match(cls, cavity: Block, gradient: Tensor, f: Moments, precision: Tensor, shift: Tensor) -> "Sites":
        """Those of a Gaussian in f = g.x + c, with c integrated out. `f` has the cavities' moments."""
        spread = dot(gradient, covariance_times(cavity, gradient))
        if cavity.widening is not None:
            spread += dot(gradient, cavity.widening).square()
        mean, variance = f.mean - dot(gradient, entry_means(cavity)), (f.variance - spread).clamp(min=0)
        share = 1 / (1 + precision * variance)
        return cls(gradient, share * precision, share * (shift - precision * mean), cavity.index)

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
        widening = pull.mul_((self.precision / remaining).sqrt()[:, None])
        return Block(mean, belief.covariance, belief.index, widening)


class Cavities:
    """The sites of one predictor's blocks. In that `predictor`, an entry sees the blocks without its own."""

    is_running = False  # its `moments` need not be worked out `afresh` for each block

    def __init__(self) -> None:
        self.sites: dict[str, Sites] = {}

    def begin(self, predictor: Predictor) -> None:
        """At a new sweep, whose `predictor` holds the beliefs."""
        self.predictor = predictor
        for name in [name for name in self.sites if name in predictor.blocks]:
            self.replace(name, predictor.blocks[name])

    def replace(self, name: str, belief: Block) -> None:
        """Sites that were made for other entries are dropped."""
        sites = self.sites.pop(name, None)
        if sites is not None and sites.index is belief.index and len(sites.shift) == self.predictor.count:
            self.sites[name], belief = sites, sites.cavity(belief)
        self.predictor.replace(name, belief)

    def has_sites(self, name: str) -> bool:
        return name in self.sites

    def moments(self, afresh: bool = True) -> Moments:
        return Moments(self.predictor.mean(), self.predictor.variance())

    def refit(self, name: str, precision: Tensor, shift: Tensor, step: float) -> Message:
        """Move a block's sites a `step` toward those of a Gaussian in f, and return their product."""
        cavity, gradient = self.predictor.blocks[name], self.predictor.gradient(name)
        new = Sites.match(cavity, gradient, self.moments(), precision, shift)
        self.sites[name] = self.sites[name].toward(new, step) if name in self.sites else new
        return self.sites[name].message()


def slope_covariance(predictor: Predictor, name: str, weights: Tensor) -> Tensor:
    """The sum of weight Cov[a] over each row's entries, where f = a.x + c in the block x."""
    certain = {n: b if b.covariance is None else b.certain() for n, b in predictor.blocks.items()}
    at_means = Predictor(predictor.terms, predictor.offset, certain, predictor.dense)
    return predictor.precision(name, weights) - at_means.precision(name, weights)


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
    operands = [Operand(block.covariance, "nba", block.index), Operand(vectors, "nb")]
    return per_entry(operands, "a", len(vectors))

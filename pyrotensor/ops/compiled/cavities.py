"""EP's cavities for many entries, in compiled loops. `ops/sites.py` has the plain version.

That one works f's variance out afresh for each block. Here each block updates only its own part of it, and
it is worked out once a sweep. The two have the same fixed points, where f's terms are elementwise products.
In any other term, the cavities' share of the variance is right to first order.
"""

from collections.abc import Container
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops import compiled, threads
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.einsum import per_row
from pyrotensor.ops.gaussian import Message, matvec
from pyrotensor.ops.moments import Block, Term, mean_operands
from pyrotensor.ops.operands import Operand
from pyrotensor.ops.predictor import Moments, Predictor
from pyrotensor.ops.sites import Cavities

LEVERAGE = 1 / 8  # an entry's on a core, on average, below which its cavity is taken to be the core's belief
_NO_CAVITY, _NO_COVARIANCE = np.empty((0, 0), np.float32), np.empty((0, 0, 0))


def cavities_of(
    predictor: Predictor, last: Cavities | None, siteless: Container[str], in_turn: bool = True
) -> Cavities:
    """With the sites of `last`, if they are of the same kind. The blocks in `siteless` will get none.

    The loops need the blocks to move `in_turn`, each being replaced before the next is refitted.
    """
    blocks = predictor.blocks
    random = (name for name, block in blocks.items() if block.covariance is not None)
    with_sites = (name for name in random if name not in siteless and not _is_pooled(predictor, name))
    suits = (
        in_turn
        and predictor.is_multilinear
        and predictor.count >= dispatch.MANY
        and all(dispatch.is_plain(block.mean) for block in blocks.values())
        and all(blocks[name].mean.shape[1] <= dispatch.SMALL for name in with_sites)
    )
    kind = RunningCavities if suits else Cavities
    cavities = last if last is not None and type(last) is kind else kind()
    cavities.begin(predictor)
    return cavities


def _is_pooled(predictor: Predictor, name: str) -> bool:
    """Whether it is a core of several axes, which one entry hardly moves."""
    block, holders = predictor.blocks[name], predictor.holders(name)
    is_core = len(holders) == 1 and len(holders[0].letters(name)) > 1
    return is_core and block.mean.numel() <= LEVERAGE * predictor.count


class RunningCavities(Cavities):
    """`predictor` holds the beliefs. The sites and the cavities are in single precision."""

    is_running = True

    def __init__(self) -> None:
        self.sites: dict[str, Any] = {}
        self.cavities: dict[str, np.ndarray] = {}
        self.pooled: dict[str, Message] = {}
        self.running: tuple[np.ndarray, np.ndarray] | None = None

    def begin(self, predictor: Predictor) -> None:
        last, self.predictor = getattr(self, "predictor", predictor), predictor
        self._means: dict[str, Block] = {}
        self._slope: tuple[str, Any] | None = None
        for name, block in predictor.blocks.items():
            before = last.blocks.get(name)
            if before is None or before.index is not block.index or last.count != predictor.count:
                for held in (self.sites, self.cavities, self.pooled):
                    held.pop(name, None)
            has_moved = before is None or before.mean.data_ptr() != block.mean.data_ptr()
            if has_moved or last.terms is not predictor.terms:
                self.running = None
        if self.running is None and self.sites:  # the cavities are stale, and what they add here is of no use
            self.running = np.zeros(predictor.count), np.zeros(predictor.count)
            for name in self.sites:
                self._divide(name)
            self.running = None

    def replace(self, name: str, block: Block) -> None:
        self.predictor.replace(name, block)
        self._means.pop(name, None)
        if name in self.sites and self.running is not None:
            self._divide(name)
        else:
            self.running = None

    def has_sites(self, name: str) -> bool:
        return name in self.sites or name in self.pooled

    def moments(self, afresh: bool = True) -> Moments:
        if self.running is None or afresh:
            self.running = self._afresh()
        return Moments(*map(torch.from_numpy, self.running))

    def refit(self, name: str, precision: Tensor, shift: Tensor, step: float) -> Message:
        block, count = self.predictor.blocks[name], self.predictor.count
        rows, d = block.mean.shape
        if _is_pooled(self.predictor, name):
            return self._pool(name, precision, shift, step)
        self.moments(afresh=False)
        if name not in self.sites:
            self.sites[name], step = np.zeros((count, d + 2), np.float32), 1.0
        slope, natural = self._slope_in(name), dispatch.natural(precision, shift)
        self._slope = name, slope
        arguments = slope, self._arrays(name), natural, self.running, self.sites[name], step, (0,) * d
        message = Message(dispatch.zeros(block.mean, rows, d, d), dispatch.zeros(block.mean, rows, d))
        sums = message.precision.numpy(), message.shift.numpy()
        dispatch.sum_up(compiled.site_loops.refit, arguments, block.index, sums, count, 2 * d * d + 8)
        return message

    def _pool(self, name: str, precision: Tensor, shift: Tensor, step: float) -> Message:
        """The product of a core's sites, whose directions are taken from the other blocks' beliefs."""
        predictor, (mean, variance) = self.predictor, self.moments(afresh=False)
        (term,), core = predictor.holders(name), predictor.blocks[name]
        share = (1 + precision * variance).reciprocal_()
        certain = {n: b if b.covariance is None else b.certain() for n, b in predictor.blocks.items()}
        curvature = Predictor([term], predictor.offset, certain).precision(name, precision * share)
        directions = mean_operands(term, self._at_means(term), name)
        residuals = Operand((shift - precision * mean) * share, "n")
        slope = per_row([*directions, residuals], term.letters(name), predictor.count, core.index)
        new = Message(curvature, slope.reshape(core.mean.shape) + matvec(curvature, core.mean))
        self.pooled[name] = self.pooled[name] * (1 - step) + new * step if name in self.pooled else new
        return self.pooled[name]

    def _divide(self, name: str) -> None:
        block, count = self.predictor.blocks[name], self.predictor.count
        d, index = block.mean.shape[1], dispatch.rows(block.index)
        slope = self._slope[1] if self._slope and self._slope[0] == name else self._slope_in(name)
        self._slope = None
        if name not in self.cavities:
            self.cavities[name] = np.empty((count, d + 3), np.float32)
        arguments = slope, self._arrays(name), self.running, self.sites[name], (0,) * d, index
        dispatch.apart(compiled.site_loops.divide, arguments, count, 2 * d * d + 8)
        self._means.pop(name, None)

    def _afresh(self) -> tuple[np.ndarray, np.ndarray]:
        predictor, count = self.predictor, self.predictor.count
        unshared = (t for t in predictor.terms if all(len(predictor.holders(n)) == 1 for n in t.axes))
        plain = [term for term in unshared if self._size(term)]
        running = predictor.offset.numpy() + np.zeros(count), np.zeros(count)
        for term in plain:
            self._add_moments(term, running)
        if others := [term for term in predictor.terms if term not in plain]:
            nothing = predictor.offset.new_zeros(()).expand(count)
            running[0][:] += Predictor(others, nothing, self._at_means(*others)).mean().numpy()
            running[1][:] += Predictor(others, nothing, predictor.blocks).variance().numpy()
            for name in dict.fromkeys(name for term in others for name in term.axes if name in self.cavities):
                running[1][:] += self.cavities[name][:, -1]
        return running

    def _add_moments(self, term: Term, running: tuple[np.ndarray, np.ndarray]) -> None:
        count, d = self.predictor.count, self._size(term)
        covariances = tuple(self._arrays(name)[1] for name in term.axes)
        arguments = self._product(list(term.axes)), covariances, running, (0,) * d
        loop, room = compiled.site_loops.moments, 3 * len(term.axes) * d
        spans = threads.spans(count, count * (room * d + 8))
        threads.each(lambda span: loop(*arguments, np.empty(room + 16), *span), spans)

    def _size(self, term: Term) -> int:
        """That of the rows of a term that multiplies them elementwise, and else 0."""
        letters = {term.letters(name) for name in term.axes}
        size = self.predictor.blocks[next(iter(term.axes))].mean.shape[1]
        return size if len(letters) == 1 and size <= dispatch.SMALL else 0

    def _arrays(self, name: str) -> tuple[np.ndarray, ...]:
        """A block's means, its covariances and its cavity, as the loops take them."""
        block = self.predictor.blocks[name]
        covariance = _NO_COVARIANCE if block.covariance is None else dispatch.array(block.covariance)
        means = dispatch.array(block.mean[:1] if block.is_shared else block.mean)
        return means, covariance, self.cavities.get(name, _NO_CAVITY)

    def _product(self, names: list[str]) -> Any:
        tables, _, cavities = zip(*map(self._arrays, names), strict=True)
        return tables, tuple(dispatch.rows(self.predictor.blocks[name].index) for name in names), cavities

    def _slope_in(self, name: str) -> Any:
        """f's, as a product of tables and their cavities."""
        predictor, holders = self.predictor, self.predictor.holders(name)
        if len(holders) > 1 or not self._size(holders[0]):
            at_means = Predictor(holders, predictor.offset, self._at_means(*holders))
            table = dispatch.array(at_means.gradient(name))
        elif others := [other for other in holders[0].axes if other != name]:
            return self._product(others)
        else:
            table = np.ones((1, self._size(holders[0])))
        return (table,), (dispatch.rows(None),), (_NO_CAVITY,)

    def _at_means(self, *terms: Term) -> dict[str, Block]:
        """The blocks of some terms, as data at the means of their cavities."""
        count, names = self.predictor.count, {name for term in terms for name in term.axes}
        for name in names & (self.cavities.keys() - self._means.keys()):
            means = np.empty((count, d := self.predictor.blocks[name].mean.shape[1]))
            dispatch.apart(compiled.site_loops.slopes, (self._product([name]), (0,) * d, means), count, d)
            self._means[name] = Block(torch.from_numpy(means))
        return self.predictor.blocks | self._means

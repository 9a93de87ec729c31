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

from pyrotensor.ops import threads
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.einsum import per_row
from pyrotensor.ops.gaussian import Message, matvec
from pyrotensor.ops.moments import Block, Term, mean_operands
from pyrotensor.ops.operands import Operand
from pyrotensor.ops.predictor import Moments, Predictor
from pyrotensor.ops.sites import Cavities

LEVERAGE = 1 / 8  # an entry's on a core, on average, below which its cavity is taken to be the core's belief
_NO_CAVITY, _NO_COVARIANCE = np.empty((0, 0), np.float32), np.empty((0, 0, 0))


def cavities_of(predictor: Predictor, last: Cavities | None, siteless: Container[str]) -> Cavities:
    """With the sites of `last`, if they are of the same kind. The blocks in `siteless` will get none."""
    blocks = predictor.blocks
    sized = (
        b
        for name, b in blocks.items()
        if b.covariance is not None and name not in siteless and not _is_pooled(predictor, name)
    )
    suits = (
        predictor.is_multilinear
        and predictor.count >= dispatch.MANY
        and all(dispatch.is_plain(block.mean) for block in blocks.values())
        and all(block.mean.shape[1] <= dispatch.SMALL for block in sized)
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
            if (
                last.terms is not predictor.terms
                or before is None
                or before.mean.data_ptr() != block.mean.data_ptr()
            ):
                self.running = None
        for name in list(self.sites) if self.running is None else ():
            self.running = np.zeros(predictor.count), np.zeros(predictor.count)
            self._divide(name)
            self.running = None

    def replace(self, name: str, block: Block) -> None:
        self.predictor.replace(name, block)
        self._means.pop(name, None)
        if name in self.sites and self.running is not None:
            self._divide(name)
        else:
            self.running = None

    def moments(self, afresh: bool = True) -> Moments:
        if self.running is None or afresh:
            self.running = self._afresh()
        return Moments(*map(torch.from_numpy, self.running))

    def refit(self, name: str, precision: Tensor, shift: Tensor, step: float) -> Message:
        from pyrotensor.ops.compiled import site_loops  # here, because numba would slow down every command

        block, count = self.predictor.blocks[name], self.predictor.count
        rows, d = block.mean.shape
        if _is_pooled(self.predictor, name):
            return self._pool(name, precision, shift, step)
        self.moments(afresh=False)
        if name not in self.sites:
            self.sites[name], step = np.zeros((count, d + 2), np.float32), 1.0
        self._slope = name, self._slope_in(name)
        natural = dispatch.natural(precision, shift)
        arguments = self._slope[1], self._own(name), natural, self.running, self.sites[name], step, (0,) * d
        sums = dispatch.zeros(block.mean, rows, d, d), dispatch.zeros(block.mean, rows, d)
        dispatch.sum_up(
            site_loops.refit,
            arguments,
            block.index or dispatch.SHARED,
            [own.numpy() for own in sums],
            count,
            2 * d * d + 8,
        )
        return Message(*sums)

    def _pool(self, name: str, precision: Tensor, shift: Tensor, step: float) -> Message:
        """The product of a core's sites, whose directions are taken from the other blocks' beliefs."""
        predictor, (mean, variance) = self.predictor, self.moments(afresh=False)
        (term,), core, share = (
            predictor.holders(name),
            predictor.blocks[name].mean,
            (1 + precision * variance).reciprocal_(),
        )
        certain = {n: b if b.covariance is None else b.certain() for n, b in predictor.blocks.items()}
        curvature = Predictor([term], predictor.offset, certain).precision(name, precision * share)
        operands = [
            *mean_operands(term, self._at_means(term), name),
            Operand((shift - precision * mean) * share, "n"),
        ]
        slope = per_row(operands, term.letters(name), predictor.count, predictor.blocks[name].index).reshape(
            core.shape
        )
        new = Message(curvature, slope + matvec(curvature, core))
        self.pooled[name] = self.pooled[name] * (1 - step) + new * step if name in self.pooled else new
        return self.pooled[name]

    def _divide(self, name: str) -> None:
        from pyrotensor.ops.compiled import site_loops  # here, because numba would slow down every command

        block, count = self.predictor.blocks[name], self.predictor.count
        d, (kept, self._slope) = block.mean.shape[1], (self._slope, None)
        slope = kept[1] if kept and kept[0] == name else self._slope_in(name)
        if name not in self.cavities:
            self.cavities[name] = np.empty((count, d + 3), np.float32)
        arguments = (
            slope,
            self._own(name),
            self.running,
            self.sites[name],
            (0,) * d,
            dispatch.rows(block.index),
        )
        dispatch.apart(site_loops.divide, arguments, count, 2 * d * d + 8)
        self._means.pop(name, None)

    def _afresh(self) -> tuple[np.ndarray, np.ndarray]:
        from pyrotensor.ops.compiled import site_loops  # here, because numba would slow down every command

        predictor, count = self.predictor, self.predictor.count
        plain = [
            t
            for t in predictor.terms
            if self._size(t) and all(len(predictor.holders(n)) == 1 for n in t.axes)
        ]
        running = predictor.offset.numpy() + np.zeros(count), np.zeros(count)
        for term in plain:
            size, covariances = (0,) * self._size(term), tuple(self._own(name)[1] for name in term.axes)
            arguments, work = (
                (self._product(list(term.axes)), covariances, running, size),
                3 * len(term.axes) * len(size),
            )
            spans = threads.spans(count, count * (work * len(size) + 8))
            threads.each(lambda span: site_loops.moments(*arguments, np.empty(work + 16), *span), spans)  # noqa: B023
        if others := [term for term in predictor.terms if term not in plain]:
            nothing = predictor.offset.new_zeros(()).expand(count)
            running[0][:] += Predictor(others, nothing, self._at_means(*others)).mean().numpy()
            running[1][:] += Predictor(others, nothing, predictor.blocks).variance().numpy()
            for name in dict.fromkeys(name for term in others for name in term.axes if name in self.cavities):
                running[1][:] += self.cavities[name][:, -1]
        return running

    def _size(self, term: Term) -> int:
        """That of the rows of a term that multiplies them elementwise, and else 0."""
        letters = {term.letters(name) for name in term.axes}
        size = self.predictor.blocks[next(iter(term.axes))].mean.shape[1]
        return size if len(letters) == 1 and size <= dispatch.SMALL else 0

    def _own(self, name: str) -> tuple[np.ndarray, ...]:
        block = self.predictor.blocks[name]
        covariance = _NO_COVARIANCE if block.covariance is None else dispatch.array(block.covariance)
        means = dispatch.array(block.mean[:1] if block.is_shared else block.mean)
        return means, covariance, self.cavities.get(name, _NO_CAVITY)

    def _product(self, names: list[str]) -> Any:
        tables, _, cavities = zip(*map(self._own, names), strict=True)
        return tables, tuple(dispatch.rows(self.predictor.blocks[name].index) for name in names), cavities

    def _slope_in(self, name: str) -> Any:
        """f's, as a product of tables and their cavities."""
        predictor, holders = self.predictor, self.predictor.holders(name)
        if len(holders) > 1 or not self._size(holders[0]):
            table = dispatch.array(
                Predictor(holders, predictor.offset, self._at_means(*holders)).gradient(name)
            )
        elif others := [other for other in holders[0].axes if other != name]:
            return self._product(others)
        else:
            table = np.ones((1, self._size(holders[0])))
        return (table,), (dispatch.rows(None),), (_NO_CAVITY,)

    def _at_means(self, *terms: Term) -> dict[str, Block]:
        """The blocks of some terms, as data at the means of their cavities."""
        from pyrotensor.ops.compiled import site_loops  # here, because numba would slow down every command

        count = self.predictor.count
        for name in {
            name for term in terms for name in term.axes
        } & self.cavities.keys() - self._means.keys():
            means = np.empty((count, d := self.predictor.blocks[name].mean.shape[1]))
            dispatch.apart(site_loops.slopes, (self._product([name]), (0,) * d, means), count, d)
            self._means[name] = Block(torch.from_numpy(means))
        return self.predictor.blocks | self._means

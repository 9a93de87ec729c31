"""The cdf of a mixture whose parts have none, from its density on a grid."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pyrotensor.likelihoods.parts import Parts
from pyrotensor.ops.cumulative import EVERY, Cumulative, Point, Rows, of_rows

GRIDS = ((33, 10.0), (161, 300.0), (641, 1e6))  # points, and how many widths they reach on each side
MISSED = 1e-3  # of its mass, by every second point of a grid, beyond which a row gets the next grid
CELLS = 512  # of whole numbers
EDGE = 30.0  # the logit of the nearest share of a range that a grid comes to its end


def summed(parts: Parts) -> Cumulative:
    grid = _counted if parts.fn.support.is_discrete else _integrated
    groups = [(rows[own], each) for rows, some in parts.merged() for own, each in grid(some)]
    return groups[0][1] if len(groups) == 1 else Grouped(groups, len(parts))


class Grouped(Cumulative):
    """Each of `groups` has some rows, and their cdf."""

    def __init__(self, groups: Sequence[tuple[Tensor, Cumulative]], count: int) -> None:
        self.each, self.is_whole, self.atoms = [each for _, each in groups], groups[0][1].is_whole, []
        self.group, self.place = groups[0][0].new_empty(2, count)
        atoms = torch.empty(len(self.each[0].atoms), count, dtype=torch.float64, device=self.group.device)
        for k, (rows, each) in enumerate(groups):
            self.group[rows], self.place[rows] = k, torch.arange(len(rows)).to(rows)
            for whole, atom in zip(atoms, each.atoms, strict=True):
                whole[rows] = atom.to(whole)
        self.atoms, self.order = atoms.unbind(), torch.cat([rows for rows, _ in groups]).argsort()

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        found, group, place = value.new_empty(3, len(value)), self.group[rows], self.place[rows]
        for k, each in enumerate(self.each):
            if len(own := (group == k).nonzero()[:, 0]):
                for whole, figure in zip(found, each.at(value[own], place[own]), strict=True):
                    whole[own] = figure
        return Point(*found)

    def guess(self, probability: float) -> Tensor | None:
        guesses = [guess for each in self.each if (guess := each.guess(probability)) is not None]
        return torch.cat(guesses)[self.order] if guesses else None


def _middle(parts: Parts) -> tuple[Tensor, Tensor]:
    """Each row's centre and width. The density's height gives a width even where there is no variance."""
    (means, variances), shares = parts.moments, parts.shares / parts.shares.sum(0)
    centre = (shares * means).sum(0).nan_to_num(0.0)
    std = (shares * (variances + (means - centre) ** 2)).sum(0).sqrt().nan_to_num(math.inf, math.inf)
    peak = parts.density(centre.round() if parts.fn.support.is_discrete else centre) / parts.shares.sum(0)
    return centre, torch.minimum(0.4 / peak, std).nan_to_num(1.0, 1.0).clamp(min=1e-300)


def _integrated(parts: Parts) -> Iterator[tuple[Tensor, Cumulative]]:
    rows = torch.arange(len(parts), device=parts.weights.device)
    for points, reach in GRIDS:
        grid = Integrated(parts, points, reach)
        if points == GRIDS[-1][0] or (is_close := grid.missed < MISSED).all():
            yield rows, grid
            return
        if is_close.any():
            yield rows[is_close], _Some(grid, is_close.nonzero()[:, 0])
        rows, parts = rows[~is_close], parts.take(~is_close)


class _Some(Cumulative):
    def __init__(self, whole: "Integrated", rows: Tensor) -> None:
        self.whole, self.rows, self.atoms = whole, rows, [of_rows(atom, rows) for atom in whole.atoms]

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        return self.whole.at(value, self.rows[rows])

    def guess(self, probability: float) -> Tensor:
        return self.whole.guess(probability)[self.rows]


class Integrated(Cumulative):
    """Piecewise cubic in u, which is evenly spaced, where z = centre + width sinh(u).

    z is the value itself, the log of its distance from one bound, or the logit of its place between two.
    """

    def __init__(self, parts: Parts, points: int, reach: float) -> None:
        self.low, self.high = parts.ends()
        centre, width = _middle(parts)
        self.atoms = [atom.to(centre).expand_as(centre) for atom in parts.atoms]
        self.masses = [parts.density(atom) for atom in self.atoms]
        self.centre, slope = self._free(centre, EVERY)
        is_bounded = self.low.isfinite() | self.high.isfinite()
        self.width = (2 * width * slope).where(~is_bounded, (2 * width * slope).nan_to_num(1.0).clamp(max=4))
        self.first, self.step = -math.asinh(reach), 2 * math.asinh(reach) / (points - 1)
        u = self.first + self.step * torch.arange(points).to(centre)[:, None]
        values, is_within = self._value(self.centre + self.width * u.sinh())
        values = values.where(is_within, values[points // 2])
        heights = parts.densities(values) / self._free(values, EVERY)[1] * (self.step * self.width) * u.cosh()
        heights = heights.nan_to_num(0.0, 0.0).where(is_within & ~parts.is_atom(values), 0.0)
        total = parts.shares.sum(0) - sum(self.masses)
        self.missed = torch.maximum(*((2 * heights[k::2].sum(0) / total - 1).abs() for k in (0, 1)))
        padded = torch.nn.functional.pad(heights, (0, 0, 1, 1))
        cells = (13 * (padded[1:-2] + padded[2:-1]) - padded[:-3] - padded[3:]).clamp(min=0) / 24
        # What lies nearer to a bound than float64 can tell goes to the last cell on that side.
        ends = torch.stack([is_within.byte().argmax(0), points - 1 - is_within.flip(0).byte().argmax(0)])
        beyond = heights.gather(0, ends) * ~is_within[[0, -1]]
        lost = ((total - cells.sum(0)).clamp(min=0) * beyond / beyond.sum(0)).nan_to_num(0.0)
        cells.scatter_add_(0, ends.clamp(max=points - 2), lost.minimum(1e3 * beyond))
        scale = (total / cells.sum(0)).nan_to_num(0.0, 0.0)
        self.table = torch.nn.functional.pad(cells.cumsum(0), (0, 0, 1, 0)).mul_(scale).mT.contiguous()
        self.heights = (heights * scale).mT.contiguous()

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        (z, slope), width, last = self._free(value, rows), self.width[rows], self.table.shape[1] - 1
        u = ((z - self.centre[rows]) / width).asinh()
        place = ((u - self.first) / self.step).nan_to_num(0.0).clamp(0, last)
        cell = place.long().clamp(max=last - 1)
        row, t = torch.arange(len(self.table), device=cell.device)[rows], place - cell
        before, rise = self.table[row, cell], self.table[row, cell + 1] - self.table[row, cell]
        left, right = (self.heights[row, cell + k].minimum(3 * rise) for k in (0, 1))  # then it never falls
        square, cube = 3 * rise - 2 * left - right, left + right - 2 * rise
        through = before + t * (left + t * (square + t * cube))
        density = (left + t * (2 * square + 3 * t * cube)) * slope / (self.step * width * u.cosh())
        mass = torch.zeros_like(value)
        for atom, weight in zip(self.atoms, self.masses, strict=True):
            through, mass = (
                through + weight[rows] * (value >= atom[rows]),
                mass + weight[rows] * (value == atom[rows]),
            )
        return Point(through, mass, density.nan_to_num(0.0, 0.0))

    def guess(self, probability: float) -> Tensor:
        cell = (self.table < probability).sum(1, keepdim=True).clamp(1, self.table.shape[1] - 1)
        before, after = self.table.gather(1, cell - 1), self.table.gather(1, cell)
        place = cell - 1 + ((probability - before) / (after - before)).nan_to_num(0.0).clamp(0, 1)
        return self._value(self.centre + self.width * (self.first + self.step * place[:, 0]).sinh())[0]

    def _free(self, value: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """z, and its slope in the value."""
        low, high = self.low[rows], self.high[rows]
        above, below = (value - low).clamp(min=0), (high - value).clamp(min=0)
        z = above.log().where(low.isfinite(), 0.0) - below.log().where(high.isfinite(), 0.0)
        is_bounded = low.isfinite() | high.isfinite()
        return z.where(is_bounded, value), (1 / above + 1 / below).where(is_bounded, 1.0)

    def _value(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse of `_free`, and whether it can be told from the bounds."""
        low, high, has_low, has_high = self.low, self.high, self.low.isfinite(), self.high.isfinite()
        between = low + (high - low) * z.sigmoid()
        value = torch.where(
            has_low, between.where(has_high, low + z.exp()), (high - (-z).exp()).where(has_high, z)
        )
        gaps = [
            (value - end).abs() > (math.exp(-EDGE) * end.abs()).nan_to_num(posinf=0.0) + 1e-300
            for end in (low, high)
        ]
        is_within = gaps[0] & gaps[1] & value.isfinite()
        return value, is_within


def _counted(parts: Parts) -> Iterator[tuple[Tensor, Cumulative]]:
    yield torch.arange(len(parts), device=parts.weights.device), Counted(parts)


class Counted(Cumulative):
    """Exact for small whole numbers, whose probabilities are added up as far as they are asked for.

    Others lie in cells that are narrowest near the centre, each with the probability of its middle.
    """

    is_whole = True

    def __init__(self, parts: Parts) -> None:
        self.parts, (self.low, self.high) = parts, parts.ends()
        self.table = self.low.new_zeros(len(parts), 1)
        self.cells: tuple[Tensor, Tensor] | None = None

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        ends = torch.stack([value.ceil(), value.floor() + 1], 1).minimum(self.high[rows, None] + 1)
        counts = (ends - self.low[rows, None]).nan_to_num(0.0).clamp(min=0)
        is_small = counts[:, 1:] <= CELLS
        counts = counts.where(is_small, 0).long()
        if (known := self.table.shape[1] - 1) < (wanted := int(counts.max())):
            masses = self.parts.densities(self.low + torch.arange(known, wanted).to(value)[:, None])
            self.table = torch.cat([self.table, self.table[:, -1:] + masses.cumsum(0).mT], 1)
        found = self.table[rows].gather(1, counts)
        below, through = (found if is_small.all() else found.where(is_small, self._below(ends, rows))).unbind(
            1
        )
        return Point(through, through - below)

    def _below(self, ends: Tensor, rows: Rows) -> Tensor:
        """A cell holds the whole numbers from its left edge to before its right one."""
        if self.cells is None:
            centre, width = _middle(self.parts)
            edges = centre + width * torch.linspace(-8, 8, CELLS + 1).to(centre).sinh()[:, None]
            edges = edges.clamp(self.low, self.high + 1).ceil()
            masses = self.parts.densities(((edges[:-1] + edges[1:] - 1) / 2).round()) * edges.diff(dim=0)
            table = torch.nn.functional.pad(masses.nan_to_num(0.0).cumsum(0), (0, 0, 1, 0))
            self.cells = edges.mT.contiguous(), (table * self.parts.shares.sum(0) / table[-1]).mT
        edges, table = (part[rows] for part in self.cells)
        cell = torch.searchsorted(edges, ends).clamp(1, CELLS)
        left, right = edges.gather(1, cell - 1), edges.gather(1, cell)
        share = ((ends - left) / (right - left)).nan_to_num(0.0).clamp(0, 1)
        return table.gather(1, cell - 1).lerp(table.gather(1, cell), share)

"""A cumulative distribution function for each of some rows, and the search for their quantiles."""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from pyrotensor.ops import compiled
from pyrotensor.ops.compiled import dispatch

TOLERANCE = 1e-7  # of the probability beyond a quantile
LAST_STEP = 1e-4  # of the std. Newton's next step would be about the square of that
ROUNDS = 200  # of the search, at most
MANY = 2**17  # Gaussians, from which a compiled loop is worth loading
SPACING = 1 / 128  # of that loop's table
EVERY = slice(None)
Rows = slice | Tensor


class Point(NamedTuple):
    """The probabilities of a value that is no larger and of an equal one, and the density of the rest."""

    through: Tensor
    mass: Any = 0.0
    density: Any = 0.0


class Cumulative:
    """It may jump at `atoms`, each one number or one for each row, and if it `is_whole` at any integer.

    That too may differ from row to row.
    """

    atoms: Sequence[Tensor] = ()
    is_whole: Any = False

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        """`value` has a number for each of `rows`."""
        raise NotImplementedError

    def guess(self, probability: float) -> Tensor | None:
        """A better start for each row's quantile than a Gaussian's, if it knows one."""
        return None

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities of a smaller value, and of one that is no larger."""
        through, mass, _ = self.at(value)
        return through - mass, through


def of_rows(numbers: Tensor, rows: Rows) -> Tensor:
    """Of a tensor whose first axis is the rows', unless they all share its numbers."""
    return numbers[rows] if numbers.dim() and numbers.shape[0] > 1 else numbers


class Normals(Cumulative):
    """A weighted sum of Gaussians. Each argument is (rows or 1, parts), or broadcasts to that."""

    def __init__(self, loc: Tensor, scale: Tensor, weights: Tensor) -> None:
        slope, count = 1 / scale, max(loc.shape[1], weights.shape[1])
        self.lines = [each.expand(-1, count).contiguous() for each in (loc * -slope, slope, weights)]
        self.is_many = self.lines[0].numel() >= MANY and all(map(dispatch.is_plain, self.lines))

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        if self.is_many:
            return self._from_table(
                value.numpy(), torch.arange(len(self.lines[0]), device="cpu")[rows].numpy()
            )
        intercept, slope, weights = (of_rows(each, rows) for each in self.lines)
        z = torch.addcmul(intercept, value[:, None], slope)
        heights = (z.square() / -2).exp_() * slope / math.sqrt(math.tau)
        return Point(
            torch.linalg.vecdot(torch.special.ndtr(z), weights), 0.0, torch.linalg.vecdot(heights, weights)
        )

    def _from_table(self, values: np.ndarray, rows: np.ndarray) -> Point:
        lines, loop = tuple(each.numpy() for each in self.lines), compiled.prediction_loops.sum_curves
        through, density = found = np.empty((2, len(values)))
        loop(found, np.ascontiguousarray(values), rows, lines, _normal_cubics(), SPACING)
        return Point(torch.from_numpy(through), 0.0, torch.from_numpy(density))


@cache
def _normal_cubics() -> np.ndarray:
    """Hermite's, of the Gaussian cdf. They are within 1e-11 of it, and several times quicker than `erf`."""
    z = np.arange(-9, 9 + SPACING, SPACING)
    cdf, slopes = scipy.special.ndtr(z), SPACING * np.exp(-(z**2) / 2) / math.sqrt(math.tau)
    rise, left, right = np.diff(cdf), slopes[:-1], slopes[1:]
    return np.stack([cdf[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise], 1)


class Steps(Cumulative):
    """All on some rising `levels`. `through` is (rows, levels)."""

    def __init__(self, levels: Tensor, through: Tensor) -> None:
        self.levels, self.atoms = levels, levels.unbind()
        self.table = torch.nn.functional.pad(through, (1, 0))

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        places = [torch.bucketize(value.contiguous(), self.levels, right=side) for side in (False, True)]
        table = of_rows(self.table, rows).expand(len(value), -1)
        below, through = table.gather(1, torch.stack(places, 1)).unbind(1)
        return Point(through, through - below)


class Sum(Cumulative):
    """`weights` has a row for each part, with a number for each row or one for all."""

    def __init__(self, parts: Sequence[Cumulative], weights: Tensor) -> None:
        self.parts, self.weights = parts, weights
        self.atoms = [atom for part in parts for atom in part.atoms]
        self.is_whole = reduce(or_, (part.is_whole for part in parts))

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        each: Any = zip(*(part.at(value, rows) for part in self.parts), strict=True)
        weights = [of_rows(weight, rows) for weight in self.weights]
        return Point._make(sum(w * x for w, x in zip(weights, figure, strict=True)) for figure in each)


class Scaled(Cumulative):
    """That of `offset` + `scale` x, where x follows `inner`."""

    def __init__(self, inner: Cumulative, offset: Tensor, scale: Tensor) -> None:
        self.inner, self.offset, self.scale = inner, offset, scale
        self.atoms = [offset + scale * atom.to(scale) for atom in inner.atoms]

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        x = (value - of_rows(self.offset, rows)) / (scale := of_rows(self.scale, rows))
        for outer, inner in zip(self.atoms, self.inner.atoms, strict=True):  # which rounding would miss
            x = torch.where(value == of_rows(outer, rows), of_rows(inner, rows).to(x), x)
        through, mass, density = self.inner.at(x, rows)
        return Point(through, mass, density / scale)


class OfExponential(Cumulative):
    """That of exp(x), where x follows `inner`, which has no jump."""

    def __init__(self, inner: Cumulative) -> None:
        self.inner = inner

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        value = value.clamp(min=torch.finfo(value.dtype).tiny)
        through, _, density = self.inner.at(value.log(), rows)
        return Point(through, 0.0, density / value)


class Clamped(Cumulative):
    """That of x between two limits, where x follows `inner`, which has no jump and whose mass is `total`."""

    def __init__(self, inner: Cumulative, lower: float, upper: float, total: Tensor) -> None:
        self.inner, self.lower, self.upper, self.total = inner, lower, upper, total
        self.atoms = [total.new_tensor(limit) for limit in (lower, upper) if math.isfinite(limit)]

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        (inner, _, density), total = self.inner.at(value, rows), of_rows(self.total, rows)
        through = torch.where(value >= self.upper, total, inner * (value >= self.lower))
        below = torch.where(value > self.upper, total, inner * (value > self.lower))
        return Point(through, through - below, density * ((self.lower <= value) & (value <= self.upper)))


class Whole(Cumulative):
    """From a `function` that takes a value for every row, and so for `like`'s of those that are not asked."""

    def __init__(
        self, function: Callable[[Tensor], Point], like: Tensor, atoms: Sequence[Tensor], is_whole: Any
    ) -> None:
        self.function, self.like, self.atoms, self.is_whole = function, like, atoms, is_whole

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        every = self.like.clone()
        every[rows] = value
        return Point(*(part[rows] if torch.is_tensor(part) else part for part in self.function(every)))


def quantile(
    cumulative: Cumulative, probability: float, start: Tensor, std: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    """The least value from `low` to `high` whose cumulative probability reaches `probability`.

    It takes Newton's steps from `start`, and each row stops by itself. A step that would leave the bracket,
    or not halve the last, goes to the bracket's middle. One that would pass a jump goes to the jump.
    """
    tail, rows = min(probability, 1 - probability), torch.arange(len(start), device=start.device)
    atoms = [atom.to(start).expand_as(start) for atom in cumulative.atoms]
    jumps = torch.stack(atoms, 1) if atoms else None
    start = start if (guess := cumulative.guess(probability)) is None else guess
    value, last = torch.where((low < start) & (start < high), start, (low + high) / 2), high - low
    low, high = low.nextafter(low - math.inf), high.nextafter(high + math.inf)
    whole = torch.as_tensor(cumulative.is_whole, device=start.device)
    has_whole = bool(whole.any())
    value = _at_whole(value, low, high).where(whole, value) if has_whole else value
    found = torch.empty_like(value)
    for _ in range(ROUNDS):
        through, mass, density = cumulative.at(value, EVERY if len(rows) == len(found) else rows)
        excess = (through - probability).clamp(max=0) + (through - mass - probability).clamp(min=0)
        is_short = excess < 0
        low, high = torch.where(is_short, value, low), torch.where(is_short, high, value)
        step = -excess / (density + mass * whole if has_whole else density)
        newton = value + step
        is_safe = (low < newton) & (newton < high) & (2 * step.abs() < last)
        target = torch.where(is_safe, newton, (low + high) / 2)
        target = _at_whole(target, low, high).where(whole, target) if has_whole else target
        if jumps is not None:
            passed = (jumps - value[:, None]) / (target - value)[:, None]
            share, first = passed.where(passed > 0, math.inf).min(1)
            jump = jumps.gather(1, first[:, None])[:, 0]
            target = torch.where(((share <= 1) | ~is_safe) & (low < jump) & (jump < high), jump, target)
        is_there = ~(excess.abs() >= TOLERANCE * tail)
        is_near = (target == newton) & (step.abs() < LAST_STEP * std) & (excess.abs() < 10 * LAST_STEP * tail)
        found[rows] = torch.where(is_there, value, target)
        going = (~(is_there | is_near) & (low < target) & (target < high)).nonzero()[:, 0]
        if not len(going):
            break
        last, jumps = (target - value).abs(), None if jumps is None else jumps[going]
        whole = of_rows(whole, going)
        rows, value, low, high, last, std = (x[going] for x in (rows, target, low, high, last, std))
    return found


def _at_whole(value: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The nearest whole number that lies strictly between the two, where there is one."""
    first, last = low.floor() + 1, high.ceil() - 1
    return torch.where(first <= last, value.round().clamp(first, last) + 0.0, value)

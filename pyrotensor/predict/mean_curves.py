"""A likelihood's mean as a function of its one predictor, in a table for each value of its parameters."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops import compiled, threads

STEP, REACH = 1 / 32, 12.0  # of the predictor, between the tables' points and on each side of 0
POINTS = int(2 * REACH / STEP) + 1
CUBIC = [[0, 6, 0, 0], [-2, -3, 6, -1], [3, -6, 3, 0], [-1, 3, -3, 1]]  # six times, through four points
SLOPES, FINER = 16, 8  # of the lines that bound the curves, and how many times as finely those are read


class MeanCurves:
    """`mean` takes the predictor, (count, `POINTS`), to the means under each of the `count` values."""

    def __init__(self, mean: Callable[[Tensor], Tensor], count: int, like: Tensor) -> None:
        self.points = torch.linspace(-REACH, REACH, POINTS, dtype=like.dtype, device=like.device)
        self.table = mean(self.points.expand(count, -1)).expand(count, -1)

    def at(self, f: Tensor) -> Tensor | None:
        """By cubics, in place of `f`, (rows, count). None if it lies beyond the tables."""
        if not f.is_cpu or not f.is_contiguous() or not max(f.amax(), -f.amin()) < REACH - STEP:
            return None
        values, cubics, loop = f.numpy(), self._cubics.numpy(), compiled.prediction_loops.interpolate
        parts = [slice(*span) for span in threads.spans(len(f), 4 * f.numel())]
        threads.each(lambda part: loop(values[part], cubics, STEP - REACH, 1 / STEP), parts)
        return f

    @property
    def level_off(self) -> bool:
        """Whether they rise, and are flat at the tables' upper end, as a probability is."""
        rises = self.table.diff()
        return bool((rises > -1e-12).all() and (rises[:, -1] <= 1e-5 * rises.amax(1)).all())

    def bound(self, expected: np.ndarray) -> np.ndarray:
        """What the average of curves that `level_off` cannot exceed, for a predictor so `expected`.

        Each curve lies below a line of any slope that touches it, and the average of those is a line too.
        """
        steepest = ((self.table[:, 1:] - self.table[:, :1]) / (self.points[1:] + REACH)).amax()
        slopes, rises = steepest * torch.linspace(0, 1, SLOPES).to(steepest) ** 2, self.table.diff()
        intercepts = torch.stack([(self.table - slope * self.points).amax(1).mean() for slope in slopes])
        intercepts += rises.diff().abs().max() / 4 + 1e3 * rises[:, -1].max()  # between and beyond the points
        ends = torch.linspace(-REACH, REACH, FINER * (POINTS - 1) + 1).to(slopes) + STEP / FINER
        least = (intercepts[:, None] + slopes[:, None] * ends).amin(0).cpu().numpy()
        return least.take(((expected + REACH) * (FINER / STEP)).astype(np.intp), mode="clip")

    @cached_property
    def _cubics(self) -> Tensor:
        return (self.table.mT.unfold(0, 4, 1) @ self.table.new_tensor(CUBIC).mT / 6).contiguous()

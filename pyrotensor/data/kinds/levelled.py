"""Variables that take a few values: yes or no, ordered answers, and categories."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
import torch
from torch import Tensor

from pyrotensor.data.kinds.kind import Kind
from pyrotensor.data.kinds.measured import Measured

MOST_NUMBERS = 12  # distinct ones, beyond which they are no levels
UNSEEN = 0.5  # what each level is counted beforehand


@dataclass(frozen=True)
class Levelled(Kind):
    """A standard normal x is cut into one interval for each of `levels`, in proportion to their `counts`.

    Unless its `words` are `ordered`, the `levels` come in whichever order makes like categories neighbours.
    """

    levels: tuple[float, ...]
    counts: tuple[float, ...] = ()
    ordered: bool = True

    @classmethod
    def of_words(cls, words: Sequence[str], ordered: bool) -> "Levelled":
        return cls(tuple(map(float, range(len(words)))), words=tuple(words), ordered=ordered)

    @property
    def ends(self) -> tuple[float, float]:
        return min(self.levels), max(self.levels)

    @property
    def atoms(self) -> Sequence[float]:
        return () if self.is_discrete else self.levels

    @property
    def is_discrete(self) -> bool:
        return not any(level % 1 for level in self.levels)

    @property
    def listed(self) -> dict[float, float | str]:
        levels = sorted(self.levels)
        return dict(zip(levels, self.words or [x if x % 1 else int(x) for x in levels], strict=True))

    @property
    def rises(self) -> bool:
        return self.levels == tuple(sorted(self.levels))

    def nearest(self, values: Tensor) -> Tensor:
        return values.new_tensor(self.levels)[self._places(values)]

    def value(self, hidden: Tensor) -> Tensor:
        places = torch.bucketize(hidden.contiguous(), hidden.new_tensor(self._edges[1:-1]))
        return hidden.new_tensor(self.levels)[places]

    def interval(self, values: Tensor) -> tuple[Tensor, Tensor]:
        edges, places = values.new_tensor(self._edges), self._places(values)
        return edges[places], edges[places + 1]

    def point(self, values: Tensor) -> Tensor:
        means = -np.diff(np.exp(-(self._edges**2) / 2)) / math.sqrt(math.tau) / self._shares
        return values.new_tensor(means)[self._places(values)]

    def moments(self, loc: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        steps, first = np.array(self.levels) - self.levels[0], torch.zeros_like(loc + scale)
        second = first
        for cut, rise, square in zip(self._edges[1:-1], np.diff(steps), np.diff(steps**2), strict=True):
            above = torch.special.ndtr((loc - cut) / scale)
            first, second = first + rise * above, second + square * above
        return (self.levels[0] + first).clamp(*self.ends), (second - first**2).clamp(min=0)

    def counted(self, values: Tensor) -> "Levelled":
        counts = self._places(values).bincount(minlength=len(self.levels))
        return replace(self, counts=tuple(map(float, counts.tolist())))

    def widened(self, values: Tensor) -> Kind:
        new, counts = values[~self.allows(values)].unique(return_counts=True)
        tally = dict(zip(self.levels, self.counts or [0.0] * len(self.levels), strict=True))
        tally |= dict(zip(new.tolist(), map(float, counts.tolist()), strict=True))
        levels = tuple(sorted(tally) if self.ordered else tally)
        if len(new) and len(levels) > MOST_NUMBERS and not self.words:
            return Measured(0.0, is_whole=True).widened(values.new_tensor(levels))
        return replace(self, levels=levels, counts=tuple(tally[level] for level in levels))

    def __str__(self) -> str:
        what = {1: "constant", 2: "yes/no"}.get(len(self.levels), "ordered" if self.ordered else "unordered")
        return f"{what} ({', '.join(map(str, self.listed.values()))})"

    @cached_property
    def _shares(self) -> np.ndarray:
        counts = np.array(self.counts or [0.0] * len(self.levels)) + UNSEEN
        return counts / counts.sum()

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.r_[-math.inf, scipy.special.ndtri(self._shares.cumsum()[:-1]), math.inf]

    def _places(self, values: Tensor) -> Tensor:
        """That of each value's nearest level."""
        rising, order = values.new_tensor(self.levels).sort()
        return order[torch.bucketize(values.contiguous(), (rising[1:] + rising[:-1]) / 2)]

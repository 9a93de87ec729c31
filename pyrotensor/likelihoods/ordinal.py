"""Ordered answers, such as stars."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyro
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.answers import in_levels, known_levels
from pyrotensor.data.entries import Entries
from pyrotensor.data.frames.levels import MOST_LEVELS, Levels, are_words, require_levels, values_of
from pyrotensor.data.kinds.kind import Kind
from pyrotensor.data.kinds.levelled import Levelled
from pyrotensor.data.units import Units
from pyrotensor.distributions.ordered import OrderedProbit, SortedNormal
from pyrotensor.engine.latents.belief import Known
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.base import Likelihood

CUTS = "cuts"
CUT_STD = 3.0  # in standard deviations of the noise


@dataclass(frozen=True)
class Ordinal(Likelihood):
    """P(y is above the k-th level) = Phi(f - cut[k]), with cut points that are learned.

    `levels` are rising numbers, or words from the lowest to the highest. With None, they are the column's
    ordered categories, or else its distinct values. A word's value is its position, from 0.
    """

    levels: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.levels is not None:
            require_levels(self.levels)

    def distribution(self, predictor: Tensor, data: Entries | None = None) -> Any:
        if (known := self.levels if data is None else data.units.levels) is None:
            raise DataError("outside a fit, Ordinal needs its levels, as in Ordinal(levels=[1, 2, 3])")
        levels = predictor.new_tensor(values_of(known))
        cuts = pyro.sample(CUTS, SortedNormal(levels.new_full((len(levels) - 1,), CUT_STD)))
        return OrderedProbit(predictor, cuts, levels)

    @property
    def offset_std(self) -> float:
        """The cut points can take any level."""
        return 1.0

    def prepare(self, data: Observations) -> Observations:
        return in_levels(data, self._levels_of(data)) if are_words(self.levels) else data

    def units_of(self, data: Observations, centre: bool) -> Units:
        return Units(levels=self._levels_of(data))

    def kinds(self, values: Tensor, words: Sequence[str]) -> Sequence[Kind]:
        """Its cut points are then those that give each level its share."""
        if type(self) is not Ordinal:
            return []
        if are_words(self.levels) and not set(words) <= set(self.levels or ()):
            raise DataError(f"the levels of {self!r} must include all of {list(words)}")
        if words:
            order = [float(words.index(word)) for word in self.levels or words if word in words]
            return [replace(Levelled.of_words(words, ordered=True), levels=tuple(order))]
        levels = values_of(self.levels or values.unique().tolist() or [0])
        if len(levels) > MOST_LEVELS:
            raise DataError(
                f"Ordinal needs at most {MOST_LEVELS} levels, and its variable has {len(levels):,}"
            )
        return [Levelled(tuple(levels), is_given=self.levels is not None)]

    def describe(self, beliefs: Known, data: Entries) -> list[str]:
        return [f"cut points: {', '.join(f'{cut:.3g}' for cut in beliefs[CUTS].typical)}"]

    def _levels_of(self, data: Observations) -> Levels:
        if self.levels is not None:
            return tuple(self.levels)
        if (levels := known_levels(data)) is None or not 2 <= len(levels) <= MOST_LEVELS:
            needs = f"Ordinal needs from 2 to {MOST_LEVELS} levels, and column {data._value_name!r} has"
            if levels and len(levels) < 2:
                raise DataError(f"{needs} only one value: list them, as in Ordinal(levels=[1, 2, 3])")
            raise DataError(f"{needs} more")
        return levels if are_words(levels) else tuple(sorted(levels))

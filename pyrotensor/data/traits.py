"""What a table's values and labels are like, as far as that says which models are worth trying."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

from pyrotensor.data.frames.levels import are_words
from pyrotensor.data.kinds.differences import variation_of
from pyrotensor.data.kinds.reading import TOPS
from pyrotensor.data.observations import Observations
from pyrotensor.data.side.bends import bends_of

MOST = 2**18  # entries that are looked at, where a sample will do
MOST_LEVELS, FEWEST_OF_A_LEVEL = 12, 5  # a rarer level suggests that there are others, not yet seen
MANY_ZEROS, MANY_TIES = 0.1, 1 / 3
SMALL_COUNT = 5
FEWEST_OF_A_LABEL = 8  # entries, which show a spread


class Traits:
    def __init__(self, data: Observations) -> None:
        self.data, self.values = data, data.values.cpu().numpy()
        self.tally = pd.Series(self.values).value_counts()

    @property
    def is_events(self) -> bool:
        return bool(self.data._zeros)

    @property
    def variables(self) -> Hashable | None:
        """The mode whose labels differ in kind, range or unit. None where all values are of one."""
        return found.mode if (found := variation_of(self.data)) else None

    @property
    def is_yes_no(self) -> bool:
        return (
            set(self.tally.index) in ({0, 1}, {-1, 1})
            and self.data.exposures is None
            and not self.data._log_of
        )

    @property
    def is_words(self) -> bool:
        return are_words(self.data._levels)

    @property
    def is_levels(self) -> bool:
        are_few = 1 < len(self.tally) <= MOST_LEVELS and not self.data._log_of  # whose totals have no top
        return are_few and bool(self.tally.min() >= FEWEST_OF_A_LEVEL)

    @property
    def is_counts(self) -> bool:
        are_whole = self.values.min() >= 0 and not (self.tally.index % 1).any() and len(self.tally) > 1
        return bool(are_whole) and self.variables is None

    @property
    def are_amounts(self) -> bool:
        """Whether it would change little to write the values with more decimals, or with fewer."""
        is_small_count = (self.values % 1 == 0) & (abs(self.values) < SMALL_COUNT)
        return bool(is_small_count.mean() < MANY_ZEROS) and not (self.is_levels or self.data._kinds)

    @property
    def lacks_its_zeros(self) -> bool:
        """Whether counts pile up at 1 and stop there, as when a table lists only the cells that have some."""
        return self.is_counts and bool(self.tally.index[0] == self.values.min() == 1)

    @property
    def is_successes(self) -> bool:
        """Whether the exposures could be trials."""
        trials = self.data.exposures
        return trials is not None and bool(((trials % 1 == 0) & (self.data.values <= trials)).all())

    @property
    def has_many_zeros(self) -> bool:
        """The noes of a survey are no such zeros."""
        return bool(MANY_ZEROS <= self.tally.get(0.0, 0) / len(self.values) < 1) and self.variables is None

    @property
    def has_many_ties(self) -> bool:
        return bool(self.tally.iloc[0] > MANY_TIES * len(self.values))

    @property
    def top(self) -> float | None:
        """1 or 100, if the values stop there and come near both ends, as shares and percentages do."""
        low, high = np.quantile(self.values[:MOST], [0.01, 0.99])
        top = next((top for top in TOPS if self.values.max() <= top), 0.0)
        is_filled = self.values.min() >= 0 and low < top / 4 and high > 0.9 * top
        return top if is_filled and len(self.tally) > MOST_LEVELS else None

    @cached_property
    def is_skewed(self) -> bool:
        """Whether the values but the zeros are positive, and more symmetric in their logs."""
        some = self.values[self.values != 0][:MOST]
        return len(self.tally) > 3 and bool(
            some.min() > 0 and abs(scipy.stats.skew(np.log(some))) < scipy.stats.skew(some) - 0.5
        )

    @cached_property
    def spreads(self) -> pd.Series:
        """For each mode whose labels have enough entries, the ratio of their high stds to their low ones."""
        ratios = {}
        for mode, each in self._by_label.items():
            if len(each) > 1 and (each["size"] >= FEWEST_OF_A_LABEL).all() and (each["std"] > 0).all():
                ratios[mode] = each["std"].quantile(0.95) / each["std"].quantile(0.05)
        return pd.Series(ratios, dtype=float).sort_values(ascending=False)

    @property
    def is_uneven(self) -> bool:
        """Whether some labels have far more entries than others, beyond what chance would give."""
        sizes = (each["size"] for each in self._by_label.values())
        return any(size.var() - size.mean() > (size.mean() / 2) ** 2 for size in sizes)

    def can_bend(self, count: int) -> bool:
        """Whether a feature has values between its extremes, as a year has and a flag has not."""
        return any(bends_of(features.variables, count) for features in self.data._features.values())

    @property
    def coordinates(self) -> list[Hashable]:
        """The modes whose labels are numbers or dates, and whose neighbours have like values.

        A steady rise is not enough, since identifiers that were given out by popularity have one too.
        """
        found = []
        for mode, each in self._by_label.items():
            labels = self.data.labels[mode][each.index].infer_objects()
            if labels.dtype.kind in "iufMm" and len(each) >= FEWEST_OF_A_LABEL:
                ranks = each["mean"].rank().to_numpy()[labels.argsort()]
                least = max(0.3, 2 * len(ranks) ** -0.5)
                if _likeness(ranks, 0) > least and _likeness(ranks, 1) >= least / 2:
                    found.append(mode)
        return found

    @cached_property
    def _by_label(self) -> dict[Hashable, pd.DataFrame]:
        values = pd.Series(self.values)
        return {
            mode: values.groupby(index.cpu().numpy()).agg(["size", "mean", "std"])
            for mode, index in self.data.index.items()
        }


def _likeness(ranks: np.ndarray, degree: int) -> float:
    """The correlation of neighbours, about a trend of that `degree`. It is 1 if that leaves nothing."""
    places = np.arange(len(ranks))
    left = (ranks - np.polynomial.Polynomial.fit(places, ranks, degree)(places)).round(6)
    return float(left[1:] @ left[:-1] / (left @ left)) if left.any() else float(ranks.std() > 0)

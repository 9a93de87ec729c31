"""How well a fit predicts cells that it has not seen."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pyrotensor.evaluation.scores import LEVEL, Outcomes

CHECKED = 1000  # entries, which measure a coverage to 0.01
LEAST_COVERAGE = 0.85
SURE = 3.0  # standard errors


class Check(NamedTuple):
    """In the user's units, from so many `cells`. `unsure` is the standard error of the two errors' gap."""

    cells: float = 0.0
    rmse: float = math.nan
    nll: float = math.nan
    coverage: float = math.nan
    biases_rmse: float = math.nan
    unsure: float = math.nan
    is_rough: bool = False
    is_running: bool = False  # the figures follow a stream, but for the biases', which are the whole fit's
    together: float = 0.0  # the standard error of the coverage, where cells were held out in groups

    @classmethod
    def of(cls, by_cell: np.ndarray) -> "Check":
        """From the `sums_by_cell` of some outcomes."""
        counts, *sums = by_cell
        ours, theirs, nll, coverage = (float(each.sum() / counts.sum()) for each in sums)
        gap = float(np.linalg.norm(sums[0] - sums[1] - counts * (ours - theirs)) / counts.sum())
        unsure = gap / (ours**0.5 + theirs**0.5 or 1)
        return cls(len(counts), ours**0.5, nll, coverage, theirs**0.5, unsure)

    @property
    def chance(self) -> float:
        """The standard error of the coverage."""
        return max(math.sqrt(LEVEL * (1 - LEVEL) / max(self.cells, 1)), self.together)

    @property
    def is_too_sure(self) -> bool:
        return not self.is_rough and self.coverage < min(LEAST_COVERAGE, LEVEL - SURE * self.chance)

    @property
    def loses_to_biases(self) -> bool:
        return not self.is_rough and self.rmse - SURE * self.unsure > self.biases_rmse > 0

    @property
    def beats_biases(self) -> bool:
        return self.rmse < self.biases_rmse - SURE * self.unsure

    @property
    def is_doubted(self) -> bool:
        return self.is_too_sure or self.loses_to_biases

    @property
    def may_be_doubted(self) -> bool:
        """A rough estimate often overstates the error, but seldom understates the coverage."""
        return self.is_doubted or self._replace(is_rough=False).is_too_sure

    def is_surely_below(self, nll: float) -> bool:
        """By a standard error. Between two fits, one cell's log density scatters by about a nat."""
        return self.nll + max(self.cells, 1) ** -0.5 < nll

    def after(self, batch: Mapping[str, float]) -> "Check":
        """With a stream's next batch, as it was predicted before it was taken in. The past fades."""
        cells = min(self.cells * (not self.is_rough) + batch["size"], CHECKED)

        def running(old: float, new: float) -> float:
            return new if math.isnan(old) else old + min(batch["size"] / cells, 1) * (new - old)

        rmse = math.sqrt(running(self.rmse**2, batch.get("rmse", math.nan) ** 2))
        coverage = running(self.coverage, batch.get("coverage", math.nan))
        nll = running(self.nll, batch["nll"])
        return Check(cells, rmse, nll, coverage, self.biases_rmse, rmse / cells**0.5, is_running=True)


def sums_by_cell(outcomes: Outcomes, biases: np.ndarray | float, cells: np.ndarray) -> np.ndarray:
    """Each cell's weight, its squared errors, those of the `biases`, its nll and its coverage."""
    ours, theirs = outcomes.value - outcomes.mean, outcomes.value - biases
    terms = 1.0, ours**2, theirs**2, -outcomes.log_prob, outcomes.inside()
    return np.stack([np.bincount(cells, outcomes.weight * term) for term in terms])

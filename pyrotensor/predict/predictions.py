"""What a posterior says about some rows, in the user's units. Each kind supplies their predictive."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.data import Observations
from pyrotensor.data.frames.levels import MOST_LEVELS
from pyrotensor.distributions.ranges import Ranges, levels_in
from pyrotensor.errors import DataError
from pyrotensor.evaluation.scores import Outcomes, auc, errors
from pyrotensor.likelihoods.predictive import Predictive
from pyrotensor.predict.fitted import Fitted

COLUMNS = pd.Index(["mean", "std", "lower", "upper", "mean_std"])


class Predictions:
    """For at least one of the `rows`, whose values can be anything in the `support`."""

    fitted: Fitted
    rows: Observations
    support: Any
    floor = -np.inf  # at which the means, the intervals and the draws are cut off

    @property
    def at_once(self) -> int:
        """For how many rows memory holds the predictive distributions."""
        return len(self.rows)

    def chunks(self, size: int | None = None) -> Iterator[tuple[slice, Predictive]]:
        """The rows' predictive distributions, for `size` rows at a time, or else for `at_once`."""
        raise NotImplementedError

    def values(self) -> Tensor:
        """The rows' own, as they are predicted: a no is 0, and none is past a limit. It refuses any other."""
        raise NotImplementedError

    def draws(self, count: int, noisy: bool, seed: int) -> np.ndarray:
        """Joint draws, (count, rows), of the values if they are `noisy`, and otherwise of their means."""
        raise NotImplementedError

    def joint(self, count: int, noisy: bool, seed: int) -> np.ndarray:
        """The same, with any correlation between the rows that the data have shown and the model lacks.

        They are for sums, and ignore the `floor`, which would lift a sum above that of the means.
        """
        return self.draws(count, noisy, seed)

    def upper(self, reach: float) -> np.ndarray:
        """The upper end of each mean's interval, as it would be `reach` standard deviations of a Gaussian."""
        raise NotImplementedError

    def by_chain(self) -> np.ndarray:
        """Each row's mean under each of a sampler's stored draws, (chains, draws, rows)."""
        raise NotImplementedError

    def model(self, is_observed: bool) -> Tensor:
        """As Pyro's statements: the latents' priors, and the site `y`, whose value it returns."""
        raise NotImplementedError

    def guide(self) -> None:
        """The same latents, from the posterior."""
        raise NotImplementedError

    @property
    def is_yes_no(self) -> bool:
        return self.support is constraints.boolean

    def table(self, level: float) -> pd.DataFrame:
        """The frame that `predict` returns."""
        table = np.empty((len(COLUMNS), len(self.rows)))
        for chunk, p in self.chunks():
            bounds = p.quantile((1 - level) / 2), p.quantile((1 + level) / 2)
            table[:, chunk] = torch.stack([p.mean, p.variance.sqrt(), *bounds, p.mean_variance.sqrt()]).cpu()
        return pd.DataFrame(table.T, self.rows._rows, COLUMNS.copy(), copy=False)

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean, and the std of that mean."""
        mean, std = np.empty((2, len(self.rows)))
        for chunk, predictive in self.chunks():
            mean[chunk], std[chunk] = predictive.mean.cpu(), predictive.mean_variance.sqrt().cpu()
        return mean, std

    def probabilities(self) -> pd.DataFrame:
        levels, named = levels_in(self.support), self.fitted.units.levels
        if isinstance(self.support, Ranges) and self.fitted.units.by is not None:
            if not self.support.listed:
                raise DataError(
                    f"probabilities needs the rows of one {self.fitted.units.by} at a time, and one that has "
                    "a few levels; for the others, use predict or sample"
                )
            named = tuple(self.support.listed.values())
        if levels is None or len(levels) > MOST_LEVELS + 1:
            raise DataError(
                f"probabilities needs a likelihood with at most {MOST_LEVELS} levels, such as Ordinal or a "
                f"Binomial of few trials, and {self.fitted.model.likelihood!r} has more here; "
                "use predict or sample"
            )
        table = np.empty((len(self.rows), len(levels)))
        for chunk, predictive in self.chunks() if len(self.rows) else ():
            if self.is_yes_no:
                table[chunk] = torch.stack([1 - predictive.mean, predictive.mean], 1).cpu()
                continue
            each = [predictive.log_prob(torch.full_like(predictive.mean, level)) for level in levels]
            table[chunk] = torch.stack(each, 1).softmax(1).cpu()
        columns = named if named and len(named) == len(levels) else levels
        return pd.DataFrame(table, self.rows._rows, pd.Index(columns, name=self.fitted.value))

    def outcomes(self) -> Outcomes:
        values = self.values()
        weights = self.rows._weights_or_ones().to(values)
        return Outcomes.joined([Outcomes.of(p, values[chunk], weights[chunk]) for chunk, p in self.chunks()])

    def scores(self) -> dict[str, float]:
        return self.outcomes().scores(self.is_yes_no)

    def error(self) -> dict[str, float]:
        """The AUC for yes/no values, and otherwise the RMSE. Neither needs more than the means."""
        values, mean = self.values().cpu().numpy(), self.means()[0]
        weights = self.rows._weights_or_ones().cpu().numpy()
        if self.is_yes_no:
            return {"auc": auc(mean, values == 1, weights)}
        return {"rmse": errors(values, mean, weights)["rmse"]}


def check_level(level: float) -> float:
    if not isinstance(level, float) or not 0 < level < 1:
        raise DataError(f"level is a probability between 0 and 1, not {level!r}")
    return level

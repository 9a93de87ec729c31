"""What a fit says about some rows, in the user's units."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.frames.labels import factorize
from pyrotensor.data.frames.levels import MOST_LEVELS
from pyrotensor.distributions.stacked import moments_of
from pyrotensor.engine.latents.belief import typical_values
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.predictive import OTHER_NODES, Predictive, levels_in
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.predict.query import Query
from pyrotensor.posterior.predict.scores import auc, scores

COLUMNS = ["mean", "std", "lower", "upper", "mean_std"]
_COLUMNS = pd.Index(COLUMNS)
_CHUNK = 2**13  # rows whose predictive distributions are held at once


class Predictions:
    """For at least one row."""

    def __init__(self, fitted: Fitted, data: Observations, warn: bool = True) -> None:
        self.fitted, self.likelihood = fitted, fitted.model.likelihood
        self.query = Query(fitted, data, warn)
        self.rows = self.query.rows
        self.offset, self.scale = (
            np.asarray(torch.as_tensor(part, dtype=torch.float64).cpu())
            for part in self.likelihood._outer(fitted.units).of(self.rows)
        )

    def table(self, level: float, values: Tensor | None = None) -> tuple[pd.DataFrame, np.ndarray]:
        """The frame that `predict` returns, and the log density of the encoded `values`."""
        table, log_prob = np.empty((len(COLUMNS), len(self.rows))), np.zeros(len(self.rows))
        for chunk, p in self._predictives():
            bounds = p.quantile((1 - level) / 2), p.quantile((1 + level) / 2)
            table[:, chunk] = torch.stack([p.mean, p.variance.sqrt(), *bounds, p.mean_variance.sqrt()]).cpu()
            if values is not None:
                log_prob[chunk] = p.log_prob(values[chunk]).cpu()
        table *= self.scale
        table[[0, 2, 3]] += self.offset
        return pd.DataFrame(table.T, self.rows._rows, _COLUMNS.copy(), copy=False), log_prob - np.log(
            self.scale
        )

    def ranked(self) -> np.ndarray:
        """Each row's mean and std, its value's log density, and the two `ranks` of that value, (5, rows)."""
        table, values = np.empty((5, len(self.rows))), self.encoded()[0]
        for chunk, p in self._predictives():
            parts = p.mean, p.variance.sqrt(), p.log_prob(values[chunk]), *p.ranks(values[chunk])
            table[:, chunk] = torch.stack(parts).cpu()
        table[0], table[1], table[2] = (
            self.offset + self.scale * table[0],
            self.scale * table[1],
            table[2] - np.log(self.scale),
        )
        return table

    def scores(self) -> dict[str, float]:
        return scores(*self._scored())

    def scores_by(self, groups: pd.Series) -> pd.DataFrame:
        (table, *columns, yes_no), (codes, names) = self._scored(), factorize(groups)
        each = (np.asarray(own) for _, own in sorted(pd.Series(codes).groupby(codes).indices.items()))
        found = [scores(table.iloc[own], *(column[own] for column in columns), yes_no) for own in each]  # type: ignore[call-arg]
        return pd.DataFrame(found, names.rename(groups.name))

    def _scored(self) -> Any:
        """The arguments of `scores`."""
        encoded, yes_no = self.encoded()
        predictions, log_prob = self.table(0.9, encoded)
        return predictions, self.values(self.rows).cpu().numpy(), log_prob, self.weights, yes_no

    def error(self) -> tuple[str, float]:
        """The AUC for yes/no values, and otherwise the RMSE. Neither needs the intervals."""
        values, mean = self.values(self.rows).cpu().numpy(), self.means()[0]
        if self.encoded()[1]:
            return "auc", auc(mean, values == 1, self.weights)
        return "rmse", float(np.sqrt(np.average((values - mean) ** 2, weights=self.weights)))

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.rows)) if self.rows._weights is None else self.rows._weights.cpu().numpy()

    def values(self, data: Observations) -> Tensor:
        """As they are predicted: in the user's units, with a no as 0, and nothing past a limit."""
        values = self.likelihood._read(data)
        return (
            values.clamp(min=0) if self.query.support is torch.distributions.constraints.boolean else values
        )

    def probabilities(self) -> pd.DataFrame:
        levels, named = levels_in(self.query.support), self.fitted.units.levels
        if levels is None or len(levels) > MOST_LEVELS + 1:
            raise DataError(
                f"probabilities needs a likelihood with at most {MOST_LEVELS} levels, such as Ordinal "
                f"or a Binomial of few trials, and {self.likelihood!r} has more here; use predict or sample"
            )
        table = np.empty((len(self.rows), len(levels)))
        for chunk, predictive in self._predictives():
            each = [predictive.log_prob(torch.full_like(predictive.mean, level)) for level in levels]
            table[chunk] = torch.stack(each, 1).softmax(1).cpu()
        columns = named if named and len(named) == len(levels) else levels
        return pd.DataFrame(table, self.rows._rows, pd.Index(columns, name=self.fitted.value))

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean, and the std of that mean."""
        mean, std = np.empty((2, len(self.rows)))
        for chunk, predictive in self._predictives():
            mean[chunk], std[chunk] = predictive.mean.cpu(), predictive.mean_variance.sqrt().cpu()
        return self.offset + self.scale * mean, self.scale * std

    def upper(self, reach: float) -> np.ndarray:
        """The highest mean that a predictor `reach` standard deviations from its own would give."""
        (mean, variance), *others = self._moments
        parameters = typical_values(self.query.beliefs, self.query.parameters)
        predictors = (
            [mean + side * variance.sqrt(), *(other_mean for other_mean, _ in others)]
            for side in (-reach, reach)
        )
        with Isolated(0, self.fitted.device):
            low, high = (
                moments_of(self.likelihood._given(each, parameters, self.rows))[0] for each in predictors
            )
        return self.offset + self.scale * torch.maximum(low, high).cpu().numpy()

    def draws(self, count: int, noisy: bool, seed: int) -> np.ndarray:
        result = np.empty((count, len(self.rows)))
        with Isolated(seed, self.fitted.device):
            for k, given in enumerate(self._drawn(count)):
                result[k] = (given.sample() if noisy else moments_of(given)[0]).cpu().numpy()
        return self.offset + self.scale * result

    def under_draws(self, count: int, valued: bool, seed: int) -> list[np.ndarray]:
        """Each row's mean, a new value, and if `valued` the log likelihood of its own: each (draws, rows)."""
        values = [self.encoded()[0]] if valued else []
        with Isolated(seed, self.fitted.device):
            each = [
                torch.stack(
                    torch.broadcast_tensors(moments_of(own)[0], own.sample(), *map(own.log_prob, values))
                )
                for own in self._drawn(count)
            ]
        return self._in_units(torch.stack(each, 1))

    def _in_units(self, tables: Tensor) -> list[np.ndarray]:
        mean, new, *logs = tables.cpu().numpy()
        return [
            self.offset + self.scale * mean,
            self.offset + self.scale * new,
            *(own - np.log(self.scale) for own in logs),
        ]

    def _drawn(self, count: int) -> Iterator[Any]:
        """The rows' distribution under each of so many joint draws from the posterior."""
        for start in range(0, count, at_once := self.query.draws.at_once()):
            predictors, latents = self.query.draws.joint(self.query.predictors, min(at_once, count - start))
            for k in range(len(predictors[0])):
                parameters = {name: latents[name][k] for name in self.query.parameters}
                yield self.likelihood._given(
                    [predictor[k] for predictor in predictors], parameters, self.rows
                )

    def encoded(self) -> tuple[Tensor, bool]:
        """The rows' values as the likelihood takes them, and whether they are yes or no."""
        support = self.query.support
        yes_no = support is torch.distributions.constraints.boolean
        return self.likelihood._encode(self.rows, self.fitted.units, support), yes_no

    @cached_property
    def _moments(self) -> list[tuple[Tensor, ...]]:
        with nullcontext() if self.query.formula else Isolated(0, self.fitted.device):
            return self.query.moments()

    def _predictives(self) -> Iterator[tuple[slice, Predictive]]:
        size = _CHUNK // OTHER_NODES ** (len(self._moments) > 1) if len(self.rows) else 0
        for positions in torch.arange(len(self.rows)).split(size) if size else ():
            chunk = slice(int(positions[0]), int(positions[-1]) + 1)
            first, *others = ((mean[chunk], variance[chunk]) for mean, variance in self._moments)
            beliefs = {name: self.query.beliefs[name] for name in self.query.parameters}
            rows = self.rows if len(positions) == len(self.rows) else self.rows._take(positions)
            with Isolated(0, self.fitted.device):
                predictive = self.likelihood._predictive(*first, beliefs, rows, others)
            yield chunk, predictive


def check_level(level: float) -> float:
    if not isinstance(level, float) or not 0 < level < 1:
        raise DataError(f"level is a probability between 0 and 1, not {level!r}")
    return level

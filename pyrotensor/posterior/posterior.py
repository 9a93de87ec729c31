"""The posterior that every method returns."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data import Observations, columns
from pyrotensor.data.observations import from_columns
from pyrotensor.errors import DataError, require_count, unknown
from pyrotensor.likelihoods.predictive import Predictive
from pyrotensor.models import Decomposition
from pyrotensor.models.base import Moments
from pyrotensor.posterior import storage
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.fold_in import fold_in
from pyrotensor.posterior.history import History
from pyrotensor.posterior.isolation import isolated
from pyrotensor.posterior.learner import Learner
from pyrotensor.posterior.query import Query
from pyrotensor.posterior.scores import scores
from pyrotensor.poutine.beliefs import Beliefs
from pyrotensor.priors.base import bias_site, factor_site

MAX_DENSE = 10**7  # cells
_COLUMNS = ["mean", "std", "lower", "upper", "mean_std"]
_CHUNK = 2**13  # rows whose predictive distributions are held at once
Rows: TypeAlias = pd.DataFrame | Observations


class Summary(NamedTuple):
    mean: Any
    std: Any


class Selection(NamedTuple):
    """Under spike-and-slab: each number's `probability` of not being 0, and whether that is at least 1/2."""

    mean: Any
    std: Any
    probability: Any
    selected: Any


class Posterior:
    """The result of `pt.fit` or `pt.load`. `rows` is a frame with the training columns, or `Observations`."""

    def __init__(self, fitted: Fitted, history: History) -> None:
        self._source: Fitted | Learner = fitted
        self._history = history

    @property
    def model(self) -> Decomposition:
        return self._last.model

    @property
    def method(self) -> str:
        """The name of the method that made the fit."""
        return self._history.method

    @property
    def history(self) -> pd.DataFrame:
        """A row for each sweep or step of the fit, and for each batch of its updates."""
        return self._history.frame

    @property
    def converged(self) -> bool:
        """Whether the fit met its method's stopping rule."""
        return self._history.converged

    @property
    def beliefs(self) -> Beliefs:
        """Each latent site's distribution, on the scale of the standardised values."""
        beliefs = Beliefs()
        beliefs._state.beliefs = dict(self._fitted.beliefs)
        return beliefs

    def predict(self, rows: Rows, level: float = 0.9) -> pd.DataFrame:
        """A frame on the rows' index, in the user's units.

        `mean` is the expected value, or the probability of a yes. `std`, and the central interval of
        `level` from `lower` to `upper`, describe a new observation. `mean_std` is the uncertainty of
        the mean itself.
        """
        return self._predict(self._observations(rows), level)[0]

    def score(self, rows: Rows) -> dict[str, float]:
        """`rmse`, `mae`, `nll` for one row, the `coverage` of 90% intervals, and `auc` for yes/no data."""
        data, units = self._with_values(rows)._to(self._fitted.device), self._fitted.units
        with isolated(0, self._fitted.device):
            support = self.model.likelihood.distribution(data.values[:1].mul(0)).support
        encoded = self.model.likelihood._encode(data, units, support)
        predictions, log_prob = self._predict(data, 0.9, encoded)
        yes_no = support is torch.distributions.constraints.boolean
        values = encoded if yes_no else data.values
        return scores(predictions, values.cpu().numpy(), log_prob - math.log(units.scale), yes_no)

    def sample(self, rows: Rows, draws: int, of: str = "observation", seed: int = 0) -> np.ndarray:
        """Joint draws, (draws, rows). `of="mean"` leaves the noise out."""
        if of not in ("observation", "mean"):
            raise unknown("kind of draw", of, ("observation", "mean"))
        data, units = self._observations(rows), self._fitted.units
        result = np.empty((require_count("draws", draws), len(data)))
        if not len(data):
            return result
        with isolated(seed, self._fitted.device):
            query = Query(self._fitted, data)
            for start in range(0, draws, query.draws_at_once()):
                predictors, latents = query.draw(min(query.draws_at_once(), draws - start))
                own = latents.keys() - query.latent.keys()  # the likelihood's
                for k, predictor in enumerate(predictors):
                    given = self.model.likelihood._given(predictor, {name: latents[name][k] for name in own})
                    result[start + k] = (given.mean if of == "mean" else given.sample()).cpu().numpy()
        return units.offset + units.scale * result

    def to_dense(self) -> Summary:
        """The `mean` of every cell, and the `std` of that mean, with an axis for each mode."""
        labels = self._fitted.labels
        shape = tuple(map(len, labels.values()))
        if math.prod(shape) > MAX_DENSE:
            raise DataError(
                f"the tensor has {math.prod(shape):,} cells, and to_dense stops at {MAX_DENSE:,}; use predict"
            )
        cells = torch.unravel_index(torch.arange(math.prod(shape)), shape)
        values, rows = torch.zeros(len(cells[0]), dtype=torch.float64), pd.RangeIndex(len(cells[0]))
        data = Observations(
            tuple(labels), dict(zip(labels, cells, strict=True)), labels, values, None, "", None, rows
        )
        mean, std = np.empty((2, len(data)))
        for chunk, predictive in self._predictives(data):
            mean[chunk], std[chunk] = predictive.mean.cpu(), predictive.mean_variance.sqrt().cpu()
        units = self._fitted.units
        return Summary(units.offset + units.scale * mean.reshape(shape), units.scale * std.reshape(shape))

    def factor(self, mode: Hashable) -> Summary | Selection:
        """Frames with a row for each label. CP's columns have unit norm, and are sorted by `core()`."""
        labels = self._labels(mode)
        factors, _ = self._arranged()
        if mode not in factors:
            raise DataError(f"{self.model!r} has no factor for mode {mode!r}")
        return _summary(factors[mode], 1.0, lambda part: pd.DataFrame(part, labels))

    def bias(self, mode: Hashable) -> Summary | Selection:
        """Series of each label's offset, in the user's units."""
        labels, moments = self._labels(mode), self._moments(bias_site(mode))
        if moments is None:
            raise DataError(f"{self.model!r} has no biases")
        return _summary(moments, self._fitted.units.scale, lambda part: pd.Series(part, labels))

    def core(self, times: Any = None) -> Summary | Selection:
        """Arrays of Tucker's core or CP's weights, in the user's units. `times` adds a first axis."""
        _, core = self._arranged()
        if core is None:
            raise DataError(f"{self.model!r} has no site named 'core'")
        shaped = np.asarray if times is None else lambda part: np.repeat(part[None], len(times), 0)
        return _summary(core, self._fitted.units.scale, shaped)

    def update(self, rows: Rows, *, forget: float = 0.0) -> None:
        """Take in a new batch by `adf`, in place. New labels grow their mode.

        `forget` is the share of the earlier evidence that goes first. A refused batch changes nothing.
        """
        data = self._with_values(rows)
        if not isinstance(self._source, Learner):
            self._source = Learner(self._source)
        self._history.extend(self._source.update(data, forget))

    def fold_in(self, rows: Rows) -> "Posterior":
        """A new posterior that has learned, from `rows`, the labels that had no entry. All else is frozen."""
        return Posterior(fold_in(self._fitted, self._with_values(rows)), self._history.copy())

    def copy(self) -> "Posterior":
        """A posterior that is updated apart from this one."""
        return Posterior(self._fitted.copy(), self._history.copy())

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> "Posterior":
        return self.copy()

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file that `pt.load` reads. An earlier file at `path` is replaced whole, or not at all."""
        storage.write(path, self._fitted, self._history)

    def __repr__(self) -> str:
        fitted = self._fitted
        modes = " x ".join(f"{mode} ({len(labels):,})" for mode, labels in fitted.labels.items())
        return (
            f"Posterior of {self.model!r}\n"
            f"  data: {fitted.entries:,} entries of {fitted.value}, {modes}\n"
            f"  method: {self._history}"
        )

    @property
    def _fitted(self) -> Fitted:
        return self._source.fitted() if isinstance(self._source, Learner) else self._source

    @property
    def _last(self) -> Fitted:
        """The fit at no cost, though its labels and beliefs may be those from before an update."""
        return self._source.last if isinstance(self._source, Learner) else self._source

    def _with_values(self, rows: Rows) -> Observations:
        if not isinstance(rows, Observations):
            rows = Observations.from_frame(rows, list(self._last.labels), self._last.value)
        return self._observations(rows)

    def _observations(self, rows: Rows) -> Observations:
        modes = list(self._last.labels)
        if not isinstance(rows, Observations):
            columns.require_columns(rows, modes)
            return from_columns(rows, modes, np.zeros(len(rows)), self._fitted.value, None)
        for mode in modes:
            if mode not in rows.modes:
                raise DataError(f"the fit has the mode {mode!r}, and these rows have only {list(rows.modes)}")
        return replace(rows, modes=tuple(modes))

    def _predictives(self, data: Observations) -> Iterator[tuple[slice, Predictive]]:
        if not len(data):
            return
        with isolated(0, self._fitted.device):
            mean, variance = Query(self._fitted, data).moments()
        for start in range(0, len(data), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            with isolated(0, self._fitted.device):
                predictive = self.model.likelihood._predictive(
                    mean[chunk], variance[chunk], self._fitted.beliefs
                )
            yield chunk, predictive

    def _predict(
        self, data: Observations, level: float, values: Tensor | None = None
    ) -> tuple[pd.DataFrame, np.ndarray]:
        if not isinstance(level, float) or not 0 < level < 1:
            raise DataError(f"level is a probability between 0 and 1, not {level!r}")
        table, log_prob = np.empty((len(data), len(_COLUMNS))), np.empty(len(data))
        for chunk, p in self._predictives(data):
            parts = [
                p.mean,
                p.variance.sqrt(),
                p.quantile((1 - level) / 2),
                p.quantile((1 + level) / 2),
                p.mean_variance.sqrt(),
            ]
            table[chunk] = torch.stack(parts, dim=1).cpu()
            if values is not None:
                log_prob[chunk] = p.log_prob(values[chunk]).cpu()
        offset, scale = self._fitted.units
        return pd.DataFrame(scale * table + [offset, 0, offset, offset, 0], data._rows, _COLUMNS), log_prob

    def _labels(self, mode: Hashable) -> pd.Index:
        if mode not in self._fitted.labels:
            raise unknown("mode", mode, self._fitted.labels)
        return self._fitted.labels[mode].rename(mode)

    def _moments(self, site: str) -> Moments | None:
        belief = self._fitted.beliefs.get(site)
        if belief is None:
            return None
        return Moments(belief.mean, belief.variance.sqrt(), getattr(belief, "probability", None))

    def _arranged(self) -> tuple[dict[Hashable, Moments], Moments | None]:
        factors = {
            mode: moments.map(lambda part, labels=labels: part.reshape(len(labels), -1))
            for mode, labels in self._fitted.labels.items()
            if (moments := self._moments(factor_site(mode))) is not None
        }
        arranged, core = self.model._arrange(list(factors.values()), self._moments("core"))
        return dict(zip(factors, arranged, strict=True)), core


def _summary(moments: Moments, scale: float, shaped: Callable[[np.ndarray], Any]) -> Summary | Selection:
    mean, std = (shaped(scale * part.cpu().numpy()) for part in (moments.mean, moments.std))
    if moments.probability is None:
        return Summary(mean, std)
    probability = shaped(moments.probability.cpu().numpy().copy())
    return Selection(mean, std, probability, probability >= 0.5)


def load(path: str | PathLike[str], classes: Iterable[type] = ()) -> Posterior:
    """Read a saved posterior. `classes` supplies your own decompositions, priors and likelihoods."""
    return Posterior(*storage.read(path, classes))

"""The posterior of `pt.LatentClass`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.frames import columns
from pyrotensor.data.observations import from_columns
from pyrotensor.engine.latents.dirichlet import DirichletBelief
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import DataError, UnsupportedError, unknown
from pyrotensor.posterior.posterior import Posterior
from pyrotensor.posterior.predict.classes import ClassPredictions, concentrations
from pyrotensor.posterior.read.summaries import Summary
from pyrotensor.posterior.result import Result
from pyrotensor.posterior.rows import Rows, read_rows
from pyrotensor.priors.base import factor_site


class ClassPosterior(Posterior):
    """Predictions are of a cell's count, in a table with as many events as the fit had.

    Classes are numbered by falling weight.
    """

    def log_prob(self, rows: Rows) -> pd.Series:
        """The log probability that one event falls in each row's cell."""
        data = read_rows(self._fitted, rows)
        return pd.Series(self._log_joint(data).logsumexp(1).cpu().numpy(), data._rows, name="log_prob")

    def score(self, rows: Rows) -> dict[str, float]:  # type: ignore[override]
        """The `log_likelihood` of the rows' events, and `nll` for one event. With no count, a row is one."""
        if isinstance(rows, pd.DataFrame) and not columns.present(rows, [self._fitted.value]):
            rows = Observations.from_frame(rows, list(self._fitted.labels))
        data = read_rows(self._fitted, rows, with_values=True)
        data._require_counts()
        counts = (data.values if data._weights is None else data.values * data._weights).cpu().numpy()
        total, events = float(self.log_prob(data).to_numpy() @ counts), float(counts.sum())
        return {"log_likelihood": total, "nll": -total / events if events else float("nan")}

    def probabilities(self, rows: Rows) -> pd.DataFrame:
        raise DataError(
            f"{self.model!r} predicts counts; `conditional` gives the probabilities of a mode's labels"
        )

    def responsibilities(self, rows: Rows) -> pd.DataFrame:
        """Each class's probability, given each row's labels. A mode that the rows lack is summed out."""
        data = self._partial(rows)
        return pd.DataFrame(self._log_joint(data).softmax(1).cpu().numpy(), data._rows)

    def conditional(self, mode: Hashable, given: Rows) -> pd.DataFrame:
        """A column for each label of `mode`: its probability, given each row's labels of any other modes."""
        labels, data = self.factor(mode).mean.index, self._partial(given, without=mode)
        profiles = DirichletBelief(concentrations(self._fitted, factor_site(mode))).mean.mean(0)
        return pd.DataFrame((self._log_joint(data).softmax(1) @ profiles).cpu().numpy(), data._rows, labels)

    def factor(self, mode: Hashable, times: Any = None) -> Summary:
        """Frames with a row for each label. Each column is a class's profile, and its mean sums to 1."""
        if mode not in self._fitted.labels:
            raise unknown("mode", mode, self._fitted.labels)
        labels = self._fitted.labels[mode].rename(mode)
        return Summary(*(pd.DataFrame(part.T, labels) for part in self._moments(factor_site(mode), times)))

    def core(self, times: Any = None) -> Summary:
        """Arrays of the class weights, whose mean sums to 1."""
        return self._moments("core", times)

    def diagnostics(self, rows: Rows | None = None) -> Any:
        """For a sampler's fit: the `r_hat` and the effective sample size, `ess`, of each row's count."""
        if rows is None:
            raise UnsupportedError(f"{self.model!r} has no check of its own; score events that you split off")
        return super().diagnostics(rows)

    def _require_updates(self) -> None:
        raise UnsupportedError(
            f"site 'class': adf cannot interpret a hidden class, so {self.model!r} takes no update. "
            "Fit all the rows again, with init="
        )

    def _is_yes_no(self, data: Observations) -> bool:
        return False

    def _check(self, data: Observations, cavity: Any, thorough: bool) -> None:
        """It predicts no value for a cell."""

    def _warnings(self, data: Observations, reader: ModelReader) -> list[str]:
        return []

    def _described(self) -> list[str]:
        likeliest = {mode: self.factor(mode).mean.idxmax() for mode in self._fitted.labels}
        return [
            f"  class {k}: {weight:.1%}, most often "
            + ", ".join(f"{mode} {labels[k]}" for mode, labels in likeliest.items())
            for k, weight in enumerate(self.core().mean)
        ]

    def _error(self, rows: Rows) -> dict[str, float]:
        return Result._error(self, rows)

    def _moments(self, site: str, times: Any) -> Summary:
        if times is not None:
            raise DataError(f"{self.model!r} does not vary with time")
        draws, sampled = concentrations(self._fitted, site), self._fitted.sampled
        if sampled and sampled.pooled is not None:
            draws = draws.unflatten(0, sampled.draws[site].shape[:2])[list(sampled.pooled)].flatten(0, 1)
        each = DirichletBelief(draws)
        variance = each.variance.mean(0) + each.mean.var(0, correction=0)
        return Summary(each.mean.mean(0).cpu().numpy(), variance.sqrt().cpu().numpy())

    def _partial(self, rows: Rows, without: Any = ()) -> Observations:
        frame = rows.to_frame() if isinstance(rows, Observations) else rows
        others = [mode for mode in self._fitted.labels if mode != without]
        modes = (isinstance(frame, pd.DataFrame) and columns.present(frame, others)) or others
        columns.require_columns(frame, modes)
        return from_columns(frame, modes, np.zeros(len(frame)), self._fitted.value, None)

    def _log_joint(self, data: Observations) -> Tensor:
        return self._predictions(data).log_joint()

    def _data(self) -> str:
        return f"{self._fitted.units.scale:,.0f} events in {super()._data()}"

    def _predictions(self, data: Observations, warn: bool = True) -> ClassPredictions:
        return ClassPredictions(self._fitted, data, warn)

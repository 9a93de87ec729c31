"""The posterior of `pt.LatentClass`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.frames import columns
from pyrotensor.data.observations import from_columns
from pyrotensor.engine.latents.dirichlet import DirichletBelief
from pyrotensor.errors import UnsupportedError
from pyrotensor.models.rows import Rows, has_values
from pyrotensor.posterior.cells import CellPosterior
from pyrotensor.posterior.one_fit import OneFit
from pyrotensor.posterior.read import export
from pyrotensor.posterior.read.components import similar
from pyrotensor.posterior.read.summaries import Summary
from pyrotensor.predict.classes import ClassPredictions, concentrations
from pyrotensor.priors.base import factor_site


class ClassPosterior(OneFit, CellPosterior):
    """Predictions are of a cell's count, in a table with as many events as the fit had.

    Classes are numbered by falling weight.
    """

    def log_prob(self, rows: Rows) -> pd.Series:
        """The log probability that one event falls in each row's cell."""
        data = self._fitted.read(rows)
        return pd.Series(self._log_joint(data).logsumexp(1).cpu().numpy(), data._rows, name="log_prob")

    def score(self, rows: Rows) -> dict[str, float]:
        """The `log_likelihood` of the rows' events, and `nll` for one event. With no count, a row is one."""
        if not has_values(self._fitted, rows):
            rows = Observations.from_frame(columns.as_frame(rows), list(self._fitted.labels))
        data = self._fitted.read(rows, with_values=True)
        data._require_counts()
        counts = (data.values * data._weights_or_ones()).cpu().numpy()
        total, events = float(self.log_prob(data).to_numpy() @ counts), float(counts.sum())
        return {"log_likelihood": total, "nll": -total / events if events else float("nan")}

    def responsibilities(self, rows: Rows) -> pd.DataFrame:
        """Each class's probability, given each row's labels. A mode that the rows lack is summed out."""
        data = self._partial(rows)
        return pd.DataFrame(self._log_joint(data).softmax(1).cpu().numpy(), data._rows)

    def conditional(self, mode: Hashable, given: Rows) -> pd.DataFrame:
        """A column for each label of `mode`: its probability, given each row's labels of any other modes."""
        labels, data = self.factor(mode).mean.index, self._partial(given, without=mode)
        profiles = DirichletBelief(concentrations(self._fitted, factor_site(mode))).mean.mean(0)
        return pd.DataFrame((self._log_joint(data).softmax(1) @ profiles).cpu().numpy(), data._rows, labels)

    def factor(self, mode: Hashable) -> Summary:
        """Frames with a row for each label. Each column is a class's profile, and its mean sums to 1."""
        self._fitted.require_mode(mode)
        labels = self._fitted.labels[mode].rename(mode)
        return Summary(*(pd.DataFrame(part.T, labels) for part in self._moments(factor_site(mode))))

    def core(self) -> Summary:
        """Arrays of the class weights, whose mean sums to 1."""
        return self._moments("core")

    def similar(self, mode: Hashable, label: Any, k: int = 10) -> pd.DataFrame:
        """The `k` other labels of `mode` whose probabilities in the classes are most like `label`'s."""

        def rows(mode: Hashable) -> tuple[Tensor, Tensor]:
            mean, std = (torch.tensor(part.to_numpy()) for part in self.factor(mode))
            return mean, std.square().sum(1)

        return similar(self._fitted, mode, label, k, rows)

    def diagnostics(self, rows: Rows | None = None) -> pd.DataFrame:
        """For a sampler's fit: the `r_hat` and the effective sample size, `ess`, of each row's count."""
        if rows is None:
            raise UnsupportedError(f"{self.model!r} has no check of its own; score events that you split off")
        return self._mixing(rows)

    def to_tensorly(self, biases: bool = True) -> Any:
        """The expected counts, as TensorLy's `CPTensor`. Classes have no `biases` to add."""
        factors = [self.factor(mode).mean.to_numpy() for mode in self._fitted.labels]
        return export.in_tensorly("cp", self._fitted.units.scale * self.core().mean, factors)

    def to_arviz(self, rows: Rows | None = None, draws: int = 1000, seed: int = 0) -> Any:
        """ArviZ's container, as for any other fit."""

        def sites(count: int) -> dict[str, Tensor]:
            if (sampled := self._fitted.sampled) is None:
                return {name: fn.sample((1, count)) for name, fn in self.beliefs.items()}
            return {n: DirichletBelief(x.double()).distribution().sample() for n, x in sampled.draws.items()}

        return export.to_arviz(self._fitted, sites, self._predictions, rows, draws, seed, {}, label_axis=-1)

    def _lacks(self, name: str) -> str:
        instead = {
            "probabilities": "; `conditional` gives those of a mode's labels",
            "explained": "; its classes have their shares in core()",
            "update": ", with init=",
        }
        return super()._lacks(name) + instead.get(name, "")

    def _described(self) -> list[str]:
        likeliest = {mode: self.factor(mode).mean.idxmax() for mode in self._fitted.labels}
        return [
            f"class {k}: {weight:.1%}, most often "
            + ", ".join(f"{mode} {labels[k]}" for mode, labels in likeliest.items())
            for k, weight in enumerate(self.core().mean)
        ]

    def _moments(self, site: str) -> Summary:
        draws, sampled = concentrations(self._fitted, site), self._fitted.sampled
        if sampled and sampled.pooled is not None:
            draws = draws.unflatten(0, sampled.shape)[list(sampled.pooled)].flatten(0, 1)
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

    def _predictions(self, data: Observations, warn: bool = True, of_means: bool = False) -> ClassPredictions:
        return ClassPredictions(self._fitted, data, warn)

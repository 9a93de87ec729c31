"""From the known cells of a table to the values of the others."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyrotensor.auto.call import searched
from pyrotensor.data import Observations
from pyrotensor.data.frames.columns import read_times
from pyrotensor.data.frames.compact_dates import with_dates
from pyrotensor.data.kinds.differences import OTHER_UNIT
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import DataError, require_count, require_draws, require_seed
from pyrotensor.fit import fit
from pyrotensor.impute.variables import TELLING
from pyrotensor.likelihoods import Gaussian, Mixed
from pyrotensor.models import Decomposition
from pyrotensor.models.coupled import Coupled
from pyrotensor.models.model import Model, require_model
from pyrotensor.posterior.values import ValuePosterior


@dataclass(frozen=True)
class Request:
    """The arguments of `impute` that hold for any kind of table."""

    model: Model | None
    draws: int | None
    seed: int

    def __post_init__(self) -> None:
        require_seed(self.seed)
        if self.draws is not None:
            require_count("draws", self.draws)
        if self.model is not None:
            require_model(self.model)
            if self.model._takes_frames or isinstance(self.model, Coupled):
                raise _no_values(self.model)

    def copies(self, cells: int) -> int:
        """How many to return, of a table with so many `cells`."""
        require_draws(self.draws or 1, cells)
        return self.draws or 1

    def for_words(self, mode: Hashable) -> "Request":
        """With `Mixed` for a Gaussian, which cannot take variables of unordered levels."""
        model: Any = self.model
        if not isinstance(model, Decomposition) or model.likelihood not in (Gaussian(), Gaussian(by=mode)):
            return self
        return replace(self, model=replace(model, likelihood=Mixed(mode)))

    def fitted(
        self, known: Observations, gaps: Observations, time: Hashable | None, columns: Hashable | None
    ) -> tuple[ValuePosterior, Observations]:
        """A posterior, and the `gaps` as it takes them. `time` stays a mode if the model ignores times.

        `columns` is the mode of a table's columns, if it has any.
        """
        if time is not None:
            timed = _over_time(known, time)
            if self.model is None or _reads_times(self.model, timed):
                known, gaps = timed, _over_time(gaps, time)
        if self.model is None:
            likelihood = Mixed(columns) if _differ_in_scale(known, columns) else None
            mixture = searched(known, likelihood, "quick", target=gaps, seed=self.seed)
            # A mixture's weights suit single cells. A member that hedges those with a small weight would
            # spoil a whole copy. Over time, though, only the mixture knows how its errors go together.
            return mixture.best if self.draws and known.times is None else mixture, gaps
        if not isinstance(posterior := fit(self.model, known, seed=self.seed), ValuePosterior):
            raise _no_values(self.model)
        return posterior, gaps

    def values(self, posterior: ValuePosterior, gaps: Observations) -> np.ndarray:
        """(copies, gaps): the draws, or else the means."""
        if self.draws is None:
            return posterior._predictions(posterior._fitted.read(gaps)).means()[0][None]
        return posterior.sample(gaps, self.draws, seed=self.seed)


def _differ_in_scale(data: Observations, columns: Hashable | None) -> bool:
    """From their values alone, columns of whole numbers could pass for counts of one thing.

    That is no matter over time, where each series has its own scale.
    """
    if columns is None or data.times is not None:
        return False
    each = pd.Series(data.values.numpy()).groupby(data.index[columns].numpy()).agg(["size", "std"])
    stds = each["std"][(each["size"] >= TELLING) & (each["std"] > 0)]
    return bool(stds.max() > OTHER_UNIT * stds.min())


def _over_time(data: Observations, mode: Hashable) -> Observations:
    """With the labels of one mode as the entries' times."""
    seconds, shown = read_times(pd.Series(data.labels[mode], name=mode))
    index, modes = data.index[mode].numpy(), tuple(other for other in data.modes if other != mode)
    others: Any = {name: {each: getattr(data, name)[each] for each in modes} for name in ("index", "labels")}
    times = {"times": torch.tensor(seconds[index]), "_time_column": shown[index].rename(mode)}
    return with_dates(replace(data, modes=modes, **others | times))


def _reads_times(model: Model, data: Observations) -> bool:
    members: Any = getattr(model, "models", [model])
    with Isolated(0, data.values.device), ModelReader():
        return any(member._reads_times(member._entries(member._prepared(data))) for member in members)


def _no_values(model: Model) -> DataError:
    return DataError(f"impute needs a model of one table's values, such as pt.CP(5), and not {model!r}")

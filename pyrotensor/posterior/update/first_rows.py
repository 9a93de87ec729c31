"""A fit's first entries, which it keeps while they are few.

A stream cannot leave an optimum that its first entries led it to, nor the units that they set. So a young
one is fitted afresh each time that it has doubled. Neither a file nor a pickle holds them by default.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.data import Observations
from pyrotensor.data.side.variables import Variables
from pyrotensor.data.time.clock import Clock
from pyrotensor.infer.plan import MOST
from pyrotensor.likelihoods.units import Units

FEW = 100  # entries, which cannot show the values' units


class Lost(NamedTuple):
    """So many `entries`, up to the time `latest`, that a young stream has taken in and no longer has.

    Its last whole fit was of `settled` entries. It tries another once it has kept `due` new ones.
    """

    entries: int
    latest: float
    settled: int
    due: int
    shows_units: bool

    def is_due(self, kept: int) -> bool:
        """Also a last time before the new entries go."""
        return min(self.due, settings.SMALL_TABLE + 1) <= kept <= MOST

    def tried(self, kept: Observations, is_taken: bool) -> "Lost | None":
        """After a fit of the `kept` entries. None where only the units were in doubt, and are no longer."""
        is_shown = _show_units(kept.values)
        if is_shown and not self.settled:
            return None
        shows_units = self.shows_units or (is_taken and is_shown)
        return self._replace(settled=self.settled and len(kept), due=2 * len(kept), shows_units=shows_units)


@dataclass(frozen=True, eq=False)
class Opening:
    """`index` is (modes, entries). The first `settled` were fitted together, or none if none ever will be."""

    index: Tensor
    values: Tensor
    times: Tensor | None = None
    settled: int = 0
    weights: Tensor | None = None
    exposures: Tensor | None = None
    covariates: Variables | None = None

    @classmethod
    def of(cls, data: Observations, timed: bool, settled: int) -> "Opening | None":
        """None where the entries are enough."""
        if len(data) > settings.SMALL_TABLE and not (len(data) <= MOST and _constant(data.values)):
            return None
        index = torch.stack([data.index[mode] for mode in data.modes])
        return cls(
            index.cpu(),
            data.values.cpu(),
            data.times.cpu() if timed and data.times is not None else None,
            settled,
            None if data._weights is None else data._weights.cpu(),
            None if data._exposures is None else data._exposures.cpu(),
            data._covariates,
        )

    @classmethod
    def empty(cls, modes: int) -> "Opening":
        nothing = torch.zeros(0, dtype=torch.float64)
        return cls(torch.zeros(modes, 0, dtype=torch.long), nothing, nothing)

    @property
    def shows_units(self) -> bool:
        return _show_units(self.values)

    def before(self, data: Observations, clock: Clock | None) -> Observations:
        """These entries, and then `data`, with the features that its units hold, and no units yet."""
        values = torch.cat([self.values.to(data.values), data.values])
        index = {
            mode: torch.cat([column.to(values.device), data.index[mode]])
            for mode, column in zip(data.modes, self.index, strict=True)
        }
        covariates = [own for own in (self.covariates, data._covariates) if own is not None]
        data = replace(
            data,
            index=index,
            values=values,
            _rows=pd.RangeIndex(len(values)),
            _units=None,
            _covariates=reduce(Variables.joined, covariates) if covariates else None,
            _features={mode: own.features for mode, own in data._units.side.features.items()},
            _weights=self._joined(self.weights, data._weights, values),
            _exposures=self._joined(self.exposures, data._exposures, values),
        )
        if clock is None or self.times is None or data.times is None:
            return replace(data, times=None, _time_column=None, _clock=None)
        times = torch.cat([self.times.to(values), data.times])
        return replace(data, times=times, _time_column=clock.show(times.cpu()), _clock=clock)

    def _joined(self, own: Tensor | None, later: Tensor | None, values: Tensor) -> Tensor | None:
        """Amounts, which are 1 where they were not given."""
        if own is None and later is None:
            return None
        joined, count = torch.ones_like(values), len(self.values)
        joined[:count], joined[count:] = (1.0 if part is None else part for part in (own, later))
        return joined

    def misled(self, used: Units, better: Units) -> bool:
        if _constant(self.values) and not math.isclose(used.scale, better.scale):
            return True
        return not 0.5 < better.scale / used.scale < 2 or abs(better.offset - used.offset) > better.scale


def is_due(settled: int, entries: int, doubted: bool) -> bool:
    """Whether to fit afresh: on doubling, sooner if `doubted`, and a last time before the entries go."""
    outgrown = settled <= settings.SMALL_TABLE < entries
    return 0 < settled < entries <= MOST and (outgrown or entries >= (1.1 if doubted else 2) * settled)


def _show_units(values: Tensor) -> bool:
    return len(values) >= FEW and not _constant(values)


def _constant(values: Tensor) -> bool:
    return bool((values == values[0]).all())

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
from pyrotensor.data.entries import Entries
from pyrotensor.data.side.variables import Variables
from pyrotensor.data.units import Units

MOST = 2**18  # entries that are ever fitted afresh, or searched for replicates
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

    def tried(self, kept: Entries, is_taken: bool) -> "Lost | None":
        """After a fit of the `kept` entries. None where only the units were in doubt, and are no longer."""
        is_shown = _show_units(kept.values)
        if is_shown and not self.settled:
            return None
        shows_units = self.shows_units or (is_taken and is_shown)
        return self._replace(settled=self.settled and len(kept), due=2 * len(kept), shows_units=shows_units)


@dataclass(frozen=True, eq=False)
class FirstRows:
    """`index` is (modes, entries). The first `settled` were fitted together, or none if none ever will be."""

    index: Tensor
    values: Tensor
    times: Tensor | None = None
    settled: int = 0
    weights: Tensor | None = None
    exposures: Tensor | None = None
    covariates: Variables | None = None

    @classmethod
    def of(cls, data: Entries, settled: int) -> "FirstRows | None":
        """None where the entries are enough."""
        if len(data) > settings.SMALL_TABLE and not (len(data) <= MOST and _constant(data.values)):
            return None
        data = data._to("cpu")
        index, times = data._cells().T.contiguous(), data.times if data.clock else None
        return cls(index, data.values, times, settled, data.weights, data.exposures, data._covariates)

    @classmethod
    def empty(cls, modes: int) -> "FirstRows":
        nothing = torch.zeros(0, dtype=torch.float64)
        return cls(torch.zeros(modes, 0, dtype=torch.long), nothing, nothing)

    @property
    def shows_units(self) -> bool:
        return _show_units(self.values)

    def before(self, data: Entries) -> Entries:
        """These entries, and then `data`, in the units of `data` and with the features that those hold."""
        values = torch.cat([self.values.to(data.values), data.values])
        earlier = self.index.to(values.device)
        index = {mode: torch.cat([earlier[k], data.index[mode]]) for k, mode in enumerate(data.modes)}
        covariates = [part for part in (self.covariates, data._covariates) if part is not None]
        data = replace(
            data,
            index=index,
            values=values,
            _rows=pd.RangeIndex(len(values)),
            _covariates=reduce(Variables.joined, covariates) if covariates else None,
            _features={mode: encoded.features for mode, encoded in data.units.side.features.items()},
            weights=self._joined(self.weights, data.weights, values),
            exposures=self._joined(self.exposures, data.exposures, values),
        )
        if data.clock is None or self.times is None or data.times is None:
            return replace(data, times=None, _time_column=None, clock=None)
        times = torch.cat([self.times.to(values), data.times])
        return replace(data, times=times, _time_column=data.clock.show(times.cpu()))

    def _joined(self, earlier: Tensor | None, later: Tensor | None, values: Tensor) -> Tensor | None:
        """Amounts, which are 1 where they were not given."""
        if earlier is None and later is None:
            return None
        joined, count = torch.ones_like(values), len(self.values)
        joined[:count], joined[count:] = (1.0 if part is None else part for part in (earlier, later))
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

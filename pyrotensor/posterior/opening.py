"""A stream's first entries, which are kept for as long as they cannot show the values' units.

Priors are on the scale of the standardised values. One row, or rows of one value, may be far from that
scale, so the stream starts again from its opening once later entries show that it was.
"""

import math
from dataclasses import dataclass, replace

import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.likelihoods.units import Units

FEW = 100  # entries
MOST = 2**18  # entries of one value


@dataclass(frozen=True, eq=False)
class Opening:
    """`index` is (modes, entries)."""

    index: Tensor
    values: Tensor

    @classmethod
    def of(cls, data: Observations) -> "Opening | None":
        """None where the entries are enough."""
        if len(data) < FEW or (len(data) <= MOST and _constant(data.values)):
            return cls(torch.stack([data.index[mode] for mode in data.modes]).cpu(), data.values.cpu())
        return None

    def before(self, data: Observations) -> Observations:
        """These entries, and then `data`."""
        values = torch.cat([self.values.to(data.values), data.values])
        index = {
            mode: torch.cat([column.to(values.device), data.index[mode]])
            for mode, column in zip(data.modes, self.index, strict=True)
        }
        return replace(data, index=index, values=values, _rows=pd.RangeIndex(len(values)), _units=None)

    def misled(self, used: Units, better: Units) -> bool:
        if _constant(self.values) and not math.isclose(used.scale, better.scale):
            return True
        return not 0.5 < better.scale / used.scale < 2 or abs(better.offset - used.offset) > better.scale


def _constant(values: Tensor) -> bool:
    return bool((values == values[0]).all())

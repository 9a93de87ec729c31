"""What a fit has settled about weights and repeated cells, where its likelihood learns its noise."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pyrotensor.data.observations import Observations


@dataclass(frozen=True)
class Repeats:
    """An entry of weight w is the mean of w values. Only w / `typical` matters, and no weight means `single`.

    Where the fit `has_effects`, the likelihood's own noise is each cell's effect, and the values of a cell
    scatter around that with a precision that is learned. What the fit's rows showed of it is `freedom` and
    `squares`, of which there is one, or one for each label of the units' `by`. Otherwise the noise's variance
    is the likelihood's own times `shared` + typical / w.

    A weight `is_power` of the likelihood instead, where that has no mean of several values.
    `merged` counts the rows that have no entry of their own.
    """

    typical: float = 1.0
    single: float = 1.0
    shared: float = 0.0
    freedom: tuple[float, ...] = ()
    squares: tuple[float, ...] = ()
    is_power: bool = False
    merged: int = 0

    @property
    def has_effects(self) -> bool:
        return bool(self.freedom)

    def sizes(self, data: Observations) -> Tensor:
        """Each entry's weight over the typical one, or one number for all."""
        if data.weights is None:
            return data.values.new_tensor(self.single / self.typical)
        return torch.where(data.weights > 0, data.weights, self.single) / self.typical

    def power(self, data: Observations) -> Tensor | None:
        """That of each entry's likelihood."""
        return self.sizes(data) if self.is_power and not self._is_plain(data) else None

    def multiple(self, data: Observations) -> Tensor | None:
        """Of the noise's variance, for a fit with no effects. None is 1."""
        return None if self.is_power or self._is_plain(data) else self.shared + 1 / self.sizes(data)

    def again(self, stretch: float) -> "Repeats":
        """Before any row, for standardised values that are `stretch` times as large."""
        return replace(self, squares=tuple(each * stretch**2 for each in self.squares), merged=0)

    def _is_plain(self, data: Observations) -> bool:
        return data.weights is None and self.single == self.typical and not self.shared

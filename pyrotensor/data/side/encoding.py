"""How a fit puts variables on one scale, so that one prior suits all their coefficients."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pyrotensor.data.side.variables import MISSING, Variables


@dataclass(frozen=True, eq=False)
class Encoding:
    """A number is (x - `centre`) / `scale`, whose step of 1 is like that of a yes/no column.

    A column of mostly zeros has no centre, so that it stays sparse. A missing number is its column's `mean`,
    and the columns that had `gaps` get one more that marks them. `shares` are those of each level.
    """

    columns: tuple[Hashable, ...]
    levels: dict[Hashable, pd.Index]
    mean: np.ndarray
    variance: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    gaps: np.ndarray
    shares: dict[Hashable, np.ndarray]

    @classmethod
    def of(cls, variables: Variables, weights: np.ndarray | None = None) -> "Encoding":
        weights = np.ones(len(variables)) if weights is None else weights
        cells, width = variables.numbers.tocoo(), variables.numbers.shape[1]
        missing, values = np.isnan(cells.data), np.nan_to_num(cells.data)

        def total(each: np.ndarray) -> np.ndarray:
            return np.bincount(cells.col, weights[cells.row] * each, width).astype(float)

        count, filled = (weights.sum() - total(missing)).clip(min=1e-300), total(~missing)
        mean = total(values) / count
        zeros = np.where(np.bincount(cells.col, minlength=width) < len(variables), count - filled, 0)
        variance = (total(~missing * (values - mean[cells.col]) ** 2) + zeros * mean**2) / count
        is_sparse = 2 * filled < count
        scale = np.where(is_sparse, np.sqrt(total(values**2) / filled.clip(min=1e-300)), 2 * variance**0.5)
        scale = np.where(scale > 1e-12 * np.abs(mean), scale, np.abs(mean).clip(min=1))  # it is constant
        variables = variables.coded_as({name: levels[:0] for name, levels in variables.levels.items()})
        levels, codes = variables.levels, variables.codes
        shares = {name: np.bincount(codes[:, k], weights) / weights.sum() for k, name in enumerate(levels)}
        centre, gaps = np.where(is_sparse, 0.0, mean), np.flatnonzero(total(missing))
        return cls(variables.columns, levels, mean, variance, centre, scale, gaps, shares)

    @property
    def names(self) -> list[Hashable]:
        """Those of the columns of `numbers`."""
        numeric = [name for name in self.columns if name not in self.levels]
        return [*numeric, *(f"{numeric[k]}={MISSING}" for k in self.gaps)]

    @property
    def scales(self) -> np.ndarray:
        return np.concatenate([self.scale, np.ones(len(self.gaps))])

    def level_names(self, column: Hashable) -> list[str]:
        return [f"{column}={level}" for level in self.levels[column]]

    def shares_of(self, column: Hashable) -> np.ndarray:
        """A level that came after the first fit has none."""
        return np.pad(self.shares[column], (0, len(self.levels[column]) - len(self.shares[column])))

    def coded(self, variables: Variables) -> Variables:
        """With this fit's columns and levels, and then any new levels."""
        return variables.like(self).coded_as(self.levels)

    def extended(self, variables: Variables) -> "Encoding":
        levels = self.coded(variables).levels
        is_same = all(levels[name] is known for name, known in self.levels.items())
        return self if is_same else replace(self, levels=levels)

    def row(self, numbers: np.ndarray | float) -> np.ndarray:
        """One row of `numbers`, none of them missing, on the fit's scale."""
        return np.pad((numbers - self.centre) / self.scale, (0, len(self.gaps)))

    def numbers(self, variables: Variables) -> Any:
        """A sparse matrix, with a row for each of the `coded` variables'."""
        filled, centred = variables.numbers.copy(), scipy.sparse.csr_array(self.centre[None])
        filled.data = np.where(np.isnan(filled.data), self.mean[filled.indices], filled.data)
        shifted = filled - scipy.sparse.csr_array(np.ones((len(variables), 1))) @ centred
        shifted.data /= self.scale[shifted.indices]
        return scipy.sparse.hstack([shifted, self.missing(variables)[:, self.gaps]], format="csr")

    def missing(self, variables: Variables) -> Any:
        """A sparse matrix with a 1 for each number that is."""
        marks = variables.numbers.copy()
        marks.data = np.isnan(marks.data).astype(float)
        marks.eliminate_zeros()
        return marks

    def indicators(self, variables: Variables) -> list[Any]:
        """For each category, a sparse matrix with a column for each level. A new level has none."""
        return [
            scipy.sparse.eye_array(len(grown), len(levels), format="csr")[codes]
            for codes, levels, grown in zip(
                variables.codes.T, self.levels.values(), variables.levels.values(), strict=True
            )
        ]

"""What is known of a mode's labels beside their entries."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from pyrotensor.data.frames.columns import as_frame, read_labels
from pyrotensor.data.frames.labels import as_index, example, locate
from pyrotensor.data.side.bends import Bends, bends_of, bent
from pyrotensor.data.side.encoding import Encoding
from pyrotensor.data.side.variables import Variables
from pyrotensor.errors import DataError, unknown
from pyrotensor.ops.design import Design


@dataclass(frozen=True, eq=False)
class Features:
    """A row of `variables` for each of `labels`, which need not have any entry."""

    labels: pd.Index
    variables: Variables

    @classmethod
    def read(
        cls, mode: Hashable, frame: Any, wanted: pd.Index | None = None, like: Variables | None = None
    ) -> "Features":
        """From a frame that is indexed by label, or has the labels in a column of the mode's name.

        `wanted` are the labels of any rows that the features come with.
        """
        frame = frame.to_frame() if isinstance(frame, pd.Series) else as_frame(frame)
        try:
            if not isinstance(frame, pd.DataFrame):
                raise DataError(f"expected a frame indexed by label, not {type(frame).__name__}")
            frame = frame.set_index(mode) if mode in frame.columns else frame
            if not frame.size:
                raise DataError("the frame is empty")
            if wanted is not None and frame.index.name is None and frame.index.dtype.kind in "iu":
                _refuse_row_numbers(mode, frame, wanted, like)
            codes, labels = read_labels(pd.Series(frame.index.to_flat_index(), name=mode))
            if len(labels) < len(codes):
                raise DataError(f"the label {labels.tolist()[np.bincount(codes).argmax()]!r} is listed twice")
            columns = list(frame.columns) if like is None else like.columns
            return cls(labels[codes], Variables.read(frame, columns, like.levels if like else None))
        except DataError as error:
            raise DataError(f"the features of {mode!r}: {error}") from None

    def joined(self, later: "Features") -> "Features":
        """A label that both have gets the `later` row."""
        if later is self:
            return self
        kept = np.flatnonzero(locate(later.labels, self.labels) < 0)
        labels = as_index([*self.labels[kept], *later.labels])
        return Features(labels, self.variables.take(kept).joined(later.variables))


def read_features(
    features: Any, labels: Mapping[Hashable, pd.Index], like: Mapping[Hashable, Variables] | None = None
) -> dict[Hashable, Features]:
    """For a table that has those `labels`. `like` has a fit's variables, whose columns these must have."""
    if not isinstance(features, Mapping | None):
        raise DataError('features must be a dict from a mode to its frame, such as {"movie": frame}')
    read = {}
    for mode, frame in (features or {}).items():
        if mode not in labels:
            raise unknown("mode", mode, labels)
        if like is not None and mode not in like:
            raise DataError(f"the fit had no features of {mode!r}, and so has learned nothing about them")
        read[mode] = Features.read(mode, frame, labels[mode], like[mode] if like else None)
        if like is None:
            _warn_of_unmatched(mode, read[mode].labels, labels[mode])
    return read


def _refuse_row_numbers(
    mode: Hashable, frame: pd.DataFrame, wanted: pd.Index, like: Variables | None
) -> None:
    """An index of whole numbers with no name holds labels, unless a column or the labels say otherwise."""
    remedy = f"If the index does hold the labels, name it with rename_axis({mode!r})"
    indexed = locate(frame.index.unique(), wanted) >= 0
    from_zero = frame.index.equals(pd.RangeIndex(len(frame)))
    are_positions = indexed.all() and locate(wanted, frame.index[:1])[0] >= 0
    for name, column in frame.items():
        if (like and name in like.columns) or (ids := _as_ids(column)) is None:
            continue
        if len(ids) == len(frame) and (locate(ids, frame.index) == np.arange(len(frame))).all():
            continue  # it agrees with the index
        held = (locate(ids, wanted) >= 0).sum()
        matches = 2 * held >= min(len(ids), len(wanted)) > 0
        is_unexplained = like is not None and ids.dtype == wanted.dtype  # as the ids of new labels would be
        is_likelier = held >= indexed.sum() or (from_zero and not are_positions)
        if (matches and is_likelier) or (from_zero and is_unexplained):
            raise DataError(
                f"the index holds row numbers, and the labels seem to be in column {name!r}: rename that "
                f"{mode!r}, or use set_index({name!r}). {remedy}"
            )
    if like is None and from_zero and len(wanted) == len(frame) and 0 < indexed.sum() < len(frame):
        raise DataError(
            f"the index holds row numbers, which lack the label {example(wanted[~indexed])}: put the "
            f"labels in a column named {mode!r}. {remedy}"
        )


def _as_ids(column: pd.Series) -> pd.Index | None:
    """Its cells, if they are distinct, and are text or whole numbers."""
    if column.dtype.kind in "iuf":
        may_be = bool(((numbers := column.to_numpy(float, na_value=0)).round() == numbers).all())
    else:
        may_be = pd.api.types.infer_dtype(column) in ("string", "categorical")
    return as_index(ids) if may_be and (ids := column.dropna()).is_unique else None


def _warn_of_unmatched(mode: Hashable, listed: pd.Index, wanted: pd.Index) -> None:
    """Where none matches, it is the fit that refuses them, since rows for an update may rightly be so."""
    position = locate(listed, wanted)
    if 0 < len(lacking := wanted[position < 0]) < len(wanted):
        spare = listed.delete(np.unique(position[position >= 0]))
        lack = f"lack {len(lacking):,} of the table's {len(wanted):,} labels, such as {example(lacking)}"
        others = f"{len(spare):,} that it does not have" if len(spare) else "only others"
        such = example(spare if len(spare) else listed)
        warnings.warn(f"the features of {mode!r} {lack}, and list {others}, such as {such}", stacklevel=4)


@dataclass(frozen=True, eq=False)
class FittedFeatures:
    """A mode's features as a fit uses them. Their design has one more column, of ones.

    `selection` is what a label with no entry gains in each predictor: under its own mode in all rows, and
    under another in the rows of each of that mode's labels.
    """

    features: Features
    encoding: Encoding
    selection: dict[Hashable, np.ndarray] = field(default_factory=dict)
    bends: Bends = field(default_factory=dict)
    _kept: list[Any] = field(default_factory=list, init=False)

    @classmethod
    def of(cls, mode: Hashable, features: Features, labels: pd.Index, bends: int) -> "FittedFeatures":
        """`labels` are those that have entries."""
        position = locate(features.labels, labels)
        if (position < 0).all():
            raise DataError(
                f"the features of {mode!r} have none of its labels: they are indexed by "
                f"{example(features.labels)} and so on, and the table has {example(labels)}"
            )
        variables = features.variables.take(position[position >= 0])
        places = bends_of(variables, bends)
        encoding = Encoding.of(bent(variables, places))
        gaps = encoding.gaps[encoding.gaps < len(variables.numeric)]  # one mark for a number and its bends
        return cls(features, replace(encoding, gaps=gaps), bends=places)

    def extended(self, more: Features | None) -> "FittedFeatures":
        return self if more in (None, self.features) else replace(self, features=self.features.joined(more))

    def gains(self, mode: Hashable, index: Mapping[Hashable, Tensor]) -> Tensor:
        """Those of a new label of `mode` in each of some rows, (predictors, rows)."""
        total = torch.tensor(self.selection[mode], device=index[mode].device)
        for other in (other for other in self.selection if other != mode):
            table = torch.tensor(np.pad(self.selection[other], ((0, 0), (0, 1))), device=total.device)
            total = total + table[:, index[other].clamp(max=table.shape[1] - 1)]
        return total

    def design(self, labels: pd.Index, device: torch.device) -> Design:
        """With a row for each label. One that has no features gets their means."""
        if not (self._kept and self._kept[0] is labels and self._kept[1].device == device):
            self._kept[:] = labels, self._design(labels, device)
        return self._kept[1]

    def _design(self, labels: pd.Index, device: torch.device) -> Design:
        encoding, position = self.encoding, locate(self.features.labels, labels)
        variables = encoding.coded(bent(self.features.variables.take(position[position >= 0]), self.bends))
        known = scipy.sparse.hstack([encoding.numbers(variables), *encoding.indicators(variables)], "csr")
        gaps, shares = np.zeros(len(encoding.gaps)), np.concatenate([np.empty(0), *encoding.shares.values()])
        mean = np.concatenate([encoding.row(encoding.mean), shares, [0]])
        variance = np.concatenate([encoding.variance / encoding.scale**2, gaps, shares * (1 - shares), [0]])
        source = np.where(position < 0, len(variables), (position >= 0).cumsum() - 1)
        rows = scipy.sparse.vstack([known, np.zeros((1, known.shape[1]))], "csr")[source]
        matrix = scipy.sparse.hstack([rows, np.ones((len(labels), 1))], "csr")
        missing = encoding.missing(variables)
        missing.resize((len(variables) + 1, matrix.shape[1]))
        return Design(matrix, missing[source], position < 0, mean, variance, device)

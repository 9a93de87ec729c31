"""Filling a frame, whose columns are variables."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from pyrotensor.data import Observations
from pyrotensor.data.frames.columns import parse_labels, read_labels, read_times, require_columns, unused
from pyrotensor.errors import DataError
from pyrotensor.impute.gaps import Request
from pyrotensor.impute.totals import total_rows
from pyrotensor.impute.variables import Unfillable, Variable, read_variable

VARIABLE = "variable"  # the mode of the headings
Reader = Callable[[pd.Series], Variable]


def filled_frames(
    frame: pd.DataFrame, labels: list[Hashable], time: Hashable | None, request: Request
) -> list[pd.DataFrame]:
    named = [
        k for k, heading in enumerate(frame.columns) if heading in [*labels, *[time] * (time is not None)]
    ]
    body = frame[~is_total] if (is_total := total_rows(frame, named, read_variable)).any() else frame
    keys, time = keys_of(body, labels, time)
    variables = read_variables(body, named, read_variable)
    copies = completed(body, variables, keys, time, request)
    if not is_total.any():
        return copies
    if frame.iloc[is_total, list(variables)].isna().any(axis=None):
        warnings.warn(f"{of_totals(frame.index[is_total], 'row')}, gaps and all", stacklevel=4)
    order = np.argsort(np.argsort(is_total, kind="stable"))
    return [pd.concat([copy, frame[is_total]]).iloc[order].set_axis(frame.index) for copy in copies]


def of_totals(rows: pd.Index, noun: str) -> str:
    """What a user is told of them."""
    more = f" (and {len(rows) - 1:,} more)" * (len(rows) > 1)
    return f"{noun} {rows.tolist()[0]!r}{more} is a total of other rows, and is left as it is"


def keys_of(
    frame: pd.DataFrame, labels: Sequence[Hashable], time: Hashable | None
) -> tuple[pd.DataFrame, Hashable | None]:
    """The columns, or the levels of the index, that identify a row; and which is the time.

    An index of dates is the time, unless another is named.
    """
    names = [*labels, *[time] * (time is not None)]
    if len(set(names)) < len(names):
        raise DataError(f"a column is named twice among the labels and the time: {names}")
    keys = pd.DataFrame(index=frame.index)
    for name in names:
        if name in frame.index.names and name not in frame.columns:
            keys[name] = frame.index.get_level_values(name)
        else:
            require_columns(frame, [name])
            keys[name] = frame[name].array
        (read_times if name == time else read_labels)(keys[name])  # so that an error names the user's row
    is_dated = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and not frame.index.hasnans
    if time is None and is_dated and frame.index.name not in names:
        dated = keys.assign(**{(name := unused("time", [*names, *frame.columns])): frame.index})
        keys, time = (keys, None) if dated.duplicated().any() else (dated, name)
    return keys.reset_index(drop=True), time


def read_variables(frame: pd.DataFrame, skipped: list[int], read: Reader) -> dict[int, Variable]:
    """By position, those of the columns that a model can take. It warns of the others' gaps."""
    variables, left = {}, dict[str, list[Hashable]]()
    for k in np.setdiff1d(range(frame.shape[1]), skipped).astype(int).tolist() if len(frame) else ():
        try:
            variables[k] = read(frame.iloc[:, k])
        except Unfillable as reason:
            if reason.matters:
                left.setdefault(str(reason), []).append(frame.columns[k])
    if left and not variables:
        why, names = next(iter(left.items()))
        raise DataError(f"the table has no column that can be filled: {names[0]!r} {why}")
    for why, names in left.items():
        more = f" (and {len(names) - 1:,} more, such as {names[1]!r})" if names[1:] else ""
        warnings.warn(f"column {names[0]!r}{more} is left as it is, since it {why}", stacklevel=5)
    return variables


def completed(
    frame: pd.DataFrame,
    variables: dict[int, Variable],
    keys: pd.DataFrame,
    time: Hashable | None,
    request: Request,
) -> list[pd.DataFrame]:
    """Copies of `frame`, with the gaps of its `variables` filled."""
    copies = [frame.copy() for _ in range(request.copies(frame.size))]
    varied = {k: variable for k, variable in variables.items() if not variable.is_constant}
    values = {k: np.full((len(copies), each.gaps.sum()), each.first) for k, each in variables.items()}
    if any(variable.gaps.any() for variable in varied.values()):
        headings = _headings(frame)
        named = {headings[k]: variable for k, variable in varied.items()}
        values |= dict(zip(varied, _predicted(named, keys, time, request), strict=True))
    for k, variable in variables.items():
        for copy, numbers in zip(copies, values[k], strict=True) if variable.gaps.any() else ():
            cells = np.fromiter(frame.iloc[:, k], object, len(frame))
            cells[variable.gaps] = pd.Series(variable.cells(numbers, request.draws is not None), dtype=object)
            copy.isetitem(k, pd.Series(cells, frame.index, frame.dtypes.iloc[k]))
    return copies


def _headings(frame: pd.DataFrame) -> list[Hashable]:
    """Its own if they can serve as labels, by which a model may name its variables, and else positions."""
    with suppress(DataError):
        codes, _ = read_labels(parse_labels(pd.Series(frame.columns.to_flat_index())))
        if frame.columns.nlevels == 1 and len(set(codes)) == len(codes):
            return list(frame.columns)
    return [f"column {k}" for k in range(frame.shape[1])]


def _predicted(
    variables: dict[Hashable, Variable], keys: pd.DataFrame, time: Hashable | None, request: Request
) -> list[np.ndarray]:
    """For each variable, (copies, its gaps)."""
    taken = [*keys.columns, *variables]
    if not len(keys.columns) or (time is None and keys.duplicated().any()):
        keys = keys.assign(**{unused("row", taken): keys.index})
    by = getattr(getattr(request.model, "likelihood", None), "by", None)
    mode = unused(VARIABLE, taken) if by is None or by in keys.columns else by
    # A gap stands in as a known value, so that a row with nothing else is a label too.
    wide = pd.concat(
        [keys, pd.DataFrame({name: each.stood_in() for name, each in variables.items()})], axis=1
    )
    cells = Observations.from_wide(wide, list(keys.columns), columns=mode)
    missing = np.column_stack([variable.gaps for variable in variables.values()]).ravel()
    known, gaps = (cells._take(np.flatnonzero(part)) for part in (~missing, missing))
    known = replace(known, _rows=known._rows // len(variables))
    unordered = [k for k, variable in enumerate(variables.values()) if variable.is_unordered]
    posterior, gaps = (request.for_words(mode) if unordered else request).fitted(known, gaps, time, mode)
    values, columns = request.values(posterior, gaps), np.flatnonzero(missing) % len(variables)
    for k in np.intersect1d(unordered, columns) if request.draws is None else ():
        chances = posterior.probabilities(gaps._take(np.flatnonzero(columns == k)))
        values[0, columns == k] = chances.to_numpy().argmax(1)
    return [values[:, columns == k] for k in range(len(variables))]

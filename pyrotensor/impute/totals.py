"""The rows of a table that are sums of others. A model would take each for a giant among them.

Their numbers decide. A word such as "Total" only makes less proof enough, since a firm may have that name.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyrotensor.errors import DataError
from pyrotensor.impute.variables import Unfillable, Variable

WORDS = r"(?i)\b(?:(?:sub|grand)?-?tota(?:ls?|le|al|ux)|sum|summe|summa|suma|(?:ins)?gesamt|all|overall)\b"
PROOF, PROOF_IF_NAMED = 9.0, 2.0  # nats, by which a row must be likelier as a sum than as any other row
DIGITS = 7  # that a sum keeps, in single precision


class Claim(NamedTuple):
    """That each row which `is_sum` is that of the rows of its `group` which are no sums.

    Those that hold `together`, as one label's do, are all sums or none is.
    """

    is_sum: np.ndarray
    group: np.ndarray
    is_named: bool
    together: bool = True


def total_rows(frame: pd.DataFrame, keys: Sequence[int], read: Callable[[pd.Series], Variable]) -> np.ndarray:
    """Whether each row is a sum of others. The columns at the positions `keys` identify the rows."""
    found, others = np.zeros(len(frame), bool), np.setdiff1d(range(frame.shape[1]), keys)
    columns = {k: x for k in others if len(frame) > 2 and (x := _numbers(frame.iloc[:, k], read)) is not None}
    if not columns:
        return found
    numbers, index = np.column_stack(list(columns.values())), frame.index.to_frame()
    labels = [frame.iloc[:, k] for k in keys] + [x for _, x in index.items() if x.name in frame.index.names]
    texts = [x for k, (_, x) in enumerate(frame.items()) if k not in columns] + [x for _, x in index.items()]
    is_named = np.any([_is_named(text) for text in texts], 0)
    for claim in _claims(
        numbers, [pd.factorize(x.astype(str).fillna(""))[0] for x in labels], is_named, found
    ):
        found |= _holding(claim, numbers)
    return found if (~found).sum() > 1 else np.zeros_like(found)


def _numbers(column: pd.Series, read: Callable[[pd.Series], Variable]) -> np.ndarray | None:
    with suppress(Unfillable, DataError):
        return variable.numbers if (variable := read(column)).levels is None else None
    return None


def _is_named(text: pd.Series) -> np.ndarray:
    if text.dtype.kind != "O":
        return np.zeros(len(text), bool)
    return text.astype(str).fillna("").str.contains(WORDS).to_numpy(bool)


def _claims(
    numbers: np.ndarray, labels: list[np.ndarray], is_named: np.ndarray, found: np.ndarray
) -> Iterator[Claim]:
    """Of a label within each combination of the others, of blocks of rows, and of the whole table.

    `found` grows as they are tried, and a row that is in it is then part of no further sum of the table.
    """
    sizes = pd.DataFrame(abs(numbers)).rank(pct=True).mean(axis=1).fillna(0)
    for k, codes in enumerate(labels if len(labels) > 1 else ()):
        group = np.unique(np.delete(labels, k, 0), axis=1, return_inverse=True)[1].ravel()
        named = np.flatnonzero(pd.Series(is_named).groupby(codes).all())
        for code in {*named[:3], sizes.groupby(codes).mean().idxmax()}:
            yield Claim(codes == code, group, code in named)
    if is_named.any():
        yield Claim(is_named, is_named[::-1].cumsum()[::-1], True, together=False)  # below their blocks
        yield Claim(is_named, is_named.cumsum(), True, together=False)  # above them
        yield Claim(is_named | found, np.zeros(len(found), int), True, together=False)
    for row in dict.fromkeys([len(found) - 1, 0, int(sizes.argmax())]):
        if not found[row]:
            yield Claim(np.arange(len(found)) == row, found.astype(int), False)


def _holding(claim: Claim, numbers: np.ndarray) -> np.ndarray:
    """The rows of which it is true."""
    parts = pd.DataFrame(numbers[~claim.is_sum]).groupby(claim.group[~claim.is_sum])
    groups, values = claim.group[claim.is_sum], numbers[claim.is_sum]
    total, count, std, most = (
        parts.agg(x).reindex(groups).to_numpy() for x in ("sum", "count", "std", "max")
    )
    gaps, step = parts.size().reindex(groups).to_numpy()[:, None] - count, _steps(numbers)
    with np.errstate(all="ignore"):
        mean, rounding = total / count, step * np.sqrt((count + 1) / 12) + abs(values) / 10**DIGITS
        # A spreadsheet sums the known cells, and a source's total holds those of the gaps too.
        doubt = np.hypot(rounding, std * np.sqrt(gaps * (1 + gaps / count)))
        as_sum = (_density(values - total, rounding) + _density(values - total - gaps * mean, doubt)) / 2
        # Any other row has tails as heavy as a Cauchy's. Some of a total's cells are such, or are means.
        odds = as_sum * 2 * (abs(values - mean) + std + step) ** 2 / (std + step)
        is_telling = np.isfinite(odds) & (count > 1)
        evidence = np.where(is_telling, np.log((1 + odds) / 2), 0).sum(1)
    holds = evidence > (proof := PROOF_IF_NAMED if claim.is_named else PROOF)
    if claim.is_named:  # the table may list only some of what its total holds
        exceeds = (values >= total) & (total > 2 * most) & (most > 0)
        holds |= (2 * exceeds.sum(1) > is_telling.sum(1)) & (not claim.together)
    if claim.together and len(holds) > 1:
        holds[:] = evidence.sum() > proof and (evidence > 0).sum() > 2 * (evidence < 0).sum()
    found = np.zeros_like(claim.is_sum)
    found[claim.is_sum] = holds
    return found


def _density(distance: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Student's, with three degrees of freedom."""
    return 2 / (math.pi * math.sqrt(3) * scale * (1 + (distance / scale) ** 2 / 3) ** 2)


def _steps(numbers: np.ndarray) -> np.ndarray:
    """Each column's last decimal place."""
    known = np.nan_to_num(numbers)
    steps = 10 ** np.floor(np.log10(abs(known).max(0).clip(min=1e-290)))
    for _ in range(DIGITS):
        is_multiple = np.isclose(known / steps, (known / steps).round(), rtol=1e-7, atol=0).all(0)
        steps = np.where(is_multiple, steps, steps / 10)
    return steps

"""Delimited text. PyArrow splits it into cells, and a row that could be read in two ways is refused."""

import csv
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TextIO

import numpy as np
import pandas as pd

from pyrotensor.data.table import HEADER_WITHIN, Spelling, Table, folded, header_among, match
from pyrotensor.errors import DataError

DELIMITERS = ",;\t|"
BLOCK = 2**24  # characters that are split at once
_UNIT = "\x1f"  # takes the place of a separator of several characters
_END = "\0"  # a last line, which only an unclosed quote can swallow


def read_delimited(
    file: TextIO, names: Sequence[Hashable], spelling: Spelling, rows: int | None
) -> Iterator[Table]:
    """`rows` lines at a time, or all of them."""
    (line, delimiter, text), header = _header(file, names, spelling)
    found, parts = match(names, header), []
    needed = 1 + max(header.index(own) for own in found.values()) if spelling.names is None else len(header)
    while True:
        new = (
            "".join(itertools.islice(file, rows))
            if rows
            else file.read(max(BLOCK, len(text))) + file.readline()
        )
        text, more = text + new, len(new.splitlines()) >= rows if rows else len(new) >= BLOCK
        try:
            cells, line = _split(text, delimiter, line, len(header), needed)
        except _Unclosed:
            if more:
                continue
            raise
        text, cells.columns = "", pd.Index(header)
        parts.append(cells)
        if rows or not more:
            yield Table(pd.concat(parts), found, delimiter, more)
            parts.clear()
        if not more:
            return


class _Unclosed(DataError):
    """The text ends within a quote."""


def _header(
    file: TextIO, names: Sequence[Hashable], spelling: Spelling
) -> tuple[tuple[int, str, str], list[Any]]:
    """The count of lines before the first row, the delimiter, and any row that has been read; and the header.

    That is the first line which, split at some delimiter, holds all of `names`.
    """

    def splits() -> Iterator[tuple[tuple[int, str, str], list[str]]]:
        for number, line in enumerate(itertools.islice(file, HEADER_WITHIN), start=1):
            if "\0" in line:
                raise UnicodeError
            line = line.removeprefix("\ufeff")
            for delimiter in [spelling.sep] if spelling.sep else DELIMITERS:
                yield (number, delimiter, line), [cell.strip() for cell in _cells(*_single(line, delimiter))]

    if spelling.names is None:
        (number, delimiter, _), header = header_among(splits(), names)
        return (number, delimiter, ""), header
    header, written = list[Any](spelling.names), ((place, cells) for place, cells in splits() if any(cells))
    first = list(itertools.islice(written, 1 if spelling.sep else len(DELIMITERS)))
    fitting = [
        (place, cells)
        for place, cells in first
        if len(cells) >= len(header) and not any(cells[len(header) :])
    ]
    if len(fitting) != 1:
        raise DataError(
            f"line {first[0][0][0]} does not have one cell for each of the {len(header)} names; name every "
            "column, and give the separator with sep= or --sep"
            if first
            else "the file is empty"
        )
    (number, delimiter, line), cells = fitting[0]
    is_header = list(map(folded, cells[: len(header)])) == list(map(folded, header))
    return (number, delimiter, "") if is_header else (number - 1, delimiter, line), header


def _single(text: str, delimiter: str) -> tuple[str, str]:
    """With a delimiter of one character. A space stands for any run of spaces and tabs."""
    if delimiter in (" ", r"\s+"):
        return re.sub(r"[ \t]+", " ", re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r?$)", "", text)), " "
    delimiter = delimiter.replace(r"\t", "\t")  # as it is typed in a shell
    return (text, delimiter) if len(delimiter.encode()) == 1 else (text.replace(delimiter, _UNIT), _UNIT)


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # a cell beyond its limit
        return line.split(delimiter)


def _split(text: str, sep: str, line: int, width: int, needed: int) -> tuple[pd.DataFrame, int]:
    """The rows that are not blank, by the number of their first line, and the number of the last line."""
    import pyarrow as pa  # here, because they would slow down every import
    import pyarrow.compute as pc
    import pyarrow.csv

    (text, delimiter), ragged, columns = _single(text, sep), {}, list(map(str, range(width)))
    raw = (text + "\n" * (not text.endswith(("\n", "\r", "\0")) and bool(text)) + _END).encode()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(raw),
        pyarrow.csv.ReadOptions(
            column_names=columns, use_threads=False, block_size=min(len(raw) + 1, 2**31 - 1)
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: ragged.update({row.number - 1: row.text}) or "skip",
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
    )
    if '"' in text and ' "' in text:  # a quote after a space opens its cell too
        quoted = (pc.match_substring_regex(own, r'^ +".*"\s*$') for own in table.columns)
        bare = (
            pc.replace_substring(pc.replace_substring_regex(own, r'^ +"(.*)"\s*$', r"\1"), '""', '"')
            for own in table.columns
        )
        table = pa.table(list(map(pc.if_else, quoted, bare, table.columns)), columns)
    rows = {number: _cells(own, delimiter) for number, own in ragged.items()}
    count, regular = len(table) + len(rows), np.ones(len(table) + len(rows), bool)
    regular[list(rows)] = False
    lines = np.ones(count, np.int64)
    if '"' in text:
        lines[regular] += sum(pc.count_substring(own, "\n").to_numpy() for own in table.columns)
        lines[list(rows)] += np.array([own.count("\n") for own in ragged.values()], np.int64)
    starts = line + 1 + np.cumsum(lines) - lines
    if (rows[count - 1] if count - 1 in rows else [own[-1].as_py() for own in table.columns]) != [_END]:
        raise _Unclosed(f"line {starts[-1]}: a quote is never closed")
    rows = {k: own for k, own in rows.items() if k < count - 1 and "".join(own).strip()}
    for k, own in rows.items():
        if len(own) < needed or "".join(own[width:]).strip():
            hint = f"; a cell that holds {sep!r} needs quotes" if len(own) > width else ""
            raise DataError(f"line {starts[k]} has {len(own)} cell(s), and the header has {width}{hint}")
    written = np.flatnonzero(regular) < count - 1
    if (empty := pc.equal(pc.utf8_trim_whitespace(table[0]), "").to_numpy()).any():
        written &= ~empty | np.any(
            [pc.not_equal(pc.utf8_trim_whitespace(own), "").to_numpy() for own in table.columns], 0
        )
    cells = (table if written.all() else table.filter(written)).to_pandas().set_axis(starts[regular][written])
    if rows:
        padded = [(own + [""] * width)[:width] for own in rows.values()]
        cells = pd.concat([cells, pd.DataFrame(padded, starts[list(rows)], columns, dtype=str)]).sort_index()
    if delimiter == _UNIT:
        cells = cells.apply(lambda own: own.str.replace(_UNIT, sep, regex=False)) if '"' in text else cells
    return cells.rename_axis("line"), int(starts[-1]) - 1

"""Delimited text. pandas splits it into cells, and a row that could be read in two ways is refused."""

import csv
import io
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TextIO

import numpy as np
import pandas as pd

from pyrotensor.data.files.table import HEADER_WITHIN, Spelling, Table, folded, header_among, match
from pyrotensor.errors import DataError

DELIMITERS = ",;\t|"
BLOCK = 2**22  # characters that are split at once
_UNIT = "\x1f"  # takes the place of a separator of several characters


def read_delimited(
    file: TextIO, names: Sequence[Hashable], spelling: Spelling, rows: int | None
) -> Iterator[Table]:
    """`rows` lines at a time, or all of them. With no `names`, a row of empty cells stays."""
    (line, sep, text), header = _header(file, names, spelling)
    found, parts, more = match(names, header), [], True
    last_used = max(map(header.index, found.values()), default=len(header) - 1)
    needed = last_used + 1 if spelling.names is None else len(header)
    while more:
        new = list(itertools.islice(file, rows)) if rows else [file.read(max(BLOCK, len(text)))]
        more = len(new) == rows if rows else len(new[0]) >= BLOCK
        text = "".join([text, *new, "" if rows else file.readline()])
        try:
            cells, line = _rows(text, sep, line, len(header), needed, keeps_empty=not names)
        except pd.errors.ParserError:  # the text ends within a quote
            if more:
                continue
            last = _rows(text + '".', sep, line, len(header), 0)[0].index[-1]
            raise DataError(f"line {last}: a quote is never closed") from None
        text, cells.columns = "", pd.Index(header)
        parts.append(cells)
        if rows or not more:
            yield Table(pd.concat(parts) if parts[1:] else cells, found, sep, more)
            parts.clear()


def _header(
    file: TextIO, names: Sequence[Hashable], spelling: Spelling
) -> tuple[tuple[int, str, str], list[Any]]:
    """The count of lines before the first row, the delimiter, and any row that has been read; and the header.

    That is the first line which, split at some delimiter, holds all of `names`.
    """
    lines: list[str] = []

    def splits() -> Iterator[tuple[tuple[int, str, str], list[str]]]:
        for number, line in enumerate(itertools.islice(file, HEADER_WITHIN), start=1):
            if "\0" in line:
                raise UnicodeError
            lines.append(line := line.removeprefix("\ufeff"))
            for delimiter in [spelling.sep] if spelling.sep else DELIMITERS:
                yield (number, delimiter, line), [cell.strip() for cell in _cells(*_single(line, delimiter))]

    if spelling.names is None:
        (number, delimiter, _), header = header_among(splits(), names)
        return (number, delimiter, "".join(lines[number:])), header
    header, width = list[Any](spelling.names), len(spelling.names)
    written = ((place, cells) for place, cells in splits() if any(cells))
    if not (first := list(itertools.islice(written, 1 if spelling.sep else len(DELIMITERS)))):
        raise DataError("the file is empty")
    fitting = [(place, cells) for place, cells in first if len(cells) >= width and not any(cells[width:])]
    if len(fitting) != 1:
        raise DataError(
            f"line {first[0][0][0]} does not have one cell for each of the {width} names; name every "
            "column, and give the separator with sep= or --sep"
        )
    (number, delimiter, line), cells = fitting[0]
    is_header = list(map(folded, cells[:width])) == list(map(folded, header))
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


def _rows(
    text: str, sep: str, line: int, width: int, needed: int, keeps_empty: bool = False
) -> tuple[pd.DataFrame, int]:
    """The rows that are not blank, by the number of their first line, and the number of the last line."""
    import pyarrow as pa  # here, because they would slow down every import
    import pyarrow.compute as pc

    text, delimiter = _single(io.IncrementalNewlineDecoder(None, True).decode(text, True), sep)
    raw = "".join([delimiter.join(map(str, range(width))), "\n", text, "\n" * (text[-1:] != "\n")]).encode()
    cells = pd.read_csv(
        io.BytesIO(raw), sep=delimiter, usecols=range(width), index_col=False, skipinitialspace=True,
        skip_blank_lines=False, na_filter=False, dtype=pd.ArrowDtype(pa.large_string()),
    )  # fmt: skip
    columns = [pa.chunked_array(pa.array(column)).combine_chunks() for _, column in cells.items()]
    starts, counts = _extents(raw, delimiter, columns if '"' in text else [], len(cells))
    odd = np.flatnonzero((counts < needed) | (counts > width))
    lines = text.split("\n") if len(odd) else []
    for k in odd:  # pandas pads a short row, and cuts a long one
        row = _cells("\n".join(lines[starts[k] : starts[k + 1]]), delimiter)
        if "".join(row[width:] if counts[k] > width else row).strip():
            hint = f"; a cell that holds {sep!r} needs quotes" if len(row) > width else ""
            number = line + 1 + starts[k]
            raise DataError(f"line {number} has {len(row)} cell(s), and the header has {width}{hint}")
    blank = np.flatnonzero(counts < max(width, 2)) if keeps_empty else np.arange(len(cells))
    for texts in columns:
        texts = texts if len(blank) == len(texts) else texts.take(blank)
        blank = blank[np.asarray(pc.or_(pc.utf8_is_space(texts), pc.equal(pc.binary_length(texts), 0)))]
    if delimiter == _UNIT and '"' in text:
        columns = [pc.replace_substring(column, _UNIT, sep) for column in columns]
    cells = pa.table(columns, list(cells)).to_pandas().set_axis(pd.Index(line + 1 + starts[:-1], name="line"))
    if len(blank):
        cells = cells.iloc[np.delete(np.arange(len(cells)), blank)]
    return cells, line + int(starts[-1])


def _extents(raw: bytes, delimiter: str, quoted: list[Any], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The count of lines before each row below the header and after the last, and each row's count of cells.

    The delimiters and the ends of lines that are within the cells of the `quoted` columns do not count.
    """
    import pyarrow.compute as pc

    def within_cells(mark: str) -> np.ndarray:
        holders = (column for column in quoted if mark.encode() in bytes(column.buffers()[-1]))
        counts = (np.asarray(pc.count_substring(column, mark)) for column in holders)
        return sum(counts, np.zeros(rows, np.int64))

    marks = raw.translate(None, bytes(set(range(256)) - {ord(delimiter), ord("\n")}))
    ends = np.flatnonzero(np.frombuffer(marks, np.uint8) == ord("\n"))
    if not quoted:
        return np.arange(rows + 1), np.diff(ends)
    breaks = within_cells("\n")
    starts = np.concatenate([[0], np.cumsum(1 + breaks)])
    return starts, np.diff(ends[starts]) - breaks - within_cells(delimiter)

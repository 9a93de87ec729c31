"""Reading a table from delimited text, Parquet or FROSTT's `.tns`."""

import csv
import io
import itertools
import unicodedata
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

import click
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pyrotensor.data.columns import parse_times, require_columns
from pyrotensor.data.levels import Levels, are_words, as_levels
from pyrotensor.data.spelling import looks_numeric, parse_labels, parse_numbers
from pyrotensor.errors import DataError, unknown

HEADER_WITHIN = 50  # lines
_DELIMITERS = ",;\t|"
_END = "\0"  # a last line, which only an unclosed quote can swallow


@dataclass(frozen=True)
class Table:
    """A file's `cells` as they stand in it, and its name for each column that was asked for."""

    cells: pd.DataFrame
    found: dict[Hashable, Hashable]
    delimiter: str | None

    def parse(
        self,
        value: Hashable | None,
        time: Hashable | None,
        decimal: str | None,
        dayfirst: bool | None,
        dated: Container[Hashable] = (),
        amounts: Container[Hashable] = (),
        levels: Levels | None = None,
        variables: Container[Hashable] = (),
    ) -> pd.DataFrame:
        """The columns that were asked for, under those names, with text read as labels, numbers and times.

        `amounts` are numbers, as the values are unless their `levels` are words. `variables` may be.
        """
        require_columns(self.cells, list(self.found.values()))
        columns = {name: self.cells[position].rename(name) for name, position in self.found.items()}
        if levels is not None and are_words(levels):
            columns[value] = as_levels(columns[value], levels)
        if self.delimiter is None:  # Parquet knows its types
            return pd.DataFrame(columns)
        # Semicolons come with the locales in which 1.234 is above a thousand.
        as_numbers = partial(parse_numbers, decimal=decimal, point_may_group=self.delimiter == ";")
        if value is not None and not are_words(levels):
            columns[value] = as_numbers(columns[value])
        # A row with no value may hold anything else, and has no say in how its columns are read.
        observed = slice(None) if value is None else columns[value].notna()
        for name in columns.keys() - {value}:
            cells = columns[name][observed]
            if name in amounts or (name in variables and looks_numeric(cells)):
                columns[name] = as_numbers(cells)
                continue
            parsed = (
                parse_times(cells, decimal, dayfirst)
                if name == time
                else parse_labels(cells, dayfirst, name in dated)
            )
            columns[name] = parsed if len(parsed) == len(self.cells) else parsed.astype(object)
        return pd.DataFrame(columns, index=self.cells.index)

    def with_any(self, names: Iterable[Hashable | None]) -> "Table":
        """With those of some further columns that the file has."""
        header = list(self.cells.columns)
        had = [name for name in names if name is not None and _folded(name) in map(_folded, header)]
        return replace(self, found=self.found | _match(had, header))

    def numbers(self, decimal: str | None) -> pd.DataFrame:
        """The columns that were asked for, all as numbers."""
        parsed = (
            Table(self.cells, {name: position}, self.delimiter).parse(name, None, decimal, None)
            for name, position in self.found.items()
        )
        return pd.concat(parsed, axis=1)


def is_tns(path: str | PathLike[str]) -> bool:
    return str(path).lower().endswith((".tns", ".tns.gz"))


def read_tables(
    path: str | PathLike[str], names: Sequence[Hashable], encoding: str = "utf-8-sig", rows: int | None = None
) -> Iterator[Table]:
    """A file that has the columns `names`, in any case, `rows` at a time. "-" is standard input.

    A `.tns` file's columns are in the order of `names`.
    """
    try:
        if is_tns(path):
            yield from _read_tns(path, names, encoding, rows)
        elif Path(path).suffix.lower() in (".parquet", ".pq"):
            yield from _read_parquet(path, names, rows)
        else:
            with click.open_file(path, "rb") as file:
                yield from _read_delimited(io.TextIOWrapper(file, encoding, newline=""), names, rows)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except UnicodeError:
        problem = "is not text in that encoding" if encoding != "utf-8-sig" else "is not UTF-8 text"
        raise DataError(
            f"{path} {problem}; save it as CSV in UTF-8, or set encoding= or --encoding"
        ) from None
    except (OSError, LookupError, ValueError, csv.Error) as error:
        raise DataError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _read_parquet(path: str | PathLike[str], names: Sequence[Hashable], rows: int | None) -> Iterator[Table]:
    frames, done = [pd.read_parquet(path)] if rows is None else _parquet_batches(path, rows), 0
    for cells in frames:
        if rows is not None and isinstance(cells.index, pd.RangeIndex):
            cells.index, done = pd.RangeIndex(done, done + len(cells)), done + len(cells)
        cells = cells.reset_index() if set(cells.index.names) & set(names) else cells
        yield Table(cells, _match(names, list(cells.columns)), None)


def _parquet_batches(path: str | PathLike[str], rows: int) -> Iterator[pd.DataFrame]:
    with pq.ParquetFile(path) as file:
        yield from map(pa.RecordBatch.to_pandas, file.iter_batches(rows))


def _read_tns(
    path: str | PathLike[str], names: Sequence[Hashable], encoding: str, rows: int | None
) -> Iterator[Table]:
    with pd.read_csv(
        path,
        sep=r"\s+",
        header=None,
        comment="#",
        dtype=str,
        na_filter=False,
        encoding=encoding,
        iterator=True,
        chunksize=rows,
    ) as frames:
        for cells in frames:
            width = cells.shape[1]
            names = list(names) or [*(f"mode{k}" for k in range(width - 1)), "value"]
            if width not in (len(names), len(names) + 1):
                raise DataError(f"it has {width} columns, which is not one for each of {names}")
            cells.columns, cells.index = [*names, "value"][:width], cells.index + 1
            yield Table(cells, {name: name for name in names}, " ")


def _read_delimited(lines: Iterable[str], names: Sequence[Hashable], rows: int | None) -> Iterator[Table]:
    """The header is the first line that, split at some delimiter, holds all of `names`."""
    lines, wanted = iter(lines), {_folded(name) for name in names}
    best: list[str] = []
    for number, line in enumerate(itertools.islice(lines, HEADER_WITHIN), start=1):
        if "\0" in line:
            raise UnicodeError
        for delimiter in _DELIMITERS:
            header = [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if wanted <= set(map(_folded, header)):
                found = _match(names, header)
                needed = 1 + max(header.index(str(position)) for position in found.values())
                body, full = _rows(lines, delimiter, number, len(header), needed), True
                while full:
                    part = dict(itertools.islice(body, rows))
                    index, full = pd.Index(list(part), name="line"), len(part) == rows
                    yield Table(pd.DataFrame(list(part.values()), index, header, dtype=str), found, delimiter)
                return
            best = max(best, header, key=lambda cells: (len(wanted & set(map(_folded, cells))), len(cells)))
    if not any(best):
        raise DataError("the file is empty")
    missing = next(name for name in names if _folded(name) not in map(_folded, best))
    raise unknown("column", missing, best)


def _rows(
    lines: Iterable[str], delimiter: str, line: int, width: int, needed: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line, at the header's width."""
    reader = csv.reader(itertools.chain(lines, [_END]), delimiter=delimiter, skipinitialspace=True)
    header = line
    for row in reader:
        start, line = line + 1, header + reader.line_num
        if row == [_END]:
            return
        if row and row[-1].endswith(_END):
            raise DataError(f"line {start}: a quote is never closed")
        if not "".join(row).strip():
            continue
        if len(row) != width:
            if len(row) < needed or "".join(row[width:]).strip():
                hint = f"; a cell that holds {delimiter!r} needs quotes" if len(row) > width else ""
                raise DataError(f"line {start} has {len(row)} cell(s), and the header has {width}{hint}")
            row = (row + [""] * width)[:width]
        yield start, row


def _match(names: Sequence[Hashable], header: Sequence[Hashable]) -> dict[Hashable, Hashable]:
    found = {}
    for name in names:
        matches = [heading for heading in header if heading == name] or [
            heading for heading in header if _folded(heading) == _folded(name)
        ]
        if len(matches) != 1:
            raise DataError(f"two columns are named {name!r}") if matches else unknown("column", name, header)
        found[name] = matches[0]
    return found


def _folded(name: Hashable) -> str:
    return unicodedata.normalize("NFC", str(name)).strip().casefold()

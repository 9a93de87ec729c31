"""Opening a table's file, by the kind that its name says it is."""

import datetime as dt
import io
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Generator, Hashable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd
import scipy
from pandas.io.common import get_handle, infer_compression

from pyrotensor.data.arrays import as_array
from pyrotensor.data.delimited import read_delimited
from pyrotensor.data.table import HEADER_WITHIN, Spelling, Table, header_among, match
from pyrotensor.errors import DataError, unknown

Source: TypeAlias = str | PathLike[str] | IO[Any]
_UNREADABLE = OSError, LookupError, ValueError, EOFError, ImportError, zipfile.BadZipFile, zlib.error


def name_of(source: Source) -> str:
    return str(source if isinstance(source, str | PathLike) else getattr(source, "name", "the file"))


def _kind(source: Source) -> str:
    """The name's ending, before any that says how it is compressed."""
    return os.path.splitext(re.sub(r"\.(gz|bz2|xz|zip)$", "", name_of(source).lower()))[1]


def has_positions(source: Source) -> bool:
    """Whether each of its rows is a cell's positions and then its value, with no header."""
    return _kind(source) in (".tns", ".mtx")


def read_tables(
    source: Source, names: Sequence[Hashable], spelling: Spelling, rows: int | None = None
) -> Generator[Table, None, None]:
    """A file that has the columns `names`, in any case, `rows` at a time. "-" is standard input.

    In one that `has_positions`, the columns are in the order of `names`.
    """
    shown, kind, is_path = name_of(source), _kind(source), isinstance(source, str | PathLike)
    if not is_path and not hasattr(source, "read"):
        raise DataError(
            f"expected a file or its path, not {type(source).__name__}; a table goes to from_frame"
        )
    local: Any = sys.stdin.buffer if source == "-" else os.path.abspath(shown) if is_path else source
    try:
        if kind in (".parquet", ".pq") or (is_path and os.path.isdir(shown)):
            yield from _read_parquet(local, names, rows)
        elif kind in (".xlsx", ".xlsm", ".xls", ".ods"):
            yield _read_workbook(local, names, spelling)
        else:
            with get_handle(
                local, "r", encoding=spelling.encoding, compression=infer_compression(shown, "infer")
            ) as opened:
                read = {".tns": _read_tns, ".mtx": _read_mtx}.get(kind, read_delimited)
                yield from read(opened.handle, names, spelling, rows)
    except DataError as error:
        raise DataError(f"{shown}: {error}") from None
    except UnicodeError:
        problem = "is not text in that encoding" if spelling.encoding != "utf-8-sig" else "is not UTF-8 text"
        raise DataError(
            f"{shown} {problem}; save it as CSV in UTF-8, or set encoding= or --encoding"
        ) from None
    except _UNREADABLE as error:
        raise DataError(f"cannot read {shown}: {getattr(error, 'strerror', None) or error}") from None


def _read_parquet(source: Any, names: Sequence[Hashable], rows: int | None) -> Iterator[Table]:
    frames, done = (
        _parquet_batches(source, rows) if rows and isinstance(source, str) else [pd.read_parquet(source)],
        0,
    )
    for cells in frames:
        if rows is not None and isinstance(cells.index, pd.RangeIndex):
            cells.index, done = pd.RangeIndex(done, done + len(cells)), done + len(cells)
        cells = cells.reset_index() if set(cells.index.names) & set(names) else cells
        yield Table(cells, match(names, list(cells.columns)), None)


def _parquet_batches(path: str, rows: int) -> Iterator[pd.DataFrame]:
    """Of a file, or of all the files in a folder."""
    import pyarrow.dataset  # here, because it would slow down every import

    dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    held = dataset.schema.empty_table()
    for batch in dataset.to_batches(batch_size=rows, batch_readahead=1, fragment_readahead=1):
        held = pyarrow.concat_tables([held, pyarrow.Table.from_batches([batch])])
        if len(held) >= rows:
            yield held[:rows].to_pandas()
            held = held[rows:]
    yield held.to_pandas()


def _read_workbook(source: Any, names: Sequence[Hashable], spelling: Spelling) -> Table:
    """With no `sheet`, it is the only one that has the columns."""
    with pd.ExcelFile(source) as book:
        if isinstance(spelling.sheet, str) and spelling.sheet not in book.sheet_names:
            raise unknown("sheet", spelling.sheet, book.sheet_names)
        chosen = book.sheet_names if spelling.sheet is None else [spelling.sheet]
        sheets = {
            name: pd.read_excel(book, name, header=None, dtype=object, keep_default_na=False)
            for name in chosen
        }
    tables, errors = {}, []
    for name, cells in sheets.items():
        try:
            tables[name] = _sheet(cells.map(_as_text).astype(str), names, spelling)
        except DataError as error:
            errors.append(error)
    if len(tables) > 1:
        raise DataError(
            f"the sheets {list(tables)} all have these columns; choose one with sheet= or --sheet"
        )
    if not tables:
        raise errors[0]
    return next(iter(tables.values()))


def _sheet(cells: pd.DataFrame, names: Sequence[Hashable], spelling: Spelling) -> Table:
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    if spelling.names is None:
        rows = (
            (number, [cell.strip() for cell in row]) for number, *row in cells[:HEADER_WITHIN].itertuples()
        )
        last, header = header_among(rows, names)
    elif len(spelling.names) != cells.shape[1]:
        raise DataError(f"it has {cells.shape[1]} columns, and names has {len(spelling.names)}")
    else:
        last, header = 0, list(spelling.names)  # type: ignore[arg-type]
    cells = cells[last:].set_axis(header, axis=1)
    return Table(cells[(cells != "").any(axis=1)], match(names, header), ",")


def _as_text(cell: Any) -> str:
    """A cell that was typed as text may hold a number or a date, so all are read as text is."""
    if isinstance(cell, dt.datetime) and cell.time() == dt.time():
        return cell.date().isoformat()
    return "" if pd.isna(cell) else str(cell)


def _read_tns(
    file: IO[str], names: Sequence[Hashable], spelling: Spelling, rows: int | None
) -> Iterator[Table]:
    """FROSTT's, or the Tensor Toolbox's, which begins with `sptensor`, the order, the shape and the count."""
    shape, count, read = None, 0, 0
    if is_declared := file.readline().strip() == "sptensor":
        order, shape, (count,) = (tuple(map(int, file.readline().split())) for _ in range(3))
        if order != (len(shape),):
            raise DataError(f"its order is {order[0]}, and its shape has {len(shape)} sizes")
    else:
        file.seek(0)
    options: Any = {"sep": r"\s+", "header": None, "comment": "#", "dtype": str, "na_filter": False}
    with pd.read_csv(file, iterator=True, chunksize=rows, **options) as frames:
        for cells in frames:
            read, cells.index = read + len(cells), cells.index + 1 + 4 * is_declared
            yield replace(_by_position(cells, names, " ", shape), more=len(cells) == rows)
    if is_declared and read != count:
        raise DataError(f"it declares {count:,} entries, and has {read:,}")


def _read_mtx(
    file: IO[str], names: Sequence[Hashable], spelling: Spelling, rows: int | None
) -> Iterator[Table]:
    """MatrixMarket's. A symmetric matrix gets both of its triangles."""
    matrix = scipy.io.mmread(io.BytesIO(file.read().encode()))
    if scipy.sparse.issparse(matrix):
        positions, values = np.stack(matrix.coords), matrix.data
    else:
        positions, values = np.indices(matrix.shape).reshape(2, -1), matrix.ravel()
    cells = pd.DataFrame(dict(enumerate([*positions.astype(np.int64) + 1, as_array(values)])))
    yield _by_position(cells, names, None, matrix.shape)


def _by_position(cells: pd.DataFrame, names: Sequence[Hashable], delimiter: str | None, shape: Any) -> Table:
    width = cells.shape[1]
    names = list(names) or [*(f"mode{k}" for k in range(width - 1)), "value"]
    if width not in (len(names), len(names) + 1) or (shape and width != len(shape) + 1):
        raise DataError(
            f"it has {width} columns, which is not one for each of "
            f"{names if not shape else 'its modes and the value'}"
        )
    cells.columns = pd.Index([*names, "value"][:width])
    return Table(cells, {name: name for name in names}, delimiter, shape=shape)

"""Opening a table's file, by the kind that its name says it is."""

import bz2
import datetime as dt
import gzip
import io
import lzma
import os
import re
import sys
import tarfile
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

from pyrotensor.data.files.delimited import read_delimited
from pyrotensor.data.files.table import HEADER_WITHIN, Spelling, Table, header_among, match
from pyrotensor.data.frames.arrays import as_array
from pyrotensor.data.frames.columns import from_arrow, parse_labels
from pyrotensor.errors import DataError, unknown

Source: TypeAlias = str | PathLike[str] | IO[Any]
_CORRUPT = EOFError, SyntaxError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error
_UNREADABLE = OSError, LookupError, ValueError, ImportError, RuntimeError, *_CORRUPT
_DECOMPRESSED = io.TextIOBase, gzip.GzipFile, bz2.BZ2File, lzma.LZMAFile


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
        given = type(source).__name__
        raise DataError(f"expected a file or its path, not {given}; a table goes to from_frame")
    path = os.path.abspath(os.path.expanduser(shown))
    local: Any = sys.stdin.buffer if source == "-" else path if is_path else source
    compression = None if isinstance(source, _DECOMPRESSED) else infer_compression(shown, "infer")
    try:
        if kind in (".parquet", ".pq") or (is_path and os.path.isdir(path)):
            yield from _read_parquet(local, names, rows)
        elif kind in (".xlsx", ".xlsm", ".xls", ".ods"):
            yield _read_workbook(local, names, spelling)
        else:
            with get_handle(local, "r", encoding=spelling.encoding, compression=compression) as opened:
                read = {".tns": _read_tns, ".mtx": _read_mtx}.get(kind, read_delimited)
                yield from read(opened.handle, names, spelling, rows)
    except DataError as error:
        raise DataError(f"{shown}: {error}") from None
    except UnicodeError:
        problem = "is not text in that encoding" if spelling.encoding != "utf-8-sig" else "is not UTF-8 text"
        remedy = "save it as CSV in UTF-8, or set encoding= or --encoding"
        raise DataError(f"{shown} {problem}; {remedy}") from None
    except _UNREADABLE as error:
        raise DataError(f"cannot read {shown}: {getattr(error, 'strerror', None) or error}") from None


def _read_parquet(source: Any, names: Sequence[Hashable], rows: int | None) -> Iterator[Table]:
    """A file, or all the files in a folder. The names of its folders are read as labels are, so 007 stays."""
    import pyarrow as pa  # here, because they would slow down every import
    import pyarrow.dataset as ds
    import pyarrow.parquet

    keys, done = [], 0
    if isinstance(source, str):
        first = ds.dataset(source, format="parquet").files[:1]
        keys = re.findall(r"([^/=]+)=[^/]*/", "".join(first)[len(source) :])
        folders = ds.partitioning(pa.schema([(key, pa.string()) for key in keys]), flavor="hive")
        dataset = ds.dataset(source, format="parquet", partitioning=folders)
        tables = _batches(dataset, rows) if rows else [dataset.to_table()]
    else:
        tables = [pyarrow.parquet.read_table(source)]
    for cells in map(from_arrow, tables):
        for key in keys:
            named = cells[key].reset_index(drop=True)
            cells[key] = parse_labels(named.dropna()).reindex(named.index).array
        if rows is not None and isinstance(cells.index, pd.RangeIndex):
            cells.index, done = pd.RangeIndex(done, done + len(cells)), done + len(cells)
        cells = cells.reset_index() if set(cells.index.names) & set(names) else cells
        yield Table(cells, match(names, list(cells.columns)), None)


def _batches(dataset: Any, rows: int) -> Iterator[Any]:
    import pyarrow as pa

    held = dataset.schema.empty_table()
    for batch in dataset.to_batches(batch_size=rows, batch_readahead=1, fragment_readahead=1):
        held = pa.concat_tables([held, pa.Table.from_batches([batch])])
        if len(held) >= rows:
            yield held[:rows]
            held = held[rows:]
    yield held


def _read_workbook(source: Any, names: Sequence[Hashable], spelling: Spelling) -> Table:
    """With no `sheet`, it is the only one that has the columns."""
    tables, errors = {}, []
    with pd.ExcelFile(source) as book:
        if isinstance(spelling.sheet, str) and spelling.sheet not in book.sheet_names:
            raise unknown("sheet", spelling.sheet, book.sheet_names)
        for name in book.sheet_names if spelling.sheet is None else [spelling.sheet]:
            cells = pd.read_excel(book, name, header=None, dtype=object, keep_default_na=False)
            try:
                tables[name] = _sheet(cells, names, spelling)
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
    typed = np.frompyfunc(_as_cell, 1, 1)(cells.to_numpy(object))
    cells = pd.DataFrame(typed, pd.RangeIndex(1, len(cells) + 1), dtype=object)
    if spelling.names is None:
        top = cells[:HEADER_WITHIN].itertuples()
        last, header = header_among(((k, [str(cell).strip() for cell in row]) for k, *row in top), names)
    elif len(spelling.names) != cells.shape[1]:
        raise DataError(f"it has {cells.shape[1]} columns, and names has {len(spelling.names)}")
    else:
        last, header = 0, list(spelling.names)  # type: ignore[arg-type]
    cells = cells[last:].set_axis(header, axis=1)
    return Table(cells[(cells != "").any(axis=1)], match(names, header), ",")


def _as_cell(cell: Any) -> str | float:
    """A number stays one. Any other cell is read as text is, since one typed as text may hold a date."""
    if isinstance(cell, dt.datetime) and cell.time() == dt.time():
        return cell.date().isoformat()
    return "" if pd.isna(cell) else cell if type(cell) in (int, float) else str(cell)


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
    banner, lines = file.readline(), pd.Series(file.read().splitlines(), dtype=str)
    lines = lines.str.replace(r"([\d.])[dD]([+-]?\d)", r"\1e\2", regex=True)  # Fortran's exponent
    # SciPy reads as much of a number as it can, and drops the rest: 1,5 and an integer 1.5 would be 1.
    number = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf|infinity)"
    if not (fits := lines.str.lower().str.fullmatch(rf"\s*(?:%.*|(?:{number}(?:\s+|$))*)")).all():
        raise DataError(f"line {fits.argmin() + 2}: {lines[fits.argmin()]!r} is not a row of numbers")
    banner = re.sub(r"(?i)\S*integer", "real", banner)
    matrix = scipy.io.mmread(io.BytesIO("".join([banner, lines.str.cat(sep="\n"), "\n"]).encode()))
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
        wanted = "its modes and the value" if shape else names
        raise DataError(f"it has {width} columns, which is not one for each of {wanted}")
    cells.columns = pd.Index([*names, "value"][:width])
    return Table(cells, {name: name for name in names}, delimiter, shape=shape)

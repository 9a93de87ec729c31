"""Files with no header, compressed ones, workbooks, files of positions, and open files."""

import gc
import gzip
import io
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy

import pyrotensor as pt
from pyrotensor.data.files import delimited
from pyrotensor.data.files.parts import read_parts

COLUMNS = ["user", "item", "rating", "when"]
ROWS = [[7, 12, 4.0, 978300000], [8, 12, 3.5, 978300760], [7, 40, 1.0, 978301968]]
TEXT = pd.DataFrame(ROWS, columns=COLUMNS).to_csv(index=False)
EXPECTED = [row[:3] for row in ROWS]


def read(source, **options):
    return pt.Observations.read(source, ["user", "item"], "rating", **options).to_frame().to_numpy().tolist()


@pytest.mark.parametrize("sep", ["::", "\t", " ", "¦"])
def test_a_file_with_no_header_needs_its_names(sep):
    text = TEXT.partition("\n")[2].replace(",", sep)
    with pytest.raises(pt.DataError, match="names=.*sep="):
        read(io.StringIO(text))
    assert read(io.StringIO(text), names=COLUMNS, sep=sep) == EXPECTED
    assert read(io.StringIO(TEXT.replace(",", sep)), sep=sep) == EXPECTED
    assert read(io.StringIO(TEXT.replace(",", sep)), sep=sep, names=COLUMNS) == EXPECTED


def test_names_find_a_usual_separator_and_must_cover_every_column():
    text = TEXT.partition("\n")[2].replace(",", "\t")
    assert read(io.StringIO(text), names=COLUMNS) == EXPECTED
    with pytest.raises(pt.DataError, match="line 1.*3 names.*sep="):
        read(io.StringIO(text), names=COLUMNS[:3])
    with pytest.raises(pt.DataError, match="all numbers.*names="):
        pt.Observations.read(io.StringIO(text), ["7", "12"], "4.0")


@pytest.mark.parametrize(("written", "marker"), [("..", ".."), ("-200", -200), ("-200.0", ["?", "-200"])])
def test_a_marker_of_a_missing_value_is_named(written, marker):
    with pytest.warns(UserWarning, match="1 row"):
        assert read(io.StringIO(f"{TEXT}9,9,{written},1\n"), missing=marker) == EXPECTED


def test_the_error_for_a_marker_names_the_option():
    with pytest.raises(pt.DataError, match=r"line 5: '\.\.' is not a number.*missing="):
        read(io.StringIO(f"{TEXT}9,9,..,1\n"))


def test_compressed_and_open_files_are_read_and_left_open(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(TEXT.encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", TEXT)
    with open(tmp_path / "a.csv.gz", "rb") as opened:
        for source in (tmp_path / "a.csv.gz", tmp_path / "a.zip", opened, raw := io.BytesIO(TEXT.encode())):
            assert read(source) == EXPECTED
        gc.collect()
        assert not opened.closed and not raw.closed
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(TEXT.encode())[:40])
    with pytest.raises(pt.DataError, match="cannot read"):
        read(tmp_path / "cut.csv.gz")


def test_a_workbook_needs_its_sheet_only_if_two_would_do(tmp_path):
    frame, path = pd.DataFrame(ROWS, columns=COLUMNS), tmp_path / "a.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        frame.assign(when=pd.date_range("2024-01-02", periods=3)).to_excel(
            book, sheet_name="ratings", startrow=2, index=False
        )
    assert read(path) == EXPECTED
    assert pt.Observations.read(path, ["user"], "rating", "when").to_frame()["when"].iloc[2] == pd.Timestamp(
        "2024-01-04"
    )
    with pd.ExcelWriter(path, mode="a") as book:
        frame[:1].to_excel(book, sheet_name="few", index=False)
    with pytest.raises(pt.DataError, match="sheet="):
        read(path)
    assert read(path, sheet="few") == EXPECTED[:1]
    with pytest.raises(pt.DataError, match="'ratings', 'few'"):
        read(path, sheet="many")


def test_a_time_in_another_spelling_is_read_or_names_the_option():
    def times(cell, **options):
        return (
            pt.Observations.read(io.StringIO(f"a;t;y\nx;{cell};1\n"), ["a"], "y", "t", **options)
            .to_frame()["t"]
            .item()
        )

    assert (
        times("13/05/2011 18.00.00")
        == times("13|05|11 18h", time_format="%d|%m|%y %Hh")
        == pd.Timestamp("2011-05-13 18:00")
    )
    assert times("20110513", time_format="%Y%m%d") == pd.Timestamp("2011-05-13")
    with pytest.raises(pt.DataError, match="time_format="):
        times("13|05|11 18h")
    with pytest.raises(pt.DataError, match="line 2.*not a time in the format"):
        times("13/05/2011", time_format="%Y%m%d")


def test_the_tensor_toolboxs_file_declares_its_shape_and_its_count(tmp_path):
    path, text = tmp_path / "x.tns", "sptensor\n3\n4 2 2\n2\n1 1 2 1.5\n3 2 1 -4\n"
    path.write_text(text)
    data = pt.Observations.read(path)
    assert data.to_frame().to_numpy().tolist() == [[1, 1, 2, 1.5], [3, 2, 1, -4]]
    assert data.size == {"mode0": 4, "mode1": 2, "mode2": 2}
    for broken, message in (
        (text[:-9], "declares 2 entries, and has 1"),
        (text.replace("3 2 1", "5 2 1"), "row 6.*1 to 4"),
    ):
        path.write_text(broken)
        with pytest.raises(pt.DataError, match=message):
            pt.Observations.read(path)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.coo_array])
def test_a_matrix_market_file_has_both_triangles(tmp_path, form):
    matrix = np.array([[1.0, 2, 0], [2, 0, 0], [0, 0, 0]])
    scipy.io.mmwrite(tmp_path / "x.mtx", form(matrix), symmetry="symmetric")
    data = pt.Observations.read(tmp_path / "x.mtx", ["row", "column"])
    cells = data.to_frame().query("value != 0")
    assert sorted(cells.to_numpy().tolist()) == [[1, 1, 1], [1, 2, 2], [2, 1, 2]] and data.size["row"] == 3


def test_a_folder_of_parquet_files_reads_whole_or_in_parts(tmp_path):
    for k, row in enumerate(ROWS):
        pd.DataFrame([row], columns=COLUMNS).to_parquet(tmp_path / f"{k}.parquet")
    parts = [part.frame for part in read_parts(tmp_path, ["user", "item"], "rating", None, rows=2)]
    assert read(tmp_path) == pd.concat(parts)[COLUMNS[:3]].to_numpy().tolist() == EXPECTED and len(parts) == 2


NOTES = 'user,item,rating,note\n7, "12",4,"a\nb, ""c"""\n\n8,12,3.5\n7,40,1, "d, e",\n'


@pytest.mark.parametrize("block", [1, 30, 2**20])
def test_rows_keep_their_lines_across_quotes_and_blocks(block, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", block)
    frame = pt.Observations.read(io.StringIO(NOTES), ["user", "item"], "rating").to_frame()
    assert frame.to_numpy().tolist() == EXPECTED and frame.index.tolist() == [2, 5, 6]
    parts = read_parts(io.StringIO(NOTES), ["user", "item"], "rating", None, rows=1)
    assert [line for part in parts for line in part.frame.index] == [2, 5, 6]
    for end, message in (
        ('9,9,9,"open\n9,9,9,\n', "line 7: a quote is never closed"),
        ("9,9\n", "line 7 has 2 cell"),
    ):
        with pytest.raises(pt.DataError, match=message):
            read(io.StringIO(NOTES + end))


def test_a_very_long_cell_is_no_obstacle():
    assert read(io.StringIO(TEXT.replace("978300760", f'"{"x," * 10**6}"'))) == EXPECTED


def test_a_refused_file_is_closed(tmp_path):
    (tmp_path / "a.csv").write_text(TEXT + "9,9,bad,9\n")
    with warnings.catch_warnings(action="error"), pytest.raises(pt.DataError) as caught:
        read(tmp_path / "a.csv")
    opened = [own for own in gc.get_objects() if type(own) is io.TextIOWrapper and not own.closed]
    assert caught.value and str(tmp_path / "a.csv") not in [getattr(own, "name", "") for own in opened]

"""What a file's or an array's own types must not do to the numbers and the labels in it."""

import bz2
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy
import torch

import pyrotensor as pt
from pyrotensor.data.files.parts import read_parts

MODES, TEXT, ROWS = ["a", "b"], "a,b,y\n1,2,3.5\n", [[1, 2, 3.5]]
IDS = {"a": [2**62 + 1, 2**62 + 2, None], "b": ["x", "x", "x"], "y": [1.0, 2.0, None]}


def read(source, **options):
    return pt.Observations.read(source, MODES, "y", **options).to_frame().to_numpy().tolist()


@pytest.mark.filterwarnings("ignore:left out 1 row")
@pytest.mark.parametrize("kind", ["arrow", "polars", "parquet", "parts"])
def test_long_ids_beside_a_null_stay_distinct(kind, tmp_path):
    pq.write_table(pa.table(IDS), path := tmp_path / "x.parquet")
    if kind == "parts":
        found = [label for part in read_parts(path, MODES, "y", None, rows=9) for label in part.frame["a"]]
    elif kind == "parquet":
        found = pt.Observations.read(path, MODES, "y").labels["a"].tolist()
    else:
        frame = pa.table(IDS) if kind == "arrow" else pytest.importorskip("polars").DataFrame(IDS)
        found = pt.Observations.from_frame(frame, MODES, "y").labels["a"].tolist()
    assert found == IDS["a"][:2]


def test_a_number_keeps_its_value_beside_text_with_a_decimal_comma(tmp_path):
    frame = pd.DataFrame({"a": [1, 2], "b": "x", "y": [1.234, "3,5"], "c": [2.125, "1.000,5 €"]})
    frame.to_excel(tmp_path / "x.xlsx", index=False)
    for data in (
        pt.Observations.read(tmp_path / "x.xlsx", MODES, "y", covariates=["c"]),
        pt.Observations.from_frame(frame, MODES, "y", covariates=["c"]),
    ):
        assert data.to_frame().to_numpy().tolist() == [[1, "x", 2.125, 1.234], [2, "x", 1000.5, 3.5]]


def test_a_matrix_market_number_is_read_whole_or_refused(tmp_path):
    def values(field, cell):
        text = f"%%MatrixMarket matrix coordinate {field} general\n% 3D\n2 2 1\n1 2 {cell}\n"
        (tmp_path / "x.mtx").write_text(text)
        return pt.Observations.read(tmp_path / "x.mtx").values.tolist()

    assert values("real", "1.5D+02") == values("real", "15.d1") == values("integer", "1.5e2") == [150]
    with pytest.raises(pt.DataError, match="line 4: '1 2 1,5'"):
        values("real", "1,5")


def test_the_folders_of_parquet_files_are_labels(tmp_path):
    frame = pd.DataFrame({"a": ["007", "17"], "b": [2020, 2021], "y": [1.0, 2.0]})
    frame.to_parquet(tmp_path / "x", partition_cols=MODES)
    assert read(tmp_path / "x") == frame.to_numpy().tolist()
    assert next(read_parts(tmp_path / "x", MODES, "y", None, rows=1)).frame["a"].tolist() == ["007"]


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "x.csv").write_text(TEXT)
    pd.read_csv(tmp_path / "x.csv").to_parquet(tmp_path / "x", partition_cols=["a"])
    assert read("~/x.csv") == read("~/x") == ROWS


@pytest.mark.parametrize(("module", "ending"), [(gzip, "gz"), (bz2, "bz2"), (lzma, "xz")])
def test_a_compressed_file_may_be_open_and_may_be_corrupt(module, ending, tmp_path):
    (path := tmp_path / f"x.csv.{ending}").write_bytes(whole := module.compress(TEXT.encode()))
    for mode in ("rb", "rt"):
        with module.open(path, mode) as opened:
            assert read(opened) == ROWS
    for broken in (whole[:-12], whole[:12] + bytes(30), TEXT.encode()):
        path.write_bytes(broken)
        with pytest.raises(pt.DataError, match="cannot read"):
            read(path)


@pytest.mark.parametrize("name", ["x.zip", "x.csv.tar", "x.xlsx", "x.parquet"])
def test_a_file_that_is_not_what_its_name_says_is_refused(name, tmp_path):
    (tmp_path / name).write_text(TEXT)
    with pytest.raises(pt.DataError, match="cannot read"):
        read(tmp_path / name)


def test_a_quote_after_a_space_holds_a_whole_cell():
    assert read(io.StringIO('a, b, y\n"p, q", "r,\ns", "1,200.5"\n')) == [["p, q", "r,\ns", 1200.5]]


def test_a_surplus_cell_is_refused_even_after_an_empty_one():
    with pytest.raises(pt.DataError, match="line 3 has 5 cell"):
        read(io.StringIO(TEXT + "1,2,3,,4\n"))


def test_words_as_values_name_the_remedy():
    frame = pd.DataFrame({"a": 1, "b": [1, 2], "y": ["never", "often"]})
    with pytest.raises(pt.DataError, match="row 0: 'never'.*ordered categorical"):
        pt.Observations.from_frame(frame, MODES, "y")
    with pytest.raises(pt.DataError, match="line 2: 'never'.*ordered categorical"):
        read(io.StringIO(frame.to_csv()))


def entries(array):
    return pt.Observations.from_sparse(array).to_frame().to_numpy().tolist()


def test_a_sum_of_narrow_numbers_does_not_wrap():
    counts, cells = np.array([200, 100], np.uint8), [[0, 0], [1, 1]]
    assert entries(scipy.sparse.coo_array((counts, cells), (2, 2))) == [[0, 1, 300]]
    assert entries(torch.sparse_coo_tensor(cells, counts, (2, 2), check_invariants=True)) == [[0, 1, 300]]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_the_padding_of_blocks_is_not_observed():
    array = np.diag([1.0, 0, 0, 2])
    for blocked in (scipy.sparse.bsr_array(array, blocksize=(2, 2)), torch.tensor(array).to_sparse_bsr(2)):
        assert entries(blocked) == [[0, 0, 1], [3, 3, 2]]


def test_bfloat16_is_a_float():
    array = torch.tensor([[1.5, 0], [0, -2]], dtype=torch.bfloat16)
    assert pt.Observations.from_dense(array).values.tolist() == [1.5, 0, 0, -2]
    assert entries(array.to_sparse()) == [[0, 0, 1.5], [1, 1, -2]]

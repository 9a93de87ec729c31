"""Labelled arrays, sparse ones, wide tables, and tables that are not pandas'."""

import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow
import pytest
import scipy
import torch
import xarray

import pyrotensor as pt
from pyrotensor.cli import main
from tests.helpers import MODES, quick_fit

WIDE = pd.DataFrame({"country": ["Peru", "Chad"], "1990": [1.0, 2.0], "1991": [3.0, np.nan]})
LONG = [["Peru", 1990, 1.0], ["Peru", 1991, 3.0], ["Chad", 1990, 2.0]]


def rows(data):
    return data.to_frame().to_numpy().tolist()


def test_a_frame_keeps_its_labels():
    frame = WIDE.set_index("country").rename(columns=int).rename_axis(columns="year")
    data = pt.Observations.from_dense(frame)
    assert data.modes == ("country", "year") and rows(data) == LONG
    assert rows(pt.Observations.from_dense(frame, ["a", "b"], {"b": ["x", "y"]}))[1] == ["Peru", "y", 3.0]
    with pytest.raises(pt.DataError, match="'country', row 0: 'Peru' is not a number"):
        pt.Observations.from_dense(WIDE)


def test_a_data_array_comes_back_with_its_labels():
    labels = {"site": ["b", "a", "c"], "day": pd.date_range("2024-01-01", periods=4)}
    array = xarray.DataArray(
        np.random.default_rng(0).normal(size=(3, 4, 2)), labels, ["site", "day", "depth"], "mg/L"
    )
    data = pt.Observations.from_dense(array, ["day", "site", "depth"])
    assert data.to_frame().set_index(list(array.dims))["mg/L"]["a", labels["day"][2], 1] == array[1, 2, 1]
    posterior = quick_fit(pt.Biases(), data)
    back, cell = posterior.to_xarray(), {"site": "a", "day": labels["day"][2], "depth": 1}
    assert (back - array)["mean"].shape == (4, 3, 2) and back["site"].values.tolist() == labels["site"]
    np.testing.assert_allclose(
        back.sel(cell).to_array(), posterior.predict(cell)[["mean", "mean_std"]].iloc[0]
    )


@pytest.mark.parametrize(
    "form", [np.array, np.ma.masked_invalid, torch.tensor, pd.DataFrame, xarray.DataArray]
)
def test_a_complex_array_is_refused(form):
    with pytest.raises(pt.DataError, match="complex"):
        pt.Observations.from_dense(form(np.eye(2) * 1j))


STORED = scipy.sparse.coo_array(([1.0, 0.0, 2.0, 3.0], ([0, 1, 2, 2], [1, 1, 0, 0])), shape=(4, 2))
PYDATA = SimpleNamespace(coords=np.array([[0, 1, 2], [1, 1, 0]]), data=np.array([1.0, 0, 5]))
SPARSE = {
    "coo": STORED,
    "csr": scipy.sparse.csr_matrix(STORED),
    "torch": torch.sparse_coo_tensor(np.stack(STORED.coords), STORED.data, (4, 2), check_invariants=True),
    "pydata": SimpleNamespace(nnz=3, fill_value=0, shape=(4, 2), asformat=lambda _: PYDATA),
}


@pytest.mark.parametrize("array", SPARSE.values(), ids=SPARSE)
def test_a_sparse_arrays_stored_entries_are_the_observations(array):
    data = pt.Observations.from_sparse(array, ["user", "item"], {"item": ["x", "y"]})
    assert rows(data) == [[0, "y", 1.0], [1, "y", 0.0], [2, "x", 5.0]] and data.size["user"] == 4
    with pytest.raises(pt.DataError, match="from_sparse"):
        pt.Observations.from_dense(array)


def test_a_wide_tables_headings_are_labels_or_times():
    with pytest.warns(UserWarning, match="1 row"):
        labelled = pt.Observations.from_wide(WIDE, "country", columns="year")
    with pytest.warns(UserWarning, match="1 row"):
        timed = pt.Observations.from_wide(WIDE.set_index("country"), ["country"], "year", "year")
    assert rows(labelled) == rows(timed) == LONG and timed.modes == ("country",) and labelled.times is None
    series = pt.Observations.from_wide(
        pd.DataFrame({"date": ["2024-01-01"], "north": [1], "south": [2]}), time="date"
    )
    assert rows(series) == [
        ["north", pd.Timestamp("2024-01-01"), 1.0],
        ["south", pd.Timestamp("2024-01-01"), 2.0],
    ]
    with pytest.raises(pt.DataError, match="labels or of times|two or more"):
        pt.Observations.from_wide(WIDE)


@pytest.mark.parametrize("method", ["cmm", "adf"])
def test_the_command_line_reads_a_wide_file(tmp_path, method):
    (tmp_path / "w.csv").write_text("Growth\ncountry;1990;1991;\nPeru;1,5;3,000;\nChad;2;..;\n")
    flags = ["--wide", "--columns", "year", "--modes", "country", "--missing", "..", "--model", "Biases"]
    assert (
        main(["fit", str(tmp_path / "w.csv"), *flags, "--method", method, "--out", str(tmp_path / "m")]) == 0
    )
    fitted = pt.load(tmp_path / "m")._fitted
    assert fitted.labels["year"].tolist() == [1990, 1991] and fitted.units.offset == pytest.approx(6.5 / 3)


@pytest.mark.parametrize("form", [pyarrow.table, lambda frame: frame.to_dict("list")], ids=["arrow", "dict"])
def test_any_table_will_do_for_a_frame(form, frame, posterior):
    table = form(frame)
    assert pt.Observations.from_frame(table, MODES, "y").to_frame().equals(frame[[*MODES, "y"]])
    assert posterior.predict(table).equals(posterior.predict(frame)) and posterior.score(
        table
    ) == posterior.score(frame)
    with pytest.raises(pt.DataError, match="from_frame"):
        pt.Observations.read(table, MODES, "y")
    assert len(pt.Observations.read(io.StringIO(frame.to_csv()), MODES, "y")) == len(frame)

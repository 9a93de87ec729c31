"""Covariates and features as people write them, and the labels that features are matched to."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.cli import chunks, main
from tests.helpers import quick_fit

MODES = ["shop", "item"]


def table(cells):
    k = np.arange(len(cells))
    return pd.DataFrame({"shop": k % 3, "item": k % 4, "x": cells, "y": np.sin(k)})


def from_frame(frame):
    return pt.Observations.from_frame(frame, MODES, "y", covariates=["x"])


def from_file(frame):
    return pt.Observations.read(io.StringIO(frame.to_csv(index=False)), MODES, "y", covariates=["x"])


both = pytest.mark.parametrize("read", [from_frame, from_file])


@both
@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$2.50", "$1,200.00", "-$3", "", "4"], [2.5, 1200, -3, np.nan, 4]),
        (["2,50 €", "13,00\u00a0€"], [2.5, 13]),
        (["R$ 2", "R$ 7"], [2, 7]),
        (["12%", "7.5 %", "0", "NA"], [0.12, 0.075, 0, np.nan]),
        (["1970-01-11", "", "1970-02-01 12:00"], [10, np.nan, 31.5]),
        (["1570-01-01"], [-146_097]),
        (["13/01/1970", "NA", "01/02/1970"], [12, np.nan, 31]),
    ],
)
def test_prices_shares_and_dates_are_numbers(read, cells, numbers):
    assert_allclose(read(table(cells)).to_frame()["x"], numbers)


@both
@pytest.mark.parametrize(
    ("cells", "shown"),
    [
        (["0", "1", "#DIV/0!", "#DIV/0!", "#DIV/0!"], "#DIV/0!"),
        (["2.5", "5", "2.5", "oops", "5", "oops"], "oops"),
        (["3", "4", "3", "4x"], "4x"),
        (["2024-01-13", "2024-02-30", "2024-01-15"], "2024-02-30"),
        (["2024-01-13", "soon", "2024-01-15"], "soon"),
        (["01/02/2024", "03/04/2024"], "01/02/2024"),
        (["$2", "€3"], "€3"),
        (["12%", "15"], "15"),
        (["$2.00", "($3.00)"], r"\(\$3.00\)"),
        (["2.5 kg", "3 kg", "4.25 kg"], "2.5 kg"),
    ],
)
def test_a_cell_that_spoils_a_column_of_numbers_is_named(read, cells, shown):
    with pytest.raises(pt.DataError, match=rf"column 'x', (row|line) \d: '{shown}'"):
        read(table(cells))


@both
@pytest.mark.parametrize(
    "cells",
    [
        ["A1", "A2", "B1"],
        ["007", "017", "120"],
        ["$", "$$", "$$$"],
        ["+", "-"],
        ["1", "2", "3+"],
        ["$0-$10", "$10-$20", "over $20"],
        ["1.2.10", "1.3.0", "2.0.1"],
        ["1st", "2nd", "3rd"],
        ["Jan 29 - Feb 25", "Mar 27 - Apr 23"],
    ],
)
def test_words_and_codes_are_categories(read, cells):
    with warnings.catch_warnings(action="error"):
        column = read(table(cells * 2)).to_frame()["x"]
    assert column.dtype == "category" and column.tolist() == cells * 2


def test_a_categorical_is_one_whatever_it_holds_and_whole_measures_are_warned_of():
    for cells in (["$2.50", "$3"], ["2024-01-13", "2024-01-14"], ["1", "#DIV/0!"]):
        assert from_frame(table(pd.Categorical(cells))).to_frame()["x"].tolist() == cells
    with pytest.warns(UserWarning, match="3 categories, such as '170 cm'"):
        from_frame(table(["170 cm", "182 cm", "165 cm"]))


@pytest.mark.parametrize(
    "cells",
    [
        ["$2.50", "$4", "$10"],
        ["12%", "50%", "3%"],
        ["2024-01-13", "2024-03-01", "2023-12-24"],
        ["$5", "free", "ask"],
        ["yes", "no", "perhaps"],
        ["2024-01-13", "never", "soon"],
    ],
)
def test_later_rows_are_read_as_the_fits_were(cells, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = table(cells * 12).assign(shop=0, y=lambda own: own["y"] + np.resize([9, 0, 3], 36))
    quick_fit(pt.Biases(), from_file(rows)).save("model")
    posterior, one = pt.load("model"), rows[:1]
    expected, names = posterior.predict(rows)["mean"].iloc[0], posterior.coefficients().index.tolist()
    for asked in (one, from_frame(one), from_file(one)):
        assert_allclose(posterior.predict(asked)["mean"], expected)
    one.to_csv("one.csv", index=False)
    assert not main(["predict", "model", "one.csv"])
    assert_allclose(pd.read_csv(io.StringIO(capsys.readouterr().out))["mean"], expected, rtol=1e-5)
    assert not main(["update", "model", "one.csv"])
    for later in (one, from_file(one)):
        posterior.update(later)
    assert posterior.coefficients().index.tolist() == pt.load("model").coefficients().index.tolist() == names


def test_the_first_chunk_settles_what_a_column_is(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "ROWS", 4)
    table(["1", "A", "B", "A", "1", "2", "1", "A"]).to_csv(tmp_path / "rows.csv")
    parts = chunks.read_chunks(tmp_path / "rows.csv", MODES, "y", None, covariates=["x"])
    assert [part.to_frame()["x"].tolist() for part in parts] == [["1", "A", "B", "A"], ["1", "2", "1", "A"]]


def featured(labels, features):
    rows = pd.DataFrame({"shop": np.repeat([0, 1], len(labels)), "item": [*labels, *labels]})
    return pt.Observations.from_frame(
        rows.assign(y=np.sin(rows.index)), MODES, "y", features={"item": features}
    )


ITEMS = pd.DataFrame({"id": np.arange(1, 21), "size": np.linspace(0.1, 0.9, 20)})


@pytest.mark.parametrize(
    ("labels", "features"),
    [
        (range(1, 21), ITEMS),
        (range(1, 21), ITEMS.sample(frac=1, random_state=0)),
        (range(1, 21), ITEMS[5:]),
        (range(20), ITEMS.assign(id=np.arange(20)[::-1])),
        (range(1, 18), ITEMS.assign(id=ITEMS["id"] + 5)),
        (["a", "b"], pd.DataFrame({"id": ["b", "a"], "size": [1.5, 2]})),
    ],
)
def test_row_numbers_are_not_labels(labels, features):
    with pytest.raises(pt.DataError, match="row numbers.*column 'id'.*set_index"):
        featured(labels, features)


def test_positions_may_be_labels():
    with warnings.catch_warnings(action="error"):
        featured(range(20), ITEMS[["size"]].assign(weight=np.arange(20) * 7 + 3))
        featured(range(20), ITEMS.assign(id=range(20)))
        featured(range(20), ITEMS.assign(id=np.arange(20)[::-1]).rename_axis("item"))
    with pytest.raises(pt.DataError, match="row numbers, which lack the label 20"):
        featured(range(1, 21), ITEMS[["size"]])


def test_the_features_of_new_labels_cannot_be_under_row_numbers_either():
    posterior = quick_fit(pt.Biases(), featured(range(1, 21), ITEMS.set_index("id")))
    new, rows = pd.DataFrame({"id": [30, 31], "size": 0.5}), {"shop": 0, "item": 30}
    with pytest.raises(pt.DataError, match="row numbers.*column 'id'"):
        posterior.top({"shop": [0]}, "item", features={"item": new})
    assert_frame_equal(
        posterior.predict(rows, features={"item": new.set_index("id")}),
        posterior.predict(rows, features={"item": new.rename(columns={"id": "item"})}),
    )


def test_features_that_match_some_labels_are_counted():
    features = pd.DataFrame({"item": [1001, 1002, 36001], "size": [1.5, 2, 3]})
    with pytest.warns(
        UserWarning, match="lack 2 of the table's 3 labels, such as '01001'.* 2 .*such as 1001"
    ):
        featured(["01001", "01002", "36001"], features)


def test_a_float32_label_is_found_as_it_prints_and_as_it_is_stored(tmp_path):
    doses = np.array([0.1, 0.2, 0.3], "float32")
    rows = pd.DataFrame(
        {"shop": np.arange(30) // 3, "item": np.tile(doses, 10), "y": np.arange(30) % 3 * 9.0}
    )
    quick_fit(pt.Biases(), pt.Observations.from_frame(rows, MODES, "y")).save(tmp_path / "model")
    for asked in ([0.1, 0.2, 0.3], ["0.1", "0.2", "0.3"], doses, doses.tolist()):
        found = pt.load(tmp_path / "model").predict({"shop": 0, "item": asked})
        assert_allclose(found["mean"], [0, 9, 18], atol=1)


@both
@pytest.mark.parametrize(("usual", "other"), [("Zoë", "Zoe\u0308"), ("New York", "New\u00a0York")])
def test_labels_that_look_the_same_are_one(read, usual, other):
    cells = [other, "Ann", usual]
    found = read(table(cells).assign(shop=cells)).to_frame()
    assert found["shop"].tolist() == found["x"].tolist() == [usual, "Ann", usual]
    assert read(table(cells[:2]).assign(shop=cells[:2])).labels["shop"].tolist() == ["Ann", other]

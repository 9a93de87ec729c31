"""A row that sums others is no row of the model."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.cli import main
from pyrotensor.impute.totals import total_rows
from pyrotensor.impute.variables import read_variable

MODEL = pt.CP(1, likelihood=pt.likelihoods.Gaussian(by="variable"))
RNG = np.random.default_rng(0)
FULL = pd.DataFrame(
    (100 + 15 * RNG.normal(size=(24, 1)) * [1, 2, 1, 3] + 3 * RNG.normal(size=(24, 4))).round(1),
    columns=list("abcd"),
)
GAPS = FULL.mask(np.arange(24)[:, None] % 8 == np.arange(4))
SHOPS = GAPS.assign(shop=[f"shop {k}" for k in range(24)])


def with_row(values, name, at=24, rows=SHOPS):
    return pd.concat([rows[:at], pd.DataFrame([{**values, "shop": name}]), rows[at:]], ignore_index=True)


def found(frame, keys=("shop",)):
    return np.flatnonzero(total_rows(frame, frame.columns.get_indexer(keys).tolist(), read_variable)).tolist()


@pytest.mark.parametrize("at", [0, 10, 24])
@pytest.mark.parametrize("name", ["Total", "Yhteensä", None])
@pytest.mark.parametrize("summed", [GAPS, FULL], ids=["of the known cells", "of all"])
def test_a_total_is_found_by_its_numbers_wherever_it_stands(summed, name, at):
    assert found(with_row(summed.sum(), name, at)) == [at]


def test_its_name_makes_up_for_means_gaps_and_rows_that_are_not_listed():
    assert found(with_row({"a": FULL["a"].sum(), "b": FULL["b"].mean()}, "Grand total")) == [24]
    assert found(with_row(1.7 * FULL.sum(), "TOTAL")) == [24]


def test_a_firm_named_total_and_a_giant_are_rows_like_any_other():
    assert found(with_row(FULL.max() + 1, "Total")) == []
    assert found(with_row(12 * FULL.mean(), "China")) == []


@pytest.mark.parametrize("draw", ["normal", "lognormal", "poisson", "standard_cauchy"])
def test_no_row_of_a_random_table_is_one(draw):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        table = getattr(rng, draw)(size=(rng.choice([5, 12, 60]), rng.choice([1, 3, 20])))
        assert found(pd.DataFrame(table).mask(rng.random(table.shape) < 0.15), []) == []


def test_subtotals_are_found_beside_their_total():
    frame = with_row(FULL.sum(), "Total")
    frame = with_row(FULL[:9].sum(), "North total", 9, with_row(FULL[9:].sum(), "Subtotal", 24, frame))
    assert found(frame) == [9, 25, 26]


@pytest.mark.parametrize("name", ["Total", "World"])
def test_a_label_may_be_the_total_of_each_year(name):
    years = np.arange(24) // 6
    rows = GAPS.assign(shop=list("uvwxyz") * 4, year=years)
    frame = pd.concat([rows, FULL.groupby(years).sum().assign(shop=name, year=range(4))], ignore_index=True)
    assert found(frame, ["shop", "year"]) == [24, 25, 26, 27]
    assert found(frame.set_index(["shop", "year"]), []) == [24, 25, 26, 27]


def test_a_frame_is_filled_as_it_is_without_its_total():
    frame = with_row(GAPS.sum().drop("d"), "Total", 3).set_index("shop")
    with pytest.warns(UserWarning, match="row 'Total' is a total of other rows"):
        filled = pt.impute(frame, model=MODEL)
    assert_frame_equal(filled.drop("Total"), pt.impute(frame.drop("Total"), model=MODEL))
    assert_frame_equal(filled[3:4], frame[3:4])


@pytest.mark.parametrize("flag", ["", "--labels shop", "--time shop"])
def test_so_is_a_file(flag, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.toml").write_text('rank = 1\nlikelihood = {type = "Gaussian", by = "variable"}')
    rows = SHOPS.assign(shop=np.arange(2000, 2024).astype(str)) if "time" in flag else SHOPS
    printed = []
    for frame in (rows, with_row(FULL.sum().round(1), "Total", rows=rows)):
        frame.to_csv("in.csv", index=False)
        assert not main(f"impute in.csv --model m.toml {flag}".split())
        printed.append(capsys.readouterr())
    assert printed[1].out == printed[0].out + (tmp_path / "in.csv").read_text().splitlines(True)[-1]
    assert "line 26 is a total of other rows" in printed[1].err

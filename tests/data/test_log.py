"""A log with its zeros is the table that it was cut from."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.data import log
from pyrotensor.priors import Matern
from tests.helpers import quick_fit

MODES, CMM = ["shop", "part"], pt.infer.CMM(sweeps=5)
DAYS = pd.date_range("2024-01-01", periods=60)


def whole(times=DAYS, share=0.25, series=("aw", "ax", "bw")):
    rng = np.random.default_rng(0)
    parts = [pd.DataFrame({"shop": shop, "part": part, "t": times}) for shop, part in series]
    table = pd.concat(parts, ignore_index=True)
    table["sold"] = (rng.random(len(table)) < share) * (1.0 + rng.poisson(3, len(table)))
    table.loc[[0, 1, len(table) - 1], "sold"] = 2.0
    return table


def observed(table, value="sold", **more):
    return pt.Observations.from_frame(table, MODES, value, time="t", **more)


def listed(table):
    return table[table["sold"] > 0]


TIMES = {
    "days": DAYS,
    "working days": pd.bdate_range("2024-01-01", periods=200),
    "weeks": pd.date_range("2024-01-03", periods=60, freq="W-WED"),
    "months": pd.date_range("2010-01-01", periods=60, freq="MS"),
    "month ends": pd.date_range("2010-01-31", periods=60, freq="ME"),
    "hours": pd.date_range("2024-03-29", periods=200, freq="h", tz="Europe/Paris"),
    "local days": pd.date_range("2024-03-01", periods=60, tz="Europe/Paris"),
    "years": np.arange(1960.0, 2020),
    "twelfths": 2000 + np.arange(60) / 12,
    "durations": pd.to_timedelta(np.arange(60), "h"),
}


@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
@pytest.mark.parametrize(("share", "series"), [(0.25, ("aw", "ax", "bw")), (0.15, ("aw",))])
def test_the_absent_times_come_back_as_zeros(times, share, series):
    table = whole(times, share, series)
    found = observed(listed(table).sample(frac=1, random_state=0)).with_zeros().to_frame()
    assert_frame_equal(found, table, check_dtype=False)


def test_the_sales_of_a_day_add_up_whenever_they_were_made():
    table = whole()
    each = table.loc[table.index.repeat(table["sold"])].reset_index(drop=True)
    each["t"] += pd.to_timedelta(np.random.default_rng(0).integers(86_400, size=len(each)), "s")
    halves = observed(each.assign(sold=0.5, w=2), weight="w").with_zeros()
    assert_frame_equal(halves.to_frame(), table, check_dtype=False)
    one = pt.Observations.from_frame(each.query("part == 'x'"), ["shop"], time="t").with_zeros()
    assert one.values.tolist() == np.trim_zeros(table.query("part == 'x'")["sold"].tolist())


@pytest.mark.parametrize("likelihood", [pt.likelihoods.Gaussian(), pt.likelihoods.Poisson()], ids=repr)
@pytest.mark.parametrize("weight", [None, 0.5])
def test_a_forecast_is_that_of_the_whole_table(likelihood, weight):
    model, table = pt.Biases(series=Matern(), likelihood=likelihood), whole()
    found = quick_fit(model, observed(listed(table)).with_zeros(weight), CMM)
    assert_frame_equal(found.forecast(3), quick_fit(model, observed(table), CMM).forecast(3))


def test_timed_clicks_are_ranked_as_if_they_had_no_times():
    clicks = listed(whole())
    timed, untimed = observed(clicks, None), pt.Observations.from_frame(clicks, MODES)
    found, expected = (quick_fit(pt.CP(1), each.with_zeros(), CMM) for each in (timed, untimed))
    assert_frame_equal(found.predict(clicks), expected.predict(clicks))


@pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")
@pytest.mark.parametrize("value", ["sold", None])
def test_an_update_of_a_saved_fit_adds_the_zeros_since(value, tmp_path):
    table, model = whole(), pt.Biases(series=Matern())
    table["sold"] = table["sold"].mask(table["t"].between(DAYS[50], DAYS[58]), 0.0)
    table.loc[49, "sold"], table.loc[[59, 119], "sold"] = 1.0, 0.0
    table["sold"] = table["sold"].clip(upper=None if value else 1)
    early, late = table[table["t"] < DAYS[50]], table[table["t"] >= DAYS[50]]
    quick_fit(model, observed(listed(early), value).with_zeros(), CMM).save(tmp_path / "log")
    quick_fit(model, observed(early), CMM).save(tmp_path / "whole")
    found, expected = pt.load(tmp_path / "log"), pt.load(tmp_path / "whole")
    found.update(listed(late) if value else listed(late).drop(columns="sold"))
    expected.update(late)
    assert_frame_equal(found.forecast(2), expected.forecast(2))
    with pytest.raises(pt.DataError, match="has the whole log"):
        found.update(listed(late))


def test_what_cannot_be_written_out_is_refused(monkeypatch):
    rows = listed(whole(series=("aw",)))
    with pytest.raises(pt.DataError, match="no exposure"):
        observed(rows.assign(n=9), exposure="n").with_zeros()
    with pytest.raises(pt.DataError, match="keeps no times"):
        quick_fit(pt.Biases(), observed(rows).with_zeros(), CMM).update(rows)
    monkeypatch.setattr(log, "MOST", 50)
    with pytest.raises(pt.DataError, match="60 steps of 1 days"):
        observed(rows).with_zeros()

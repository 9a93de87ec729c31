"""The step between times is read from their calendar, whichever of them are missing."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from pandas import bdate_range, date_range

import pyrotensor as pt
from pyrotensor.data.time.periods import periods_of
from pyrotensor.data.time.timing import clock_of
from pyrotensor.evaluation.naive import naive_scores
from pyrotensor.predict.forecast import next_times
from pyrotensor.priors import Matern, Periodic, VectorAutoregressive
from tests.helpers import quick_fit

HOUR = pd.Timedelta(hours=1)
MONTHS = date_range("2015-01-01", periods=72, freq="MS")
WORKING = bdate_range("2024-01-01", periods=72)
MONTHLY = ["ME", "QS", "QE-NOV", "YS", "YE", "2YS", "BMS", "BME", "BQE", "WOM-2TUE", "LWOM-FRI", "SMS", "SME"]
OTHERS = ["W", "2W-WED", "3D", "28D", "B", "36h", "7min"]


def on_each(days, hours):
    return pd.DatetimeIndex([day + hour * HOUR for day in days for hour in hours])


# Each ends in 12 times that are held out. Where there is a zone, the clocks change among those.
REGULAR = {
    "months": MONTHS,
    "months before 1970": date_range("1949-01-01", periods=72, freq="MS"),
    "the 15th": MONTHS + pd.Timedelta(days=14),
    "the 30th": pd.DatetimeIndex([month + pd.DateOffset(day=30) for month in MONTHS]),
    **{name: date_range("1965-01-01 09:00", periods=72, freq=name) for name in MONTHLY + OTHERS},
    "ten-day reports": pd.DatetimeIndex(
        [month + pd.DateOffset(day=k) for month in MONTHS[:24] for k in (1, 11, 21)]
    ),
    "zoned months": date_range("2015-01-01", periods=72, freq="MS", tz="America/New_York"),
    "working days": WORKING,
    "Monday to Saturday": bdate_range("2024-01-01", periods=72, freq="C", weekmask="1111110"),
    "Sunday to Thursday": bdate_range("2024-01-01", periods=72, freq="C", weekmask="1111001"),
    "opening hours": on_each(WORKING[:20], range(9, 17)),
    "three meals": on_each(date_range("2024-01-01", periods=24), (7, 12.5, 19)),
    "local midnights": date_range(end="2024-11-02", periods=72, tz="Europe/Berlin"),
    "local midnights of a year": date_range(end="2024-11-02", periods=400, tz="dateutil/Europe/Berlin"),
    "hours in autumn": date_range(end="2024-10-27 08:00", periods=72, freq="h", tz="Europe/London"),
    "hours in spring": date_range(end="2024-03-31 08:00", periods=72, freq="h", tz="Europe/London"),
    "local shifts": date_range(end="2024-10-29", periods=72, freq="8h").tz_localize("Europe/London"),
    "universal days": date_range(end="2024-11-02", periods=400, tz="UTC").tz_convert("Europe/Berlin"),
    "milliseconds": date_range("2024-01-01", periods=72, freq="ms"),
    "durations": pd.timedelta_range(0, periods=72, freq="90s"),
    "numbers": pd.Index(np.arange(72) * 0.25),
}


def observed(times, values=0.0):
    return pt.Observations.from_frame(
        pd.DataFrame({"shop": "a", "t": times, "y": values}), ["shop"], "y", "t"
    )


def following(times, count, freq=None):
    clock = clock_of(observed(times))
    return next_times(clock, clock.end, count, freq).tolist()


@pytest.mark.parametrize("missing", [0, 1, 15])
@pytest.mark.parametrize("name", REGULAR)
def test_steps_and_forecasts_go_on_by_the_same_calendar(name, missing):
    times = REGULAR[name]
    kept = np.delete(np.arange(len(times) - 12), np.random.default_rng(1).permutation(58)[:missing] + 1)
    assert following(times[kept], 12) == times[-12:].tolist()
    data = observed(times[kept])
    assert clock_of(data).steps(data.times.numpy()).tolist() == kept.tolist()


@pytest.mark.parametrize(
    ("name", "stray"), [("months", "2016-01-04"), ("working days", "2024-01-13"), ("W", "1965-02-04 09:00")]
)
def test_one_stray_date_changes_no_rule(name, stray):
    times = REGULAR[name]
    assert following(times[:-12].append(pd.to_datetime([stray])), 12) == times[-12:].tolist()


def test_a_day_is_left_out_only_on_evidence():
    days = date_range("2024-01-01", periods=20)
    assert following(days[:5], 3) == days[5:8].tolist()
    assert following(days[:13].delete(6 - 4), 7) == days[13:].tolist()
    assert following(WORKING[3:7], 7) == WORKING[7:14].tolist()


def test_months_may_be_stamped_at_any_time_of_their_day():
    late = pd.to_timedelta(np.random.default_rng(0).integers(600, size=36), "s")
    assert [time.normalize() for time in following(MONTHS[:36] + late, 12)] == MONTHS[36:48].tolist()


def test_a_zone_from_a_file_with_no_name_is_taken(tmp_path):
    (tmp_path / "localtime").write_bytes(Path(tz.gettz("Europe/Berlin")._filename).read_bytes())
    times = date_range("2024-01-01", periods=9, tz=tz.tzfile(str(tmp_path / "localtime")))
    posterior = quick_fit(pt.Biases(series=Periodic("7 days", harmonics=1)), observed(times[:8], range(8)))
    assert posterior.forecast(1)["t"][0] == times[8]


@pytest.mark.parametrize("past", [True, False])
def test_updates_show_a_calendar_that_the_first_rows_did_not(past):
    values, file = np.random.default_rng(0).normal(size=20), io.BytesIO()
    posterior = quick_fit(pt.Biases(series=Matern()), observed(WORKING[:5], values[:5]), "adf")
    posterior.update(observed(WORKING[5:20], values[5:]))
    posterior.save(file, past=past)
    assert pt.load(io.BytesIO(file.getvalue())).forecast(6)["t"].tolist() == WORKING[20:26].tolist()


def test_irregular_times_go_on_by_their_median_gap():
    times = pd.to_datetime(
        np.random.default_rng(0).integers(10**9, 10**9 + 10**6, 200), unit="s"
    ).sort_values()
    assert following(times, 1) == [times[-1] + times.diff().median()]


def test_a_thousand_small_steps_do_not_drift():
    assert following(REGULAR["milliseconds"], 1000)[-1] == pd.Timestamp("2024-01-01 00:00:01.071")


@pytest.mark.parametrize("freq", ["D", "1 day", pd.Timedelta(days=1)])
def test_a_given_step_of_a_day_keeps_local_midnight(freq):
    times = REGULAR["local midnights"]
    assert following(times[:-12], 12, freq) == times[-12:].tolist()


def test_a_forecast_past_the_last_date_is_refused():
    with pytest.raises(pt.DataError, match="year 9999"):
        following(MONTHS, 10**6)


def test_a_saved_model_keeps_its_calendar():
    values, file = np.random.default_rng(0).normal(size=59), io.BytesIO()
    quick_fit(pt.Biases(series=Matern()), observed(WORKING[:60].delete(20), values)).save(file)
    assert pt.load(io.BytesIO(file.getvalue())).forecast(12)["t"].tolist() == WORKING[60:].tolist()


@pytest.mark.parametrize(
    ("times", "field", "season"),
    [
        (date_range("2005-01-01", periods=120, freq="MS"), "month", "365.25 days"),
        (bdate_range("2024-01-01", periods=120), "day_of_week", "7 days"),
        (on_each(WORKING[:15], range(9, 17)), "hour", "1 day"),
        (date_range(end="2024-10-27 18:00", periods=240, freq="h", tz="Europe/London"), "hour", "1 day"),
    ],
    ids=["months", "working days", "opening hours", "zoned hours"],
)
def test_seasons_lags_and_the_naive_forecast_count_the_same_steps(times, field, season):
    phase = getattr(times, field).to_numpy()
    values, kept = np.sin(phase * 2 * np.pi / len(set(phase))), np.delete(np.arange(len(times) - 12), 20)
    train, test = observed(times[kept], values[kept]), observed(times[-12:], values[-12:])
    assert naive_scores(train, test, [])["seasonal naive"]["rmse"] == 0
    assert periods_of(train) == [pd.Timedelta(season)]
    assert VectorAutoregressive([season])._lags(clock_of(train)) == (len(set(phase)),)


def test_a_daily_season_follows_the_local_clock():
    times = date_range("2024-10-20", "2024-10-29 23:00", freq="h", tz="Europe/London")
    values = np.sin(times.hour.to_numpy() * np.pi / 12) + np.random.default_rng(0).normal(0, 0.05, len(times))
    model, past = pt.Biases(series=Periodic("1 day", harmonics=2, lengthscale=1, std=1)), times < "2024-10-28"
    zoned, wall = (
        quick_fit(model, observed(own[past], values[past])).forecast(48)
        for own in (times, times.tz_localize(None))
    )
    assert np.allclose(zoned["mean"], wall["mean"], atol=5e-3)  # the wall's repeated hour is one cell
    assert np.abs(zoned["mean"] - values[~past]).max() < 0.2

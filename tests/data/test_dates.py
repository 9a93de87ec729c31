"""The spellings of a time column, in a fit's rows and in later ones."""

import datetime as dt
import io
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pyrotensor as pt
from pyrotensor.cli import chunks, main
from pyrotensor.data.frames import dates
from pyrotensor.data.frames.compact_dates import with_numbers
from tests.helpers import quick_fit

MODEL = pt.Biases(series=pt.priors.Matern())


@pytest.fixture(autouse=True)
def in_2026(monkeypatch):
    today = SimpleNamespace(today=lambda: dt.date(2026, 6, 1))
    monkeypatch.setattr(dates, "dt", SimpleNamespace(date=today))


def table(times):
    return pd.DataFrame({"site": "a", "t": times, "y": np.sin(np.arange(len(times)) / 2)})


def from_frame(frame):
    return pt.Observations.from_frame(frame, ["site"], "y", "t")


def from_file(frame, **options):
    return pt.Observations.read(io.StringIO(frame.to_csv(index=False)), ["site"], "y", "t", **options)


def times(data):
    return data.to_frame()["t"].tolist()


both = pytest.mark.parametrize("read", [from_frame, from_file])


@both
@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        ([202312, 202401], ["2023-12-01", "2024-01-01"]),
        (["20231231", "20240229"], ["2023-12-31", "2024-02-29"]),
        ([202312311830], ["2023-12-31 18:30"]),
        (["1998 Q1", "1998Q2", "Q3 1998", "1998-q4"], ["1998-01", "1998-04", "1998-07", "1998-10"]),
        (["Q4 99", "Q1 00"], ["1999-10", "2000-01"]),
        (["31/01/70", "01/02/05"], ["1970-01-31", "2005-02-01"]),
        (["31-Jan-50", "29-Feb-68", "01-Mar-85"], ["1950-01-31", "1968-02-29", "1985-03-01"]),
        (["31/01/25", "31/01/30"], ["2025-01-31", "2030-01-31"]),
    ],
)
def test_dates_that_are_certain_are_read(read, cells, meant):
    assert times(read(table(cells))) == list(map(pd.Timestamp, meant))


@both
@pytest.mark.parametrize(
    "numbers",
    [[1998, 1999, 2004], range(200_000, 200_100), [100_000, 250_000, 900_000], [978300000, 1700000999, 17e8]],
)
def test_years_steps_and_seconds_stay_numbers(read, numbers):
    with warnings.catch_warnings(action="error"):
        assert times(read(table(list(numbers)))) == list(numbers)


@both
@pytest.mark.parametrize("cells", [["31/01/40", "31/01/45"], ["24-01-13", "24-01-14", "24-02-20"]])
def test_an_unclear_year_is_refused_with_a_remedy_for_files_and_one_for_frames(read, cells):
    with pytest.raises(pt.DataError, match=f"{cells[0]}.*time_format=.*pd.to_datetime"):
        read(table(cells))


@pytest.mark.parametrize(
    ("numbers", "spelt", "first"),
    [
        ([202351, 202352, 202401], "%G%V", "2023-12-18"),
        ([30122023, 31122023, 1012024], "%d%m%Y", "2023-12-30"),
        ([2023123122, 2023123123, 2024010100], "%Y%m%d%H", "2023-12-31 22:00"),
    ],
)
def test_numbers_that_may_be_dates_name_a_format_that_works(numbers, spelt, first):
    with pytest.warns(UserWarning, match=f"read as numbers.*{spelt}.*time_format="):
        assert times(from_file(table(numbers))) == numbers
    assert times(from_file(table(numbers[:2]), time_format=spelt))[0] == pd.Timestamp(first)


def test_one_impossible_date_among_numbers_is_shown():
    with pytest.warns(UserWarning, match="20230230 is not.*time_format="):
        from_frame(table([20230227, 20230228, 20230230, 20230301]))


MONTHS = list(range(202301, 202313))


@pytest.mark.parametrize(
    ("cells", "as_fitted"),
    [
        (MONTHS, lambda data: data),
        (MONTHS, with_numbers),
        (list(range(200_001, 200_021)), lambda data: data),
    ],
    ids=["dates", "a clock of numbers that spell dates", "steps"],
)
def test_later_numbers_are_read_as_the_fits_were(cells, as_fitted, tmp_path):
    rows = table(cells)
    data = as_fitted(from_frame(rows))
    quick_fit(MODEL, data).save(tmp_path / "model")
    posterior, one = pt.load(tmp_path / "model"), rows[3:4]
    expected = posterior.predict(data)["mean"].iloc[3]
    for asked in (one, one.astype({"t": str}), from_frame(one), from_file(one)):
        assert_allclose(posterior.predict(asked)["mean"], expected)
    posterior.update(one)
    assert posterior.forecast(1)["t"].dtype.kind == data.to_frame()["t"].dtype.kind


def test_true_dates_are_not_taken_for_a_fits_numbers():
    with pytest.raises(pt.DataError, match="are numbers; these are datetimes"):
        quick_fit(MODEL, with_numbers(from_frame(table(MONTHS)))).predict(table([pd.Timestamp("2023-04")]))


def test_later_years_get_the_century_of_the_earlier_ones(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = table([f"31/01/{year}" for year in range(75, 54, -1)])
    posterior = quick_fit(MODEL, from_file(rows))
    expected = posterior.predict(table([pd.Timestamp("1955-01-31")]))["mean"]
    assert_allclose(posterior.predict(rows[-1:])["mean"], expected)
    posterior.save("model")
    rows[-1:].to_csv("one.csv", index=False)
    assert not main(["predict", "model", "one.csv"])
    assert_allclose(pd.read_csv(io.StringIO(capsys.readouterr().out))["mean"], expected, rtol=1e-5)
    monkeypatch.setattr(chunks, "ROWS", 10)
    parts = chunks.read_chunks(io.StringIO(rows.to_csv()), ["site"], "y", "t")
    assert [time.year for part in parts for time in times(part)] == list(range(1975, 1954, -1))

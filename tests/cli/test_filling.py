"""`pyrotensor impute` returns the user's file, and the other commands take wide files and logs."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pyrotensor as pt
from pyrotensor.cli import main

RNG = np.random.default_rng(0)
TRAIT = RNG.normal(size=40)
TABLE = pd.DataFrame(
    {
        "id": [f"{k:03}" for k in range(40)],
        "size": [f"{x:.2f}" for x in 5 + TRAIT],
        "count": [f"{x:.0f}" for x in 20 + 3 * TRAIT],
        "change": [f"{x:.1f}%" for x in 4 * TRAIT],
        "seen": (pd.Timestamp("2024-01-20") + pd.to_timedelta(TRAIT.round(), "D")).strftime("%d/%m/%Y"),
    }
)
HIDDEN = np.arange(40)[:, None] % 8 == np.arange(-1, 4)
QUICK = "--model quick.toml"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("quick.toml").write_text('rank = 1\nlikelihood = {type = "Gaussian", by = "variable"}')
    Path("time.toml").write_text('type = "Biases"\nseries = "Matern"')
    TABLE.mask(HIDDEN).to_csv("gaps.csv", index=False)
    return lambda line: (main(line.split()), *capsys.readouterr())


def read(text, **options):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False, **options)


@pytest.mark.parametrize(
    ("sep", "mark", "gap", "title"), [(",", ".", "", ""), (";", ",", "NA", "A survey\n\n")]
)
def test_a_file_comes_back_in_its_own_spelling(run, sep, mark, gap, title):
    table = TABLE.apply(lambda column: column.str.replace(".", mark))
    Path("own.csv").write_text(title + table.mask(HIDDEN).to_csv(sep=sep, index=False, na_rep=gap))
    status, out, err = run(f"impute own.csv {QUICK}")
    filled = read(out, sep=sep)
    assert status == 0 and "filled 20 gap(s) in 4 column(s)" in err
    pd.testing.assert_frame_equal(filled.mask(HIDDEN), table.mask(HIDDEN))
    for name, form in {
        "size": r"\d_\d\d",
        "count": r"\d+",
        "change": r"-?\d+_\d%",
        "seen": "../01/2024",
    }.items():
        assert filled[name].str.fullmatch(form.replace("_", re.escape(mark))).all()
    assert_allclose(filled["size"].str.replace(mark, ".").astype(float), 5 + TRAIT, atol=0.3)


def test_draws_are_numbered_and_an_empty_row_keeps_its_place(run):
    TABLE.mask(HIDDEN | (np.arange(40) == 5)[:, None]).to_csv("holed.csv", index=False)
    assert run(f"impute holed.csv {QUICK} --labels ID --draws 2 --out new.csv")[:2] == (0, "")
    filled = read(Path("new.csv").read_text())
    assert list(filled) == ["draw", *TABLE] and filled["draw"].tolist() == ["1"] * 40 + ["2"] * 40
    assert (filled == "").any(axis=1).to_numpy().nonzero()[0].tolist() == [5, 45]
    assert filled["size"][:40].tolist() != filled["size"][40:].tolist()


@pytest.mark.parametrize("kind", ["parquet", "xlsx"])
def test_a_file_of_typed_cells_stays_one(run, kind):
    pytest.importorskip("openpyxl")
    table = TABLE.mask(HIDDEN)[["size", "count"]].astype(float).astype({"count": "Int64"}).assign(x=TRAIT)
    getattr(table, "to_excel" if kind == "xlsx" else "to_parquet")(f"own.{kind}", index=False)
    assert run(f"impute own.{kind} {QUICK} --out new.{kind}")[0] == 0
    filled = (pd.read_excel if kind == "xlsx" else pd.read_parquet)(f"new.{kind}")
    assert filled["count"].dtype.kind == "i" and filled.notna().all().all()
    assert_allclose(filled.astype(float).where(table.notna()), table.astype(float))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out gaps.csv", "overwrite the input"),
        ("--labels name", "unknown column 'name'"),
        ("--time size", "column 'size', line 2: the time is missing"),
        ("--rank 2", "other than auto"),
    ],
)
def test_a_mistake_leaves_the_file_as_it_was(run, flags, message):
    before = Path("gaps.csv").read_bytes()
    status, out, err = run(f"impute gaps.csv {flags}")
    assert (status, out) == (2, "") and message in err and Path("gaps.csv").read_bytes() == before


@pytest.mark.parametrize(
    "flags", ["--modes shop", "--modes shop --time year --columns year --model time.toml"]
)
def test_predict_takes_the_wide_file_that_was_fitted(run, flags):
    wide = pd.DataFrame(
        RNG.normal(size=(3, 6)).round(2), pd.Index(list("abc"), name="shop"), range(2000, 2006)
    )
    wide.mask(wide > 1).to_csv("wide.csv")
    assert run(f"fit wide.csv --wide {flags} --rank 1 --method cmm --out model")[0] == 0
    status, out, _ = run("predict model wide.csv")
    assert status == 0 and out == run("predict model wide.csv --wide")[1]
    printed = pd.read_csv(io.StringIO(out))
    assert_allclose(printed["value"], wide.mask(wide > 1).to_numpy().ravel())
    assert_allclose(printed["mean"], pt.load("model").predict(printed)["mean"])
    Path("other.csv").write_text("shop,yaer\na,2001\n")
    assert "unknown column" in run("predict model other.csv")[2]


def test_a_log_is_fitted_updated_and_forecast_with_its_zeros(run):
    days = pd.date_range("2024-01-01", periods=120)
    log = pd.DataFrame({"part": "bolt", "day": days[np.isin(np.arange(120) % 6, [0, 1])].repeat(2)})
    log[:60].to_csv("early.csv", index=False)
    log[60:].to_csv("late.csv", index=False)
    assert run("fit early.csv --modes part --time day --zeros --model time.toml --out model")[0] == 0
    assert run("update model late.csv")[0] == 0
    printed = pd.read_csv(io.StringIO(run("forecast model --horizon 9")[1]), parse_dates=["day"])
    assert printed["day"][0] == days[116] and abs(printed["mean"].mean() - 2 / 3) < 0.15


def test_a_forecast_reads_the_coming_covariates_from_a_file(run):
    rows = pd.DataFrame({"shop": "a", "t": range(40), "price": TRAIT.round(2)}).eval("sold = 9 - 2 * price")
    rows[:35].to_csv("past.csv", index=False)
    rows[["t", "price"]].to_csv("prices.csv", index=False, sep=";", decimal=",")
    flags = "--modes shop --time t --value sold --covariates price --model time.toml"
    assert run(f"fit past.csv {flags} --out model")[0] == 0
    printed = pd.read_csv(io.StringIO(run("forecast model --horizon 5 --covariates prices.csv")[1]))
    assert_allclose(printed["mean"], rows["sold"][35:], atol=0.1)
    assert "--covariates" in run("forecast model --horizon 5")[2]


def test_words_are_filled_and_fitted_and_na_among_them_is_a_level_beside_empty_gaps(run):
    whole = TABLE.assign(region=np.array(["NA", "None", "=EU"])[np.digitize(TRAIT, [-0.5, 0.5])])
    table = whole.mask(np.c_[HIDDEN, np.arange(40) % 8 == 5])
    table.to_csv("words.csv", index=False)
    filled = read(run(f"impute words.csv {QUICK} --raw")[1])
    pd.testing.assert_frame_equal(filled.where(table.notna()), table)
    assert (filled["region"] == whole["region"]).mean() > 0.93
    assert "'=EU" in run(f"impute words.csv {QUICK}")[1]
    table[["id", "size", "count", "region"]].to_csv("wide.csv", index=False)
    assert run("fit wide.csv --wide --modes id --likelihood Mixed --rank 1 --out model")[0] == 0
    assert len(read(run("predict model wide.csv")[1])) == 120


@pytest.mark.parametrize("form", ["{:.3e}", "{:.15f}"])
def test_tiny_numbers_are_not_written_as_whole_ones(run, form):
    tiny = 1e-12 * (5 + TRAIT)
    TABLE[["size", "count"]].assign(tiny=[*[""] * 4, *map(form.format, tiny[4:])]).to_csv(
        "tiny.csv", index=False
    )
    assert_allclose(read(run(f"impute tiny.csv {QUICK}")[1])["tiny"].astype(float), tiny, rtol=0.05)

"""Covariates, features, zeros and several tables on the command line."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pyrotensor as pt
from pyrotensor.cli import main
from tests.helpers import planted, rmse

RNG = np.random.default_rng(0)
ITEMS = pd.DataFrame(
    {"item": [f"item{k}" for k in range(14)], "size": RNG.normal(size=14).round(2), "kind": list("ab" * 7)}
)
ROWS = planted(entries=600).assign(price=RNG.random(600).round(2), shop=RNG.choice(["x", "y", None], 600))
ROWS = ROWS.assign(y=ROWS["y"] + 2 * ROWS["price"])
SIDE = "--modes user,item --value y --model Biases --covariates price,shop --features item=items.csv"
TABLES = """
[sales]
file = "rows.csv"
modes = ["user", "item", "day"]
value = "y"
covariates = ["price"]

[visits]
file = "rows.csv"
modes = ["user", "day"]
value = "hit"
likelihood = "Probit"
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("rows.csv", index=False)
    ITEMS[:13].to_csv("items.csv", index=False, sep=";", decimal=",")
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_side_information_gives_the_librarys_numbers(run):
    data = pt.Observations.from_frame(
        ROWS, ["user", "item"], "y", covariates=["price", "shop"], features={"item": ITEMS}
    )
    posterior, asked = pt.fit(pt.Biases(), data), ROWS[:14].assign(item=ITEMS["item"])
    asked.to_csv("asked.csv", index=False)
    ITEMS[13:].to_csv("more.csv", index=False)
    assert run(f"fit rows.csv {SIDE} --out model")[0] == 0
    printed = pd.read_csv(io.StringIO(run("predict model asked.csv --features item=more.csv")[1]))
    assert_allclose(printed[["mean", "mean_std"]], posterior.predict(asked)[["mean", "mean_std"]], atol=1e-6)
    assert "covariates: price" in (shown := run("show model")[1]) and "features of item" in shown
    assert run("update model asked.csv --features item=more.csv")[0] == 0
    assert len(pt.load("model").bias("item").mean) == 14
    status, _, error = run("predict model items.csv")
    assert status == 2 and "'user'" in error


def test_zeros_are_fitted_and_compared(run):
    assert run("fit rows.csv --modes user,item --zero-weight 0.1 --rank 2 --out model")[0] == 0
    assert "a 0 of weight 0.1" in run("show model")[1]
    table = pd.read_csv(
        io.StringIO(run("compare rows.csv --modes user,day,item --zeros --rank 2 --folds 1")[1])
    )
    assert table["ndcg"].between(0, 1).all() and "rmse" not in table


def test_a_toml_file_lists_several_tables(run):
    Path("tables.toml").write_text(TABLES)
    assert run("fit tables.toml --rank 2 --out model")[0] == 0
    printed = pd.read_csv(io.StringIO(run("predict model rows.csv --table sales")[1]))
    assert rmse(printed["mean"], printed["y"]) < 0.3
    assert pt.load("model")["visits"].model.likelihood == pt.likelihoods.Probit()
    assert "visits: core" in run("show model")[1]
    assert "choose one of sales, visits" in run("predict model rows.csv")[2]
    assert "with --table" in run("update model rows.csv")[2]
    assert not run("update model rows.csv --table sales")[0]
    assert "by adf" in repr(pt.load("model")["sales"])
    Path("tables.toml").write_text(TABLES.replace("covariates", "covariate"))
    assert "unknown key of [sales] 'covariate'" in run("fit tables.toml --out model")[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--features items.csv", "a mode and a file"),
        ("--zeros --covariates price", "no covariates"),
        ("--zeros --method adf", "adf cannot"),
    ],
)
def test_a_mistake_is_one_line(run, flags, message):
    status, _, error = run(f"fit rows.csv --modes user,item {flags} --out model")
    assert status == 2 and message in error


def test_an_ensemble_comes_from_a_toml_file(frame, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame.to_csv("rows.csv")
    (tmp_path / "mixed.toml").write_text('type = "Ensemble"\nmodels = [{type = "CP", rank = 2}, "Biases"]\n')
    flags = "rows.csv --modes user,item,day --value y --model mixed.toml"
    assert not main(f"fit {flags} --out mixed".split())
    posterior = pt.load("mixed")
    assert [type(own) for own in posterior.model.models] == [
        pt.CP,
        pt.Biases,
    ] and posterior.best.model.rank == 2
    assert (
        not main(f"compare {flags} --folds 1".split()) and "\nmixed.toml,ensemble" in capsys.readouterr().out
    )

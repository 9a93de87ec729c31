import io
import itertools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pyrotensor as pt
from pyrotensor.cli import main
from tests.helpers import MODES, rmse, simulated

FIT = "fit table.csv --modes user,item,day --value y --rank 2 --out new"
CHUNK = 131_072  # rows, as the manual says


def in_chunks(*parts):
    """A table with a chunk for each part. Rows that have no value fill them up, and cost no fitting."""
    filled = ([part, part[:1].assign(y=np.nan).iloc[np.zeros(CHUNK - len(part), int)]] for part in parts[:-1])
    return pd.concat([*itertools.chain(*filled), parts[-1]], ignore_index=True)[[*MODES, "y"]]


@pytest.fixture
def run(tmp_path, frame, posterior, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame.to_csv("table.csv", index=False)
    posterior.save("model")
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_fit_then_predict_gives_the_librarys_numbers(run, frame):
    assert run(FIT)[:2] == (0, "")
    status, out, err = run("predict new table.csv --level 0.5")
    posterior = pt.fit(pt.CP(2), pt.Observations.from_frame(pd.read_csv("table.csv"), MODES, "y"))
    printed, expected = pd.read_csv(io.StringIO(out)), posterior.predict(frame, 0.5)
    assert (status, err, list(printed)) == (0, "", [*frame, *expected])
    pd.testing.assert_frame_equal(printed[list(frame)], frame)
    assert_allclose(printed[list(expected)], expected, atol=1e-6)


def test_a_fresh_process_predicts_the_same(run):
    command = [sys.executable, "-m", "pyrotensor", "predict", "model", "table.csv"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == run("predict model table.csv")[1]


def test_weights_and_exposures_go_through_fit_update_and_predict(run, frame):
    counts = frame[:300].assign(w=2, days=np.arange(300) % 5 + 1, y=lambda own: own["days"] * own["hit"])
    counts.to_csv("counts.csv", index=False, sep=";")
    flags = "--modes user,item,day --value y --weight w --exposure days --model Biases --likelihood binomial"
    assert run(f"fit counts.csv {flags} --keep-rows --out new")[0] == run("update new counts.csv")[0] == 0
    data = pt.Observations.from_frame(counts, MODES, "y", weight="w", exposure="days")
    expected = pt.fit(pt.Biases(5, likelihood=pt.likelihoods.Binomial()), data)
    expected.update(counts)
    printed = pd.read_csv(io.StringIO(run("predict new counts.csv")[1]))
    assert_allclose(printed["mean"], expected.predict(counts)["mean"], atol=1e-5)
    counts.assign(w=-1).to_csv("counts.csv", index=False)
    assert "column 'w', line 2" in run("update new counts.csv")[2]


def test_a_toml_file_names_the_parts_of_a_likelihood(run):
    Path("m.toml").write_text(
        'type = "Biases"\n[likelihood]\ntype = "Hurdle"\ngate = "Biases"\npositive = "StudentT"\n'
    )
    assert run("fit table.csv --modes user,item,day --value y --model m.toml --method adf --out new")[0] == 0
    assert pt.load("new").model.likelihood == pt.likelihoods.Hurdle(pt.likelihoods.StudentT(), pt.Biases())


def test_a_toml_file_describes_the_model_and_flags_override_it(run):
    Path("m.toml").write_text(
        'type = "Tucker"\nrank = 9\ncore = "ARD"\n[factors.user]\ntype = "Gaussian"\nstd = 0.5\n'
    )
    assert run(f"{FIT} --value hit --model m.toml --rank 2,1,2 --likelihood probit --method ep")[0] == 0
    factors = {"user": pt.priors.Gaussian(std=0.5)}
    expected = pt.Tucker((2, 1, 2), core=pt.priors.ARD(), factors=factors, likelihood=pt.likelihoods.Probit())
    assert (pt.load("new").model, pt.load("new").method) == (expected, "ep")


def test_show_gives_the_noise_in_the_users_units(run, posterior):
    status, out, _ = run("show model")
    assert status == 0 and out.startswith(repr(posterior))
    assert float(out.split("noise std: ")[1].split()[0]) == pytest.approx(0.2, rel=0.06)


def test_formulas_stay_text_and_that_is_said_once(run):
    Path("rows.csv").write_text("user,item,day,=note\n=1+1,item1,day1,-2.5\nuser1,item1,day1,@x\n")
    _, out, err = run("predict model rows.csv")
    assert [line.split(",")[:4] for line in out.splitlines()] == [
        ["user", "item", "day", "'=note"],
        ["'=1+1", "item1", "day1", "-2.5"],
        ["user1", "item1", "day1", "'@x"],
    ]
    assert err.count("\n") == 1 and "--raw" in err
    assert "'" not in "".join(run("predict model rows.csv --raw")[1:])


def test_a_file_with_no_rows_gives_the_header(run):
    Path("rows.csv").write_text("user,item,day\n")
    assert run("predict model rows.csv") == (0, "user,item,day,mean,std,lower,upper,mean_std\n", "")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{FIT} --modes user,itme", "'itme'; choose from 'user', 'item'"),
        (f"{FIT} --model Tuker", "'Tucker'"),
        (f"{FIT} --model nowhere.toml", "nowhere.toml"),
        (f"{FIT} --method nust", "'cmm', 'ep', 'svi'"),
        (f"{FIT} --likelihood logit", "'Probit'"),
        (f"{FIT} --likelihood probit", "'y', line 2"),
        (f"{FIT} --rank 0", "rank"),
        (f"{FIT} --rank two", "--rank"),
        (f"{FIT} --seed -1", "seed"),
        (f"{FIT} --out nowhere/new", "cannot write"),
        (f"{FIT} --out table.csv", "overwrite the input"),
        (f"{FIT} --rnak 2", "--rank"),
        ("fit table.csv --value y --out new", "modes"),
        ("fit table.csv --modes user,item", "--out"),
        ("predict table.csv model", "not a pyrotensor posterior"),
        ("predict model nowhere.csv", "nowhere.csv"),
        ("predict model table.csv --level 90", "level"),
        ("show nowhere", "nowhere"),
        ("fitt", "fitt"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(run, line, message):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not Path("new").exists()


def test_update_takes_a_file_in_as_the_library_does(run, posterior, frame):
    assert run("update model table.csv --forget 0.2 --out new")[:2] == (0, "")
    assert pt.load("model").predict(frame).equals(posterior.predict(frame))
    expected = posterior.copy()
    expected.update(frame, forget=0.2)
    assert run("update model table.csv --forget 0.2")[0] == 0
    for name in ("model", "new"):
        assert_allclose(pt.load(name).predict(frame), expected.predict(frame), atol=1e-6)


def test_a_bad_row_in_a_late_chunk_leaves_the_model_as_it_was(run, frame):
    in_chunks(frame[:500], frame[500:502].assign(y=[1.0, "oops"])).to_csv("bad.csv", index=False)
    before = Path("model").read_bytes()
    status, _, err = run("update model bad.csv")
    assert (status, Path("model").read_bytes()) == (2, before)
    assert f"line {CHUNK + 3}" in err and "oops" in err


@pytest.fixture(scope="module")
def streamed(frame):
    """A table of three chunks, as a frame and as text, and what the library makes of those chunks."""
    first, *later = frame[:500], frame[500:1000], frame[1000:]
    posterior = pt.fit(pt.CP(2), pt.Observations.from_frame(first, MODES, "y"), "adf")
    for rows in later:
        posterior.update(rows)
    table = in_chunks(first, *later)
    return table, table.to_csv(index=False).encode(), posterior.predict(frame)


@pytest.mark.parametrize("source", ["long.csv", "-", "long.parquet"])
def test_adf_reads_a_file_or_standard_input_in_chunks(run, frame, streamed, source, monkeypatch):
    table, text, expected = streamed
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text)))
    Path("long.csv").write_bytes(text)
    table.to_parquet("long.parquet")
    assert run(f"{FIT.replace('table.csv', source)} --method adf")[0] == 0
    assert_allclose(pt.load("new").predict(frame), expected, atol=1e-6)


def test_a_chunk_keeps_the_decimal_mark_that_an_earlier_one_settled(run):
    unobserved = "x;p;\n" * (CHUNK - 2)
    Path("t.csv").write_text(f"a;b;y\nx;p;1,5\nx;q;1,25\n{unobserved}z;p;1,375\nz;q;1,125\n")
    assert run("fit t.csv --modes a,b --value y --model POST --out new")[0] == 0
    assert pt.load("new").to_dense().mean.max() < 3


def test_a_model_over_time_reads_dates_in_every_command(run):
    rows = simulated(500, size=4).sort_values("t")
    rows["t"] = pd.Timestamp("2024-01-01") + pd.to_timedelta((rows["t"] * 60).round() * 5, "D")
    rows[:400].to_csv("early.csv", index=False, date_format="%d.%m.%Y")
    rows[400:].to_csv("late.csv", index=False)
    assert run("fit early.csv --modes user,item --value y --time t --model bctt --rank 2 --out new")[0] == 0
    assert run("update new late.csv")[0] == 0
    printed = pd.read_csv(io.StringIO(run("predict new late.csv")[1]))
    assert rmse(printed["mean"], printed["f"]) < 0.1
    assert "lengthscale" in run("show new")[1] and str(rows["t"].max()) in run("show new")[1]
    assert run("predict new table.csv")[0] == 2


def test_a_network_is_fitted_updated_and_shown(run, frame):
    Path("m.toml").write_text('type = "Neural"\nwidths = [9]\nweights = "SpikeAndSlab"\n')
    frame[:150].to_csv("table.csv", index=False)
    assert run(f"{FIT} --model m.toml --method adf")[0] == run("update new table.csv")[0] == 0
    selected = [layer.selected.sum() for layer in pt.load("new").weights()]
    assert f"layers: 9 x 7, 1 x 10\n  switched off: {1 - sum(selected) / 73:.0%}" in run("show new")[1]


def test_latent_classes_take_one_event_a_row(run):
    assert run("fit table.csv --modes user,item --model LatentClass --rank 2 --method em --out new")[0] == 0
    printed = pd.read_csv(io.StringIO(run("predict new table.csv")[1])).drop_duplicates(["user", "item"])
    assert printed["mean"].sum() == pytest.approx(1200, rel=0.01)
    assert "class 1: " in run("show new")[1]
    assert run("update new table.csv")[0] == 2


@pytest.mark.long
def test_a_density_reads_its_columns_as_numbers(run, frame):
    frame[["f", "y"]].to_csv("commas.csv", sep=";", decimal=",", index=False)
    assert run("fit commas.csv --modes F,y --model Density --rank 2 --out new")[0] == 0
    printed = pd.read_csv(io.StringIO(run("predict new table.csv")[1]))
    assert_allclose(printed["mean"], pt.load("new").pdf(frame.rename(columns={"f": "F"})))
    assert float(run("show new")[1].split("y: mean ")[1].split(",")[0]) == pytest.approx(
        frame["y"].mean(), abs=0.2
    )
    assert run("fit table.csv --modes f,user --model Density --out new")[::2] == (
        2,
        "error: column 'user', line 2: 'user11' is not a number\n",
    )


def test_compare_prints_the_librarys_table_and_its_means(run, data):
    status, out, err = run(
        "compare table.csv --modes user,item,day --value y --rank 1,2 --method cmm,em --folds 1"
    )
    printed = pd.read_csv(io.StringIO(out))
    expected = pt.compare({f"CP({rank})": pt.CP(rank) for rank in (1, 2)}, data, ["cmm", "em"], folds=1)
    assert status == 0 and printed["model"].tolist() == expected["model"].tolist()
    assert_allclose(printed["rmse"], expected["rmse"], atol=1e-6)
    assert "hidden classes" in printed["note"][3] and f"{expected['rmse'][4]:.4g}" in err


def test_a_checkpoint_is_a_model_and_shards_need_their_own_files(run):
    assert run(f"{FIT} --checkpoint half")[0] == 0
    assert run("predict half table.csv")[1] == run("predict new table.csv")[1]
    status, _, err = run(f"{FIT} --distributed")
    assert status == 2 and "{rank}" in err


def test_an_inputs_column_gives_way_to_a_predictions(run, frame, posterior):
    frame[:3].assign(mean="x").to_csv("rows.csv", index=False)
    status, out, err = run("predict model rows.csv")
    printed = pd.read_csv(io.StringIO(out))
    assert status == 0 and "'input_mean'" in err and (printed["input_mean"] == "x").all()
    assert_allclose(printed["mean"], posterior.predict(frame[:3])["mean"])


def test_a_comparison_in_which_no_model_fits_fails(run):
    status, out, err = run(
        "compare table.csv --modes user,item --value y --model Neural --method gibbs --folds 1"
    )
    assert status == 2 and "biases" in out and "error: no model could be fitted" in err


@pytest.mark.parametrize(
    ("flags", "by", "weights"),
    [
        ("", None, None),
        ("--by Team,day --weights share", ["team", "day"], "share"),
        ("--by USER", ["user"], None),
    ],
)
def test_aggregate_prints_the_librarys_totals(run, frame, posterior, flags, by, weights):
    rows = frame[:30].assign(team=["red", "blue"] * 15, share=np.linspace(-1, 1, 30))
    rows.to_csv("rows.csv", index=False, sep=";", decimal=",")
    status, out, _ = run(f"aggregate model rows.csv --level 0.5 {flags}")
    printed, expected = pd.read_csv(io.StringIO(out)), posterior.aggregate(rows, by, weights, 0.5)
    assert status == 0 and list(printed.columns.str.lower()) == [*(by or ()), *expected]
    assert_allclose(printed[list(expected)], expected, atol=1e-6)
    assert "unknown column 'colour'" in run("aggregate model rows.csv --by colour")[2]


@pytest.mark.long
def test_auto_and_compare_take_the_rows_that_will_be_asked_about(run, frame):
    frame[:400].to_csv("few.csv", index=False)
    frame[MODES][:50].assign(user=lambda rows: "new " + rows["user"].astype(str)).to_csv("asked.csv", sep=";")
    flags = "few.csv --modes user,item,day --value y --target asked.csv"
    assert run(f"fit {flags} --model auto --effort quick --out new")[0] == 0
    assert re.search("checked on[^.]*user", str(pt.load("new").summary()))
    assert "overwrite the input" in run(f"fit {flags} --model auto --out asked.csv")[2]
    status, out, _ = run(f"compare {flags} --model auto,CP --rank 1,2 --folds 1")
    scores = pd.read_csv(io.StringIO(out)).set_index("model")["rmse"]
    assert status == 0 and list(scores.index) == ["mean", "biases", "auto", "CP(1)", "CP(2)"]
    assert scores.notna().all()

"""`pt.auto` from end to end, on small budgets."""

import signal
import warnings
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.cli import main
from pyrotensor.fitting.driver import drive
from tests.helpers import rmse
from tests.parts import CASES, MODES

effort, search, trials = (import_module(f"pyrotensor.auto.{name}") for name in ("effort", "search", "trials"))
NAMES = {**vars(pt), **vars(pt.priors), **vars(pt.likelihoods)}
TABLE = CASES["`CP`"].table()
DATA = pt.Observations.from_frame(TABLE[100:], MODES, "y")


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setitem(effort.EFFORTS, "quick", effort.Effort(30, 0.3, 50, 1, 5))


@pytest.mark.long
def test_it_finds_the_interactions_says_what_it_tried_and_repeats_itself(tmp_path):
    posterior = pt.auto(DATA, effort="quick")
    board = posterior.leaderboard
    assert rmse(posterior.predict(TABLE[:100])["mean"], TABLE["truth"][:100]) < 0.12
    assert {"Mean()", "Biases()"} < set(board["model"]) and board["weight"].sum() == pytest.approx(1)
    assert all(repr(eval(text, NAMES)) == text for text in board["model"])
    assert eval(board["model"][0], NAMES) == posterior.best.model
    assert posterior.best.factor("user").mean.shape[0] == 7 and posterior.best._fitted.rows == len(DATA)
    assert posterior.diagnostics()["nll"] == pytest.approx(board["nll"].min(), abs=0.15)

    TABLE[100:].to_csv(tmp_path / "rows.csv")
    flags = ["--modes", "user,item", "--value", "y", "--model", "auto", "--effort", "quick"]
    assert main(["fit", str(tmp_path / "rows.csv"), *flags, "--out", str(tmp_path / "model")]) == 0
    again = pt.load(tmp_path / "model")
    assert_frame_equal(again.leaderboard.drop(columns="seconds"), board.drop(columns="seconds"), atol=1e-3)
    assert main(["show", str(tmp_path / "model")]) == 0
    assert main(["fit", str(tmp_path / "rows.csv"), *flags, "--rank", "2", "--out", str(tmp_path / "x")]) == 2


def test_on_fifty_rows_of_noise_it_predicts_about_the_mean():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"a": rng.integers(6, size=1050), "b": rng.integers(6, size=1050), "y": rng.normal(size=1050)}
    )
    posterior = pt.auto(pt.Observations.from_frame(rows[:50], ["a", "b"], "y"), effort="quick")
    assert posterior.score(rows[50:])["rmse"] < 1.02 * rmse(rows["y"][:50].mean(), rows["y"][50:])


def test_events_are_ranked():
    rng = np.random.default_rng(0)
    user = rng.integers(40, size=500)
    rows = pd.DataFrame(
        {"user": user, "item": 10 * (user % 4) + rng.integers(10, size=500)}
    ).drop_duplicates()
    train, test = pt.Observations.from_frame(rows, MODES).split(0.2)
    posterior = pt.auto(train, effort="quick")
    assert posterior.score_top(test, "item", exclude=train)["recall"] > 0.9
    assert posterior.leaderboard["ndcg"].is_monotonic_decreasing


@pytest.mark.long
def test_by_time_it_forecasts_a_season():
    t = np.tile(np.arange(120), 2)
    truth = np.sin(t * np.pi / 6 + np.arange(2).repeat(120))
    rows = pd.DataFrame(
        {"shop": np.repeat(["x", "y"], 120), "t": t, "y": np.random.default_rng(0).normal(truth, 0.2)}
    )
    posterior = pt.auto(pt.Observations.from_frame(rows[t < 108], ["shop"], "y", "t"), effort="quick", by="t")
    assert "Periodic(12.0" in repr(posterior.best.model)
    assert rmse(posterior.forecast(12)["mean"], truth[t >= 108]) < 0.15


def failing(monkeypatch, error):
    """Every fit of a CP raises `error`."""

    def driven(kind, model, data, call):
        if isinstance(model, pt.CP):
            raise error
        return drive(kind, model, data, call)

    monkeypatch.setattr(trials, "drive", driven)


def test_a_candidate_that_fails_is_listed(monkeypatch):
    failing(monkeypatch, RuntimeError("singular"))
    board = pt.auto(DATA, effort="quick").leaderboard.set_index("model")
    assert board.loc[["CP(rank=10)"], "note"].iloc[0] == "failed: singular" and "Mean()" in board.index


def test_ctrl_c_returns_the_best_so_far(monkeypatch):
    failing(monkeypatch, KeyboardInterrupt())
    with pytest.warns(pt.FitWarning, match="interrupted"):
        posterior = pt.auto(DATA, effort="quick")
    assert posterior.best.model == pt.Biases() and posterior.predict(TABLE).notna().all(axis=None)


def ending_with(monkeypatch, error, entries):
    """The first fit of all the rows raises `error`."""
    errors = [error]

    def driven(kind, model, data, call):
        if len(data) == entries and errors:
            raise errors.pop()
        return drive(kind, model, data, call)

    monkeypatch.setattr(trials, "drive", driven)


@pytest.mark.parametrize(
    ("error", "said"), [(KeyboardInterrupt(), "interrupted"), (MemoryError("full"), "failed: full")]
)
def test_with_no_final_fit_the_held_out_rows_are_taken_in_and_that_is_saved(
    error, said, monkeypatch, tmp_path
):
    rows = pd.DataFrame(
        {"shop": "x", "t": range(60), "y": np.random.default_rng(0).normal(np.sin(np.arange(60)), 0.1)}
    )
    ending_with(monkeypatch, error, len(rows))
    with pytest.warns(pt.FitWarning, match=said):
        pt.auto(pt.Observations.from_frame(rows, ["shop"], "y", "t"), effort="quick", by="t").save(
            tmp_path / "m"
        )
    posterior = pt.load(tmp_path / "m")
    assert posterior.forecast(1)["t"][0] == 60 and all("60 entries" in repr(own) for own in posterior.members)
    assert said in posterior.summary() and said in posterior.copy().summary() and not posterior.converged


def test_an_interrupted_search_by_counts_predicts_whole_counts(monkeypatch):
    monkeypatch.setattr(search.Search, "finish", lambda self: signal.default_int_handler(signal.SIGINT, None))
    rows = TABLE.drop_duplicates(MODES).assign(y=lambda own: np.random.default_rng(0).poisson(50, len(own)))
    with pytest.warns(pt.FitWarning, match="interrupted"):
        posterior = pt.auto(pt.Observations.from_frame(rows, MODES, "y"), effort="quick", by="y")
    assert posterior.predict(rows)["mean"].mean() == pytest.approx(rows["y"].mean(), rel=0.05)


def test_the_command_line_saves_an_interrupted_search_and_does_not_exit_0(monkeypatch, tmp_path):
    failing(monkeypatch, KeyboardInterrupt())
    TABLE.to_csv(tmp_path / "rows.csv")
    flags = ["--modes", "user,item", "--value", "y", "--model", "auto", "--effort", "quick"]
    with warnings.catch_warnings(action="ignore"):
        assert main(["fit", str(tmp_path / "rows.csv"), *flags, "--out", str(tmp_path / "model")]) == 130
    assert pt.load(tmp_path / "model").best._fitted.rows == len(TABLE)


def test_a_named_column_of_ones_holds_values_and_no_events():
    rows = TABLE[:25].assign(y=1.0)
    with pytest.warns(pt.FitWarning, match="every value is 1"):
        posterior = pt.auto(pt.Observations.from_frame(rows, MODES, "y"), effort="quick")
    assert posterior.predict(rows)["mean"].min() > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effort": "fast"}, "'quick', 'normal', 'thorough'"),
        ({"by": "usr"}, "'user', 'item'"),
        ({"seed": -1}, "seed"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(pt.DataError, match=message):
        pt.auto(DATA, **options)

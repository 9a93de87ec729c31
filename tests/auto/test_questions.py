"""`pt.auto` answers each kind of question by the mixture that was checked on it."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.auto.candidates import suggested
from pyrotensor.data.traits import Traits
from pyrotensor.likelihoods import Gaussian, LogNormal
from pyrotensor.predict.answers import Answer
from tests.helpers import quick_fit

effort = import_module("pyrotensor.auto.effort")
RNG, T = np.random.default_rng(0), np.arange(48)[:, None]
LOGS = 0.02 * T + 0.2 * np.sin(T * np.pi / 2 + np.arange(5)) + np.log(10) * np.arange(1, 6)
ROWS = (
    pd.DataFrame(np.exp(RNG.normal(LOGS, 0.03)))
    .rename_axis(index="t", columns="s")
    .stack()
    .reset_index(name="y")
)
IS_HIDDEN = ROWS.eval("t >= 42 or s == 2 and 20 <= t < 26")


def panel(rows):
    return pt.Observations.from_frame(rows, ["s"], "y", "t")


@pytest.fixture(scope="module")
def posterior():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(effort.EFFORTS, "quick", effort.Effort(1, 0.3, 50, 1, 1))
        return pt.auto(panel(ROWS[~IS_HIDDEN]), effort="quick")


def test_it_imitates_the_gaps_and_the_future_and_says_so(posterior):
    board, summary = posterior.leaderboard, posterior.summary()
    assert_allclose(board.groupby("question", sort=False)["weight"].sum()[["blocks", "the future"]], 1)
    assert {"last value", "seasonal naive"} < set(board.query("question == 'the future'")["model"])
    for line in (
        "checked on long gaps within series",
        "checked on the future, up to 5",
        "not checked on cells",
    ):
        assert line in summary


def test_series_of_any_size_grow_in_proportion(posterior):
    found = posterior.predict(hidden := ROWS[IS_HIDDEN])
    errors = np.log(found["mean"] / hidden["y"]).pow(2).groupby(hidden["s"]).mean() ** 0.5
    assert errors.max() < 0.07 and posterior.score(hidden)["coverage"] > 0.75
    assert (posterior.sample(hidden, 50) > 0).all()


def test_a_rows_answer_depends_on_its_own_kind_alone_and_is_saved(posterior, tmp_path):
    hidden, is_future = ROWS[IS_HIDDEN], ROWS["t"][IS_HIDDEN] >= 42
    apart = pd.concat([posterior.predict(hidden[~is_future]), posterior.predict(hidden[is_future])])
    posterior.save(tmp_path / "model")
    assert_frame_equal(pt.load(tmp_path / "model").predict(hidden), apart.sort_index(), rtol=1e-3)
    future = posterior._answers.each[1].weights
    means = [member.predict(hidden[is_future])["mean"] for member in posterior.members]
    assert_allclose(apart["mean"][is_future], np.dot(future, means))


def test_a_question_of_another_kind_says_so(posterior):
    with pytest.warns(pt.FitWarning, match="mostly cells, on which this fit was not checked"):
        posterior.predict(ROWS[:10])


def test_after_an_update_the_future_begins_later(posterior):
    (updated := posterior.copy()).update(ROWS.query("t == 42"))
    assert updated.forecast(1)["t"].eq(43).all() and updated._answers.layout.latest == 42


@pytest.mark.long
def test_a_series_that_is_folded_in_is_known_and_may_be_negative():
    rows = ROWS.query("t < 12").assign(y=lambda own: own["t"] % 2 * 1.5 + own["s"] + 0.25 * own["t"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(effort.EFFORTS, "quick", effort.Effort(1, 0.3, 50, 1, 1))
        grown = pt.auto(panel(rows), effort="quick").fold_in(rows.query("s == 0").assign(s=9, y=-5.0))
    assert grown.predict({"s": [9], "t": [12]})["mean"][0] < -3


def test_a_first_zero_drops_the_members_that_cannot_have_it(posterior):
    plain = [quick_fit(pt.Biases(likelihood=x), panel(ROWS), "cmm") for x in (LogNormal(), Gaussian())]
    mixture = type(posterior)(plain, replace(posterior._answers, each=[Answer([0.7, 0.3])]))
    with pytest.warns(pt.FitWarning, match="1 member"):
        mixture.update(ROWS[:5].assign(y=0.0))
    assert mixture.copy().model == pt.Ensemble([pt.Biases()], [1.0]) and len(mixture.history) == 3


def test_a_frames_times_tell_its_kind_though_no_member_reads_them(posterior):
    plain = quick_fit(pt.Biases(), panel(ROWS[~IS_HIDDEN]), "cmm")
    each = [Answer([1.0]), Answer([1.0], kind="the future", spreads=[2.0])]
    mixture, rows = (
        type(posterior)([plain], replace(posterior._answers, each=each)),
        ROWS.query("t in (5, 45)"),
    )
    assert_allclose(mixture.copy().predict(rows)["std"] / plain.predict(rows)["std"], [1] * 5 + [2] * 5)


def test_the_total_of_one_row_is_its_prediction(posterior):
    rows = ROWS.query("t == 45")
    found, expected = posterior.aggregate(rows, by="s"), posterior.predict(rows)
    assert_allclose(found[["lower", "upper"]], expected[["lower", "upper"]], rtol=0.01)


def test_whole_numbers_get_the_models_that_decimals_do():
    whole, decimal = (suggested(Traits(panel(rows)), is_panel=True) for rows in (ROWS.round(), ROWS))
    assert whole[:3] == decimal[:3] and "LogNormal" in repr(whole[0])


def test_target_and_by_do_not_go_together():
    with pytest.raises(pt.DataError, match="only one"):
        pt.auto(panel(ROWS), target=ROWS, by="t")


@pytest.mark.long
def test_auto_is_a_model_that_compare_takes():
    table = pt.compare({"ours": "auto"}, panel(ROWS), folds=1, target=ROWS.query("t > 43").eval("t = t + 4"))
    rmse = table.set_index("model")["rmse"]
    assert rmse["ours"] < rmse["last value"] < rmse["biases"] and table["method"].iloc[-1] == "auto"

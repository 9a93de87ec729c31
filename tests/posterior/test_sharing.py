"""What a saved file or a pickle gives away, and what a model can still do without it."""

import io
import pickle
import warnings
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.evaluation.check import Check
from pyrotensor.priors import Matern, Periodic, Trend
from tests.helpers import MODES, NOISE, planted, quick_fit, rmse
from tests.parts import Case

ROWS = planted(entries=3000).assign(x=np.random.default_rng(0).normal(size=3000))
TEST, CMM = ROWS[2000:], pt.infer.CMM(sweeps=3)


def observed(rows, **named):
    return pt.Observations.from_frame(rows, MODES, "y", **named)


def content(posterior, **options):
    posterior.save(file := io.BytesIO(), **options)
    return file.getvalue()


def reloaded(posterior, **options):
    return pt.load(io.BytesIO(content(posterior, **options)))


def leaked(held, rows):
    return sum(value.tobytes() in held for value in rows[["y", "x"]].to_numpy().ravel())


@pytest.mark.parametrize(
    "model", [pt.CP(2), pt.Ensemble([pt.CP(2), pt.Biases()], weights=[1, 1])], ids=["one", "two"]
)
def test_no_file_or_pickle_holds_a_row_unless_asked(model):
    rows = ROWS[:300]
    posterior = quick_fit(model, observed(rows[:250], covariates=["x"]), CMM)
    posterior.update(rows[250:])
    assert leaked(content(posterior), rows) == leaked(pickle.dumps(posterior), rows) == 0
    assert leaked(content(posterior, keep_rows=True), rows) == 2 * len(rows)
    for copy in (reloaded(posterior), pickle.loads(pickle.dumps(posterior))):
        assert_frame_equal(copy.predict(TEST), posterior.predict(TEST))


def test_nor_does_a_checkpoint_or_a_view_of_a_part(tmp_path):
    model = pt.Biases(likelihood=pt.likelihoods.Gaussian(noise=pt.Biases()))
    posterior = quick_fit(model, observed(ROWS[:200]), CMM, checkpoint=tmp_path / "fit")
    assert leaked((tmp_path / "fit").read_bytes() + pickle.dumps(posterior["noise"]), ROWS[:200]) == 0


def test_a_pool_of_processes_gets_the_numbers_and_no_open_files(posterior, frame):
    sent = bytes(ForkingPickler.dumps(posterior))
    assert b"rebuild_storage_fd" not in sent
    assert_frame_equal(pickle.loads(sent).predict(frame), posterior.predict(frame))


def test_a_young_stream_leaves_a_poor_optimum_without_its_rows_and_keeps_its_labels():
    first = pd.concat([ROWS[:40], ROWS[40:50].assign(user="gone", y=lambda rows: rows["y"] + 3)])
    posterior = reloaded(quick_fit(pt.CP(2), observed(first), "cmm"))
    gone = TEST[:50].assign(user="gone")
    assert rmse(posterior.predict(TEST)["mean"], TEST["f"]) > 3 * NOISE
    for start in range(50, 1050, 500):
        posterior.update(ROWS[start : start + 500])
        assert 0.84 < posterior.score(TEST)["coverage"] < 0.96
    assert rmse(posterior.predict(TEST)["mean"], TEST["f"]) < NOISE / 2 and "1,050 entries" in repr(posterior)
    assert posterior.predict(gone)["mean"].mean() > TEST["f"][:50].mean() + 1.5


@pytest.mark.parametrize("prior", [pt.priors.Gaussian(), pt.priors.NonNegative()], ids=repr)
def test_a_label_that_the_new_rows_lack_keeps_its_row(prior, monkeypatch):
    monkeypatch.setattr(Check, "is_surely_below", lambda self, nll: True)
    rows = Case(pt.CP(1), positive=True).table()
    first = pt.Observations.from_frame(rows[:110], ["user", "item"], "y")
    posterior = reloaded(quick_fit(pt.CP(1, factors=prior, bias=False), first))
    posterior.update(rows[110:].query("user != 0"))
    theirs = rows[110:].query("user == 0")
    assert "fresh" in repr(posterior) and rmse(posterior.predict(theirs)["mean"], theirs["truth"]) < 0.2
    assert posterior.score(theirs)["coverage"] > 0.75


def test_a_label_with_one_new_row_keeps_what_its_many_old_ones_showed(monkeypatch):
    monkeypatch.setattr(Check, "is_surely_below", lambda self, nll: True)
    posterior, later = reloaded(quick_fit(pt.CP(2), observed(ROWS[:700]))), ROWS[700:2000]
    posterior.update(pd.concat([later.query("user != 'user3'"), later.query("user == 'user3'")[:1]]))
    theirs = TEST.query("user == 'user3'")
    assert "fresh" in repr(posterior) and rmse(posterior.predict(theirs)["mean"], theirs["f"]) < NOISE


@pytest.mark.long
def test_the_rows_that_are_carried_over_keep_later_updates_finite(monkeypatch):
    monkeypatch.setattr(Check, "is_surely_below", lambda self, nll: True)
    rows = pt.datasets.flights().query("flights >= 10").sample(frac=1, random_state=0)
    data = pt.Observations.from_frame(rows[:300], ["carrier", "dest", "month", "hour"], "delay")
    posterior = quick_fit(pt.CP(2), data, pt.infer.CMM(sweeps=20))
    with warnings.catch_warnings(action="ignore"):
        for start in range(300, 3500, 400):
            (posterior := reloaded(posterior)).update(rows[start : start + 400].query("carrier != 'DL'"))
    assert posterior.score(rows[-1000:])["rmse"] < rows["delay"].std()


def test_the_error_of_a_single_row_is_not_saved():
    posterior = quick_fit(pt.Biases(), observed(ROWS[:200]), "adf")
    posterior.update(ROWS[200:201])
    for copy in (reloaded(posterior), pickle.loads(pickle.dumps(posterior))):
        assert copy.history["rmse"].isna().tolist() == [False, True]


def test_a_good_stream_is_not_given_up_for_a_fit_of_fewer_rows():
    posterior = reloaded(quick_fit(pt.CP(2), observed(ROWS[:900]), "cmm"))
    posterior.update(ROWS[900:2000])
    assert "fresh" not in repr(posterior) and rmse(posterior.predict(TEST)["mean"], TEST["f"]) < NOISE / 3


def test_first_rows_that_hid_the_units_do_not_set_them_after_a_load():
    posterior = reloaded(quick_fit(pt.CP(2), observed(ROWS[:1]), "adf"))
    posterior.update(ROWS[:2000].assign(y=1e4 * ROWS["y"]))
    assert rmse(posterior.predict(TEST)["mean"] / 1e4, TEST["f"]) < NOISE


DAYS = np.tile(np.arange(130.0), 2)
TRUTH = np.sin(DAYS * 2 * np.pi / 7) + DAYS / 40 + np.repeat([0, 1], 130)
SALES = pd.DataFrame(
    {"shop": np.repeat(["a", "b"], 130), "t": DAYS, "y": np.random.default_rng(0).normal(TRUTH, 0.1)}
)
KERNEL = Trend() + Periodic(7, harmonics=1)


def over_time(model, rows, method=CMM):
    return quick_fit(model, pt.Observations.from_frame(rows, ["shop"], "y", "t"), method)


def test_a_young_series_learns_its_kernel_again_and_keeps_its_past():
    posterior = reloaded(over_time(pt.Biases(series=KERNEL), SALES.query("t < 3"), "cmm"))
    posterior.update(SALES.query("t >= 3"))
    errors = posterior.predict(SALES)["mean"] - TRUTH
    assert "fresh" in repr(posterior) and rmse(errors, 0) < 0.15 and rmse(errors[DAYS < 3], 0) < 0.6


@pytest.mark.parametrize(
    "model", [pt.Biases(series=KERNEL), pt.CP(2, core=Matern(), bias=Matern(0.5))], ids=["series", "core"]
)
def test_a_file_without_the_past_forecasts_and_updates_as_the_whole_does(model):
    whole = reloaded(over_time(model, SALES.query("t < 100"), "cmm"))
    short = reloaded(whole, past=False)
    tensors = safetensors.torch.load(content(short))
    assert max(len(own) for name, own in tensors.items() if name.startswith("beliefs") and own.dim()) < 10
    assert_frame_equal(short.forecast(5), whole.forecast(5), rtol=1e-7)
    with pytest.raises(pt.DataError, match="past=False"):
        short.predict(SALES[:1])
    with pytest.raises(pt.DataError, match="past=False"):
        pt.plot.series(short, {"shop": "a"})
    for rows in (SALES.query("100 <= t < 110"), SALES.query("t >= 110").replace("b", "new")):
        for own in (whole, short):
            own.update(rows)
        short = reloaded(short)
        assert_frame_equal(short.forecast(5), whole.forecast(5), rtol=1e-5)
    assert "over t from 0.0 to 129.0" in short.summary()
    assert model.series or short.explained().notna().all()


def test_draws_without_the_past_have_the_forecasts_moments():
    short = reloaded(over_time(pt.Biases(series=KERNEL + Matern()), SALES), past=False)
    forecast = short.forecast(3)
    draws = short.sample(forecast, 1500, of="mean")
    assert np.allclose((draws.mean(0) - forecast["mean"]) / forecast["mean_std"], 0, atol=0.1)
    assert np.allclose(draws.std(0), forecast["mean_std"], rtol=0.08)


def test_a_samplers_file_without_the_past_holds_no_draw_of_it():
    posterior = over_time(pt.Biases(series=KERNEL), SALES, pt.infer.Gibbs(warmup=10, draws=20))
    short = reloaded(posterior, past=False)
    assert len(content(short)) < len(content(posterior)) / 5
    assert np.allclose(short.forecast(3)["mean"], posterior.forecast(3)["mean"], atol=0.1)


def test_the_rows_cannot_be_kept_without_the_past(posterior):
    with pytest.raises(pt.DataError, match="cannot go with past=False"):
        content(posterior, keep_rows=True, past=False)

"""Fits on their way: validation, and checkpoints."""

import itertools

import pytest
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.fitting.checkpoint import Checkpoint
from pyrotensor.infer import ADF, CMM, EP, SVI, Gibbs
from pyrotensor.posterior.store import storage
from tests.helpers import MODES, NOISE, Train, quick_fit, rmse

METHODS = [CMM(sweeps=12), EP(sweeps=12), Gibbs(warmup=3, draws=9), SVI(steps=12)]


@pytest.mark.parametrize("method", [*METHODS, ADF(batch_size=60)], ids=lambda own: own.name)
def test_validation_changes_nothing_and_ends_at_the_score(method, data, frame):
    model = pt.CP(2, factors=pt.priors.Gaussian(), bias=False)
    plain, watched = (quick_fit(model, data, method, validation=rows) for rows in (None, frame[:50]))
    assert_frame_equal(watched.predict(frame[:50]), plain.predict(frame[:50]))
    errors = watched.history["validation_rmse"].dropna()
    assert errors.iloc[-1] == pytest.approx(plain.score(frame[:50])["rmse"]) and errors.nunique() > 8


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize("method", METHODS, ids=lambda own: own.name)
def test_an_interrupted_fit_goes_on_from_its_checkpoint(method, data, frame, tmp_path, monkeypatch):
    def fit():
        return quick_fit(Train(2), data, method, checkpoint=tmp_path / "fit", checkpoint_every=1e-9)

    def interrupt(self, posterior, finished):
        write(self, posterior, finished)
        if len(posterior.history) == 7:
            raise KeyboardInterrupt

    write = Checkpoint.write
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "write", interrupt)
        fit()
    halfway, whole = pt.load(tmp_path / "fit", [Train]), fit()
    assert_frame_equal(whole.history[halfway.history.columns][:7], halfway.history)
    if method.name == "gibbs":
        with pytest.raises(pt.DataError, match="can only predict"):
            halfway.update(frame)
    assert len(whole.history) == 12 and whole.history["seconds"].is_monotonic_increasing
    unbroken = [quick_fit(Train(2), data, method, seed=seed) for seed in range(3)]  # 12 steps are noisy
    ours, *theirs = (rmse(own.predict(frame)["mean"], frame["f"]) for own in (whole, *unbroken))
    assert ours < max(1.6 * max(theirs), NOISE / 2)
    assert_frame_equal(fit().history, whole.history)


def interrupted(fit, writes, monkeypatch):
    """Ends `fit` after it has written its checkpoint so many times."""
    write, count = storage.write, itertools.count(1)

    def interrupt(*arguments):
        write(*arguments)
        if next(count) == writes:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "write", interrupt)
        fit()


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("method", METHODS[::2], ids=lambda own: own.name)
def test_coupled_tables_go_on_from_their_checkpoint(method, data, frame, tmp_path, monkeypatch):
    def fit(tables):
        options = {"checkpoint": tmp_path / "fit", "checkpoint_every": 1e-9, "validation": {"a": frame[:50]}}
        return quick_fit(pt.Coupled({"a": pt.CP(2), "b": pt.CP(2)}), tables, method, **options)

    tables = {"a": data, "b": pt.Observations.from_frame(frame, MODES, "f")}
    interrupted(lambda: fit(tables), 7, monkeypatch)
    halfway, whole = pt.load(tmp_path / "fit"), fit(tables)
    assert_frame_equal(whole.history[halfway.history.columns][:7], halfway.history)
    error = whole.score({"a": frame[:50]}).loc["a", "rmse"]
    assert len(whole.history) == 12 and whole.history["validation_rmse_a"].iloc[-1] == pytest.approx(error)
    assert error < 1.5 * NOISE
    assert_frame_equal(fit(tables).predict({"a": frame})["a"], whole["a"].predict(frame))
    with pytest.raises(pt.DataError, match="is no checkpoint of this"):
        fit(tables | {"b": data})


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(("writes", "members"), [(3, 1), (6, 1), (9, 2)])
def test_an_ensemble_goes_on_from_its_checkpoint(writes, members, data, frame, tmp_path, monkeypatch):
    def fit():
        model = pt.Ensemble([pt.Biases(), pt.CP(2)])
        return quick_fit(model, data, CMM(sweeps=6), checkpoint=tmp_path / "fit", checkpoint_every=1e-9)

    interrupted(fit, writes, monkeypatch)
    halfway, whole = pt.load(tmp_path / "fit"), fit()
    assert len(halfway.members) == members
    for before, after in zip(halfway.members, whole.members, strict=False):
        assert_frame_equal(after.history[: len(before.history)], before.history)
    assert [len(own.history) for own in whole.members] == [6, 6] and whole.model.weights[1] > 0.9
    monkeypatch.setattr(CMM, "step", None)  # a finished one takes no step
    for again in (fit(), pt.load(tmp_path / "fit")):
        assert_frame_equal(again.predict(frame[:20]), whole.predict(frame[:20]))
        assert_frame_equal(again.leaderboard, whole.leaderboard)


def test_rows_may_be_a_dict_of_columns(data, frame):
    rows = frame[:50]
    fit = quick_fit(pt.CP(2), data, validation=rows.to_dict("list"))
    assert fit.history["validation_rmse"].iloc[-1] == pytest.approx(fit.score(rows)["rmse"])
    assert fit.score_top(rows[MODES].to_dict("list"), "item") == fit.score_top(rows[MODES], "item")


def test_another_fits_file_is_never_overwritten(data, frame, tmp_path):
    path, method = tmp_path / "fit", CMM(sweeps=2)
    quick_fit(pt.CP(2), data, method, checkpoint=path).save(tmp_path / "plain")
    (tmp_path / "text").write_text("mine")
    before = {own: own.read_bytes() for own in tmp_path.iterdir()}
    other = pt.Observations.from_frame(frame.assign(y=frame["y"].to_numpy()[::-1]), MODES, "y")
    for change in [
        {"model": pt.CP(3)},
        {"data": other},
        {"seed": 1},
        {"init": pt.load(path)},
        {"checkpoint": tmp_path / "plain"},
    ]:
        with pytest.raises(pt.DataError, match="is no checkpoint of this"):
            pt.fit(**{"model": pt.CP(2), "data": data, "method": method, "checkpoint": path} | change)
    with pytest.raises(pt.DataError, match="not a pyrotensor posterior"):
        pt.fit(pt.CP(2), data, checkpoint=tmp_path / "text")
    with pytest.raises(pt.UnsupportedError, match="adf cannot resume"):
        pt.fit(pt.CP(2), data, "adf", checkpoint=tmp_path / "new")
    assert {own: own.read_bytes() for own in tmp_path.iterdir()} == before

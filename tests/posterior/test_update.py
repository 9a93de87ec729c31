import copy

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.infer.method import Program
from pyrotensor.models import Biases
from tests.helpers import MODES, NOISE, Logistic, Train, planted, quick_fit, rmse

ADF, CMM = pt.infer.ADF, pt.infer.CMM(sweeps=10)
ROWS = planted(entries=4000)
PAST, FUTURE, TEST = ROWS[:1500], ROWS[1500:3000], ROWS[3000:]


def fit(rows=PAST, model=None, method="adf", value="y"):
    return quick_fit(model or pt.CP(3), pt.Observations.from_frame(rows, MODES, value), method)


def error(posterior, rows=TEST):
    return rmse(posterior.predict(rows)["mean"], rows["f"])


@pytest.fixture(scope="module")
def swept():
    return fit(method=CMM)


@pytest.fixture(scope="module")
def streamed():
    return fit()


def feed(posterior, rows, size, **options):
    for start in range(0, len(rows), size):
        posterior.update(rows[start : start + size], **options)
    return posterior


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    ("model", "inner"),
    [
        (pt.CP(3), "cmm"),
        (pt.Tucker(2), "ep"),
        (Train(2), "ep"),
        (pt.zoo.POST(6), "ep"),
        (pt.zoo.BASS(4), "ep"),
        (pt.zoo.BASS(4), "cmm"),
    ],
    ids=repr,
)
def test_one_pass_recovers_a_planted_tensor(model, inner):
    posterior = fit(ROWS[:3000], model, ADF(batch_size=1000, inner=inner))
    assert error(posterior) < NOISE
    assert 0.85 < posterior.score(TEST)["coverage"] < 0.96


def test_a_stream_of_yes_no_values_is_ranked_well():
    posterior = fit(PAST, pt.CP(3, likelihood=Logistic()), value="hit")
    before = posterior.score(TEST)
    after = feed(posterior, FUTURE, 500).score(TEST)
    assert after["auc"] > 0.9 and after["nll"] < before["nll"]


def test_a_preset_streams_by_default():
    assert pt.fit(pt.zoo.POST(2), pt.Observations.from_frame(PAST, MODES, "y")).method == "adf"


@pytest.mark.parametrize(
    ("method", "options"), [("cmm", CMM), ("ep", pt.infer.EP(sweeps=8)), ("svi", pt.infer.SVI(steps=15))]
)
def test_an_update_improves_the_result_of_any_method(method, options):
    posterior = fit(PAST[:600], pt.CP(2), options)
    before = error(posterior)
    assert posterior.update(FUTURE) is None
    assert error(posterior) < 0.8 * before
    assert "2,100 entries" in repr(posterior) and posterior.method == method


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(
    ("model", "first", "method"),
    [(pt.zoo.BASS(2), 500, "adf"), (pt.zoo.BASS(2), 500, CMM), (pt.CP(3), 3, "adf")],
    ids=repr,
)
def test_a_stream_that_is_saved_with_its_rows_ends_as_an_unbroken_one(model, first, method, tmp_path):
    unbroken = fit(PAST[:first], model, method)
    broken = unbroken.copy()
    for rows in (FUTURE[:20], FUTURE[20:400], FUTURE[400:800].assign(user="new")):
        unbroken.update(rows, forget=0.1)
        broken.save(tmp_path / "model", keep_rows=True)
        broken = pt.load(tmp_path / "model")
        broken.update(rows, forget=0.1)
    assert_frame_equal(broken.predict(TEST), unbroken.predict(TEST), rtol=1e-9)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rows: rows.assign(hit=[*rows["hit"][:-1], 7]),
        lambda rows: rows.assign(item=[*rows["item"][:-1], None]),
        lambda rows: rows.drop(columns="day"),
        lambda rows: rows[:0],
    ],
)
def test_a_refused_batch_changes_nothing(spoil):
    model, method = pt.CP(2, likelihood=pt.likelihoods.Probit()), ADF(batch_size=100, shuffle=False)
    posterior = fit(PAST[:300], model, method, "hit")
    untouched = posterior.copy()
    with pytest.raises(pt.DataError):
        posterior.update(spoil(FUTURE[:350].assign(user="new")), forget=0.5)
    for own in (posterior, untouched):
        own.update(FUTURE[:100])
    assert posterior.predict(TEST).equals(untouched.predict(TEST))
    assert "new" not in posterior.bias("user").mean and len(posterior.history) == 4


def test_new_labels_grow_their_mode_and_are_learned():
    posterior = fit(PAST.query("user != 'user3'"))
    theirs = TEST.query("user == 'user3'")
    feed(posterior, FUTURE, 500)
    assert posterior.factor("user").mean.index[-1] == "user3"
    assert error(posterior, theirs) < NOISE


def test_forgetting_follows_a_change(swept):
    shifted = {"y": lambda rows: rows["y"] + (rows["user"] == "user3"), "f": lambda rows: rows["f"] + 1}
    future, test = FUTURE.assign(**shifted), TEST.assign(**shifted).query("user == 'user3'")
    errors = [error(feed(swept.copy(), future, 300, forget=share), test) for share in (0.0, 0.5)]
    assert errors[1] < min(NOISE, errors[0] / 2)


@pytest.mark.parametrize("forget", [-0.1, 1, "all", True])
def test_forget_is_a_share(posterior, forget):
    with pytest.raises(pt.DataError, match="forget is the share"):
        posterior.copy().update(FUTURE, forget=forget)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("first", [PAST[:1], PAST[:200].assign(y=0.0)], ids=["one row", "equal values"])
def test_a_first_batch_that_hides_the_units_does_not_set_them(first):
    posteriors = [fit(first.assign(y=first["y"] * unit)) for unit in (1, 1e6)]
    for posterior, unit in zip(posteriors, (1, 1e6), strict=True):
        posterior.update(ROWS[:3000].assign(y=ROWS["y"] * unit))
    assert_frame_equal(posteriors[0].predict(TEST) * 1e6, posteriors[1].predict(TEST), rtol=1e-4)
    assert error(posteriors[0]) < 0.35 * TEST["f"].std()


def test_batches_of_one_row_beat_the_mean():
    rows = planted((5, 4, 3), entries=200, bias=1.0, signal=0.3)
    posterior = fit(rows[:80].drop_duplicates(MODES)[:40], pt.zoo.POST(2, bias=True), ADF(batch_size=1))
    assert len(posterior.history) == 40 and error(posterior, rows[80:]) < 0.7 * rows["f"].std()


def test_the_history_holds_each_batchs_error_before_it_was_taken_in(swept):
    posterior, batch = swept.copy(), FUTURE.drop_duplicates(MODES)
    expected, entries = posterior.score(batch)["rmse"], len(PAST.drop_duplicates(MODES)) + len(batch)
    posterior.update(batch)
    last = posterior.history.iloc[-1]
    assert (last["size"], last["entries"], last["rmse"]) == (
        len(batch),
        entries,
        pytest.approx(expected, rel=1e-3),
    )


@pytest.mark.parametrize("duplicate", [pt.Posterior.copy, copy.copy, copy.deepcopy])
def test_a_copy_is_updated_apart(duplicate, streamed):
    before = streamed.predict(TEST)
    duplicate(streamed).update(FUTURE.assign(user="new"))
    assert streamed.predict(TEST).equals(before) and len(streamed.history) == 1


@pytest.mark.parametrize("method", ["adf", CMM])
@pytest.mark.parametrize("listed", [False, True], ids=["unknown labels", "labels with no entry"])
def test_fold_in_learns_new_labels_and_moves_no_old_one(method, listed):
    train, held = pt.Observations.from_frame(ROWS, MODES, "y").split(0.15, by="user")
    old, new = ROWS.loc[train.to_frame().index], ROWS.loc[held.to_frame().index]
    posterior = quick_fit(pt.CP(2), train, method) if listed else fit(old, pt.CP(2), method)
    before = posterior.predict(old)
    folded = posterior.fold_in(pd.concat([new[:100], old[:50].assign(y=99.0)]))
    assert folded.predict(old).equals(before) and posterior.predict(old).equals(before)
    assert error(folded, new[100:]) < NOISE
    folded.update(new[100:200])
    assert error(folded, new[200:]) < NOISE


def test_a_model_that_adf_cannot_interpret_is_refused_and_left_as_it_was():
    class Squashed(pt.CP):
        def sample_factor(self, data, mode, shape):
            return super().sample_factor(data, mode, shape).tanh()

    posterior = fit(PAST[:100], Squashed(1), pt.infer.SVI(steps=2))
    before = posterior.beliefs["factor_user"].mean
    with pytest.raises(pt.UnsupportedError, match="adf cannot.*; svi and nuts can"):
        posterior.update(FUTURE)
    assert np.array_equal(posterior.beliefs["factor_user"].mean, before)


@pytest.mark.parametrize("spelling", ["Sa\u0303o Paulo", "São\xa0Paulo"])
def test_a_label_that_looks_the_same_is_the_same(spelling):
    posterior = fit(PAST.replace("user3", "São Paulo"), Biases())
    assert posterior.predict(TEST.replace("user3", spelling)).equals(
        posterior.predict(TEST.replace("user3", "São Paulo"))
    )
    posterior.update(FUTURE.replace("user3", spelling))
    assert len(posterior.bias("user").mean) == 14


def stream_of(entries):
    rng = np.random.default_rng(0)
    return pt.Observations.from_coo(rng.integers(3, size=(entries, 2)), rng.normal(size=entries))


def test_a_long_stream_takes_larger_batches():
    """As the manual says: past 524,288 entries, an eighth of those before, from 4,096 up to 65,536."""
    model = pt.CP(1, bias=False, likelihood=pt.likelihoods.Gaussian(1.0))  # whose rows are not pooled
    posterior = quick_fit(model, stream_of(530_000), ADF(inner="cmm"))
    posterior.update(stream_of(70_000))
    sizes, seen = posterior.history["size"], posterior.history["entries"] - posterior.history["size"]
    assert sizes[:-3].equals((seen[:-3] // 8).clip(lower=4096))
    assert sizes[-2:].tolist() == [65_536, 70_000 - 65_536]


@pytest.mark.parametrize(
    ("model", "method", "entries", "size"),
    [
        (pt.CP(2), ADF(), 2**19, 4096),
        (pt.CP(2), ADF(batch_size=2048), 2**20, 2048),
        (pt.zoo.SBDT(2), ADF(), 2**20, 4096),
    ],
    ids=["a shorter stream", "a given size", "a function"],
)
def test_any_other_stream_keeps_its_batch_size(model, method, entries, size):
    assert method._sizes(Program(model.model, model.guide, pt.Beliefs()), stream_of(entries), 0) == [size] * (
        entries // size
    )


@pytest.mark.parametrize(
    "method", [CMM, pt.infer.EP(sweeps=5), pt.infer.Gibbs(warmup=5, draws=10)], ids=lambda own: own.name
)
def test_a_fresh_fit_is_by_the_method_and_the_seed_that_were_asked_for(method, tmp_path):
    first, both = (pt.Observations.from_frame(ROWS[:count], MODES, "y") for count in (600, 1500))
    quick_fit(pt.CP(2), first, method, seed=3).save(tmp_path / "model", keep_rows=True)
    posterior = pt.load(tmp_path / "model")
    posterior.update(ROWS[600:1500])
    assert posterior.method == method.name and "fresh fit" in repr(posterior)
    assert_frame_equal(posterior.predict(TEST), quick_fit(pt.CP(2), both, method, seed=3).predict(TEST))


def test_a_fresh_fit_by_the_default_has_its_own_methods_name(monkeypatch):
    monkeypatch.setattr("pyrotensor.infer.default._is_quick_to_sample", lambda graph: graph.entries < 300)
    posterior = pt.fit(pt.CP(2), pt.Observations.from_frame(ROWS[:250], MODES, "y"))
    assert posterior.method == "gibbs"
    posterior.update(ROWS[300:900])
    assert posterior.method == "cmm" and "method: cmm" in repr(posterior)

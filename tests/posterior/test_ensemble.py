"""An ensemble's posterior is the mixture of its members'."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import norm

import pyrotensor as pt
from pyrotensor import likelihoods
from pyrotensor.infer import CMM, Gibbs
from pyrotensor.ops.stacking import stack
from tests.helpers import quick_fit, rmse
from tests.parts import CASES, MODES, USERS

TABLE = CASES["`CP`"].table()
NEW, KNOWN = TABLE[TABLE["user"] == USERS - 1], TABLE[TABLE["user"] < USERS - 1]
TRAIN, TEST = pt.Observations.from_frame(KNOWN[80:], MODES, "y", "t"), KNOWN[:80]
BRIEF = CMM(sweeps=6)


@pytest.fixture(scope="module")
def mixture():
    return quick_fit(pt.Ensemble([pt.CP(1), pt.Biases(series=pt.priors.Matern())], [3, 1]), TRAIN, BRIEF)


@pytest.mark.parametrize("spread", [1.0, 0.8])
def test_moments_intervals_and_nll_are_those_of_the_mixture(spread):
    posterior = quick_fit(pt.Ensemble([pt.CP(1), pt.Biases()], [3, 1], spread), TRAIN, BRIEF)
    each, found, weights = (
        [own.predict(TEST) for own in posterior.members],
        posterior.predict(TEST),
        np.array([0.75, 0.25]),
    )
    means, stds = np.stack([own["mean"] for own in each]), spread * np.stack([own["std"] for own in each])
    assert_allclose(found["mean"], weights @ means)
    assert_allclose(found["std"] ** 2, weights @ (stds**2 + means**2) - (weights @ means) ** 2)
    for bound, probability in (("lower", 0.05), ("upper", 0.95)):
        assert_allclose(weights @ norm.cdf(found[bound].to_numpy(), means, stds), probability, atol=1e-6)
    density = weights @ norm.pdf(TEST["y"].to_numpy(), means, stds)
    assert_allclose(posterior.score(TEST)["nll"], -np.log(density).mean())
    draws = posterior.sample(TEST[:6], 1500)
    assert_allclose(draws.mean(0), found["mean"][:6], atol=0.1)
    assert_allclose(draws.std(0), found["std"][:6], rtol=0.12)


@pytest.mark.parametrize(
    ("case", "method"),
    [
        ("Poisson", BRIEF),
        ("Ordinal", BRIEF),
        ("Probit", BRIEF),
        ("Hurdle", Gibbs(warmup=3, draws=8, chains=1)),
        ("LogNormal", BRIEF),
    ],
)
def test_a_mixture_of_one_fit_is_that_fit(case, method):
    case = CASES[f"likelihood `{case}`"]
    table = case.table()
    data = pt.Observations.from_frame(table[50:400], MODES, "y")
    alone, mixed = (
        quick_fit(case.model, data, method),
        quick_fit(pt.Ensemble([case.model] * 2, [1, 0]), data, method),
    )
    assert_frame_equal(mixed.predict(table[:50]), alone.predict(table[:50]), rtol=2e-3, atol=1e-6)
    assert mixed.score(table[:50]) == pytest.approx(alone.score(table[:50]))


def test_a_probability_outweighs_any_density():
    table = CASES["likelihood `Poisson`"].table()[:300]
    model = pt.Ensemble([pt.CP(1), pt.CP(1, likelihood=likelihoods.Poisson())], [1, 1])
    posterior = quick_fit(model, pt.Observations.from_frame(table, MODES, "y"), BRIEF)
    assert_allclose(
        posterior.score(table[:9])["nll"], posterior.members[1].score(table[:9])["nll"] + np.log(2)
    )
    halves = table[:9].assign(y=0.5)
    assert_allclose(posterior.score(halves)["nll"], posterior.members[0].score(halves)["nll"] + np.log(2))


def test_weights_are_found_on_held_out_rows():
    posterior = quick_fit(pt.Ensemble([pt.Biases(), pt.CP(1)]), TRAIN, BRIEF)
    assert posterior.model.weights[1] > 0.95 and posterior.best.model == pt.CP(1)
    assert_allclose(posterior.diagnostics()["rmse"], posterior.score(TEST)["rmse"], rtol=0.25)
    assert pt.compare({"both": posterior.model}, TRAIN, BRIEF, folds=1)["rmse"].iloc[-1] < 0.3


def test_stacking_finds_the_least_squares_weights_and_keeps_the_log_score():
    rng = np.random.default_rng(0)
    errors, ones = rng.normal(size=(3, 20_000)) * [[1], [2], [30]], np.ones(20_000)
    assert_allclose(
        stack(errors, np.zeros_like(errors), ones, np.arange(20_000), least=0.02), [0.8, 0.2, 0], atol=0.015
    )
    logs = np.stack([rng.normal(-1, 0.1, 20_000), 0 * ones])  # the closer model has the worse density
    assert stack(errors[:2], logs, ones, np.arange(20_000))[0] < 0.01


def test_top_is_by_the_mixtures_mean(mixture):
    for posterior in (mixture, quick_fit(pt.Ensemble([pt.CP(1), pt.Biases()], [1, 2]), TRAIN, BRIEF)):
        best = posterior.top(TEST[:1], "item", 5)
        assert best["score"].is_monotonic_decreasing
        assert_allclose(best["score"], posterior.predict(best)["mean"])
    for by in ("upper", "thompson"):
        assert len(mixture.top(TEST[:2], "item", 2, by=by)) == 4
    assert len(mixture.forecast(2)) == 2 * len(KNOWN[80:].groupby(MODES))


def test_it_learns_new_labels_and_comes_back_whole(mixture, tmp_path):
    before, updated = mixture.predict(TEST), mixture.copy()
    updated.update(NEW)
    for learned in (updated, mixture.fold_in(NEW)):
        assert rmse(learned.predict(NEW)["mean"], NEW["truth"]) < 0.4 * NEW["truth"].std()
    assert_frame_equal(mixture.predict(TEST), before)
    updated.save(tmp_path / "model")
    for other in (pt.load(tmp_path / "model"), pickle.loads(pickle.dumps(updated))):
        assert_frame_equal(other.predict(TABLE), updated.predict(TABLE))
        assert_frame_equal(other.leaderboard, updated.leaderboard)
        assert other.model == updated.model


def test_a_batch_that_one_member_refuses_changes_none():
    table = CASES["likelihood `Poisson`"].table()[:200]
    model = pt.Ensemble([pt.Biases(), pt.Biases(likelihood=likelihoods.Poisson())], [1, 1])
    posterior = quick_fit(model, pt.Observations.from_frame(table, MODES, "y"), BRIEF)
    before = posterior.predict(table[:5])
    with pytest.raises(pt.DataError):
        posterior.update(table.assign(y=0.5))
    assert_frame_equal(posterior.predict(table[:5]), before)


def test_a_summary_says_what_is_wrong_and_keeps_text_as_text(mixture, tmp_path):
    table = CASES["likelihood `Probit`"].table().rename(columns={"y": "<b>y"})
    quick_fit(pt.CP(1), pt.Observations.from_frame(table, MODES, "<b>y"), CMM(sweeps=2)).save(
        tmp_path / "model"
    )
    posterior = pt.load(tmp_path / "model")
    assert all(words in posterior.summary() for words in ("<b>y", "has not converged", "Probit()", "RMSE"))
    assert "&lt;b&gt;y" in posterior._repr_html_() and "<b>" not in posterior._repr_html_()
    assert "75% CP(rank=1)" in mixture.summary() and "<table" in mixture._repr_html_()


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parent / "saved").glob("*.safetensors")), ids=lambda path: path.stem
)
def test_every_kind_of_saved_fit_has_a_summary(path):
    from tests.user_parts import CLASSES

    posterior = pt.load(path, CLASSES)
    assert repr(posterior).split("data: ")[1].splitlines()[0] in posterior.summary()
    assert "What to try next" in posterior._repr_html_()


def test_mistakes_are_named(mixture):
    with pytest.raises(pt.UnsupportedError, match=r"posterior\.best\.factor"):
        mixture.factor("user")
    for arguments in (
        [[]],
        [pt.CP(1)],
        [[pt.LatentClass(2)]],
        [[pt.CP(1)], [1, 2]],
        [[pt.CP(1)], [-1]],
        [[pt.CP(1)], [0]],
    ):
        with pytest.raises(pt.DataError):
            pt.Ensemble(*arguments)
    assert pt.Ensemble([pt.CP(1)], pd.Series([2.0])).weights == (2.0,)


def test_every_cell_is_at_the_covariates_averages():
    table = CASES["`covariates=`, `features=`"].table()
    data = pt.Observations.from_frame(table, MODES, "y", covariates=["price", "shop"])
    posterior = quick_fit(pt.Ensemble([pt.CP(1), pt.Biases()], [3, 1]), data, BRIEF)
    first, second = (own.to_dense().mean for own in posterior.members)
    assert_allclose(posterior.to_dense().mean, 0.75 * first + 0.25 * second)


def test_its_history_has_the_mixture_so_far_and_then_each_update(tmp_path):
    posterior = quick_fit(pt.Ensemble([pt.Biases(), pt.CP(1)], [1, 3]), TRAIN, BRIEF, validation=TEST)
    errors = [own.score(TEST)["rmse"] for own in (posterior.members[0], posterior)]
    assert_allclose(posterior.history["validation_rmse"], errors)
    before = posterior.score(NEW)
    for rows in (NEW, TEST[:1]):
        posterior.update(rows)
    assert posterior.history.loc[2, "rmse"] == pytest.approx(before["rmse"])
    posterior.save(tmp_path / "model")
    loaded = pt.load(tmp_path / "model").history
    assert_frame_equal(loaded[:3], posterior.history[:3])
    assert np.isnan(loaded.loc[3, "rmse"]) and np.isfinite(posterior.history.loc[3, "rmse"])


def test_what_only_one_fit_has_is_no_member(mixture):
    assert not hasattr(mixture, "factor") and hasattr(mixture.best, "factor")
    with pytest.raises(AttributeError, match="object has no attribute 'colour'"):
        _ = mixture.colour

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import pyrotensor as pt
from tests.helpers import MODES, NOISE, planted, quick_fit

COLUMNS = ["mean", "std", "lower", "upper", "mean_std"]


def test_each_rows_answer_depends_on_that_row_alone(posterior, frame):
    rows = pd.concat([frame[:50], frame[:2].assign(user="new")], ignore_index=True)
    some = rows.sample(20, replace=True, random_state=0)
    predictions = posterior.predict(some)
    assert (list(predictions), list(predictions.index)) == (COLUMNS, list(some.index))
    assert_allclose(predictions, posterior.predict(rows).loc[some.index])
    assert_allclose(posterior.predict(frame[3:4]), posterior.predict(frame)[3:4])


def test_no_rows_give_an_empty_frame(posterior, frame):
    assert (list(posterior.predict(frame[:0])), len(posterior.predict(frame[:0]))) == (COLUMNS, 0)
    assert posterior.sample(frame[:0], 3).shape == (3, 0)


def test_the_interval_holds_the_noise_and_the_uncertainty_of_the_mean(posterior, frame):
    p = posterior.predict(frame, level=0.5)
    assert_allclose(np.sqrt(p["std"] ** 2 - p["mean_std"] ** 2), NOISE, rtol=0.06)
    assert_allclose((p["lower"], p["upper"]), scipy.stats.norm.interval(0.5, p["mean"], p["std"]))
    assert 0.8 < np.mean(abs(frame["f"] - p["mean"]) < 1.645 * p["mean_std"]) < 0.99
    with pytest.raises(pt.DataError, match="level"):
        posterior.predict(frame, level=90)


def test_a_new_label_gets_the_prior_as_a_label_with_no_data_does(data, frame):
    train, test = data.split(0.1, by="user")
    posterior = quick_fit(pt.CP(2), train, pt.infer.CMM(sweeps=30))
    rows = pd.concat([test.to_frame(), train.to_frame()[:1]])
    renamed = rows.assign(user=["stranger"] * len(test) + [rows["user"].iloc[-1]])
    assert_allclose(posterior.predict(renamed), posterior.predict(rows), atol=0.01)
    assert posterior.predict(test)["mean_std"].min() > posterior.predict(train)["mean_std"].max()


def test_an_id_is_the_same_label_in_any_type_and_no_known_label_is_a_warning(frame):
    numbered = frame.assign(user=frame["user"].str[4:].astype(int))
    posterior = quick_fit(pt.CP(2), pt.Observations.from_frame(numbered, MODES, "y"))
    for user in (numbered["user"].astype(float), numbered["user"].astype(str)):
        assert posterior.predict(numbered.assign(user=user)).equals(posterior.predict(numbered))
    with pytest.warns(UserWarning, match="no label in column 'user' is known"):
        posterior.predict(frame)


def test_observations_are_matched_by_label_and_by_mode(posterior, frame):
    rows = frame[frame["item"] > "item4"]
    assert_allclose(
        posterior.predict(pt.Observations.from_frame(rows, MODES[::-1], "y")), posterior.predict(rows)
    )
    with pytest.raises(pt.DataError, match="'day'"):
        posterior.predict(rows.drop(columns="day"))


@pytest.mark.parametrize(("of", "column"), [("observation", "std"), ("mean", "mean_std")])
def test_draws_have_the_predicted_moments(posterior, frame, of, column):
    rows = pd.concat([frame[:4], frame[:1].assign(user="new")])
    draws, p = posterior.sample(rows, 4000, of=of), posterior.predict(rows)
    assert draws.shape == (4000, 5)
    assert (abs(draws.mean(0) - p["mean"]) < 4 * p[column] / 4000**0.5).all()
    assert_allclose(draws.std(0), p[column], rtol=0.06)


def test_draws_are_joint_and_seeded(posterior, frame):
    rows = frame.iloc[[0, 0, 1]]
    draws = posterior.sample(rows, 5, of="mean", seed=1)
    assert_allclose(draws[:, 0], draws[:, 1])
    assert (draws == posterior.sample(rows, 5, of="mean", seed=1)).all()
    assert (draws != posterior.sample(rows, 5, of="mean", seed=2)).all()


def test_the_scores_follow_their_definitions(posterior, frame):
    p, y = posterior.predict(frame), frame["y"]
    assert posterior.score(frame) == pytest.approx(
        {
            "rmse": np.sqrt(np.mean((y - p["mean"]) ** 2)),
            "mae": np.mean(abs(y - p["mean"])),
            "nll": -scipy.stats.norm.logpdf(y, p["mean"], p["std"]).mean(),
            "coverage": y.between(p["lower"], p["upper"]).mean(),
        }
    )


def test_yes_no_scores_follow_their_definitions(frame):
    data = pt.Observations.from_frame(frame, MODES, "hit")
    posterior = quick_fit(pt.CP(2, likelihood=pt.likelihoods.Probit()), data)
    p, hit = posterior.predict(frame)["mean"], frame["hit"] == 1
    score = posterior.score(frame.assign(hit=np.where(hit, 1, -1)))
    assert score["auc"] == pytest.approx(
        scipy.stats.mannwhitneyu(p[hit], p[~hit])[0] / hit.sum() / (~hit).sum()
    )
    assert score["nll"] == pytest.approx(-np.log(p.where(hit, 1 - p)).mean())
    assert set(posterior.sample(frame, 2).ravel()) == {0, 1}


@pytest.mark.parametrize(
    ("model", "equation"),
    [
        (pt.CP(2), "r,ir,jr,kr"),
        (pt.CP(3, core=pt.priors.Gaussian()), "r,ir,jr,kr"),
        (pt.Tucker((2, 3, 2)), "abc,ia,jb,kc"),
    ],
)
def test_the_factors_the_core_and_the_biases_rebuild_the_dense_tensor(model, equation, data):
    posterior = quick_fit(model, data)
    factors = [posterior.factor(mode).mean for mode in MODES]
    rebuilt = np.einsum(equation + "->ijk", posterior.core().mean, *factors)
    rebuilt = rebuilt + sum(np.ix_(*(posterior.bias(mode).mean for mode in MODES)))
    assert np.ptp(posterior.to_dense().mean - rebuilt) < 1e-9  # they differ by the offset
    assert list(factors[0].index) == list(posterior.bias("user").std.index) == list(data.labels["user"])


def test_cp_factors_have_one_form_whatever_the_seed(data):
    first, second = (pt.fit(pt.CP(2, bias=False), data, pt.infer.CMM(sweeps=100), seed=s) for s in (0, 1))
    assert (np.diff(first.core().mean) < 0).all() and (first.core().std > 0).all()
    for mode in MODES:
        assert_allclose(np.linalg.norm(first.factor(mode).mean, axis=0), 1)
        assert_allclose(first.factor(mode).mean, second.factor(mode).mean, atol=0.02)
    with pytest.raises(pt.DataError, match="no biases"):
        first.bias("user")
    with pytest.raises(pt.DataError, match="choose from 'user'"):
        first.factor("usr")


def test_to_dense_fills_the_array_that_from_dense_took():
    rng = np.random.default_rng(0)
    truth = np.einsum("i,j,k->ijk", *(rng.normal(size=n) + 1 for n in (7, 6, 5)))
    holed = np.where(rng.random(truth.shape) < 0.3, np.nan, truth + 0.01 * rng.normal(size=truth.shape))
    labels = [list("gfedcba"), range(6), range(5)]
    dense = pt.fit(pt.CP(1, bias=False), pt.Observations.from_dense(holed, labels=labels)).to_dense()
    assert dense.std.shape == truth.shape
    assert_allclose(dense.mean, truth, atol=0.05)


def test_a_label_whose_values_are_all_zero_is_data():
    frame = planted().assign(y=lambda t: (t["y"] + 10).mask(t["user"] == "user1", 0))
    posterior = quick_fit(pt.CP(3), pt.Observations.from_frame(frame, MODES, "y"))
    assert posterior.predict(frame[frame["user"] == "user1"])["mean"].abs().mean() < 1


def test_the_repr_says_what_was_fitted_and_how(posterior):
    for part in ("CP(rank=2)", "1,200 entries", "user (14)", "cmm, converged"):
        assert part in repr(posterior)

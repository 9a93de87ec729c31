"""Several tables that share modes."""

import pickle

import numpy as np
import pandas as pd
import pyro
import pytest
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.infer import ADF, CMM, EP, NUTS, SVI, Gibbs
from tests.helpers import losses_of_pyros_elbos, quick_fit, rmse

RNG = np.random.default_rng(0)
USERS = RNG.normal(size=(45, 2))


def table(mode, size, weights, entries):
    user, other = RNG.integers(45, size=entries), RNG.integers(size, size=entries)
    f = (USERS[user] * weights * RNG.normal(size=(size, 2))[other]).sum(1)
    return pd.DataFrame({"user": user, mode: other, "y": f + 0.2 * RNG.normal(size=entries), "f": f})


def observed(rows, **options):
    return pt.Observations.from_frame(rows, list(rows)[:2], "y", **options)


RATINGS, TAGS = table("item", 20, [1.0, 0.0], 700), table("tag", 25, [0.7, 1.0], 900)
COLD = RATINGS.query("user < 15")
DATA = {"ratings": observed(RATINGS.query("user >= 15")), "tags": observed(TAGS)}
MODEL = pt.Coupled({"ratings": pt.CP(3), "tags": pt.CP(3)})


@pytest.fixture(scope="module")
def posterior():
    return pt.fit(MODEL, DATA)


def error(posterior):
    return rmse(posterior["ratings"].predict(COLD)["mean"], COLD["f"]) / COLD["f"].std()


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    "method",
    [
        EP(sweeps=12),
        ADF(batch_size=700),
        SVI(steps=80, batch_size=700),
        Gibbs(warmup=10, draws=20, chains=1),
        NUTS(warmup=10, draws=6, chains=1),
    ],
    ids=repr,
)
def test_a_user_of_one_table_is_predicted_in_the_other(method, tmp_path, short_trajectories):
    fit = quick_fit(MODEL, DATA, method)
    assert error(fit) < 0.4
    fit.save(tmp_path / "model")
    for other in (pt.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))):
        assert other.model == MODEL and other.method == fit.method
        assert_frame_equal(other["ratings"].predict(COLD), fit["ratings"].predict(COLD))
        assert_frame_equal(other.explained(), fit.explained())


def test_the_default_tells_which_components_each_table_uses(posterior):
    assert error(posterior) < 0.2 and posterior.converged
    assert posterior.score({"ratings": COLD}).loc["ratings", "coverage"] > 0.82
    assert (posterior.explained() > 0.02).to_numpy().tolist() == [[True, True], [False, True], [False, False]]
    ours, theirs = (abs(posterior[name].factor("user").mean) for name in posterior)
    assert_frame_equal(ours, theirs)


def test_a_tables_posterior_is_an_ordinary_one(posterior, tmp_path):
    ratings, new = posterior["ratings"].copy(), RATINGS.query("user == 20").assign(user="new")
    ratings.update(new)
    ratings.save(tmp_path / "model")
    for learned in (pt.load(tmp_path / "model"), posterior["ratings"].fold_in(new)):
        assert rmse(learned.predict(new)["mean"], new["f"]) < 0.2
    assert error(quick_fit(MODEL, DATA, CMM(sweeps=1), init=posterior)) < 0.2
    with pytest.raises(pt.UnsupportedError, match=r"posterior\['ratings'\].factor"):
        posterior.factor("user")


def test_the_whole_posterior_takes_rows_by_table(posterior):
    rows = {"ratings": COLD[:5], "tags": TAGS[:4]}
    predictions, draws = posterior.predict(rows), posterior.sample(rows, 400)
    for name, own in rows.items():
        assert_frame_equal(predictions[name], posterior[name].predict(own))
        np.testing.assert_allclose(draws[name].mean(0), predictions[name]["mean"], atol=0.06)
        assert posterior.diagnostics().loc[name].equals(posterior[name].diagnostics())
    with pytest.raises(pt.DataError, match=r"dict by table.*posterior\['ratings'\]"):
        posterior.predict(COLD)
    for validation, message in ((COLD, "dict by table"), ({"rating": COLD}, "unknown table 'rating'")):
        with pytest.raises(pt.DataError, match=message):
            pt.fit(MODEL, DATA, validation=validation)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("method", [CMM(sweeps=25), Gibbs(warmup=10, draws=20, chains=1)], ids=repr)
@pytest.mark.parametrize("featured", [False, True])
def test_an_update_of_one_table_teaches_the_other(method, featured, tmp_path):
    features = {"features": {"user": pd.DataFrame({"x": np.arange(45) % 7})}} if featured else {}
    fit = quick_fit(MODEL, DATA | {"tags": observed(TAGS.query("user >= 15"), **features)}, method)
    before, late = fit.copy(), TAGS.query("user < 15")
    with pytest.raises(pt.DataError):
        fit.update({"tags": late, "ratings": COLD.assign(y="high")})
    assert_frame_equal(fit["tags"].predict(TAGS), before["tags"].predict(TAGS))
    fit.update({"tags": late})
    assert error(fit) < 0.25 and len(fit["ratings"].bias("user").mean) == 45
    fit.save(tmp_path / "model")
    fit = pt.load(tmp_path / "model")
    once = fit["tags"].predict(late)["mean_std"].mean()
    fit.update({"ratings": COLD, "tags": late[:1]})
    assert error(fit) < 0.15 and fit["tags"].predict(late)["mean_std"].mean() < once
    fit["tags"].update(late)
    with pytest.raises(pt.DataError, match="updated on its own"):
        fit.update({"ratings": COLD})


def test_a_comparison_has_a_row_for_each_table():
    scores = pt.compare({"ours": MODEL}, DATA, CMM(sweeps=12), folds=1).set_index(["model", "table"])["rmse"]
    assert list(scores.index) == [(model, name) for model in ("mean", "biases", "ours") for name in DATA]
    assert (scores["ours"] < 0.5 * scores["biases"]).all()
    with pytest.raises(pt.DataError, match="its own kind"):
        pt.compare({"ours": MODEL, "alone": pt.CP(3)}, DATA)
    with pytest.raises(pt.DataError, match="unknown mode 'itme'"):
        pt.compare({"ours": MODEL}, DATA, top="itme")


def test_each_table_has_its_own_likelihood_form_and_side_information():
    known = pd.DataFrame(np.r_[USERS, [[2.0, 0.0]]] + 0.1 * RNG.normal(size=(46, 2)))
    yes_no = observed(
        TAGS.assign(y=TAGS["y"] > 0, x=RNG.normal(size=len(TAGS))), features={"user": known}, covariates=["x"]
    )
    model = pt.Coupled({"ratings": pt.Tucker(2), "tags": pt.CP(2, likelihood=pt.likelihoods.Probit())})
    fit = quick_fit(model, DATA | {"tags": yes_no}, CMM(sweeps=25))
    assert error(fit) < 0.3 and fit["tags"].score(yes_no)["auc"] > 0.9
    alike = COLD.query("user == 3").assign(user=45, f=lambda rows: rows["f"] * 2 / USERS[3, 0])
    assert rmse(fit["ratings"].predict(alike)["mean"], alike["f"]) < 0.3 * alike["f"].std()


def test_clicks_inform_ratings():
    every = pd.DataFrame(np.argwhere(USERS @ RNG.normal(size=(2, 80)) > 0.5), columns=["user", "tag"])
    data = DATA | {"tags": pt.Observations.from_frame(every, ["user", "tag"]).with_zeros()}
    assert error(quick_fit(MODEL, data, CMM(sweeps=25))) < 0.6


def test_it_is_a_pyro_program_whose_shared_rows_are_drawn_once():
    pyro.clear_param_store()
    sites = pyro.poutine.trace(MODEL.model).get_trace(DATA).nodes
    assert {"factor_user", "ratings/factor_item", "tags/bias_user", "tags/core", "tags/y"} <= set(sites)
    assert "ratings/factor_user" not in sites
    losses = losses_of_pyros_elbos(MODEL, MODEL._prepared(DATA), 8)
    assert losses == pytest.approx([losses[0]] * 3, rel=0.3)
    pyro.clear_param_store()


@pytest.mark.parametrize(
    ("tables", "data", "message"),
    [
        ({"tags": pt.CP(2)}, {}, "share 'factor_user', and so need the same rank"),
        ({"tags": pt.CP(3, factors=pt.priors.ARD())}, {}, "one prior in every table"),
        ({"tags": pt.LatentClass(3)}, {}, "with a predictor"),
        ({}, {"more": DATA["tags"]}, "for each of"),
        ({}, {"tags": TAGS}, "must be Observations"),
        ({}, {"tags": observed(TAGS.rename(columns={"user": "person"}))}, "shares no mode"),
        ({}, {"tags": observed(TAGS.assign(user="u" + TAGS["user"].astype(str)))}, "write the labels alike"),
    ],
)
def test_a_mistake_is_named(tables, data, message):
    with pytest.raises(pt.DataError, match=message):
        pt.fit(pt.Coupled(dict(MODEL.tables) | tables), DATA | data)

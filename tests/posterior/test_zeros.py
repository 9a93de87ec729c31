"""Absent cells as zeros, against the same cells written out, and the scores of a ranking."""

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from numpy.testing import assert_allclose

import pyrotensor as pt
from pyrotensor.data.entries import Entries
from pyrotensor.infer import CMM, NUTS, SVI, Gibbs
from tests.helpers import Train, quick_fit, rmse

MODES = ["user", "item"]


def clicks(users=60, items=40, events=700, seed=0):
    """Nine in ten are of an item in the user's own group, of four."""
    rng = np.random.default_rng(seed)
    user, item = rng.integers(users, size=events), rng.integers(items, size=events)
    return pd.DataFrame(
        {"user": user, "item": np.where(rng.random(events) < 0.9, item // 4 * 4 + user % 4, item)}
    )


TRAIN, TEST = pt.Observations.from_frame(clicks().drop_duplicates(), MODES).split(0.2)


def both_ways(weight):
    """A small tensor with weights and a cell that comes twice, and the same with its zeros as rows."""
    rng, shape = np.random.default_rng(0), (6, 5, 4)
    cells = pd.DataFrame(np.argwhere(np.ones(shape)), columns=list("abc"))
    some = cells.sample(40, random_state=0)
    events = pd.concat([some, some[:3]]).assign(y=rng.integers(1, 4, 43), w=rng.choice([1.0, 2.0], 43))
    every = pd.concat([events, cells.drop(some.index).assign(y=0, w=weight)])
    lazy, written = (
        pt.Observations.from_frame(rows, list("abc"), "y", weight="w") for rows in (events, every)
    )
    return lazy.with_zeros(weight), written


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("weight", [0.2, 1.0, 3.0])
@pytest.mark.parametrize(
    "model", [pt.CP(2), pt.Tucker(2), Train(2), pt.CP(2, core=pt.priors.ARD())], ids=repr
)
def test_the_density_and_a_sweep_are_those_of_the_zeros_written_out(model, weight):
    lazy, written = both_ways(weight)
    written, beliefs = Entries.of(written, model._units(lazy)), pt.Beliefs()
    pt.poutine.cmm(model.model, beliefs)(written)
    values = {name: belief.mean.double() for name, belief in beliefs.items()}
    densities, ends = [], []
    for data in (lazy, written):
        densities.append(
            pyro.poutine.trace(pyro.condition(model.model, values)).get_trace(data).log_prob_sum()
        )
        ends.append(pt.Beliefs())
        ends[-1]._state.beliefs = dict(beliefs._state.beliefs)
        pt.poutine.cmm(model.model, ends[-1])(data)
    assert_allclose(*densities, rtol=1e-10)
    assert ends[0].diagnostics["elbo"] == pytest.approx(ends[1].diagnostics["elbo"], rel=1e-9)
    for name in beliefs:
        assert_allclose(ends[0][name].mean, ends[1][name].mean, rtol=1e-6, atol=1e-9, err_msg=name)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(
    "method",
    [
        None,
        SVI(steps=60, batch_size=200),
        Gibbs(warmup=5, draws=15),
        NUTS(warmup=6, draws=8, chains=1),
    ],
    ids=repr,
)
def test_each_method_ranks_a_users_own_group_first(method, tmp_path, short_trajectories):
    posterior = quick_fit(pt.CP(4), TRAIN.with_zeros(), method)
    posterior.save(tmp_path / "model")
    best = pt.load(tmp_path / "model").top(pd.DataFrame({"user": range(60)}), "item", 2, exclude=TRAIN)
    assert (best["item"] % 4 == best["user"] % 4).mean() > 0.8


def test_non_negative_factors_and_features_go_with_zeros():
    groups = pd.DataFrame({"group": [f"g{k % 4}" for k in range(44)]})
    data = pt.Observations.from_frame(TRAIN.to_frame(), MODES, features={"item": groups}).with_zeros()
    cold = pd.DataFrame({"user": np.arange(60).repeat(4), "item": np.tile(np.arange(40, 44), 60)})
    mean = pt.fit(pt.CP(4), data).predict(cold)["mean"].to_numpy().reshape(60, 4)
    assert (mean.argmax(1) == np.arange(60) % 4).mean() > 0.9
    posterior = quick_fit(pt.CP(4, factors=pt.priors.NonNegative(), bias=False), TRAIN.with_zeros())
    assert posterior.score_top(TEST, "item", exclude=TRAIN)["recall"] > 0.8


def test_the_cells_are_never_listed():
    rows = clicks()
    data = pt.Observations.from_coo(np.c_[rows, rows], np.ones(len(rows)), (10**4,) * 4).with_zeros()
    assert np.isfinite(quick_fit(pt.CP(2), data, CMM(sweeps=2)).history["elbo"]).all()


def test_a_new_user_is_folded_in_against_all_that_they_did_not_click():
    posterior, known = pt.fit(pt.CP(4), TRAIN.with_zeros()), TRAIN.to_frame().query("user == 5")
    every = pd.DataFrame({"user": 5, "item": range(40)})
    folded = posterior.fold_in(known[MODES].assign(user="new"))
    assert rmse(folded.predict(every.assign(user="new"))["mean"], posterior.predict(every)["mean"]) < 0.02
    assert_allclose(folded.predict(every), posterior.predict(every))


def test_the_scores_of_a_ranking_are_those_worked_by_hand():
    """The items rank as 0, 1, 2, ... for everyone."""
    rows = pd.DataFrame([(u, i, -i) for u in "abc" for i in range(6)], columns=[*MODES, "y"])
    posterior = quick_fit(pt.Biases(), pt.Observations.from_frame(rows, MODES, "y"))
    test = pd.DataFrame(
        [("a", 1), ("a", 3), ("a", 3), ("a", 99), ("a", 5), ("b", 1), ("c", 0)], columns=MODES
    )
    seen = pd.DataFrame([("a", 0), ("c", 0)], columns=MODES)
    gains = 1 / np.log2([2, 3, 4])
    assert posterior.score_top(test, "item", 3, exclude=seen) == pytest.approx(
        {
            "ndcg": ((gains[0] + gains[2]) / gains.sum() + gains[1]) / 2,
            "recall": (2 / 4 + 1) / 2,
            "precision": (2 / 3 + 1 / 3) / 2,
            "map": ((1 + 2 / 3) / 3 + 1 / 2) / 2,
        }
    )
    with pytest.raises(pt.DataError, match="none with a value above 0"):
        posterior.score_top(rows, "item")


def test_compare_ranks_events():
    table = pt.compare({"cp": pt.CP(4)}, TRAIN.with_zeros(), folds=2).groupby("model")["ndcg"].mean()
    assert table["cp"] > 1.5 * table["biases"] > 0
    sampled = pt.compare({"cp": pt.CP(4)}, TRAIN.with_negatives(), CMM(sweeps=3), folds=1, top="item")
    assert sampled[["rmse", "ndcg"]].notna().all(axis=None)


def test_events_alone_are_warned_of():
    with pytest.warns(pt.FitWarning) as said:
        pt.fit(pt.Biases(), TRAIN)
    assert any(
        "with_zeros()" in str(each.message) and "with_negatives()" in str(each.message) for each in said
    )


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        (pt.CP(2), "adf", "adf cannot interpret that; cmm.* can"),
        (pt.CP(2), "ep", "ep cannot interpret that; cmm.* can"),
        (pt.Neural(2), None, "pt.entrywise.*with_negatives"),
        (pt.CP(2, likelihood=pt.likelihoods.Probit()), None, "Gaussian.*with_negatives"),
        (pt.CP(2, time_bins=2), None, "more of a row than its labels"),
    ],
)
def test_what_has_no_sum_over_all_cells_is_refused(model, method, message):
    data = pt.Observations.from_frame(clicks().assign(t=torch.arange(700)), MODES, time="t").with_zeros()
    with pytest.raises(pt.UnsupportedError, match=message):
        pt.fit(model, data, method)


def test_an_update_and_a_bad_weight_are_refused():
    with pytest.raises(pt.UnsupportedError, match="takes no update"):
        pt.fit(pt.Biases(), TRAIN.with_zeros()).update(TEST)
    with pytest.raises(pt.DataError, match="weight"):
        TRAIN.with_zeros(0)

"""What a posterior says of itself and of its parts is true."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch

import pyrotensor as pt
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.evaluation.check import Check
from pyrotensor.infer.mcmc.summary import summarise
from pyrotensor.posterior.read.report import adds_nothing, verdicts
from tests.helpers import MODES, planted, quick_fit

ROWS = planted(entries=3000)


def observed(rows):
    return pt.Observations.from_frame(rows, MODES, "y")


@pytest.mark.parametrize(
    ("figures", "said"),
    [
        ({"rmse": 1 / 29, "unsure": 0.5}, "better than an offset for each label, which has 1, though"),
        ({"rmse": 0.5}, "better than an offset for each label, which has 1."),
        ({"rmse": 0.99}, "about the same as"),
        (
            {"rmse": 2.0, "is_rough": True},
            "worse than an offset for each label, which has 1, though the estimate",
        ),
        ({"rmse": 3.0, "is_running": True}, "On the rows of its last whole fit"),
        ({"coverage": 0.81}, "81% of those values, so they look too narrow, though"),
        ({"coverage": 1.0}, "100% of those values, so they look cautious, though"),
        ({"coverage": 0.81, "cells": 1000}, "so they are too narrow."),
        ({"coverage": 0.89}, "as they should."),
    ],
)
def test_a_verdict_follows_its_figures(figures, said):
    check = Check(40, 1.0, 0.0, 0.9, 1.0, 0.01)._replace(**figures)
    assert said in " ".join(verdicts(check))
    assert adds_nothing(check) == (0.95 <= check.rmse <= 2)


def test_an_ensembles_figures_follow_its_updates():
    posterior = quick_fit(pt.Ensemble([pt.CP(2), pt.Biases()]), observed(ROWS[:1500]))
    noisy = ROWS[1500:].assign(y=lambda rows: np.random.default_rng(0).normal(rows["y"], 3))
    with pytest.warns(pt.FitWarning, match="has not kept up") as caught:
        posterior.update(noisy[:1000], forget=0.01)
    assert len(caught) == 1
    assert posterior.diagnostics()["rmse"] == pytest.approx(posterior.score(noisy[1000:])["rmse"], rel=0.1)
    assert f"RMSE is {posterior.diagnostics()['rmse']:.4g}" in posterior.summary()


def test_a_member_that_is_only_the_mean_raises_no_warning():
    with warnings.catch_warnings(action="error"):
        posterior = pt.fit(pt.Ensemble([pt.CP(2), pt.Mean()], weights=[19, 1]), observed(ROWS[:700]), "cmm")
        posterior.update(ROWS[700:1500])
        posterior.update(ROWS[1500:2000])
    assert posterior.diagnostics()["rmse"] == pytest.approx(posterior.score(ROWS[2000:])["rmse"], rel=0.15)


def test_after_a_fresh_fit_an_ensembles_figures_are_the_mixtures():
    posterior = quick_fit(pt.Ensemble([pt.CP(2), pt.Biases()], weights=[11, 9]), observed(ROWS[:400]))
    posterior.update(ROWS[400:1200])
    assert posterior.diagnostics()["rmse"] == pytest.approx(posterior.score(ROWS[1200:])["rmse"], rel=0.2)


def test_a_fresh_fit_keeps_an_ensembles_members_apart():
    posterior = quick_fit(pt.Ensemble([pt.CP(3)] * 2, weights=[1, 1]), observed(ROWS[:300]))
    posterior.update(ROWS[300:700])
    first, second = (own.predict(ROWS[-50:])["mean"] for own in posterior.members)
    assert "fresh" in repr(posterior.best) and not first.equals(second)


def test_an_ensemble_fills_its_tensor_at_the_average_covariates():
    data = pt.Observations.from_frame(ROWS[:300], MODES, "y", covariates=["f"])
    posterior = quick_fit(pt.Ensemble([pt.Biases()]), data)
    assert np.allclose(posterior.to_dense().mean, posterior.best.to_dense().mean)


def cells(data):
    return set(map(tuple, data.to_frame()[MODES].to_numpy()))


def test_no_split_or_fold_cuts_a_cell_in_two():
    data = observed(ROWS)
    folds = pt.CP(2)._folds(data, 3, 0)
    for train, test in [data.split(0.25), *folds]:
        assert not cells(train) & cells(test) and len(train) + len(test) == len(data)
    assert sum(len(test) for _, test in folds) == len(data)
    assert len(data.split(0.25)[1]) == len(data) / 4


def test_bare_events_are_held_out_one_by_one():
    events = pt.Observations.from_frame(ROWS, MODES)
    assert len(events.split(0.25)[1]) == 750 and set.intersection(*map(cells, events.split(0.25)))
    assert not set.intersection(*map(cells, events.with_zeros().split(0.25)))


def test_labels_that_are_held_out_have_no_scores_and_no_say_in_the_weights():
    train, test = observed(ROWS).split(0.5, by="user")
    listed, alone = (quick_fit(pt.CP(2), own, "cmm") for own in (train, observed(train.to_frame())))
    scores, held = listed.factor("user"), test.to_frame()["user"].unique()
    assert scores.mean.loc[held].isna().all(axis=None) and scores.std.loc[held].isna().all(axis=None)
    assert np.allclose(scores.mean.dropna(), alone.factor("user").mean, atol=0.01)
    assert np.allclose(listed.core().mean, alone.core().mean, rtol=0.01)


def test_a_component_that_cancels_another_has_a_negative_share():
    posterior = quick_fit(pt.CP(2, bias=False), observed(ROWS[:300]))
    fitted, rng = posterior._fitted, np.random.default_rng(0)
    columns = {
        m: rng.normal(size=(n, 1)) + 0.2 * rng.normal(size=(n, 2)) for m, n in observed(ROWS).size.items()
    }
    columns["day"] *= [1, -0.5]
    planted = {
        f"factor_{mode}": GaussianBelief.independent(
            torch.tensor(own), torch.full(own.shape, 1e-12).double(), 1
        )
        for mode, own in columns.items()
    }
    posterior._source = replace(fitted, beliefs=fitted.beliefs | planted)
    terms = np.einsum("ir,jr,kr->rijk", *columns.values()).reshape(2, -1)
    expected, shares = np.cov(terms).sum(1), posterior.explained()
    assert shares[1] < 0 and shares[1] / shares[0] == pytest.approx(expected[1] / expected[0])


def test_the_factors_are_those_of_the_chains_in_the_best_optimum():
    model, data = pt.CP(2), observed(ROWS[:1000])
    draws = quick_fit(model, data, pt.infer.Gibbs(warmup=10, draws=30, chains=3))._fitted.sampled.draws
    draws["factor_user"][1] = draws["factor_user"][1].flip(1)  # as if that chain had found other components
    for best, pooled in ((2, [0, 2]), (1, [1])):
        state = pt.Beliefs()._state
        summarise(read_model(model.model, data), draws, best, state)
        ours, theirs = state.sampled.summary["factor_user"].mean, draws["factor_user"][best].mean(0).double()
        assert state.sampled.pooled == pooled
        assert pt.ops.alignment.cosines(ours, theirs).abs().amax(1).min() > 0.99


def test_a_tensor_that_would_lack_its_series_is_refused():
    rows = ROWS[:100].assign(t=range(100))
    data = pt.Observations.from_frame(rows, MODES, "y", "t")
    posterior = quick_fit(pt.CP(1, series=pt.priors.Matern()), data, pt.infer.CMM(sweeps=2))
    with pytest.raises(pt.UnsupportedError, match="cannot hold series="):
        posterior.to_tensorly()
    assert posterior.to_tensorly(biases=False).rank == 1


def test_candidates_takes_a_dict(posterior):
    figure = pt.plot.candidates(posterior, {"user": "user0", "day": "day0"}, "item")
    assert len(figure.axes[0].collections[0].get_offsets()) == 12

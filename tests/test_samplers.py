import itertools
import pickle

import numpy as np
import pandas as pd
import pyro
import pytest
import scipy.signal
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import gammaln, softmax

import pyrotensor as pt
from pyrotensor.infer import NUTS, Gibbs
from pyrotensor.infer.mcmc.mixing import mixing
from pyrotensor.infer.mcmc.sampler import _Store
from tests.helpers import MODES, NOISE, Train, planted, quick_fit, rmse
from tests.parts import CASES

BRIEF = Gibbs(warmup=10, draws=60)


@pytest.fixture(scope="module", params=[pt.CP(2), pt.Tucker(2), Train(2)], ids=repr)
def sampled(request, data):
    return quick_fit(request.param, data, BRIEF)


@pytest.mark.parametrize("value", ["y", "hit"])
@pytest.mark.long
def test_gibbs_and_nuts_agree_on_a_small_tensor(value):
    rows = planted((3, 3, 2), rank=1, entries=40, noise=1.0, bias=0.0)
    likelihood = pt.likelihoods.Probit() if value == "hit" else pt.likelihoods.Gaussian()
    model = pt.CP(1, factors=pt.priors.Gaussian(0.8, 0.5), bias=False, likelihood=likelihood)
    data = pt.Observations.from_frame(rows, MODES, value)
    gibbs, nuts = (
        quick_fit(model, data, own).predict(rows)
        for own in (Gibbs(draws=10_000, keep=4000), NUTS(warmup=100, draws=400))
    )
    assert rmse((gibbs["mean"] - nuts["mean"]) / nuts["mean_std"], 0) < 0.15
    for column in ("mean_std", "std"):
        assert rmse(np.log(gibbs[column] / nuts[column]), 0) < 0.15


def test_predictions_are_accurate_calibrated_and_mixed(sampled, frame):
    predictions = sampled.predict(frame)
    assert rmse(predictions["mean"], frame["f"]) < NOISE / 3
    assert rmse((predictions["mean"] - frame["f"]) / predictions["mean_std"], 0) == pytest.approx(1, abs=0.2)
    assert sampled.converged and sampled.diagnostics(frame)["ess"].median() > 50
    assert "R-hat of 1.0" in repr(sampled)


def test_the_aligned_means_still_predict(sampled, frame):
    """The chains start apart, and their factors turn, so a plain mean of the draws would not."""
    data = pt.Observations.from_frame(frame, MODES, "y")
    means = {name: own.mean for name, own in sampled.beliefs.items()}
    f = pyro.condition(sampled.model._biased_predictor, means)(sampled.model._entries(data))
    assert rmse(frame["y"].mean() + frame["y"].std() * f.numpy(), frame["f"]) < NOISE / 2


def test_an_update_goes_on_with_the_same_uncertainty(sampled, frame):
    before, updated = sampled.predict(frame), sampled.copy()
    updated.update(frame[:20].assign(user="new"))
    after = updated.predict(frame)
    assert rmse(after["mean"], frame["f"]) < NOISE / 3
    assert after["mean_std"].mean() == pytest.approx(before["mean_std"].mean(), rel=0.25)
    assert_frame_equal(sampled.predict(frame), before)
    with pytest.raises(pt.DataError, match="no chains"):
        updated.diagnostics(frame)


def test_an_update_goes_on_from_draws_that_have_no_spread():
    case = CASES["your prior, `dist.Laplace`"]
    table = case.table()
    data = pt.Observations.from_frame(table[:250], ["user", "item"], "y")
    posterior = pickle.loads(pickle.dumps(quick_fit(case.model, data, Gibbs(warmup=0, draws=1, chains=1))))
    posterior.update(table[250:300])
    assert rmse(posterior.predict(table)["mean"], table["truth"]) < NOISE


def test_a_new_label_gets_its_prior_whatever_the_other_rows_are(sampled, frame):
    rows = frame[:4].assign(user=["new", "newer", "user1", "new"])
    together = sampled.predict(rows)
    assert_frame_equal(sampled.predict(rows[:0:-1]), together[:0:-1], rtol=1e-6)
    assert together["mean_std"][0] > 10 * together["mean_std"][2]
    draws = sampled.sample(rows, 3000, of="mean")
    assert_allclose(draws.std(0), together["mean_std"], rtol=0.3)


def test_intervals_are_those_of_the_draws(sampled, frame):
    predictions, draws = sampled.predict(frame[:6]), sampled.sample(frame[:6], 24_000)
    assert_allclose(np.quantile(draws, [0.05, 0.95], axis=0).T, predictions[["lower", "upper"]], atol=0.012)
    best = sampled.top(frame[:1], "item", 12, by="upper")
    assert_allclose((best["score"] - best["mean"]) / best["mean_std"], 1.645, atol=0.4)


def test_the_store_is_evenly_spaced(data):
    def stored(**options):
        posterior = quick_fit(pt.CP(2), data, Gibbs(warmup=2, draws=12, chains=2, **options))
        return posterior._fitted.sampled.draws["factor_user"]

    every = stored()
    assert every.shape == (2, 12, 14, 2) and not torch.equal(every[0], every[1])
    assert_allclose(stored(keep=8), every[:, 2::3], atol=0.1 * every.std(1).max())  # each is rounded


@pytest.mark.parametrize(("numbers", "kept"), [(2**10, 400), (2**19, 32), (2**30, 10)])
def test_the_store_takes_at_most_128_mib_unless_a_chain_would_have_under_ten_draws(numbers, kept):
    store = _Store(Gibbs(draws=400, chains=2), {"site": torch.empty(numbers, device="meta")}, {}, 0)
    assert store.tables["site"].shape == (2, kept, numbers)


@pytest.mark.long
def test_chains_that_disagree_are_warned_of():
    rows = planted((30, 30, 30), rank=4, entries=700, noise=0.01)
    with pytest.warns(pt.FitWarning, match="gibbs has not converged.*R-hat"):
        posterior = pt.fit(pt.CP(2), pt.Observations.from_frame(rows, MODES, "y"), Gibbs(warmup=0, draws=12))
    assert not posterior.converged


def test_r_hat_and_the_sample_size_are_arvizs():
    import arviz

    noise = np.random.default_rng(0).normal(size=(3, 2000, 2))
    draws = np.exp(scipy.signal.lfilter([1], [1, -0.7], noise, axis=1)) + np.arange(3)[:, None, None] * [0, 1]
    ours = mixing(draws)
    assert_allclose(ours["r_hat"], [arviz.rhat(draws[..., k], method="z_scale") for k in (0, 1)], rtol=1e-6)
    assert ours["ess"][0] == pytest.approx(arviz.ess(draws[..., 0]), rel=0.05)
    assert ours["r_hat"][0] < 1.01 < 1.05 < ours["r_hat"][1]


@pytest.mark.long
def test_latent_classes_have_the_posterior_that_enumeration_gives():
    events, prior = np.array([[0, 0], [0, 0], [0, 0], [1, 1], [1, 1], [2, 1], [1, 0], [2, 2]]), 0.5
    logs, tables = [], []
    for classes in map(np.array, itertools.product((0, 1), repeat=len(events))):
        parts = [1.0 + np.bincount(classes, minlength=2)]
        parts += [prior + np.bincount(3 * classes + own, minlength=6).reshape(2, 3) for own in events.T]
        logs.append(sum(gammaln(own).sum() - gammaln(own.sum(-1)).sum() for own in parts))
        tables.append(np.einsum("r,ri,rj->ij", *(own / own.sum(-1, keepdims=True) for own in parts)))
    data = pt.Observations.from_frame(pd.DataFrame(events), [0, 1])
    posterior = quick_fit(pt.LatentClass(2, concentration=prior), data, Gibbs(draws=1500, keep=3000))
    assert_allclose(
        posterior.to_dense().mean / len(events), np.tensordot(softmax(logs), tables, 1), rtol=0.04
    )
    first = posterior.factor(0).mean.iloc[0]
    assert first.max() > 2.5 * first.min()  # the classes swap all the time, and are put back in order


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        (
            pt.CP(2, core=pt.priors.SpikeAndSlab()),
            "nuts",
            "'core'.*point mass.*cmm, ep, svi, adf and gibbs can",
        ),
        (pt.Neural(1), "gibbs", "entrywise"),
    ],
)
def test_what_a_sampler_cannot_do_is_named(model, method, message, data):
    with pytest.raises(pt.UnsupportedError, match=message):
        pt.fit(model, data, method)


@pytest.mark.parametrize("options", [{"draws": 0}, {"warmup": -1}, {"chains": 1.5}, {"keep": 1}])
def test_impossible_options_are_refused(options):
    with pytest.raises(pt.DataError, match=next(iter(options))):
        Gibbs(**options)


def test_fold_in_learns_a_label_under_each_draw_and_moves_no_old_one(frame):
    new, model = frame["user"] == "user3", pt.CP(2)
    before = quick_fit(model, pt.Observations.from_frame(frame[~new], MODES, "y"), Gibbs(warmup=10, draws=20))
    after = before.fold_in(frame[new])
    assert_frame_equal(after.predict(frame[~new]), before.predict(frame[~new]))
    assert_frame_equal(after.bias("user").mean[:-1].to_frame(), before.bias("user").mean.to_frame())
    learned = after.predict(frame[new])
    assert (
        rmse(learned["mean"], frame["f"][new]) < NOISE / 2 and 0.02 < learned["mean_std"].mean() < NOISE / 2
    )

import functools
import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pyro
import pytest
import torch

import pyrotensor as pt
from pyrotensor.models import Biases
from tests.helpers import MODES, NOISE, SHORT, Logistic, Train, planted, quick_fit, rmse

PLAIN = pt.priors.Gaussian()  # makes a step of svi far cheaper than the default prior does
BRIEF = pytest.mark.parametrize(
    "method", [pt.infer.CMM(sweeps=3), pt.infer.EP(sweeps=3), pt.infer.SVI(steps=5, batch_size=99)], ids=SHORT
)


def observations(frame, value="y"):
    return pt.Observations.from_frame(frame, [mode for mode in [*MODES, "place"] if mode in frame], value)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (pt.Tucker(2), pt.infer.CMM(sweeps=12)),
        (pt.Tucker(2), pt.infer.EP(sweeps=12)),
        (Train(2), pt.infer.CMM(sweeps=12)),
        (Train(2), pt.infer.EP(sweeps=12)),
        (Train(2, factors=PLAIN), pt.infer.SVI(steps=200)),
    ],
    ids=lambda part: type(part).__name__,
)
def test_a_planted_tensor_is_recovered_and_survives_saving(model, method, data, frame, tmp_path):
    train, test = data.split()
    posterior = quick_fit(model, train, method)
    predictions = posterior.predict(test)
    assert rmse(predictions["mean"], frame["f"][predictions.index]) < 0.6 * NOISE
    assert 0.84 < posterior.score(test)["coverage"] < 0.96
    posterior.save(tmp_path / "model")
    pd.testing.assert_frame_equal(pt.load(tmp_path / "model", [Train]).predict(test), predictions)


@pytest.mark.parametrize(
    "method", [pt.infer.CMM(sweeps=8), pt.infer.EP(sweeps=8), pt.infer.SVI(steps=30)], ids=SHORT
)
def test_yes_no_values_are_ranked_almost_as_the_truth_ranks_them(method, tmp_path):
    frame, likelihood = planted(entries=3000, bias=0.2), Logistic()
    train, test = observations(frame, "hit").split()
    quick_fit(pt.CP(2, likelihood=likelihood), train, method).save(tmp_path / "model")
    held = frame.loc[test.to_frame().index]
    best = np.mean(held["f"][held["hit"] == 1].to_numpy()[:, None] > held["f"][held["hit"] == 0].to_numpy())
    assert pt.load(tmp_path / "model", [Logistic]).score(test)["auc"] > best - 0.03


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("shape", [(25, 20), (8, 7, 6, 5)])
@pytest.mark.parametrize("model", [pt.CP(2), pt.Tucker(2)], ids=repr)
def test_two_and_four_modes_fit_with_the_defaults(model, shape):
    frame = planted(shape, entries=2000)
    posterior = pt.fit(model, observations(frame))
    assert posterior.converged
    assert rmse(posterior.predict(frame)["mean"], frame["f"]) < 0.5 * NOISE


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(
    "model",
    [
        pt.CP(4),
        pt.CP(3, factors=pt.priors.ARD(), core=pt.priors.ARD(), bias=pt.priors.Hierarchical()),
        pt.Tucker((2, 3, 2), factors=pt.priors.Gaussian(), bias=False),
        Train(2),
    ],
    ids=repr,
)
def test_the_elbo_never_falls_under_cmm_and_is_the_one_that_pyro_computes(model, frame):
    data = observations(frame.drop_duplicates(MODES))
    posterior = quick_fit(model, data, pt.infer.CMM(sweeps=30))
    elbo = posterior.history["elbo"]
    assert elbo.diff().min() > -1e-8
    assert elbo.iloc[-1] > elbo.iloc[0]

    beliefs = dict(posterior.beliefs)

    def guide(data):
        for name, belief in beliefs.items():
            pyro.sample(name, belief.to_event())

    estimate = pyro.infer.Trace_ELBO(num_particles=15, vectorize_particles=True, max_plate_nesting=1)
    draws = [-estimate.loss(model.model, guide, data) for _ in range(12)]
    assert abs(np.mean(draws) - elbo.iloc[-1]) < 4 * np.std(draws) / 12**0.5


@functools.cache
def long_fit(shape):
    frame, model = planted(shape, noise=0.5, bias=0.0), pt.CP(2, factors=PLAIN, bias=False)
    return frame, quick_fit(model, observations(frame), pt.infer.CMM(sweeps=200))


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(("method", "shape"), [("cmm", (14, 12, 6)), ("ep", (14, 12, 6)), ("svi", (10, 8))])
def test_a_converged_fit_is_as_good_as_a_much_longer_one(method, shape):
    frame, longer = long_fit(shape)
    posterior = pt.fit(longer.model, observations(frame), method)
    assert (posterior.converged, posterior.method) == (True, method)
    assert posterior.history["seconds"].is_monotonic_increasing
    errors = [rmse(fit.predict(frame)["mean"], frame["f"]) for fit in (posterior, longer)]
    assert errors[0] < 1.1 * errors[1]


def test_minibatches_and_another_elbo_reach_the_same_answer(data, frame):
    method = pt.infer.SVI(steps=100, batch_size=300, elbo=pyro.infer.TraceMeanField_ELBO())
    posterior = quick_fit(pt.CP(2, factors=PLAIN), data, method)
    assert rmse(posterior.predict(frame)["mean"], frame["f"]) < 0.6 * NOISE


@pytest.mark.parametrize("method", ["cmm", "ep"])
@pytest.mark.parametrize("model", [pt.CP(10), pt.Tucker(5)], ids=repr)
@pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")
@pytest.mark.long
def test_a_high_rank_on_pure_noise_is_no_worse_than_the_biases(model, method):
    train, test = observations(planted((30, 25, 20), entries=5000, noise=1.0, signal=0)).split(0.4, seed=1)
    baseline = pt.fit(Biases(), train).score(test)["rmse"]
    assert pt.fit(model, train, method).score(test)["rmse"] < 1.01 * baseline


@pytest.mark.sampled(every=2)
@BRIEF
def test_a_seed_gives_identical_numbers_and_nothing_global_changes(method, data):
    pyro.param("mine", torch.ones(1))
    state = torch.get_rng_state()
    first = quick_fit(pt.Tucker(2), data, method, seed=5)
    before = first.predict(data)
    other, again = (quick_fit(pt.Tucker(2), data, method, seed=seed).predict(data) for seed in (6, 5))
    assert before.equals(again) and before.equals(first.predict(data)) and not before.equals(other)
    assert list(pyro.get_param_store()) == ["mine"]
    assert torch.equal(state, torch.get_rng_state())
    assert (torch.get_default_dtype(), torch.get_num_threads()) == (torch.float32, 1)


@BRIEF
def test_init_is_a_start_for_any_method_on_other_labels_and_stays_unchanged(method, posterior, frame):
    before, rows = posterior.predict(frame), frame[frame["user"] != "user0"]
    grown = pd.concat([rows, rows[:1].assign(item="a new one")])
    warm = quick_fit(pt.CP(2), observations(grown), method, init=posterior)
    assert rmse(warm.predict(rows)["mean"], rows["f"]) < 1.2 * NOISE
    assert before.equals(posterior.predict(frame))


def test_init_is_no_prior_and_must_fit_the_model(posterior, data):
    again, before = (
        fit.predict(data)["mean_std"] for fit in (pt.fit(pt.CP(2), data, init=posterior), posterior)
    )
    assert (again / before).mean() == pytest.approx(1, abs=0.05)
    with pytest.raises(pt.DataError, match="init's site 'factor_user'"):
        pt.fit(pt.CP(3), data, init=posterior)


@pytest.mark.parametrize(
    "method", [pt.infer.CMM(sweeps=3), pt.infer.EP(sweeps=3), pt.infer.SVI(steps=15)], ids=SHORT
)
@pytest.mark.parametrize("values", [[3.0], [0.0] * 5, [7.0] * 5, [1.0, 2.0]])
def test_tiny_and_constant_tables_fit_with_a_rank_above_their_size(method, values):
    data = pt.Observations.from_coo([[k % 2, 0] for k in range(len(values))], values)
    predictions = quick_fit(pt.CP(4), data, method).predict(data)
    assert ((predictions["lower"] < values) & (predictions["upper"] > values)).all()


def test_nothing_of_the_full_shape_is_allocated():
    shape, rng = (15_000, 15_000, 10_000), np.random.default_rng(0)
    data = pt.Observations.from_coo(rng.integers(shape, size=(100_000, 3)), rng.normal(size=100_000), shape)
    posterior = quick_fit(pt.CP(2), data, pt.infer.CMM(sweeps=1))
    assert np.isfinite(posterior.predict(data)).all(axis=None)
    with pytest.raises(pt.DataError, match="2,250,000,000,000 cells"):
        posterior.to_dense()


def test_a_core_too_large_to_hold_is_refused_with_its_size():
    data = pt.Observations.from_coo([[0] * 9, [1] * 9], [0.0, 1.0])
    with pytest.raises(pt.DataError, match="1,000,000,000 numbers.*GiB"):
        pt.fit(pt.Tucker(10), data)


def test_a_misspelt_method_lists_the_valid_ones(data):
    with pytest.raises(pt.DataError, match="'cnm'; choose from 'cmm', 'ep', 'svi'"):
        pt.fit(pt.CP(2), data, "cnm")


@dataclass(frozen=True)
class Bent(pt.Decomposition):
    def predictor(self, data):
        u, v = (self.sample_factor(data, mode, (self.rank,))[data.index[mode]] for mode in data.modes[:2])
        return (u.tanh() * v).sum(-1)


@pytest.mark.long
def test_a_model_that_a_method_cannot_do_is_refused_and_none_picks_one_that_can(data, frame):
    with pytest.raises(pt.UnsupportedError, match="'factor_.*svi"):
        pt.fit(Bent(2), data, "ep")
    model = Bent(1, factors=pt.priors.Gaussian(), bias=False, likelihood=pt.likelihoods.Gaussian(1.0))
    with warnings.catch_warnings(action="ignore"):
        posterior = pt.fit(model, observations(frame[:200]))
        yes_no = pt.fit(Biases(likelihood=pt.likelihoods.Probit()), observations(frame, "hit"))
    assert (posterior.method, yes_no.method) == ("svi", "ep")
    np.testing.assert_allclose(posterior.predict(frame[5:8]), posterior.predict(frame)[5:8])


def test_a_good_fit_warns_of_nothing(data):
    with warnings.catch_warnings(action="error"):
        assert pt.fit(pt.CP(2), data).converged


@pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")
def test_each_doubt_is_a_warning(data, frame):
    with pytest.warns(pt.FitWarning, match="not converged in 2 sweeps"):
        assert not pt.fit(pt.CP(2), data, pt.infer.CMM(sweeps=2)).converged
    with pytest.warns(pt.FitWarning, match="ignores the data's times"):
        pt.fit(pt.CP(2), pt.Observations.from_frame(frame, MODES, "y", time="f"), pt.infer.CMM(sweeps=1))
    with pytest.warns(pt.FitWarning, match="one class"):
        pt.fit(pt.CP(2, likelihood=pt.likelihoods.Probit()), observations(frame, None), pt.infer.EP(sweeps=2))
    with pytest.warns(pt.FitWarning, match="collapsed"):
        pt.fit(pt.CP(2), observations(planted(signal=0)))


def test_the_progress_bar_goes_to_standard_error(data, capsys):
    quick_fit(Biases(), data, progress=False)
    assert capsys.readouterr() == ("", "")
    quick_fit(Biases(), data, progress=True)
    out, err = capsys.readouterr()
    assert not out and "cmm" in err


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", ["cmm", "ep"])
def test_a_gpu_gives_the_processors_predictions(method, data):
    on_gpu, on_cpu = (
        quick_fit(pt.CP(2), data, SHORT[method], device=d).predict(data) for d in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-2)


def test_ep_refuses_sites_that_would_not_fit(frame, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**5))
    model, data = pt.CP(2, likelihood=pt.likelihoods.Probit()), observations(frame, "hit")
    with pytest.raises(pt.DataError, match="ep's sites would need.*cmm, gibbs and adf keep none"):
        pt.fit(model, data, "ep")

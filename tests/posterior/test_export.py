"""Matching components, and other libraries' types."""

import arviz
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import tensorly
from numpy.testing import assert_allclose

import pyrotensor as pt
from tests.helpers import MODES, quick_fit
from tests.parts import CASES

IS_ARVIZ_0 = arviz.__version__.startswith("0.")
BY_DAY = pt.likelihoods.Gaussian(by="day")
RNG = np.random.default_rng(0)
TRUTH = {f"mode{k}": RNG.normal(size=(size, 3)) * RNG.normal(1, 0.2, 3) for k, size in enumerate((9, 8, 7))}
TENSOR = np.einsum("ir,jr,kr->ijk", *TRUTH.values())
DENSE = pt.Observations.from_dense(TENSOR + 0.02 * RNG.normal(size=TENSOR.shape))


@pytest.fixture(scope="module")
def fitted():
    return pt.fit(pt.CP(3, bias=False), DENSE)


def test_a_fit_takes_the_order_the_signs_and_the_scales_of_a_truth(fitted):
    match = pt.align(fitted, TRUTH)
    assert match.score > 0.999 and sorted(match.order) == [0, 1, 2]
    for mode, factor in TRUTH.items():
        assert_allclose(match.factors[mode].mean, factor, atol=0.05)
    assert_allclose(match.weights, 1, atol=0.02)
    assert pt.align(fitted, {mode: own[::-1] for mode, own in TRUTH.items()}).score < 0.5


def test_labels_are_matched_by_name(fitted):
    frames = {mode: pd.DataFrame(own[:, 1:])[:0:-1] for mode, own in TRUTH.items()}
    assert pt.align(fitted, frames).score > 0.999
    other = quick_fit(pt.CP(3, bias=False), DENSE, pt.infer.Gibbs(warmup=10, draws=20), seed=1)
    assert pt.align(fitted, other).score > 0.999
    with pytest.raises(pt.DataError, match="up to the fit's 2"):
        pt.align(quick_fit(pt.CP(2), DENSE), fitted)
    with pytest.raises(pt.DataError, match="not Tucker"):
        pt.align(fitted, quick_fit(pt.Tucker(2), DENSE))


@pytest.mark.parametrize(
    "model",
    [
        pt.CP(2),
        pt.CP(2, bias=False),
        pt.Tucker((2, 3, 2)),
        pt.LatentClass(2),
        pt.Tucker(2, bias=False, likelihood=BY_DAY),
        pt.CP(2, likelihood=BY_DAY),
    ],
    ids=repr,
)
def test_tensorlys_tensor_is_the_posterior_mean(model, frame):
    posterior = quick_fit(
        model, pt.Observations.from_frame(frame.assign(y=(5 + frame["y"]).round().abs()), MODES, "y")
    )
    tensor = posterior.to_tensorly()
    assert isinstance(tensor, tensorly.cp_tensor.CPTensor | tensorly.tucker_tensor.TuckerTensor)
    assert_allclose(tensor.to_tensor(), posterior.to_dense().mean, atol=1e-9)
    assert posterior.to_tensorly(biases=False).factors[0].shape == (14, 2)


def test_arviz_reads_a_samplers_aligned_draws_and_its_likelihood(frame):
    frame = frame.drop_duplicates(MODES)
    posterior = quick_fit(
        pt.CP(2), pt.Observations.from_frame(frame, MODES, "y"), pt.infer.Gibbs(warmup=10, draws=50)
    )
    tree = posterior.to_arviz(frame[:30])
    users = tree["posterior"]["factor_user"]
    assert_allclose(users.mean(["chain", "draw"]), posterior.beliefs["factor_user"].mean, atol=1e-6)
    assert users.sel(user_label="user3").shape == (4, 50, 2)
    assert arviz.summary(tree, var_names=["factor_user"])["r_hat"].median() < 1.1
    noise = frame["y"].std(ddof=0) * tree["posterior"]["noise_precision"].to_numpy()[..., None] ** -0.5
    expected = scipy.stats.norm.logpdf(frame["y"][:30], tree["posterior"]["mean"], noise)
    assert_allclose(tree["log_likelihood"]["y"], expected, atol=1e-6)


def test_any_other_posterior_is_sampled_for_arviz(posterior, frame):
    means = posterior.to_arviz(frame[MODES][:3], draws=2000)["posterior"]["mean"]
    assert_allclose(means.std(["chain", "draw"]), posterior.predict(frame[:3])["mean_std"], rtol=0.1)


@pytest.mark.parametrize("method", [pt.infer.CMM(sweeps=20), pt.infer.Gibbs(warmup=20, draws=100)], ids=str)
def test_arviz_checks_and_scores_any_fit_in_the_users_units(method, frame):
    frame = frame.assign(y=100 + 10 * frame["y"]).rename(columns={"y": "mg/L", "day": "d/m"})
    posterior = quick_fit(
        pt.CP(2), pt.Observations.from_frame(frame, ["user", "item", "d/m"], "mg/L"), method
    )
    tree, predicted = posterior.to_arviz(frame[:100], draws=300), posterior.predict(frame[:100])
    assert_allclose(tree["observed_data"]["mg.L"], frame["mg/L"][:100])
    assert_allclose(tree["posterior_predictive"]["mg.L"].std(["chain", "draw"]), predicted["std"], rtol=0.3)
    elpd = arviz.loo(tree)["elpd_loo" if IS_ARVIZ_0 else "elpd"]
    assert elpd / 100 == pytest.approx(-posterior.score(frame[:100])["nll"], abs=0.15)
    assert "standardised" in tree["posterior"].attrs["units"] and tree["posterior"].attrs["offset"] > 90
    if IS_ARVIZ_0:
        assert arviz.plot_ppc(tree, num_pp_samples=3).lines
    else:
        assert (
            arviz.plot_ppc_dist(tree, num_samples=3, backend="matplotlib").viz["figure"].item().axes[0].lines
        )


@pytest.mark.parametrize("name", ["Poisson", "Probit", "Ordinal"])
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_gets_discrete_values_as_integers_and_finds_their_ranks_centred(name):
    case = CASES[f"likelihood `{name}`"]
    data = pt.Observations.from_frame(case.table()[:300], ["user", "item"], "y")
    tree = quick_fit(case.model, data).to_arviz(data, draws=200)
    assert tree["observed_data"]["y"].dtype == tree["posterior_predictive"]["y"].dtype == np.int64
    assert (tree["observed_data"]["y"] == data.values.numpy()).all()
    ranks = arviz.loo_pit(tree, y="y") if IS_ARVIZ_0 else arviz.loo_pit(tree)["y"]
    assert float(ranks.mean()) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(("name", "factor"), [("likelihood `Ordinal`", 0.5), ("`CP`", 1)])
def test_arviz_gets_half_stars_and_rounded_measurements_as_floats(name, factor):
    table = CASES[name].table()[:100]
    data = pt.Observations.from_frame(table.assign(y=factor * table["y"].round()), ["user", "item"], "y")
    tree = quick_fit(pt.Biases(likelihood=CASES[name].model.likelihood), data).to_arviz(data, draws=5)
    assert (tree["observed_data"]["y"] == data.values.numpy()).all()
    assert (tree["posterior_predictive"]["y"] % 1).any()


def test_arviz_takes_counts_of_classes(frame):
    data = pt.Observations.from_frame(frame.assign(y=frame["y"].abs().round()), MODES, "y")
    tree = quick_fit(pt.LatentClass(2), data).to_arviz(data, draws=20)
    expected = scipy.stats.poisson.logpmf(data.values, tree["posterior"]["mean"])
    assert_allclose(tree["log_likelihood"]["y"], expected)
    assert tree["observed_data"]["y"].dtype == tree["posterior_predictive"]["y"].dtype == np.int64

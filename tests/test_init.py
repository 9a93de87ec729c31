"""`init=` as arrays, and as "random"."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pyrotensor as pt
from tests.helpers import quick_fit, rmse

RNG = np.random.default_rng(0)
FACTORS = [RNG.normal(size=(size, 2)) + 0.5 for size in (12, 9, 7)]
TRUTH, NOISE = 1000 * np.einsum("ar,br,cr->abc", *FACTORS), 100
VALUES = np.where(RNG.random(TRUTH.shape) < 0.5, np.nan, TRUTH + NOISE * RNG.normal(size=TRUTH.shape))
LABELS = {mode: [f"{mode}{k}" for k in range(size)] for mode, size in zip("abc", TRUTH.shape, strict=True)}
DATA = pt.Observations.from_dense(VALUES, list("abc"), LABELS)
MODEL, ONCE = pt.CP(2, bias=False), pt.infer.CMM(sweeps=1)


def dense(init, method=ONCE, model=MODEL, seed=0):
    return quick_fit(model, DATA, method, init=init, seed=seed).to_dense().mean


@pytest.mark.sampled(every=5)
@pytest.mark.usefixtures("short_trajectories")
@pytest.mark.parametrize(
    "method",
    [
        *(ONCE, pt.infer.EP(sweeps=1), pt.infer.Gibbs(draws=5, warmup=0, chains=1), pt.infer.ADF()),
        *(pt.infer.SVI(steps=60), pt.infer.NUTS(draws=10, warmup=10, chains=1)),
    ],
    ids=lambda method: method.name,
)
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_each_method_starts_from_the_arrays_in_their_order(order, method):
    posterior = quick_fit(MODEL, DATA, method, init=[factor[:, order] for factor in FACTORS])
    found = posterior.beliefs["factor_b"].mean.numpy()
    assert (np.corrcoef(found.T, FACTORS[1][:, order].T).diagonal(2) ** 2 > 0.9).all()
    assert rmse(posterior.to_dense().mean, TRUTH) < 1.5 * NOISE


def test_the_columns_scales_and_signs_and_the_form_do_not_matter():
    expected, scaled = dense(FACTORS), [factor * [1e-9, -50] for factor in FACTORS]
    frames = {mode: pd.DataFrame(x, LABELS[mode])[::-1] for mode, x in zip("abc", FACTORS, strict=True)}
    for init in (scaled, tuple(FACTORS), (np.array([3.0, 1.0]), FACTORS), (None, FACTORS), frames):
        assert_allclose(dense(init), expected, rtol=1e-6)


def test_modes_and_labels_may_be_left_out():
    some = {"b": pd.DataFrame(FACTORS[1], LABELS["b"])[1:], "c": FACTORS[2]}
    assert rmse(dense(some, pt.infer.CMM(sweeps=10)), TRUTH) < NOISE


def test_a_posteriors_own_factors_and_tensorlys_results_are_starts():
    decomposition = pytest.importorskip("tensorly.decomposition")
    earlier = quick_fit(MODEL, DATA)
    for init in ({mode: earlier.factor(mode) for mode in "abc"}, decomposition.parafac(TRUTH, 2)):
        assert rmse(dense(init, model=pt.CP(2)), TRUTH) < NOISE
    assert rmse(dense(decomposition.tucker(TRUTH, [2, 2, 2]), model=pt.Tucker(2)), TRUTH) < NOISE


@pytest.mark.parametrize("method", [pt.infer.CMM(sweeps=30), pt.infer.EP(sweeps=30)], ids=repr)
def test_a_random_start_follows_the_seed_and_does_not_collapse(method):
    first, again, other = (dense("random", seed=seed) for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any() and (first != dense(None)).any()
    assert rmse(dense("random", method), TRUTH) < NOISE


@pytest.mark.parametrize(
    ("init", "message"),
    [
        ("svd", "the one word that init takes is 'random', not 'svd'"),
        (FACTORS[0], "in a list or in a dict by mode, not ndarray"),
        ([], "not an empty list"),
        (FACTORS[:2], r"init has 2 array\(s\), and the table has the 3 modes"),
        (FACTORS[::-1], r"mode 'a' has the shape \(7, 2\), and not \(12, 2\)"),
        ({"a": FACTORS[0].T}, "transpose it"),
        (
            {"a": FACTORS[0][:, :1]},
            r"the shape \(12, 1\), and not \(12, 2\), which is its labels by the rank",
        ),
        ({"d": FACTORS[0]}, "unknown mode in init 'd'; choose from 'a', 'b', 'c'"),
        ({"a": pd.DataFrame(FACTORS[0])}, "has none of its labels, such as 'a0'"),
        ({"a": pd.DataFrame(FACTORS[0], ["a0"] * 12)}, "the label 'a0' twice"),
        ({"a": 0 * FACTORS[0]}, "not all 0"),
        ({"a": np.inf * FACTORS[0]}, "must be finite"),
        ({"a": [["x", "y"]] * 12}, "of real numbers"),
        ((np.ones(3), FACTORS), r"weights have the shape \(3,\)"),
    ],
)
def test_a_wrong_init_is_refused(init, message):
    with pytest.raises(pt.DataError, match=message):
        dense(init)


def test_a_checkpoint_is_of_one_start(tmp_path):
    for _ in range(2):
        quick_fit(MODEL, DATA, ONCE, init=FACTORS, checkpoint=tmp_path / "fit")
    for other in ("random", [factor + 1 for factor in FACTORS], None):
        with pytest.raises(pt.DataError):
            quick_fit(MODEL, DATA, ONCE, init=other, checkpoint=tmp_path / "fit")


@pytest.mark.parametrize(
    "init",
    ["random", {"a": pd.DataFrame(FACTORS[0], LABELS["a"]), "b": FACTORS[1]}],
    ids=["random", "arrays"],
)
def test_ensembles_and_coupled_tables_take_them_too(init):
    sweeps = pt.infer.CMM(sweeps=25)
    assert rmse(dense(init, sweeps, pt.Ensemble([MODEL, pt.CP(2)], weights=[1, 1])), TRUTH) < NOISE
    side = pt.Observations.from_dense(FACTORS[0] @ FACTORS[2].T, ["a", "d"], {"a": LABELS["a"]})
    both = quick_fit(pt.Coupled({"x": MODEL, "y": MODEL}), {"x": DATA, "y": side}, sweeps, init=init)
    assert both["x"].score(DATA)["rmse"] < 1.2 * NOISE
    with pytest.raises(pt.DataError, match="labels of 'a' are joined"):
        quick_fit(both.model, {"x": DATA, "y": side}, init={"a": FACTORS[0]})


def test_latent_classes_start_at_random_and_not_from_arrays():
    events = pt.Observations.from_dense(RNG.poisson(3.0, (5, 4)))
    quick_fit(pt.LatentClass(2), events, init="random")
    with pytest.raises(pt.UnsupportedError, match="cannot start from arrays"):
        quick_fit(pt.LatentClass(2), events, init=[np.ones((5, 2)), np.ones((4, 2))])

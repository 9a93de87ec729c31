"""`similar`, `explained`, core consistency, degeneracy, stability, and the plots of those."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pyrotensor as pt
from pyrotensor.infer import CMM, Gibbs
from tests.helpers import quick_fit

RNG, MODES, CLOSELY = np.random.default_rng(0), ["sample", "gene", "time"], CMM(sweeps=40)
TIMES = np.arange(60)
KINDS = np.arange(16) % 2
TRUTH = [
    np.eye(2)[KINDS] * [3, 2] + 0.2 * RNG.normal(size=(16, 2)),
    RNG.normal(size=(8, 2)),
    np.c_[np.sin(TIMES / 5), np.cos(TIMES / 9)],
]
PARTS = np.einsum("ir,jr,kr->rijk", *TRUTH)
LABELS = {"sample": [f"s{k:02}" for k in range(16)], "gene": [f"${k}$" for k in range(8)], "time": TIMES}


def observed(f, noise=0.3):
    y = np.where(RNG.random(f.shape) < 0.5, f + noise * RNG.normal(size=f.shape), np.nan)
    return pt.Observations.from_dense(y, MODES, LABELS if f.shape == PARTS.shape[1:] else None)


DATA = observed(PARTS.sum(0))


@pytest.fixture(scope="module")
def posterior():
    return quick_fit(pt.CP(3), DATA, CLOSELY)


def test_the_shares_are_of_the_values_variance_with_the_offsets_and_the_noise():
    f = PARTS.sum(0) + RNG.normal(size=(8, 1))
    shares = quick_fit(pt.CP(3), observed(f, 1.0), "cmm").explained()
    truth = sorted((np.cov(part.ravel(), f.ravel())[0, 1] / (f.var() + 1) for part in PARTS), reverse=True)
    assert_allclose(shares, [*truth, 0], atol=0.03)


@pytest.mark.parametrize("model", [pt.CP(2), pt.Tucker(2), pt.Neural(2, widths=(8,))], ids=repr)
def test_similar_labels_are_of_one_kind(model):
    near = quick_fit(model, DATA).similar("sample", "s00", k=7)
    assert sorted(near.index) == LABELS["sample"][2::2]
    assert near["similarity"].is_monotonic_decreasing and 0.7 < near["similarity"].iloc[0] <= 1


def test_similarity_is_the_cosine_of_the_predictions_in_any_basis():
    y = RNG.normal(size=(12, 3)) * [5, 2, 1] @ RNG.normal(size=(3, 200))
    data = pt.Observations.from_dense(y + 0.01 * RNG.normal(size=y.shape))
    cosines = y @ y[0] / np.linalg.norm(y, axis=1) / np.linalg.norm(y[0])
    for method in (CLOSELY, Gibbs(warmup=5, draws=10)):
        near = quick_fit(pt.CP(3, bias=False), data, method).similar("mode0", 0, 99)
        assert_allclose(near["similarity"].sort_index(), cosines[1:], atol=0.01)


def test_core_consistency_is_that_of_dense_least_squares():
    core = np.eye(2)[:, :, None] * np.eye(2) + 0.5 * RNG.normal(size=(2, 2, 2))
    data = observed(np.einsum("abc,ia,jb,kc->ijk", core, *(RNG.normal(size=(9, 2)) for _ in MODES)), 0.01)
    fit = quick_fit(pt.CP(2, bias=False), data, CMM(sweeps=3))
    rows = [fit.factor(m).mean.to_numpy()[data.index[m]] * fit.core().mean ** (1 / 3) for m in MODES]
    best = np.linalg.lstsq(np.einsum("na,nb,nc->nabc", *rows).reshape(-1, 8), data.values.numpy())[0]
    expected = 100 * (1 - ((best - np.eye(8)[[0, 7]].sum(0)) ** 2).sum() / 2)
    assert fit.core_consistency(data) == pytest.approx(expected, abs=1e-3)


def test_the_right_rank_is_consistent_and_a_tucker_tensor_is_not():
    posterior = quick_fit(pt.CP(2), DATA, CLOSELY)
    assert posterior.core_consistency(DATA) > 99 and posterior.degeneracy().min() > -0.3
    tables = (RNG.normal(size=(12, 4)) for _ in MODES)
    data = observed(np.einsum("abc,ia,jb,kc->ijk", RNG.normal(size=(4, 4, 4)), *tables))
    assert quick_fit(pt.CP(4, bias=False), data, CLOSELY).core_consistency(data) < 70


def test_a_tensor_with_no_best_fit_of_rank_two_is_degenerate():
    a, b = RNG.normal(size=(2, 12))
    f = sum(np.einsum("i,j,k->ijk", *vectors) for vectors in ((a, a, b), (a, b, a), (b, a, a)))
    assert quick_fit(pt.CP(2, bias=False), observed(f, 0.01), CMM(sweeps=150)).degeneracy().max() < -0.85


@pytest.mark.parametrize("by", [None, "sample"])
def test_true_components_are_stable_and_a_spare_one_is_not(posterior, by):
    scores = pt.stability(posterior, DATA, CMM(sweeps=20), by=by, repeats=1)
    assert scores[:2].min() > 0.9 and scores[2] < 0.5


def test_fits_of_different_samples_are_aligned_on_the_modes_that_both_saw():
    left, right = (quick_fit(pt.CP(2), half, CLOSELY) for half in DATA.split(0.5, by="sample"))
    found = pt.align(left, right)
    assert found.score > 0.97 and (found.weights > 0).all()
    rebuilt = np.einsum("r,ir,jr,kr->ijk", found.weights, *(found.factors[mode].mean for mode in MODES))
    assert_allclose(
        rebuilt,
        np.einsum("r,ir,jr,kr->ijk", left.core().mean, *(left.factor(m).mean for m in MODES)),
        atol=1e-9,
    )


def test_one_figure_has_the_weights_all_of_an_ordered_mode_and_the_groups(posterior):
    figure = pt.plot.factors(posterior, components=2, groups={"sample": pd.Series(KINDS, LABELS["sample"])})
    figure.canvas.draw()
    weights, samples, last, genes, _, times, _ = figure.axes
    assert_allclose([bar.get_height() for bar in weights.patches], posterior.core().mean)
    assert_allclose(times.lines[-1].get_xydata(), np.c_[TIMES, posterior.factor("time").mean[0]])
    assert len(times.collections) == 1 and len(genes.get_yticks()) == 8
    assert [text.get_text() for text in last.get_legend().texts] == ["0", "1"] and len(
        samples.containers
    ) == 2
    assert len(pt.plot.factors(posterior, "time", ordered=[]).axes[0].get_yticks()) == 25


def test_the_plots_of_shares_and_coefficients_show_the_tables(posterior):
    assert_allclose(
        [bar.get_height() for bar in pt.plot.explained(posterior).axes[0].patches], posterior.explained()
    )
    rows = DATA.to_frame().assign(a=RNG.normal(size=len(DATA)), b=RNG.choice(["$x", "y$"], len(DATA)))
    fit = quick_fit(pt.Biases(), pt.Observations.from_frame(rows, MODES, "value", covariates=["a", "b"]))
    figure = pt.plot.coefficients(fit)
    figure.canvas.draw()
    assert_allclose(
        figure.axes[0].containers[0][0].get_xdata().astype(float), sorted(fit.coefficients()["mean"])
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda fit: fit.similar("sample", "s99"), "no label 's99'"),
        (lambda fit: quick_fit(pt.Tucker(1), DATA).explained(), "components of a CP"),
        (lambda fit: pt.stability(pt.Tucker(2), DATA), "not of Tucker"),
        (lambda fit: pt.plot.factors(fit, groups={"sample": pd.Series([1, 2])}), "indexed by its labels"),
        (lambda fit: pt.plot.coefficients(fit), "no covariates"),
    ],
)
def test_a_mistake_is_named(posterior, mistake, message):
    with pytest.raises(pt.DataError, match=message):
        mistake(posterior)

import numpy as np
import pandas as pd
import pyro
import pytest
import scipy.stats
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

import pyrotensor as pt
from pyrotensor.ops.density import coefficients
from pyrotensor.ops.density.basis import BASES
from tests.helpers import beta_mixture, quick_fit

(ROWS, _), (FRESH, TRUTH) = beta_mixture(6000, 3), beta_mixture(1000, 3, seed=1)
BRIEF = pt.infer.SVI(steps=10)


@pytest.fixture(scope="module")
def fitted():
    return quick_fit(pt.Density(3), ROWS, pt.infer.SVI(steps=150))


def grid(density, points, margin=0.0):
    """The centres of equal cells, and a cell's volume."""
    edges = [
        np.linspace(a - margin * (b - a), b + margin * (b - a), points + 1)
        for a, b in density.bounds.to_numpy()
    ]
    cells = pd.MultiIndex.from_product([(own[1:] + own[:-1]) / 2 for own in edges], names=density.columns)
    return cells.to_frame(index=False), np.prod([own[1] - own[0] for own in edges])


@pytest.mark.parametrize("basis", BASES.values(), ids=BASES)
def test_a_basis_is_orthonormal(basis):
    t = basis.reach * ((torch.arange(20_000, dtype=torch.float64) + 0.5) / 10_000 - 1)
    values = basis(t, 9)
    assert_close(values.T @ values * basis.reach / len(t), torch.eye(9).double(), atol=1e-5, rtol=0)


def test_the_implicit_tensor_equals_the_explicit_one():
    design, factors = (
        BASES["legendre"](2 * torch.tensor(ROWS.to_numpy().T) - 1, 5),
        torch.randn(3, 5, 2).double(),
    )
    samples, low_rank = (
        torch.einsum("na,nb,nc->abc", *design) / len(ROWS),
        torch.einsum("ar,br,cr->abc", *factors),
    )
    assert_close(coefficients.expansion(design, factors).mean(), (samples * low_rank).sum())
    assert_close(coefficients.squared_norm(factors), low_rank.square().sum())


def test_the_factors_are_those_of_the_explicit_tensor(fitted):
    bounds = fitted.bounds
    design = BASES["legendre"](
        torch.tensor((2 * (ROWS - bounds["low"]) / (bounds["high"] - bounds["low"]) - 1).to_numpy().T), 12
    )
    explicit = torch.einsum("na,nb,nc->abc", *design).numpy() / len(ROWS)
    low_rank = np.einsum("r,ar,br,cr->abc", fitted.core().mean, *(fitted.factor(name).mean for name in ROWS))
    assert low_rank[0, 0, 0] == pytest.approx(1)
    assert np.linalg.norm(low_rank - explicit) < 0.2 * np.linalg.norm(explicit)


def test_it_has_half_the_error_of_a_kernel_estimate_and_its_bands_hold(fitted):
    band, kernel = fitted.predict(FRESH), scipy.stats.gaussian_kde(ROWS.T)(FRESH.T)
    assert np.linalg.norm(band["mean"] - TRUTH) < np.linalg.norm(kernel - TRUTH) / 2
    assert ((band["lower"] <= TRUTH) & (band["upper"] >= TRUTH)).mean() > 0.85
    assert np.linalg.norm(band["mean_std"]) < 3 * np.linalg.norm(band["mean"] - TRUTH)
    assert_allclose(np.exp(fitted.log_prob(FRESH)), band["mean"])


@pytest.mark.parametrize("basis", BASES)
def test_it_integrates_to_one_even_where_the_expansion_dips(basis):
    x = np.random.default_rng(0).multivariate_normal([5, -300], [[1, 95], [95, 10_000]], 2000)
    posterior = quick_fit(pt.Density(3, basis=basis), pd.DataFrame(x), BRIEF)
    cells, volume = grid(posterior, 150, margin=0.5 * (basis == "hermite"))
    pdf = posterior.pdf(cells)
    assert posterior.negative_mass > 0.01
    assert (pdf.min() >= 0, pdf.sum() * volume) == (True, pytest.approx(1, abs=0.005))
    assert_allclose(posterior.sample(20_000).mean(), pdf @ cells * volume, rtol=0.01)
    assert_allclose(posterior.moments().covariance, np.cov(cells.T, aweights=pdf), rtol=0.05)
    assert_allclose(posterior.sample(20_000).cov(), np.cov(cells.T, aweights=pdf), rtol=0.05)


def test_marginals_and_moments_are_the_integrals(fitted):
    cells, volume = grid(fitted, 40)
    mass = fitted.pdf(cells) * volume
    pair = fitted.marginal(["x2", "x0"])
    own, area = grid(pair, 40)
    assert_allclose(pair.pdf(own) * area, mass.groupby([cells["x2"], cells["x0"]]).sum(), atol=1e-4)
    assert_allclose(fitted.moments().mean, mass @ cells, atol=0.005)
    assert_allclose(fitted.moments().covariance, ROWS.cov(), atol=0.004)
    assert_allclose(pair.marginal("x0").moments().mean, fitted.moments().mean[["x0"]], atol=0.003)


def test_other_units_give_the_same_density():
    plain, scaled = (quick_fit(pt.Density(2), own, BRIEF) for own in (ROWS[:500], 1000 * ROWS[:500] + 1e6))
    assert_allclose(scaled.pdf(1000 * FRESH + 1e6) * 1e9, plain.pdf(FRESH), atol=1e-4)


def test_bounds_may_be_given_for_some_columns_and_nothing_lies_beyond_them():
    with pytest.warns(UserWarning, match="left out 1 row"):
        posterior = quick_fit(
            pt.Density(1, bounds={"x1": (-1, 2)}), ROWS[:300].replace(ROWS.iloc[3, 0], np.nan), BRIEF
        )
    assert list(posterior.bounds.loc["x1"]) == [-1, 2]
    assert posterior.bounds.loc["x0", "high"] > ROWS["x0"][:300].max()
    assert list(posterior.pdf(FRESH[:2].assign(x1=[0.5, 2.1])) > 0) == [True, False]


def test_it_is_saved_whole(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    loaded = pt.load(tmp_path / "model")
    assert (loaded.model, repr(loaded)) == (fitted.model, repr(fitted))
    assert loaded.predict(FRESH[:9]).equals(fitted.predict(FRESH[:9]))
    assert loaded.sample(5).equals(fitted.sample(5))
    assert loaded.pdf(FRESH[:0]).empty


def test_the_pair_takes_a_frame_under_pyros_own_svi():
    m, rows = pt.Density(2, size=5), ROWS[:400]
    elbos = [pyro.infer.Trace_ELBO(30, 0, vectorize_particles=vectorised) for vectorised in (False, True)]
    assert elbos[0].loss(m.model, m.guide, rows) == pytest.approx(
        elbos[1].loss(m.model, m.guide, rows), abs=5
    )
    assert np.isfinite(pyro.infer.SVI(m.model, m.guide, pyro.optim.Adam({}), elbos[0]).step(rows))


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"basis": "fourier"}, ROWS, "'legendre', 'cosine', 'hermite'"),
        ({"bounds": (1, 0)}, ROWS, "low, high"),
        ({"bounds": (0, 0.5)}, ROWS, "column 'x0', row .*outside the bounds"),
        ({"bounds": {"x9": (0, 1)}}, ROWS, "'x0', 'x1', 'x2'"),
        ({}, ROWS.assign(x1="n/a?"), "column 'x1', row 0"),
        ({}, ROWS.assign(x1=4), "'x1' has one value"),
        ({}, ROWS[:0], "no rows"),
        ({}, ROWS.to_numpy(), "DataFrame"),
    ],
)
def test_a_mistake_is_named(options, rows, message):
    with pytest.raises(pt.DataError, match=message):
        pt.fit(pt.Density(2, **options), rows)


@pytest.mark.parametrize("method", ["cmm", "ep", "adf", "em"])
def test_another_method_is_refused(method):
    with pytest.raises(pt.UnsupportedError, match="svi"):
        pt.fit(pt.Density(2), ROWS[:200], method)


def test_a_far_outlier_is_warned_of_and_leaves_the_moments_those_of_the_draws():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 2)))
    rows.iloc[0, 1] = 15
    with pytest.warns(pt.FitWarning, match="below zero"):
        posterior = pt.fit(pt.Density(2), rows)
    assert_allclose(np.diag(posterior.moments().covariance), posterior.sample(50_000).var(), rtol=0.15)


def test_samples_move_to_a_device_whole():
    samples = pt.Density(1)._prepared(pd.DataFrame({"x": [0.0, 1, 3], "y": [2.0, 1, 5]}))._to("meta")
    assert all(own.is_meta for own in (samples.points, samples.values, *samples.index.values()))

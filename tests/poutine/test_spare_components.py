"""EP's error bars are the sampler's, however many components the data do not need."""

import numpy as np
import pytest

import pyrotensor as pt
from tests.helpers import MODES, planted, quick_fit

FIXED = {"factors": pt.priors.Gaussian(), "bias": False}
ROWS = planted((20, 12, 8), entries=1300, bias=0.0)
CASES = {
    "CP": (pt.CP(6, **FIXED), MODES, "y"),
    "probit": (pt.CP(6, likelihood=pt.likelihoods.Probit(), **FIXED), MODES, "hit"),
    "Tucker": pytest.param(
        pt.Tucker(4, core=pt.priors.Gaussian(), **FIXED), MODES, "y", marks=pytest.mark.long
    ),
}


def both(model, data, test, method="ep", draws=400):
    sampler = pt.infer.Gibbs(warmup=200, draws=draws, chains=2)
    return (quick_fit(model, data, each).predict(test) for each in (method, sampler))


@pytest.mark.parametrize(("model", "modes", "value"), CASES.values(), ids=CASES)
def test_spare_components_leave_the_error_bars_as_the_samplers(model, modes, value):
    ours, exact = both(model, pt.Observations.from_frame(ROWS[:1000], modes, value), ROWS[1000:])
    assert 0.8 < np.median(ours["mean_std"] / exact["mean_std"]) < 1.25


def test_they_do_so_with_no_damping():
    data = pt.Observations.from_frame(ROWS[:1000], MODES, "y")
    ours, exact = both(pt.CP(6, **FIXED), data, ROWS[1000:], pt.infer.EP(damping=0.0))
    assert 0.8 < np.median(ours["mean_std"] / exact["mean_std"]) < 1.25


def test_the_means_of_a_table_with_uneven_noise_are_the_samplers():
    tensor = pytest.importorskip("tensorly.datasets").load_covid19_serology().tensor
    some = np.random.default_rng(0).choice(len(tensor), 60, replace=False)
    train, test = pt.Observations.from_dense(np.asarray(tensor)[some]).split(0.5)
    ours, exact = both(pt.CP(2, **FIXED), train, test, draws=1500)
    assert np.sqrt(np.mean(((ours["mean"] - exact["mean"]) / exact["mean_std"]) ** 2)) < 0.2

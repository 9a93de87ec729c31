import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pyrotensor as pt
from pyrotensor.distributions import SpikeAndSlab
from tests.helpers import MODES, NOISE, planted, quick_fit, rmse

SPARSE = pt.priors.SpikeAndSlab()
ROWS = planted(entries=3000, bias=0.0)
DATA = pt.Observations.from_frame(ROWS[:2400], MODES, "y")
PLACES = {
    "core": pt.Tucker(3, core=SPARSE, factors=pt.priors.Gaussian(), bias=False),
    "weights": pt.CP(6, core=SPARSE, factors=pt.priors.Gaussian(), bias=False),
    "factors": pt.CP(3, factors=SPARSE),
}
METHODS = {
    "cmm": pt.infer.CMM(sweeps=20),
    "ep": pt.infer.EP(sweeps=15),
    "adf": pt.infer.ADF(batch_size=1200),
    "svi": pt.infer.SVI(steps=250),
}


def test_the_message_rule_equals_integration(float64):
    w = torch.linspace(-20, 20, 40_001)
    slab = (
        0.3 * torch.distributions.Normal(0.5, 2.0).log_prob(w).exp() * (0.8 * w - 1.5 * w**2 / 2).exp() / 1000
    )
    total = 0.7 + slab.sum()
    mean = slab @ w / total
    expected = total.log(), mean, slab @ w**2 / total - mean**2, slab.sum() / total
    assert_close(tuple(SpikeAndSlab(0.3, 2.0, 0.5).tilted(torch.tensor(1.5), torch.tensor(0.8))), expected)


def test_draws_are_exactly_zero_at_the_stated_rate_and_have_the_stated_moments():
    prior = SpikeAndSlab(0.3, 2.0, 0.5)
    draws = prior.sample((100_000,))
    found = (draws != 0).float().mean(), draws.mean(), draws.var()
    assert_close(found, (prior.probability, prior.mean, prior.variance), rtol=0.03, atol=0.01)


@pytest.mark.parametrize(
    ("place", "method"),
    [("weights", "adf"), *itertools.product(["core", "factors"], METHODS)],
)
@pytest.mark.long
def test_it_fits_in_each_place_and_under_each_method(place, method, tmp_path):
    model = PLACES[place]
    quick_fit(model, DATA, METHODS[method]).save(tmp_path / "model")
    posterior = pt.load(tmp_path / "model")
    assert rmse(posterior.predict(ROWS[2400:])["mean"], ROWS["f"][2400:]) < NOISE
    part = posterior.factor("user") if model.factors == SPARSE else posterior.core()
    assert np.array_equal(part.selected, part.probability >= 0.5)
    assert 0 < np.mean(np.asarray(part.selected)) < 1


@pytest.mark.parametrize("method", ["cmm", "ep"])
def test_on_cps_weights_it_selects_the_rank(method):
    posterior = quick_fit(pt.CP(5, core=SPARSE, bias=False), DATA, method)
    assert posterior.core().selected.tolist() == [True, True, False, False, False]
    assert rmse(posterior.predict(ROWS[2400:])["mean"], ROWS["f"][2400:]) < NOISE


@pytest.mark.parametrize("options", [{"probability": 0.0}, {"probability": 1.5}, {"std": 0}])
def test_impossible_options_are_refused(options):
    with pytest.raises(pt.DataError, match=next(iter(options))):
        pt.priors.SpikeAndSlab(**options)

"""The plots of coverage, of the PIT and of reliability tell a true model from a wrong one."""

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from planted import KINDS, Planted

import pyrotensor as pt
from tests.helpers import quick_fit


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


def fitted(kind, truth=None):
    train, test, *_ = Planted((12, 10), 2500, values=truth or kind, noise=0.5, effects=0.3, held_out=2500)()
    return quick_fit(pt.CP(2, likelihood=KINDS[kind].likelihood), train, pt.infer.CMM(sweeps=8)), train, test


@pytest.mark.parametrize("kind", ["Gaussian(noise=)", "Poisson", "Hurdle"])
def test_a_true_model_is_level(kind):
    posterior, train, test = fitted(kind)
    panels = pt.plot.coverage(posterior, test, train).axes
    assert [axes.get_xlabel() for axes in panels[1:]] == [
        "fifth by rows of the mode0",
        "fifth by rows of the mode1",
    ]
    assert_allclose([axes.lines[0].get_ydata() for axes in panels], 0.9, atol=0.05)
    assert_allclose(pt.plot.pit(posterior, test, bins=5).axes[0].lines[0].get_ydata(), 1, atol=0.15)


def test_a_model_that_is_too_sure_has_a_u_and_misses_most_where_its_std_is_largest():
    posterior, _, test = fitted("Poisson", truth="NegativeBinomial")
    heights = pt.plot.pit(posterior, test).axes[0].lines[0].get_ydata()
    assert min(heights[0], heights[-1]) > 1.5 * heights[10] and np.mean(heights[:-1]) == pytest.approx(1)
    shares = pt.plot.coverage(posterior, test).axes[0].lines[0].get_ydata()
    assert shares[-1] < shares[0] - 0.08
    with pytest.raises(pt.DataError, match="needs a likelihood of yes/no values"):
        pt.plot.reliability(posterior, test)
    with pytest.raises(pt.DataError, match="needs train="):
        pt.plot.coverage(posterior, test, mode="mode0")


def test_true_probabilities_come_true():
    posterior, _, test = fitted("Logistic")
    predicted, share = pt.plot.reliability({"$a$": posterior}, test).axes[0].lines[0].get_data()
    assert_allclose(share, predicted, atol=0.08)
    assert np.ptp(predicted) > 0.6

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit

import pyrotensor as pt
from pyrotensor.likelihoods import Bounded, Hurdle
from tests.helpers import quick_fit

RNG = np.random.default_rng(0)
F = 1.5 * RNG.normal(size=(60, 1)) @ RNG.normal(size=(1, 25)) + 0.4 * RNG.normal(size=(60, 25))
SHARES = (1.2 * expit(F) - 0.1).clip(0, 1)
TRAIN, TEST = pt.Observations.from_dense(SHARES).split(0.3)


def fit(data=TRAIN, *limits):
    return quick_fit(pt.CP(1, likelihood=Bounded(*limits)), data)


def test_the_ends_come_as_often_as_they_did_and_nothing_passes_them():
    posterior = fit()
    draws, table = posterior.sample(TEST, 40), posterior.predict(TEST, level=0.9999)
    assert (draws.min(), draws.max(), table["lower"].min(), table["upper"].max()) == (0, 1, 0, 1)
    for end in (0, 1):
        assert (draws == end).mean() == pytest.approx((TEST.values.numpy() == end).mean(), abs=0.015)
    assert 0.85 < posterior.score(TEST)["coverage"] < 0.95


def test_percentages_are_shares_in_other_units():
    train, test = pt.Observations.from_dense(100 * SHARES).split(0.3)
    shares, percentages = fit(), fit(train, 0, 100)
    assert_frame_equal(percentages.predict(test) / 100, shares.predict(TEST), atol=1e-6)
    inside = ((TEST.values > 0) & (TEST.values < 1)).double().mean()
    assert_allclose(percentages.score(test)["nll"], shares.score(TEST)["nll"] + inside * np.log(100), 1e-6)


def test_bad_input_is_refused():
    with pytest.raises(pt.DataError, match="is not from 0 to 0.5"):
        fit(TRAIN, 0, 0.5)
    with pytest.raises(pt.DataError, match="lower must be below upper"):
        Bounded(1, 1)
    with pytest.raises(pt.DataError, match="upper must be a finite number"):
        Bounded(0, np.inf)
    with pytest.raises(pt.DataError, match="takes no gate"):
        pt.fit(pt.CP(1, likelihood=Hurdle(Bounded())), TRAIN)

import numpy as np
import pandas as pd
import pytest
import torch

import pyrotensor as pt
from tests.helpers import MODES, planted, quick_fit


def test_a_prior_by_label_is_matched_by_label_and_serves_labels_with_no_data(frame):
    data = pt.Observations.from_frame(frame, MODES, "y")
    train = data._take(np.flatnonzero(frame["user"] != "user3"))
    mean = pd.DataFrame([[9.0, 9.0], [1.0, -2.0]], index=["stranger", "user3"])
    prior = pt.priors.Gaussian(mean, std=pd.Series({"user3": 0.25}))
    rows = quick_fit(pt.CP(2, factors={"user": prior}), train).beliefs["factor_user"]
    row = data.labels["user"].get_loc("user3")
    assert rows.mean[row].tolist() == pytest.approx([1.0, -2.0])
    assert rows.stddev[row].tolist() == pytest.approx([0.25, 0.25])


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ({"usr": pt.priors.ARD()}, "'usr'; choose from 'user'"),
        ({"user": pt.priors.Gaussian(pd.DataFrame([[1, 2, 3]], ["user1"]))}, "3 columns"),
        ({"user": pt.priors.Gaussian(pd.Series({"nobody": 1.0}))}, "none of the labels"),
    ],
)
def test_a_prior_that_does_not_fit_the_data_is_refused(data, factors, message):
    with pytest.raises(pt.DataError, match=message):
        pt.fit(pt.CP(2, factors=factors), data)


@pytest.mark.long
def test_ard_switches_off_the_components_beyond_the_true_rank(data):
    weights = pt.fit(pt.CP(6, factors=pt.priors.ARD()), data).core().mean
    assert (weights > 0.02 * weights[0]).sum() == 2


def test_a_hierarchical_prior_learns_the_rows_mean_and_covariance():
    data = pt.Observations.from_frame(planted(shape=(300, 8), entries=4000), MODES[:2], "y")
    beliefs = quick_fit(pt.CP(2, bias=False), data, pt.infer.CMM(sweeps=30)).beliefs
    rows = beliefs["factor_user"]
    spread = rows.mean.T.cov() + rows.covariance_matrix.mean(0)
    torch.testing.assert_close(beliefs["factor_user.mean"].mean, rows.mean.mean(0), rtol=0, atol=0.01)
    learned = beliefs["factor_user.precision"].mean.inverse()
    assert (learned - spread).norm() < 0.05 * spread.norm()


@pytest.mark.parametrize("method", [pt.infer.CMM(sweeps=2), pt.infer.SVI(steps=5)], ids=repr)
def test_a_gamma_prior_makes_non_negative_factors(method, data):
    posterior = quick_fit(pt.CP(2, factors=pt.priors.Gamma(1.0, 1.0)), data, method)
    assert (posterior.beliefs["factor_user"].mean > 0).all()
    assert (posterior.beliefs["factor_user"].sample() > 0).all()
    assert np.isfinite(posterior.predict(data)).all(axis=None)

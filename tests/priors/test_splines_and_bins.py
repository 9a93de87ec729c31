import pyro
import pytest
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from tests.helpers import quick_fit
from tests.priors.test_over_time import METHODS, SPLINE, TEST, TRAIN, error, observed


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (pt.zoo.CTCP(4), "cmm"),
        (pt.Tucker(2, core=SPLINE), "ep"),
        (pt.CP(4, time_bins=25), "cmm"),
        (pt.zoo.DDTCP(4, time_bins=25), pt.infer.SVI(steps=100)),
        (pt.zoo.DDTTD((2, 2, 4), time_bins=25), pt.infer.SVI(steps=300)),
    ],
    ids=repr,
)
@pytest.mark.long
def test_the_baselines_follow_time(model, method, tmp_path):
    quick_fit(model, observed(TRAIN), METHODS.get(method, method)).save(tmp_path / "model")
    posterior = pt.load(tmp_path / "model")
    assert error(posterior) < 0.3
    assert_frame_equal(posterior.predict(TEST[:1]), posterior.predict(TEST)[:1])  # the bins are the fit's


def test_time_bins_are_a_mode_named_as_the_time_column():
    posterior = quick_fit(pt.CP(2, time_bins=4), observed(TRAIN))
    assert_allclose(posterior.factor("t").mean.index, [0, 0.25, 0.5, 0.75])


def test_an_autoregression_has_the_density_of_its_steps():
    data = observed(TRAIN)
    trace = pyro.poutine.trace(pt.zoo.DDTCP(2, time_bins=5).model).get_trace(data)
    rows, matrix, offset, precision = (
        trace.nodes["factor_t" + part]["value"] for part in ("", ".matrix", ".offset", ".precision")
    )
    steps = [
        pyro.distributions.Normal((matrix @ rows[j]).tanh() + offset, precision**-0.5).log_prob(rows[j + 1])
        for j in range(4)
    ]
    expected = sum(steps).sum() + pyro.distributions.Normal(0.0, 1.0).log_prob(rows[0]).sum()
    torch.testing.assert_close(trace.nodes["factor_t"]["fn"].log_prob(rows), expected)

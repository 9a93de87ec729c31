"""A request that no machine could meet is refused before any work."""

import pandas as pd
import pytest

import pyrotensor as pt
from tests.helpers import quick_fit

HUGE = 10**9
SPARSE = pt.Observations.from_coo([[0, 0, 0], [1, 1, 1]], [1, 1], (10**4,) * 3)
STEPS = pt.Observations.from_frame(pd.DataFrame({"a": 0, "t": range(9), "y": range(9)}), ["a"], "y", "t")
REQUESTS = {
    "sample": lambda fit, data: fit.sample(data.to_frame()[:1], HUGE),
    "to_arviz": lambda fit, data: fit.to_arviz(draws=HUGE),
    "time_bins": lambda fit, data: pt.CP(2, time_bins=HUGE),
    "pattern": lambda fit, data: pt.CP(2, pattern=HUGE),
    "bends": lambda fit, data: pt.CP(2, bends=HUGE),
    "Spline": lambda fit, data: pt.priors.Spline(HUGE),
    "widths": lambda fit, data: pt.fit(pt.Neural(2, widths=(10**6, 10**6)), data),
    "chains": lambda fit, data: pt.infer.Gibbs(chains=HUGE, keep=HUGE),
    "restarts": lambda fit, data: pt.infer.EM(restarts=HUGE),
    "repeats": lambda fit, data: pt.stability(pt.CP(2), data, repeats=HUGE),
    "bins": lambda fit, data: pt.plot.pit(fit, data, bins=HUGE),
    "negatives": lambda fit, data: SPARSE.with_negatives(HUGE),
    "steps": lambda fit, data: quick_fit(pt.zoo.BTMF(1), STEPS).predict({"a": 0, "t": 10**7}),
    "a density's draws": lambda fit, data: quick_fit(
        pt.Density(1), STEPS.to_frame()[["t", "y"]], pt.infer.SVI(steps=1)
    ).sample(HUGE),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_it_names_the_limit(name, posterior, data):
    with pytest.raises(pt.DataError, match="the limit is"):
        REQUESTS[name](posterior, data)

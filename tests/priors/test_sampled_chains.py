"""The samplers' draws of a chain, against the dense process."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import pyrotensor as pt
from pyrotensor.infer import NUTS, Gibbs
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.statespace import kalman
from tests.helpers import matern_kernel, quick_fit


@pytest.mark.long
@pytest.mark.parametrize(
    "method",
    [Gibbs(warmup=10, draws=500, chains=1), NUTS(warmup=40, draws=250, chains=1)],
    ids=["gibbs", "nuts"],
)
def test_a_process_under_counts_has_the_moments_of_importance_sampling(method, float64):
    t, counts = torch.tensor([0.0, 0.5, 1.0, 2.5, 3.0]), torch.tensor([0.0, 0.0, 1.0, 4.0, 2.0])
    f = torch.randn(400_000, 5) @ torch.linalg.cholesky(matern_kernel(t, t, 1.5, 2.0, 1.5)).T
    weights = (counts * f - f.exp()).sum(1).softmax(0)
    mean = weights @ f.exp()
    std = (weights @ (f.exp() - mean) ** 2).sqrt()

    rows = pd.DataFrame({"site": 0, "t": t.numpy(), "y": counts.numpy()})
    kernel = pt.priors.Matern(lengthscale=2.0, std=1.5)
    model = pt.Biases(bias=False, series=kernel, likelihood=pt.likelihoods.Poisson())
    found = quick_fit(model, pt.Observations.from_frame(rows, ["site"], "y", "t"), method).predict(rows)
    assert (abs(found["mean"] - mean.numpy()) < 0.25 * std.numpy()).all()
    assert_allclose(found["mean_std"], std, rtol=0.25)


@pytest.mark.parametrize(("p", "d"), [(1, 1), (3, 2)])
def test_the_compiled_loops_are_the_scans(p, d, monkeypatch, float64):
    transition, noise, precision = 0.4 * torch.randn(40, p, p), torch.randn(40, p, p), torch.randn(40, d, 1)
    transition[0] = 0
    steps = kalman.steps(transition, noise @ noise.mT, precision @ precision.mT, torch.randn(40, d, 2))

    def results():
        filtered = kalman.kalman_filter(steps)
        smoothed = kalman.rts_smoother(steps, filtered)
        return [*filtered[:6], *smoothed, *kalman.evidence_slopes(steps, filtered, smoothed)]

    assert dispatch.suits_chain(steps.noise)
    compiled = results()
    monkeypatch.setattr(dispatch, "MANY_STEPS", np.inf)
    torch.testing.assert_close(compiled, results())

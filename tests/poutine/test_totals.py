"""Spare components must not raise the means of counts."""

import numpy as np
import pytest
import torch

import pyrotensor as pt
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.infer.default import default_method
from pyrotensor.infer.sweeping import Sweeps
from pyrotensor.ops.moments import Block, Term
from pyrotensor.ops.operands import Index
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.sites import Tilt, slope_covariance
from tests.helpers import MODES, planted, quick_fit


@pytest.mark.parametrize("needed", [0.25, 0.7, 1.0, 2.0])
def test_the_excess_is_the_share_of_the_variance_that_the_residuals_do_not_show(needed, float64):
    variance, noise = torch.linspace(0.1, 2, 50), 0.5
    residuals, beta = (needed * variance + noise).sqrt(), 1 / (variance + noise)
    excess = float(Tilt(0 * beta, residuals * beta, beta).excess(variance))
    assert excess == pytest.approx(max(1 - needed, 0), abs=1e-12)


def test_a_slopes_covariance_in_a_matrix_is_that_of_the_other_row(float64):
    rows, columns, weights = torch.tensor([0, 0, 1, 2, 1]), torch.tensor([0, 1, 1, 0, 0]), torch.rand(5)
    u, v = (
        Block(torch.randn(size, 2), (root := torch.randn(size, 2, 2)) @ root.mT, Index(index, size))
        for index, size in ((rows, 3), (columns, 2))
    )
    predictor = Predictor([Term({"u": "na", "v": "na"}, {"a": 2})], torch.zeros(5), {"u": u, "v": v})
    expected = torch.zeros(3, 2, 2).index_add(0, rows, weights[:, None, None] * v.covariance[columns])
    torch.testing.assert_close(slope_covariance(predictor, "u", weights), expected)


def test_a_stream_of_counts_with_spare_components_predicts_their_total():
    frame = planted((40, 30), rank=1, entries=2000, signal=0.6, bias=0.2, seed=2)
    rate = np.exp(frame["f"] + 1)
    frame["y"] = np.random.default_rng(0).poisson(rate)
    data = pt.Observations.from_frame(frame[:1200], MODES[:2], "y")
    posterior = quick_fit(pt.CP(10, likelihood=pt.likelihoods.Poisson()), data, pt.infer.ADF(batch_size=600))
    total = posterior.predict(frame[1200:])["mean"].sum()
    assert total == pytest.approx(rate[1200:].sum(), rel=0.05)


def test_a_dip_in_the_first_sweeps_is_not_taken_for_wavering():
    dip = [0.0, -40, -23, -26, -33, -37, -38, -35, -29, -21, -12]
    assert not Sweeps(None, iter(()), dip, 2000, None).only_wavering()
    assert Sweeps(None, iter(()), dip + [1.0, -1.0] * 6, 2000, None).only_wavering()


@pytest.mark.parametrize("likelihood", [pt.likelihoods.Poisson(), pt.likelihoods.NegativeBinomial()])
def test_the_default_for_many_counts_with_few_for_each_label_is_ep(likelihood):
    rng = np.random.default_rng(0)
    data = pt.Observations.from_coo(
        rng.integers(5000, size=(50_000, 2)), rng.poisson(2, 50_000), (5000, 5000)
    )
    assert default_method(read_model(pt.CP(10, likelihood=likelihood).model, data)).method.name == "ep"

"""Any stationary linear SDE as a kernel."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pyrotensor as pt
from pyrotensor.distributions.chain import KernelChain
from pyrotensor.distributions.smoothed_chain import SmoothedChain
from pyrotensor.engine.latents.chain import ChainBelief
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.statespace.kernels import state_size, transitions
from pyrotensor.ops.statespace.knots import Knots

pytestmark = pytest.mark.usefixtures("float64")


def matern_as_linear(nu):
    """(d/dt + k)^p f is white noise, where k = sqrt(2 nu). The j-th derivative is in units of k^j."""
    p = round(nu + 0.5)
    drift = np.eye(p, k=1)
    drift[-1] = [-math.comb(p, j) for j in range(p)]
    return "linear", (math.sqrt(2 * nu) * drift).tolist(), np.diag(np.eye(p)[-1]).tolist()


def knots_at(times):
    return Knots(torch.zeros(len(times), 0).long(), times)


def smoothed(form):
    torch.manual_seed(0)
    prior = KernelChain(
        knots_at((9 * torch.rand(30)).sort().values), (), form, torch.tensor([1.3, 0.7]).unbind()
    )
    return SmoothedChain(prior, Message(torch.rand(30, 1, 1), torch.randn(30, 1)))


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_a_materns_sde_has_its_steps_from_tiny_gaps_to_vast_ones(nu):
    knots, parameters = knots_at(torch.logspace(-9, 9, 73)), torch.tensor([2.0, 3.0]).unbind()
    (a, q), (closed_a, closed_q) = (
        transitions(form, parameters, knots) for form in (matern_as_linear(nu), ("matern", nu))
    )
    assert_allclose(a, closed_a, atol=1e-12)
    scale = closed_q.diagonal(dim1=1, dim2=2).sqrt()
    assert_allclose((q - closed_q) / scale[:, None] / scale[..., None], 0, atol=1e-10)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_it_is_smoothed_and_learned_as_the_matern_is(nu):
    ours, closed = smoothed(matern_as_linear(nu)), smoothed(("matern", nu))
    for read in (lambda c: c.mean, lambda c: c.variance, lambda c: c.log_evidence, SmoothedChain.slope):
        assert_allclose(read(ours), read(closed), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("as_given", [np.array, torch.tensor, list])
def test_a_belief_keeps_matrices_of_any_type(as_given):
    chain = smoothed(("linear", *map(as_given, matern_as_linear(1.5)[1:])))
    assert_allclose(ChainBelief.of(chain).distribution().mean, chain.mean)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (("linear", -1.0, 1.0), "square matrices"),
        (("linear", [[-1, 0], [0, -1]], [[1]]), "square matrices"),
        (("linear", [[-1]], [[math.nan]]), "finite"),
        (("linear", [[0, 1], [-1, 0]], [[1, 0], [0, 1]]), "stationary"),
        (("linear", [[-1]], [[-1]]), "a covariance"),
        (("linear", [[-1, 0], [0, -1]], [[1, 1], [0, 1]]), "a covariance"),
        (("linear", [[-1, 0], [0, -1]], [[0, 0], [0, 1]]), "reach every number"),
        (("matern", 1.0), "no kernel's form"),
        (("sum", ("matern", 0.5), ("cubic",)), "no kernel's form"),
    ],
)
def test_a_form_that_is_no_kernel_is_refused(form, message):
    with pytest.raises(pt.DataError, match=message):
        state_size(form)

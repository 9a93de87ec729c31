"""A quick run of experiments/sbc.py: the truth's rank among Gibbs' draws is uniform."""

import pytest
import torch
from sbc import CASES, p_value, ranks

import pyrotensor as pt
from pyrotensor.ops import metropolis
from pyrotensor.ops.random import Random


def least_p_value(name):
    return min(p_value(found) for found in ranks(CASES[name], 400, 3, seed=1).values() if len(found) > 1)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("name", CASES)
def test_the_truth_has_a_uniform_rank(name):
    assert least_p_value(name) > 1e-3


def test_every_likelihood_has_a_case():
    assert {type(case.likelihood).__name__ for case in CASES.values()} == {*pt.likelihoods.__all__} - {
        "Likelihood"
    }


def test_a_proposal_that_is_narrower_than_it_claims_is_found_out(monkeypatch):
    normal = Random.normal
    monkeypatch.setattr(Random, "normal", lambda self, like: 0.3 * normal(self, like))
    assert least_p_value("Logistic") < 1e-4


def test_metropolis_corrects_a_gaussian_that_is_wrong():
    """The target is a standard normal, and the proposal's Gaussian is N(1, 2)."""
    random, rows = Random(0, torch.device("cpu")), torch.full((4000, 1), 3.0, dtype=torch.float64)

    def near(at):
        return -(at[:, 0] ** 2) / 2, metropolis.Message(
            torch.full_like(at, 0.5)[..., None], torch.full_like(at, 0.5)
        )

    for _ in range(40):
        rows = metropolis.metropolis(rows, near, metropolis.toward_gaussian(rows, random), random)
    assert abs(rows.mean()) < 0.06 and abs(rows.std() - 1) < 0.05


def test_heavy_tails_bring_a_chain_in_from_far_away():
    """The log density is 1000 (x - e^x), whose curvature at the start is twenty times that at its mode."""
    random, rows = Random(0, torch.device("cpu")), torch.full((2000, 1), 3.0, dtype=torch.float64)

    def near(at):
        curvature = 1000 * at.exp()
        shift = curvature * at + 1000 - curvature
        return 1000 * (at - at.exp())[:, 0], metropolis.Message(curvature[..., None], shift)

    for _ in range(60):
        rows = metropolis.metropolis(rows, near, metropolis.toward_gaussian(rows, random, True), random)
    assert abs(rows.mean()) < 0.005 and rows.std() == pytest.approx(1000**-0.5, rel=0.06)

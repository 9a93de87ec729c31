"""What is predicted from a sampler's draws, and how they are stored."""

import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pyrotensor as pt
from pyrotensor import settings
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.posterior.store import packing
from pyrotensor.predict import ranking
from tests.helpers import MODES, planted, quick_fit

GIBBS = pt.infer.Gibbs(warmup=20, draws=40, chains=2)


def saved(posterior):
    posterior.save(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def stars():
    frame = planted((20, 60, 4), entries=1500)
    frame["y"] = frame["y"].round().clip(-2, 2)
    models = [pt.CP(2, likelihood=pt.likelihoods.Ordinal()), pt.CP(2)]
    return frame, quick_fit(
        pt.Ensemble(models, [0.6, 0.4]), pt.Observations.from_frame(frame, MODES, "y"), GIBBS
    )


@pytest.mark.parametrize("noise", [0.3, 0.003])
def test_rounding_moves_a_prediction_by_little_and_shrinks_the_file(noise, monkeypatch):
    frame = planted((40, 30, 6), noise=noise)
    data = pt.Observations.from_frame(frame, MODES, "y")
    rounded = quick_fit(pt.CP(2), data, GIBBS)
    monkeypatch.setattr(settings, "ROUNDING", 0.0)
    exact = quick_fit(pt.CP(2), data, GIBBS)
    ours, theirs = rounded.predict(frame), exact.predict(frame)
    assert 0 < ((ours["mean"] - theirs["mean"]) / theirs["mean_std"]).abs().max() < 0.1
    assert (ours["mean_std"] / theirs["mean_std"]).mean() == pytest.approx(1, abs=0.01)
    assert len(saved(rounded)) < 0.6 * len(saved(exact))
    loaded = pt.load(io.BytesIO(saved(rounded)))
    assert loaded.predict(frame).equals(ours)
    assert loaded.factor("user").std.equals(rounded.factor("user").std)


def test_rounded_draws_stay_within_their_priors(data):
    model, method = pt.CP(2, factors=pt.priors.NonNegative()), pt.infer.Gibbs(warmup=0, draws=8, chains=1)
    draws = quick_fit(model, data, method)._fitted.sampled.draws
    assert draws["factor_user"].min() >= 0


def test_a_rounded_belief_keeps_the_variance_of_every_direction():
    roots = torch.randn(50, 4, 4).double() * torch.tensor([1, 1, 1e-2, 1e-3])
    belief = GaussianBelief(torch.randn(50, 4).double(), roots @ roots.mT + 1e-7 * torch.eye(4))
    ratios = torch.linalg.eigvals(torch.linalg.solve(belief.covariance, belief.rounded().covariance))
    assert_allclose(ratios.real, 1, atol=0.05)


def test_packing_loses_nothing_and_leaves_other_numbers_alone():
    roots = torch.randn(50, 3, 5).double()
    exact = GaussianBelief(torch.randn(50, 3).double(), roots @ roots.mT)
    steps = torch.randint(-20, 20, (30,)).float().exp2()
    given = {
        "draws/narrow": (3 * torch.randn(2, 9, 30)).round() * steps,
        "draws/wide": (1e6 * torch.randn(2, 9, 30)).round() * steps,
        "beliefs/u/mean": exact.rounded().mean,
        "beliefs/u/covariance": exact.rounded().covariance,
        "beliefs/v/covariance": exact.covariance,
        "draws/infinite": torch.full((2, 9, 30), torch.inf),
    }
    described = packing.pack(tensors := dict(given))
    assert list(described) == list(given)[:4]
    packing.unpack(tensors, described)
    assert all(torch.equal(tensors[key], tensor) for key, tensor in given.items())


def test_ceilings_leave_the_ranking_of_every_cell(stars, monkeypatch):
    (frame, posterior), predicted = stars, []
    whole = ranking.Ranking._predicted
    monkeypatch.setattr(ranking.Ranking, "_predicted", lambda *a: predicted.append(len(a[1])) or whole(*a))
    found = posterior.top(frame[:20], "item", 3, exclude=frame[:300])
    assert 0 < sum(predicted) < 20 * 60
    monkeypatch.setattr(ranking, "ceilings", lambda *_: None)
    expected = posterior.top(frame[:20], "item", 3, exclude=frame[:300])
    assert found["item"].tolist() == expected["item"].tolist()
    assert_allclose(found[["score", "mean_std"]], expected[["score", "mean_std"]], atol=1e-7)


def test_an_upper_end_is_a_quantile_of_the_draws_means(stars):
    frame, posterior = stars
    best = (member := posterior.members[0]).top(frame[:2], "item", 3, by="upper", level=0.8)
    assert_allclose(best["score"], np.quantile(member.sample(best, 80, of="mean"), 0.9, 0))


def test_the_whole_tensor_has_each_cells_prediction(stars):
    frame, posterior = stars
    places = tuple(posterior._fitted.labels[mode].get_indexer(frame[mode][:50]) for mode in MODES)
    found = np.stack([table[places] for table in posterior.to_dense()[:2]], 1)
    assert_allclose(found, posterior.predict(frame[:50])[["mean", "mean_std"]], atol=1e-7)

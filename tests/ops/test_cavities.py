"""EP's compiled loops against its plain version, and the same numbers from any count of threads."""

import numpy as np
import pytest
import torch

import pyrotensor as pt
from pyrotensor.ops import dense, threads
from pyrotensor.ops.compiled import cavities, dispatch
from pyrotensor.ops.sites import Cavities
from tests.helpers import MODES, planted, quick_fit

FRAME = planted(shape=(60, 50, 30), entries=5000)
MODELS = {
    "cp": (pt.CP(2), "y", 1e-4),
    "weights": (pt.CP(2, core=pt.priors.Gaussian(), bias=False), "y", 1e-3),
    "probit": (pt.CP(2, likelihood=pt.likelihoods.Probit()), "hit", 1e-3),
    "tucker": (pt.Tucker(2), "y", 1e-2),  # whose cavities are right to first order
}


@pytest.fixture(autouse=True)
def too_large_for_a_plan(monkeypatch):
    monkeypatch.setattr("pyrotensor.engine.plan.tables.MOST_ENTRIES", 0)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(("model", "value", "tolerance"), MODELS.values(), ids=MODELS)
def test_the_loops_have_the_plain_versions_fixed_point(model, value, tolerance, monkeypatch):
    data, used, begin = pt.Observations.from_frame(FRAME, MODES, value), [], cavities.RunningCavities.begin
    monkeypatch.setattr(cavities.RunningCavities, "begin", lambda *own: used.append(1) or begin(*own))
    start = quick_fit(model, data, pt.infer.CMM(sweeps=40))
    fast = quick_fit(model, data, pt.infer.EP(sweeps=40), init=start).predict(FRAME)
    monkeypatch.setattr(cavities, "RunningCavities", Cavities)
    slow = quick_fit(model, data, pt.infer.EP(sweeps=40), init=start).predict(FRAME)
    assert len(used) == 40
    moments = (fast - slow).drop(columns=["lower", "upper"])  # a quantile of yes/no values jumps
    assert (moments**2).mean().max() ** 0.5 < tolerance


def test_a_handler_keeps_its_sites_from_one_run_to_the_next():
    data = pt.Observations.from_frame(FRAME.drop_duplicates(MODES), MODES, "y")
    model, beliefs = pt.CP(2), pt.Beliefs()
    for _ in range(5):
        pt.poutine.ep(model.model, beliefs)(data)
    once = quick_fit(model, data, pt.infer.EP(sweeps=5)).history["log_loo"].iloc[-1]
    assert beliefs.diagnostics["log_loo"] == pytest.approx(once, rel=1e-4)


@pytest.mark.sampled(every=6)
@pytest.mark.parametrize(
    "method",
    [pt.infer.CMM(sweeps=3), pt.infer.EP(sweeps=3), pt.infer.Gibbs(warmup=1, draws=2), "adf"],
    ids=str,
)
@pytest.mark.parametrize("shape", [(2100, 50, 30), (40, 35, 30)], ids=["sparse", "dense"])
def test_a_fit_has_the_same_bits_for_any_count_of_threads(method, shape, monkeypatch):
    frame, found = planted(shape=shape, entries=40_000), []
    monkeypatch.setattr(threads, "WORK", 2**10)
    monkeypatch.setattr(dispatch, "HUGE", 2**10)
    monkeypatch.setattr(dense, "MANY", 2**10)
    for count in (1, 3):
        torch.set_num_threads(count)
        found.append(
            quick_fit(pt.CP(2), pt.Observations.from_frame(frame, MODES, "y"), method).predict(frame[:50])
        )
        assert torch.get_num_threads() == count
    np.testing.assert_array_equal(*found)

"""Every method on a GPU. These skip where there is none."""

import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pyrotensor as pt
from tests.helpers import MODES, NOISE, planted, quick_fit, rmse
from tests.parts import CASES, JOINT
from tests.test_conformance import METHODS, PAGE, observations
from tests.user_parts import CLASSES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
FRAME = planted((60, 50, 9), entries=20_000).assign(count=lambda own: np.exp(own["f"].clip(-3, 3)).round())
LIKELIHOODS = {
    "y": pt.likelihoods.Gaussian(),
    "hit": pt.likelihoods.Probit(),
    "count": pt.likelihoods.Poisson(),
}


def observed(value="y"):
    return pt.Observations.from_frame(FRAME, MODES, value)


@pytest.mark.parametrize("name", [*CASES, *JOINT])
def test_each_supported_cell_runs_there_and_loads_here(name, tmp_path):
    model, rows = (
        (JOINT[name], CASES["likelihood `Poisson`"].table())
        if name in JOINT
        else (CASES[name].model, CASES[name].table())
    )
    data = rows[["user", "item"]] if isinstance(model, pt.Density) else observations(rows)
    for method in (own for own in METHODS if PAGE.loc[name, own]):
        there = quick_fit(model, data, METHODS[method][1], device="cuda")
        assert there._fitted.device.type == "cuda"
        there.save(tmp_path / "model")
        predictions = there.predict(rows[:20])
        assert np.isfinite(predictions).all(axis=None)
        if name not in ("`Neural`", "`NeuralKernel`", "`Density`"):  # these predict from the device's draws
            here = pt.load(tmp_path / "model", CLASSES).predict(rows[:20])
            assert_allclose(here, predictions, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("model", [pt.CP(2), pt.Tucker(2)], ids=repr)
@pytest.mark.parametrize(
    "method", [pt.infer.CMM(sweeps=15), pt.infer.EP(sweeps=15), pt.infer.ADF()], ids=repr
)
def test_a_method_without_draws_gives_the_same_numbers(model, method):
    there, here = (quick_fit(model, observed(), method, device=device) for device in ("cuda", "cpu"))
    rows = FRAME[:300].assign(user=[*FRAME["user"][:299], "new"])
    for posterior in (there, here):
        posterior.update(rows[200:])
    assert_allclose(there.predict(rows), here.predict(rows), atol=1e-5)


@pytest.mark.parametrize("method", [pt.infer.Gibbs(warmup=20, draws=60), pt.infer.SVI(steps=400)], ids=repr)
def test_a_method_with_draws_finds_the_truth(method):
    posterior = quick_fit(pt.CP(2), observed(), method, device="cuda")
    assert rmse(posterior.predict(FRAME)["mean"], FRAME["f"]) < NOISE / 4
    assert posterior.sample(FRAME[:2].assign(user=["new", "user1"]), 50).std(0).argmax() == 0
    assert len(posterior.top(FRAME[:1], "item", 3, by="upper")) == 3


@pytest.mark.parametrize("kind", [pt.CP, pt.Tucker])
@pytest.mark.parametrize(
    ("handler", "value"),
    [
        (own, value)
        for own in ("cmm", "ep", "gibbs")
        for value in LIKELIHOODS
        if (own, value) != ("gibbs", "count")
    ],
)
def test_a_sweep_makes_the_host_wait_only_for_its_score(kind, handler, value):
    model, data = kind(2, likelihood=LIKELIHOODS[value]), observed(value)._to("cuda")
    sweeps = getattr(pt.poutine, handler)(None, pt.Beliefs()).sweeps(model.model, data)
    next(sweeps), next(sweeps)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            next(sweeps)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    waits = [f"{own.filename}:{own.lineno}" for own in caught if "synchronizing" in str(own.message)]
    assert len(waits) == 1, sorted(set(waits))

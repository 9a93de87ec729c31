"""On a GPU, reading a number makes the host wait. The operations that would are counted here, with no GPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import pyrotensor as pt
from pyrotensor.distributions import probit
from pyrotensor.engine.graph import any_likelihood
from pyrotensor.engine.latents import prior_sites
from pyrotensor.ops import quadrature
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.random import Random
from tests.helpers import MODES

READS = {
    "_local_scalar_dense",
    "nonzero",
    "equal",
    "masked_select",
    "bincount",
    "_unique2",
    "allclose",
    "lift_fresh",
}
PROBIT, POISSON = pt.likelihoods.Probit(), pt.likelihoods.Poisson()
MODELS = [pt.CP(2), pt.Tucker(2, likelihood=PROBIT), pt.CP(2, likelihood=pt.likelihoods.Gaussian(by="day"))]
OTHERS = [pt.CP(2, likelihood=POISSON), pt.Tucker(2, core=pt.priors.SpikeAndSlab())]


class Reads(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += function.overloadpacket.__name__ in READS
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("handler", "model"),
    [(own, model) for own in ("cmm", "ep", "gibbs") for model in MODELS + OTHERS * (own != "gibbs")],
    ids=repr,
)
def test_a_sweep_reads_only_its_score(handler, model, frame, monkeypatch):
    data = pt.Observations.from_frame(
        frame[:300], MODES, "hit" if model.likelihood in (PROBIT, POISSON) else "y"
    )
    monkeypatch.setattr("pyrotensor.engine.plan.tables.MOST_ENTRIES", 0)  # a GPU has neither kind of loop
    monkeypatch.setattr("pyrotensor.ops.probit.suits", lambda *_: False)
    sweeps = getattr(pt.poutine, handler)(None, pt.Beliefs()).sweeps(model.model, data)
    next(sweeps)
    monkeypatch.setattr(Random, "normal", lambda _, like: torch.randn_like(like))
    for module in (probit, quadrature, prior_sites, any_likelihood, dispatch):  # as on a GPU
        monkeypatch.setattr(module, "known_true", lambda _: False)
    with Reads() as reads:
        next(sweeps)
    assert reads.count == 1

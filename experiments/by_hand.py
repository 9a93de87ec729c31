"""CP under SVI as a careful user of Pyro would write it, with nothing from pyrotensor but the data.

It has standardised values, float32, a start away from the saddle, analytic KL terms, minibatches, a step size
that fades, and no validation of arguments.
"""

import math
import time

import pyro
import pyro.distributions as dist
import torch
from report import Curve, error
from torch import Tensor

import pyrotensor as pt

BATCH_SIZE, STEP_SIZE = 2**15, 0.05


def svi_curve(train: pt.Observations, test: pt.Observations, rank: int, steps: int, seed: int) -> Curve:
    centre, scale = train.values.mean().item(), train.values.std().item()
    y, sizes = ((train.values - centre) / scale).float(), train.size

    def predictor(factors: dict[str, Tensor], index: dict[str, Tensor]) -> Tensor:
        return math.prod(factors[mode].index_select(0, index[mode]) for mode in sizes).sum(-1)

    def model(batch: Tensor) -> None:
        factors = {
            mode: pyro.sample(mode, dist.Normal(0.0, 1.0).expand([size, rank]).to_event(2))
            for mode, size in sizes.items()
        }
        f = predictor(factors, {mode: index[batch] for mode, index in train.index.items()})
        noise = pyro.param("noise", torch.tensor(0.3), constraint=dist.constraints.positive)
        with pyro.plate("data", len(y), subsample=batch):
            pyro.sample("y", dist.Normal(f, noise), obs=y[batch])

    def guide(batch: Tensor) -> None:
        for mode, size in sizes.items():
            loc = pyro.param(f"{mode}.loc", lambda size=size: 0.5 * torch.rand(size, rank))
            std = pyro.param(
                f"{mode}.std", lambda loc=loc: torch.full_like(loc, 0.05), dist.constraints.positive
            )
            pyro.sample(mode, dist.Normal(loc, std).to_event(2))

    pyro.set_rng_seed(seed)
    adam = pyro.optim.ClippedAdam({"lr": STEP_SIZE, "lrd": 0.1 ** (1 / steps), "clip_norm": math.inf})
    svi, curve, spent = pyro.infer.SVI(model, guide, adam, pyro.infer.TraceMeanField_ELBO()), [], 0.0
    with pyro.get_param_store().scope(), pyro.validation_enabled(False):
        for step in range(1, steps + 1):
            began = time.perf_counter()
            svi.step(torch.arange(len(y)) if len(y) <= BATCH_SIZE else torch.randint(len(y), (BATCH_SIZE,)))
            spent += time.perf_counter() - began
            if step % (steps // 50) == 0:
                means = {mode: pyro.param(f"{mode}.loc").detach() for mode in sizes}
                curve.append((spent, error(centre + scale * predictor(means, test.index).numpy(), test)))
    return curve

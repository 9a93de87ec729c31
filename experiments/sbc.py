"""Simulation-based calibration of Gibbs sampling, for each likelihood (Talts and others, 2018).

The truth is drawn from the prior, and the data from the truth. If the sampler is right, the truth's rank
among its draws is uniform. One model holds many copies of a small matrix, which share the likelihood's
parameters.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from report import Row
from scipy.stats import chisquare

import pyrotensor as pt
from pyrotensor import likelihoods
from pyrotensor.priors import Gamma

PRECISION = Gamma(8.0, 8.0)  # the default's sharp noise would need far more sweeps between draws
GAUSSIAN = likelihoods.Gaussian(PRECISION)
DRAWS = 9
SHARES, COUNTS = (0, *np.linspace(0, 1, 18), 1), tuple(np.arange(20) ** 2 // 10)


class Case(NamedTuple):
    """`second` names a further predictor. The entries take the kinds of the `columns` in turn."""

    likelihood: likelihoods.Likelihood
    second: str | None = None
    sparse: bool = False
    exposure: float | None = None
    columns: tuple[tuple[float, ...], ...] = ()


CASES = {
    "Gaussian": Case(GAUSSIAN),
    "Gaussian(noise=)": Case(likelihoods.Gaussian(noise=pt.Biases()), "noise"),
    "StudentT": Case(likelihoods.StudentT(precision=PRECISION)),
    "LogNormal": Case(likelihoods.LogNormal(PRECISION)),
    "Censored": Case(likelihoods.Censored(-0.5, 1.0, PRECISION)),
    "Bounded": Case(likelihoods.Bounded(precision=PRECISION), columns=(SHARES,)),
    "Mixed": Case(likelihoods.Mixed("variable"), columns=(SHARES, COUNTS, (0, 1) * 10, (1, 2, 3, 3) * 5)),
    "Hurdle": Case(likelihoods.Hurdle(GAUSSIAN), "gate"),
    "Hurdle(Poisson)": Case(likelihoods.Hurdle(likelihoods.Poisson()), "gate"),
    "Ordinal": Case(likelihoods.Ordinal([1, 2, 3, 4])),
    "Probit": Case(likelihoods.Probit()),
    "Logistic": Case(likelihoods.Logistic()),
    "Binomial": Case(likelihoods.Binomial(), exposure=4.0),
    "Poisson": Case(likelihoods.Poisson()),
    "NegativeBinomial": Case(likelihoods.NegativeBinomial(Gamma(8.0, 2.0))),
    "ZeroInflated": Case(likelihoods.ZeroInflated(), "gate"),
    "SpikeAndSlab": Case(GAUSSIAN, sparse=True),
    "SpikeAndSlab, Poisson": Case(likelihoods.Poisson(), sparse=True),
}


@cache
def entries(case: Case, count: int) -> Any:
    """So many, in the units that its `columns` give."""
    table = pt.Observations.from_dense(np.array(case.columns).T, ["row", "variable"])
    return pt.Biases(likelihood=case.likelihood)._entries(table)._take(np.arange(count) % len(table))


def model(case: Case, copies: int, y: torch.Tensor | None) -> dict[str, torch.Tensor]:
    """Each copy is a 2 x 2 matrix of rank 2. It returns the predictors, and the values."""
    first, zeros = (
        2 * torch.arange(copies).repeat_interleave(4),
        torch.zeros(2 * copies, 2, dtype=torch.float64),
    )
    row, column = (first + torch.tensor(own).repeat(copies) for own in ([0, 0, 1, 1], [0, 1, 0, 1]))
    prior = pt.distributions.SpikeAndSlab(0.5, 0.7, zeros) if case.sparse else dist.Normal(zeros, 0.7)
    u, v = pyro.sample("u", prior.to_event(2)), pyro.sample("v", dist.Normal(zeros + 0.3, 0.6).to_event(2))
    f, others = pt.contract("nr,nr->n", (u, row), (v, column)), {}
    if case.second:
        others[case.second] = pt.contract(
            "n->n", (pyro.sample("g", dist.Normal(zeros[:, 0], 0.5).to_event(1)), row)
        )
    more: dict[str, Any] = {"exposure": zeros.new_tensor(case.exposure)} if case.exposure else {}
    more |= {"data": entries(case, len(row))} if case.columns else {}
    y = pyro.sample("y", case.likelihood.distribution(f, **others, **more).to_event(1), obs=y)
    return {"f": f, **others, "y": y}


def ranks(case: Case, copies: int, spacing: int, seed: int) -> dict[str, np.ndarray]:
    """The truth's among `DRAWS` draws: of each copy's predictors at one entry, and of each parameter."""
    pyro.set_rng_seed(seed)
    trace, beliefs = pyro.poutine.trace(model).get_trace(case, copies, None), pt.Beliefs(seed)
    truth = {name: trace.nodes[name]["value"] for name in trace.stochastic_nodes}
    y = truth.pop("y")

    def statistics(values: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        predictors = pyro.condition(model, values)(case, copies, y)
        own = {name: value.flatten()[-1:] for name, value in values.items() if name not in ("u", "v", "g")}
        return {name: each[::4] for name, each in predictors.items() if name != "y"} | own

    sweeps, draws = pt.poutine.gibbs(None, beliefs).sweeps(model, case, copies, y), []
    for _ in range(DRAWS + 2):
        for _ in range(spacing):
            next(sweeps)
        draws.append(statistics({name: belief.mean for name, belief in beliefs.items()}))
    found, rng = {}, np.random.default_rng(seed)
    for name, true in statistics(truth).items():
        drawn = torch.stack([draw[name] for draw in draws[2:]])
        found[name] = (drawn < true).sum(0).numpy() + rng.integers((drawn == true).sum(0).numpy() + 1)
    return found


def p_value(found: np.ndarray) -> float:
    """Of a chi-squared test that the ranks are uniform, in five bins."""
    return float(chisquare(np.bincount(found // 2, minlength=(DRAWS + 1) // 2)).pvalue)


def least_p_values(case: Case, seed: int) -> dict[str, float]:
    """Many copies test the predictors. A parameter has one rank a run, and so needs many small runs."""
    many = ranks(case, 5000, 15, 41 * seed)
    parameters = [key for key, found in many.items() if len(found) == 1]
    runs = [ranks(case, 30, 4, 41 * seed + k) for k in range(1, 41)] if parameters else []
    return {
        "predictors": min(p_value(found) for found in many.values() if len(found) > 1),
        "parameters": min(
            (p_value(np.concatenate([run[key] for run in runs])) for key in parameters), default=np.nan
        ),
    }


def cells(results: pd.DataFrame) -> dict[str, str]:
    return {name: "" if np.isnan(least) else f"{least:.3f}" for name, least in results.min().items()}


STUDY = [Row({"case": f"`{name}`"}, partial(least_p_values, case), cells) for name, case in CASES.items()]

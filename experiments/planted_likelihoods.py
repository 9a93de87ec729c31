"""Tables that are drawn from each likelihood, around a CP tensor of rank 2 with biases."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, ndtr

import pyrotensor as pt
from pyrotensor import likelihoods

MODES = ["user", "item", "day"]
CUTS = np.array([-np.inf, -2.0, -0.8, 0.3, 1.8, np.inf])


class Truth(NamedTuple):
    """The predictor `f`, an independent one `g` of the same kind, offsets `b` by label, and the trials."""

    f: np.ndarray
    g: np.ndarray
    b: np.ndarray
    trials: np.ndarray


Drawn = tuple[np.ndarray, np.ndarray]  # values, and their log densities


def of(distribution: Callable[[Truth], Any]) -> Callable[[Truth, np.random.Generator], Drawn]:
    def draw(truth: Truth, rng: np.random.Generator) -> Drawn:
        frozen = distribution(truth)
        y = frozen.rvs(random_state=rng)
        return y, (frozen.logpmf if hasattr(frozen.dist, "pmf") else frozen.logpdf)(y)

    return draw


def ordinal(truth: Truth, rng: np.random.Generator) -> Drawn:
    y = np.searchsorted(CUTS, truth.f + rng.normal(size=len(truth.f)))
    return y, np.log(ndtr(CUTS[y] - truth.f) - ndtr(CUTS[y - 1] - truth.f))


def censored(truth: Truth, rng: np.random.Generator) -> Drawn:
    normal = stats.norm(truth.f, 0.5)
    y = normal.rvs(random_state=rng).clip(-0.5, 1.5)
    return y, np.select([y == -0.5, y == 1.5], [normal.logcdf(y), normal.logsf(y)], normal.logpdf(y))


def hurdle(truth: Truth, rng: np.random.Generator) -> Drawn:
    normal, gate = stats.norm(5 + truth.f, 0.5), ndtr(truth.g - 0.3)
    y = normal.rvs(random_state=rng) * (rng.random(len(gate)) > gate)
    return y, np.log(np.where(y == 0, gate, (1 - gate) * normal.pdf(y)))


def zero_inflated(truth: Truth, rng: np.random.Generator) -> Drawn:
    poisson, gate = stats.poisson(np.exp(1.5 + truth.f / 2)), ndtr(truth.g - 0.5)
    y = poisson.rvs(random_state=rng) * (rng.random(len(gate)) > gate)
    return y, np.log(gate * (y == 0) + (1 - gate) * poisson.pmf(y))


KINDS: dict[str, tuple[likelihoods.Likelihood, Callable[[Truth, np.random.Generator], Drawn]]] = {
    "Gaussian": (likelihoods.Gaussian(), of(lambda t: stats.norm(t.f, 0.5))),
    "Gaussian(noise=)": (
        likelihoods.Gaussian(noise=pt.Biases()),
        of(lambda t: stats.norm(t.f, 0.5 * np.exp(t.b))),
    ),
    "StudentT": (likelihoods.StudentT(), of(lambda t: stats.t(3, t.f, 0.4))),
    "LogNormal": (likelihoods.LogNormal(), of(lambda t: stats.lognorm(0.4, scale=np.exp(2 + t.f)))),
    "Censored": (likelihoods.Censored(-0.5, 1.5), censored),
    "Hurdle": (likelihoods.Hurdle(), hurdle),
    "Ordinal": (likelihoods.Ordinal(), ordinal),
    "Probit": (likelihoods.Probit(), of(lambda t: stats.bernoulli(ndtr(t.f)))),
    "Logistic": (likelihoods.Logistic(), of(lambda t: stats.bernoulli(expit(1.5 * t.f)))),
    "Binomial": (likelihoods.Binomial(), of(lambda t: stats.binom(t.trials, expit(t.f)))),
    "Poisson": (likelihoods.Poisson(), of(lambda t: stats.poisson(np.exp(1 + t.f / 2)))),
    "NegativeBinomial": (
        likelihoods.NegativeBinomial(),
        of(lambda t: stats.nbinom(5, 5 / (5 + np.exp(1.5 + t.f / 2)))),
    ),
    "ZeroInflated": (likelihoods.ZeroInflated(), zero_inflated),
}


def planted(
    kind: str, shape: tuple[int, ...], rows: int, seed: int = 0
) -> tuple[pt.Observations, pt.Observations, float]:
    """`rows` to train on, as many to test on, and the true model's nll of those."""
    rng = np.random.default_rng(seed)
    index = [rng.integers(size, size=2 * rows) for size in shape]

    def offsets() -> np.ndarray:
        return 0.3 * np.sum([rng.normal(size=size)[i] for size, i in zip(shape, index, strict=True)], axis=0)

    def predictor() -> np.ndarray:
        f = np.prod(
            [rng.normal(size=(size, 2))[i] for size, i in zip(shape, index, strict=True)], axis=0
        ).sum(1)
        return f / f.std() + offsets()

    truth = Truth(predictor(), predictor(), offsets(), rng.integers(1, 21, size=2 * rows))
    y, log_density = KINDS[kind][1](truth, rng)
    modes, exposure = MODES[: len(shape)], "trials" if kind == "Binomial" else None
    frame = pd.DataFrame(dict(zip(modes, index, strict=True)) | {"y": y, "trials": truth.trials})
    train, test = (
        pt.Observations.from_frame(part, modes, "y", exposure=exposure)
        for part in (frame[:rows], frame[rows:])
    )
    return train, test, float(-log_density[rows:].mean())

"""Every part that the conformance test runs, with planted data that suits it. A new part adds one line."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from scipy.stats import norm

import pyrotensor as pt
from pyrotensor import likelihoods, priors
from pyrotensor.models.biases import Mean
from tests.user_parts import (
    SCALARS,
    Gated,
    Horseshoe,
    Noisy,
    Ordered,
    Plain,
    Pointed,
    Scaled,
    Spring,
    Standardised,
)

MODES, USERS, ITEMS, TRIALS = ["user", "item"], 7, 5, 12
FEATURES = {"user": pd.DataFrame({"age": [31, 58, 22, np.nan, 45, 37], "town": list("xyxyzx")})}


# Each of these draws values for the predictors f, and returns them with their expected values.
def real(f, item, rng):
    return f + 0.2 * rng.normal(size=len(f)), f


def uneven(f, item, rng):
    return f + 0.1 * 1.5**item * rng.normal(size=len(f)), f


def outliers(f, item, rng):
    return f + 0.2 * rng.standard_t(3, len(f)), f


def thousands(f, item, rng):
    return tuple(1000 * own for own in outliers(f, item, rng))


def yes_no(f, item, rng):
    return (rng.random(len(f)) < ndtr(f)).astype(int), ndtr(f)


def counts(f, item, rng):
    return rng.poisson(np.exp(f)), np.exp(f)


def bursts(f, item, rng):
    return rng.negative_binomial(8, 8 / (8 + np.exp(f))), np.exp(f)


def gated(f, item, rng):
    return rng.poisson(np.exp(f)) * (rng.random(len(f)) > 0.2), 0.8 * np.exp(f)


def levels(f, item, rng):
    above = expit(2 * f[:, None] - [-2, 0, 2])
    return (rng.random((len(f), 1)) < above).sum(1), above.sum(1)


def skewed(f, item, rng):
    return np.exp(f / 2 + 0.1 * rng.normal(size=len(f))), np.exp(f / 2 + 0.005)


def cut_off(f, item, rng):
    z = (f + 0.8) / 0.2
    return (f + 0.2 * rng.normal(size=len(f))).clip(min=-0.8), -0.8 + 0.2 * (z * ndtr(z) + norm.pdf(z))


def shares(f, item, rng):
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    return 100 * expit(f + 0.2 * rng.normal(size=len(f))), 100 * expit(
        f[:, None] + 0.2 * nodes
    ) @ weights / weights.sum()


def each_its_own(f, item, rng):
    each = [noise(f, item, rng) for noise in (real, skewed, counts, levels, yes_no)]
    return tuple(np.choose(item, column) for column in zip(*each, strict=True))


def some_zeros(f, item, rng):
    return (f + 0.2 * rng.normal(size=len(f))) * (rng.random(len(f)) > 0.1), 0.9 * f


def successes(f, item, rng):
    return rng.binomial(TRIALS, expit(f)), TRIALS * expit(f)


@dataclass(frozen=True)
class Case:
    """`model` on values that are drawn by `noise`, around a matrix of rank 1 that may be `positive`."""

    model: object
    noise: Callable = real
    positive: bool = False
    rows: int = 400
    items: int = ITEMS
    exposure: str | None = None
    side: bool = False  # the users have features, and the rows a price and a shop
    single: Callable = lambda posterior: posterior  # the part of its posterior that has factors

    def table(self):
        rng = np.random.default_rng(0)
        user, item = rng.integers(USERS, size=self.rows), rng.integers(self.items, size=self.rows)
        u, v = np.array([1.4, -1.0, 0.5, -1.3, 0.9, -0.4, -1.2]), np.array([1.2, -1.0, 0.6, -1.3, 0.9])
        v = np.r_[v, np.linspace(-1.5, 1.5, self.items - ITEMS)]
        f = (u[user] + 1.5) * (v[item] + 1.4) / 2 if self.positive else u[user] * v[item]
        side = (
            {"price": rng.gamma(4, 10, self.rows), "shop": rng.choice(["a", "b"], self.rows)}
            if self.side
            else {}
        )
        f = f + (0.01 * side["price"] + 0.3 * (side["shop"] == "a") if side else 0)
        y, truth = self.noise(f, item, rng)
        columns = {"user": user, "item": item, "t": rng.integers(4, size=self.rows), "y": y, "truth": truth}
        return pd.DataFrame(columns | side | ({self.exposure: TRIALS} if self.exposure else {}))


WIDE = {"items": 30, "rows": 700}  # a cell's rows become one entry, and spare numbers need more cells
# A function or a core needs several entries for each number, so its rows must stay apart.
KNOWN_NOISE = {"factors": priors.Gaussian(), "bias": False, "likelihood": likelihoods.Gaussian(10.0)}
OFFSETS = pt.Biases(bias=priors.Gaussian())
BARE = pt.CP(1, factors=priors.Gaussian(), bias=False)


def prior(factors, **options):
    return Case(pt.CP(2, factors=factors, bias=False), **WIDE, **options)


def everywhere(own, **options):
    return Case(pt.CP(2, factors=own, core=own, bias=own), **WIDE, **options)


def likelihood(own, noise, **options):
    return Case(replace(BARE, likelihood=own), noise, **options)


CASES = {
    "`CP`": Case(pt.CP(2), **WIDE),
    "`Tucker`": Case(pt.Tucker(2, **KNOWN_NOISE)),
    "`Neural`": Case(pt.Neural(1, widths=(8,), activation="tanh", **KNOWN_NOISE)),
    "`NeuralKernel`": Case(pt.NeuralKernel(1, network=None, inducing=12, **KNOWN_NOISE)),
    "`Ensemble`": Case(pt.Ensemble([pt.CP(2), BARE], [1, 1]), single=attrgetter("best"), **WIDE),
    "`Coupled`": Case(pt.Coupled({"first": pt.CP(2), "second": pt.CP(2)}), single=itemgetter("first")),
    "`series=`": Case(replace(BARE, series=priors.Matern())),
    "`time_bins=`": Case(pt.CP(1, time_bins=2, **KNOWN_NOISE)),
    "`covariates=`, `features=`": Case(pt.CP(2), side=True),
    "prior `Gaussian`": prior(priors.Gaussian()),
    "prior `Hierarchical`": prior(priors.Hierarchical()),
    "prior `ARD`": prior(priors.ARD()),
    "prior `Gamma`": prior(priors.Gamma(2.0, 2.0), positive=True),
    "prior `NonNegative`": prior(priors.NonNegative(), positive=True),
    "prior `Laplace`": everywhere(priors.Laplace()),
    "prior `Horseshoe`": everywhere(priors.Horseshoe()),
    "prior `SpikeAndSlab`": prior(priors.SpikeAndSlab()),
    "prior `Autoregressive`": prior({"user": priors.Gaussian(), "item": priors.Autoregressive()}),
    "prior `Matern`": Case(replace(BARE, core=priors.Matern())),
    "prior `PerSeries`": Case(replace(BARE, series=priors.PerSeries(priors.Matern(0.5, lengthscale=0.01)))),
    "prior `Periodic`, `Trend`": Case(replace(BARE, core=priors.Trend() + priors.Periodic(3, harmonics=1))),
    "prior `VectorAutoregressive`": Case(replace(BARE, core=priors.VectorAutoregressive([1]))),
    "prior `Smooth`": prior({"user": priors.Gaussian(), "item": priors.Smooth()}),
    "prior `Spline`": Case(replace(BARE, core=priors.Spline(1))),
    **{f"your prior, `dist.{kind}`": everywhere(Plain(kind), positive=True) for kind in SCALARS},
    "your prior, with a learned scale": prior(Scaled()),
    "your prior, with a scale for each number": prior(Horseshoe()),
    "your kernel": Case(replace(BARE, core=Spring())),
    "likelihood `Gaussian(by=)`": likelihood(likelihoods.Gaussian(by="item"), uneven, rows=1400),
    "likelihood `Gaussian(noise=)`": likelihood(likelihoods.Gaussian(noise=OFFSETS), uneven),
    "likelihood `LogNormal`": Case(
        replace(BARE, bias=priors.Gaussian(), likelihood=likelihoods.LogNormal()), skewed
    ),
    "likelihood `Censored`": likelihood(likelihoods.Censored(lower=-0.8), cut_off),
    "likelihood `Bounded`": likelihood(likelihoods.Bounded(0, 100), shares),
    "likelihood `Mixed`": likelihood(likelihoods.Mixed("item"), each_its_own, rows=1400),
    "likelihood `Mixed`, with other parts": likelihood(
        likelihoods.Mixed("item", {0: Standardised(), 2: likelihoods.Poisson()}), each_its_own, rows=1400
    ),
    "likelihood `Hurdle`": likelihood(likelihoods.Hurdle(gate=Mean()), some_zeros),
    "likelihood `ZeroInflated`": likelihood(likelihoods.ZeroInflated(gate=Mean()), gated, rows=1400),
    "likelihood `Ordinal`": likelihood(likelihoods.Ordinal(), levels, rows=1400),
    "likelihood `Binomial`": likelihood(likelihoods.Binomial(), successes, exposure="trials"),
    "likelihood `Logistic`": likelihood(likelihoods.Logistic(), yes_no, rows=1400),
    "likelihood `Probit`": likelihood(likelihoods.Probit(), yes_no, rows=1400),
    "likelihood `Poisson`": likelihood(likelihoods.Poisson(), counts, rows=1400),
    "likelihood `NegativeBinomial`": likelihood(likelihoods.NegativeBinomial(), bursts, rows=1400),
    "likelihood `StudentT`": likelihood(likelihoods.StudentT(), outliers),
    "your likelihood, with a Beta gate": likelihood(Gated(), gated, rows=1400),
    "your likelihood, with Normal cut points": likelihood(Ordered(), levels, rows=1400),
    "your likelihood, with a LogNormal scale": likelihood(Pointed(), outliers),
    "your likelihood, with two predictors": likelihood(Noisy(), uneven),
    "your likelihood, of standardised values": likelihood(Standardised(), thousands),
}

# These have no predictor, and so neither priors nor a likelihood.
JOINT = {"`LatentClass`": pt.LatentClass(2), "`Density`": pt.Density(1, size=4)}

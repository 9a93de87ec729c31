"""Tables that are drawn from a known model, so that a fit can be held against the truth."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import stats
from scipy.special import expit, ndtr
from tables import Table

import pyrotensor as pt
from pyrotensor import likelihoods

TRIALS, FLOOR = 10, -0.5  # of a binomial, and where censored values stop
Values = tuple[np.ndarray, np.ndarray, np.ndarray]  # the values, their means and their log densities


class Kind(NamedTuple):
    """A likelihood, and how to draw from it.

    `draw` takes a generator, the predictor f, the noise's std, and a standard normal z for each entry that
    depends only on its first label. The predictor's median is moved to `level`, unless that is None.
    """

    likelihood: likelihoods.Likelihood
    draw: Callable[[Generator, np.ndarray, float, np.ndarray], Values]
    level: float | None = None
    stretch: Callable[[np.ndarray], float] | None = None  # to the range that a link needs


def _from(distribution: Callable[..., Any], gated: bool = False) -> Callable[..., Values]:
    """Values of a SciPy distribution. If it is `gated`, a share of them that depends on z is set to 0."""

    def draw(rng: Generator, f: np.ndarray, noise: float, z: np.ndarray) -> Values:
        frozen, closed = distribution(f, noise, z), gated * ndtr(z - 0.7)
        y, discrete = frozen.rvs(random_state=rng), hasattr(frozen.dist, "pmf")
        y = y * (rng.random(len(y)) >= closed)
        density = frozen.pmf(y) if discrete else frozen.pdf(y) * (y != 0)
        return y, (1 - closed) * frozen.mean(), np.log(closed * (y == 0) + (1 - closed) * density)

    return draw


def _levels(link: Callable[[np.ndarray], np.ndarray], *cuts: float) -> Callable[..., Values]:
    def draw(rng: Generator, f: np.ndarray, *_: Any) -> Values:
        above = link(f[:, None] - cuts)
        y, shares = (rng.random((len(f), 1)) < above).sum(1), -np.diff(above, prepend=1, append=0)
        return y, above.sum(1), np.log(shares[np.arange(len(f)), y])

    return draw


def _censored(rng: Generator, f: np.ndarray, noise: float, _: np.ndarray) -> Values:
    normal, gap = stats.norm(f, noise), (f - FLOOR) / noise
    y, mean = rng.normal(f, noise).clip(min=FLOOR), FLOOR + noise * (gap * ndtr(gap) + stats.norm.pdf(gap))
    return y, mean, np.where(y == FLOOR, normal.logcdf(y), normal.logpdf(y))


def _poisson(f: np.ndarray, *_: Any) -> Any:
    return stats.poisson(np.exp(f.clip(max=12)))


ODDS = 0.0, lambda f: 2 / f.std()
LOGS = 2.0, lambda f: 4 / np.ptp(np.quantile(f, [0.001, 0.999]))
KINDS = {
    "Gaussian": Kind(likelihoods.Gaussian(), _from(lambda f, s, z: stats.norm(f, s))),
    "Gaussian(noise=)": Kind(
        likelihoods.Gaussian(noise=pt.Biases()), _from(lambda f, s, z: stats.norm(f, s * np.exp(z / 2)))
    ),
    "StudentT": Kind(likelihoods.StudentT(), _from(lambda f, s, z: stats.t(3, f, s))),
    "LogNormal": Kind(
        likelihoods.LogNormal(), _from(lambda f, s, z: stats.lognorm(s / 2, 0, np.exp(f))), *LOGS
    ),
    "Censored": Kind(likelihoods.Censored(lower=FLOOR), _censored, 0.0),
    "Hurdle": Kind(likelihoods.Hurdle(), _from(lambda f, s, z: stats.norm(f, s), gated=True), 10.0),
    "Ordinal": Kind(likelihoods.Ordinal([0, 1, 2, 3]), _levels(ndtr, -2, 0, 2), *ODDS),
    "Probit": Kind(likelihoods.Probit(), _levels(ndtr, 0), *ODDS),
    "Logistic": Kind(likelihoods.Logistic(), _levels(expit, 0), *ODDS),
    "Binomial": Kind(likelihoods.Binomial(), _from(lambda f, s, z: stats.binom(TRIALS, expit(f))), *ODDS),
    "Poisson": Kind(likelihoods.Poisson(), _from(_poisson), *LOGS),
    "NegativeBinomial": Kind(
        likelihoods.NegativeBinomial(), _from(lambda f, s, z: stats.nbinom(5, 5 / (5 + np.exp(f)))), *LOGS
    ),
    "ZeroInflated": Kind(likelihoods.ZeroInflated(), _from(_poisson, gated=True), *LOGS),
}
FACTORS: dict[str, Callable[[Generator, tuple[int, int]], np.ndarray]] = {
    "centred": Generator.standard_normal,
    "shifted": lambda rng, size: rng.normal(1, 1, size),
    "skewed": Generator.standard_exponential,
}


class Truth(NamedTuple):
    """The predictor is `offset` + the `biases` + the CP of `factors`."""

    factors: list[np.ndarray]
    biases: list[np.ndarray]
    offset: float


@dataclass(frozen=True)
class Planted:
    """Called with a seed, it draws a table around a CP tensor of std 1, or around another `signal`.

    The test rows have each value's expectation in "truth", and its true log density in "log density".
    """

    shape: Sequence[int]
    entries: int
    rank: int = 2
    values: str = "Gaussian"  # a key of KINDS
    noise: float = 0.3
    factors: str = "centred"  # a key of FACTORS
    effects: float = 0.0  # the std of the biases, which some of the modes have
    level: float | None = None  # the predictor's median, where the kind of value does not set it
    spread: float | None = None  # the predictor's std. It and `level` then overrule the kind of value
    skew: float = 0.0  # the k-th label of a mode is drawn in proportion to k to the power of minus this
    replicates: int | None = None  # rows in each of `entries` distinct cells, none of which is a test cell
    times: int | None = None  # so many, from 0 to 1
    signal: Callable[[list[np.ndarray], Any], np.ndarray] | None = None  # of the factors' rows, and the times
    held_out: int = 2000

    def __call__(self, seed: int | Generator = 0) -> Table:
        rng, kind, modes = np.random.default_rng(seed), KINDS[self.values], range(len(self.shape))
        cells = self._cells(rng)
        times = rng.integers(self.times, size=cells.shape[1]) / self.times if self.times else None
        f, truth = self._predictor(rng, kind, cells, times)
        z = rng.spawn(1)[0].standard_normal(self.shape[0])[cells[0]]
        y, mean, log_density = kind.draw(rng, f, self.noise, z)

        names = [f"mode{k}" for k in modes]
        time, exposure = "time" if self.times else None, "trials" if self.values == "Binomial" else None
        rows = pd.DataFrame(dict(zip(names, cells, strict=True)))
        rows = rows.assign(
            **{name: own for name, own in ((time, times), (exposure, TRIALS)) if name}, value=y * 1.0
        )
        if time or exposure:
            train = pt.Observations.from_frame(rows[self.held_out :], names, "value", time, exposure=exposure)
        else:
            train = pt.Observations.from_coo(cells.T[self.held_out :], y[self.held_out :] * 1.0, self.shape)
        known = {"truth": mean[: self.held_out], "log density": log_density[: self.held_out]}
        return Table(train, rows[: self.held_out].assign(**known), truth=truth)

    def _cells(self, rng: Generator) -> np.ndarray:
        """(modes, rows), with the test rows first."""
        count = self.held_out + self.entries if self.replicates is None else max(300_000, 30 * self.entries)
        shares = [np.arange(1, size + 1) ** -float(self.skew) for size in self.shape]
        cells = np.stack([rng.choice(len(own), count, p=own / own.sum()) for own in shares])
        if self.replicates is None:
            return cells
        distinct = pd.DataFrame(cells.T).drop_duplicates().to_numpy()
        distinct = rng.permutation(distinct[: self.entries + min(self.entries, self.held_out)])
        test = np.resize(distinct[self.entries :], (self.held_out, len(self.shape)))
        return np.concatenate([test, rng.permutation(distinct[: self.entries].repeat(self.replicates, 0))]).T

    def _predictor(
        self, rng: Generator, kind: Kind, cells: np.ndarray, times: Any
    ) -> tuple[np.ndarray, Truth]:
        def rows_of(tables: list[np.ndarray]) -> list[np.ndarray]:
            return [table[labels] for table, labels in zip(tables, cells, strict=True)]

        factors = [FACTORS[self.factors](rng, (size, self.rank)) for size in self.shape]
        if self.signal:
            f = self.signal(rows_of(factors), times)
        else:
            factors[0] /= math.prod(rows_of(factors)).sum(1).std()
            f = math.prod(rows_of(factors)).sum(1)
        biases, order = [np.zeros(size) for size in self.shape], len(self.shape)
        for k in rng.permutation(order)[: rng.integers(1, order + 1)]:
            biases[k] = rng.normal(0, min(self.effects, 1) if kind.stretch else self.effects, self.shape[k])
        f += sum(rows_of(biases))
        scale = self.spread / f.std() if self.spread else kind.stretch(f) if kind.stretch else 1.0
        level = self.level if self.spread or kind.level is None else kind.level
        offset = 0.0 if level is None else level - scale * np.median(f)
        return offset + scale * f, Truth(
            [scale * factors[0], *factors[1:]], [scale * b for b in biases], offset
        )


def varied(rng: Generator, most: int = 10_000) -> tuple[Planted, int, int]:
    """An ordinary table's recipe, of at `most` so many entries; a rank to fit; and a number of batches."""

    def between(low: float, high: float, size: int | None = None) -> Any:
        return np.exp(rng.uniform(math.log(low), math.log(high), size))

    order, rank = int(rng.choice([2, 3, 3, 4])), int(rng.integers(1, 6))
    shape = between(*{2: (20, 200), 3: (8, 100), 4: (6, 40)}[order], order).astype(int)
    values = rng.choice(["Gaussian", "StudentT", "Probit", "Poisson"], p=[0.7, 0.1, 0.1, 0.1]).item()
    fitted = max(rank + int(rng.choice([0, 0, 0, 2, 4, -1])), 1)
    recipe = {
        "factors": rng.choice(["centred", "centred", "shifted", "skewed"]).item(),
        "skew": rng.choice([0.0, 0.0, 0.8]).item(),
        "replicates": int(rng.choice([1, 1, 1, 2, 5])),
        "noise": round(float(between(0.05, 1.0)), 2),
        "effects": rng.choice([0.0, 0.5, 2.0, 30.0]).item(),
    }
    batches = int(rng.choice([1, 1, 1, 1, 2, 10]))
    cells = min(between(1.5, 30) * rank * shape.sum(), most / recipe["replicates"], shape.prod() / 2)
    return Planted(shape.tolist(), max(int(cells), 100), rank, values, level=10.0, **recipe), fitted, batches


def seasonal(rng: Generator) -> tuple[np.ndarray, int, bool]:
    """A few series, (series, times), that may have a trend or a drift; their period; whether units differ."""
    count, period, seasons = (int(rng.choice(own)) for own in ([2, 5, 12], [7, 12, 24], [4, 8, 20]))
    trend, drift, mixed = (bool(own) for own in rng.random(3) < 0.5)
    t = np.arange(period * (seasons + 1))
    f = sum(
        rng.normal(size=(count, 1)) / k * np.sin(k * math.tau * t / period + rng.uniform(0, 7, (count, 1)))
        for k in (1, 2)
    )
    f += trend * rng.normal(0, 3, (count, 1)) * t / len(t) + drift * rng.normal(0, 0.1, f.shape).cumsum(1)
    units = np.exp(mixed * rng.normal(0, 3, (count, 1)))
    return units * (rng.normal(f, rng.choice([0.1, 0.3, 1.0])) + rng.normal(0, 10, (count, 1))), period, mixed


def betas(columns: int, seed: int) -> Table:
    """22,000 draws from a mixture of three products of Beta distributions, for a density."""
    rng = np.random.default_rng(seed)
    shapes = rng.uniform(2, 8, (2, 3, columns))[:, rng.choice(3, 22_000, p=[0.5, 0.3, 0.2])]
    rows = pd.DataFrame(rng.beta(*shapes))
    return Table(rows[2000:], rows[:2000])

"""Planted tensors, and parts as a user would write them."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro.distributions as dist
import scipy.stats
from pyro.infer import Trace_ELBO, TraceMeanField_ELBO

import pyrotensor as pt

MODES = ["user", "item", "day"]
NOISE = 0.2


def planted(shape=(14, 12, 6), rank=2, entries=1200, noise=NOISE, bias=0.5, signal=1.0, seed=0):
    """A CP tensor plus biases: the noise-free `f`, a noisy `y`, and a yes/no `hit` with P = Phi(2 f)."""
    rng = np.random.default_rng(seed)
    index = [rng.integers(size, size=entries) for size in shape]
    f = np.prod([rng.normal(size=(n, rank))[i] for n, i in zip(shape, index, strict=True)], axis=0).sum(1)
    f = signal * f / f.std() + bias * sum(rng.normal(size=n)[i] for n, i in zip(shape, index, strict=True))
    labels = {mode: [f"{mode}{k}" for k in i] for mode, i in zip([*MODES, "place"], index, strict=False)}
    y, hit = f + noise * rng.normal(size=entries), 2 * f + rng.normal(size=entries) > 0
    return pd.DataFrame(labels | {"f": f, "y": y, "hit": hit.astype(int)})


def bent(entries=2500, size=12, noise=0.1, seed=0):
    """A tensor of one number a label, which no CP of rank 1 is close to: f = cos(u + v + w)."""
    rng = np.random.default_rng(seed)
    index = rng.integers(size, size=(3, entries))
    f = np.cos(sum(np.linspace(-1, 1.6, size)[rng.permutation(size)][i] for i in index))
    y, hit = f + noise * rng.normal(size=entries), 4 * f + rng.normal(size=entries) > 0
    return pd.DataFrame(dict(zip(MODES, index, strict=True)) | {"f": f, "y": y, "hit": hit.astype(int)})


def simulated(entries=2000, noise=0.1, size=50, cycles=1, seed=0):
    """The BCTT paper's simulation: two clusters of rows a mode, and sines and cosines in a 2 x 2 core."""
    rng = np.random.default_rng(seed)
    side = np.where(np.arange(size) < size // 2, 1, -1)[:, None]
    u, v = (side * centre + 0.1**0.5 * rng.normal(size=(size, 2)) for centre in ([-1, 1], [1, 1]))
    i, j, t = rng.integers(size, size=entries), rng.integers(size, size=entries), rng.random(entries)
    sin, cos = np.sin(2 * np.pi * cycles * t), np.cos(2 * np.pi * cycles * t)
    f = np.einsum("na,abn,nb->n", u[i], np.array([[sin, cos], [sin * cos, sin**2 * cos]]), v[j])
    return pd.DataFrame({"user": i, "item": j, "t": t, "f": f, "y": f + noise * rng.normal(size=entries)})


def quick_fit(model, data, method=None, **options):
    """A fit that is cut short on purpose."""
    with warnings.catch_warnings(action="ignore", category=pt.FitWarning):
        return pt.fit(model, data, method or pt.infer.CMM(sweeps=8), **options)


def losses_of_pyros_elbos(m, data, particles):
    elbos = [
        Trace_ELBO(num_particles=particles),
        Trace_ELBO(num_particles=particles, vectorize_particles=True, max_plate_nesting=1),
        TraceMeanField_ELBO(num_particles=particles),
    ]
    return [elbo.loss(m.model, m.guide, data) for elbo in elbos]


def rmse(a, b):
    return float(np.sqrt(np.mean((np.asarray(a) - np.asarray(b)) ** 2)))


def matern_kernel(left, right, nu, lengthscale, std):
    x = (2 * nu) ** 0.5 * (left[:, None] - right).abs() / lengthscale
    return std**2 * (-x).exp() * {0.5: 1, 1.5: 1 + x, 2.5: 1 + x + x**2 / 3}[nu]


SHORT = {"cmm": pt.infer.CMM(sweeps=30), "ep": pt.infer.EP(sweeps=20), "svi": pt.infer.SVI(steps=250)}


@dataclass(frozen=True)
class Train(pt.Decomposition):
    def predictor(self, data):
        (a, b, c), r = data.modes, self.rank
        u = self.sample_factor(data, a, (r,))
        g = self.sample_factor(data, b, (r, r))
        v = self.sample_factor(data, c, (r,))
        return pt.contract("nr,nrs,ns->n", (u, data.index[a]), (g, data.index[b]), (v, data.index[c]))


class Logistic(pt.likelihoods.Likelihood):
    def distribution(self, predictor):
        return dist.Bernoulli(logits=predictor)


BETAS = [(2, 8), (8, 2), (6, 6)]


def beta_mixture(rows, columns, seed=0):
    """Draws from a mixture of three products of Betas, and its density at each."""
    rng, weights = np.random.default_rng(seed), [0.5, 0.3, 0.2]
    shapes = np.array([[BETAS[(r + k) % 3] for k in range(columns)] for r in range(3)])
    own = shapes[rng.choice(3, rows, p=weights)]
    x = rng.beta(own[..., 0], own[..., 1])
    density = scipy.stats.beta.pdf(x[:, None], shapes[..., 0], shapes[..., 1]).prod(2) @ weights
    return pd.DataFrame(x).add_prefix("x"), density

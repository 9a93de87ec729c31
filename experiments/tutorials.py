"""Which handlers take the kinds of model that Pyro's tutorials and examples teach. The data are made up."""

from collections.abc import Callable
from functools import partial

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule, PyroSample
from report import Row, as_measured

import pyrotensor as pt

_GENERATOR = torch.Generator().manual_seed(0)
X, NOISE = torch.randn(60, 3, generator=_GENERATOR), torch.randn(60, generator=_GENERATOR)
Y = 1 + X @ torch.tensor([1.0, -0.5, 0.0]) + 0.5 * NOISE
AT_BATS, HITS = torch.full((18,), 45.0), torch.arange(18.0) // 2 + 8
STANDARD = dist.Normal(0.0, 1.0)


def scale() -> None:
    pyro.sample(
        "reading", dist.Normal(pyro.sample("weight", dist.Normal(8.0, 1.0)), 0.5), obs=torch.tensor(9.0)
    )


def coin() -> None:
    fairness = pyro.sample("fairness", dist.Beta(10.0, 10.0))
    for k, flip in enumerate((Y[:10] > 0).float()):
        pyro.sample(f"flip {k}", dist.Bernoulli(fairness), obs=flip)


def interaction() -> None:
    a, b, c, both = (pyro.sample(name, dist.Normal(0.0, 10.0)) for name in ("a", "b", "c", "both"))
    mean = a + b * X[:, 0] + c * X[:, 1] + both * X[:, 0] * X[:, 1]
    sigma = pyro.sample("sigma", dist.Uniform(0.0, 10.0))
    with pyro.plate("data", len(Y)):
        pyro.sample("y", dist.Normal(mean, sigma), obs=Y)


def module() -> None:
    layer = PyroModule[torch.nn.Linear](3, 1)
    layer.weight = PyroSample(STANDARD.expand([1, 3]).to_event(2))
    layer.bias = PyroSample(dist.Normal(0.0, 10.0).expand([1]).to_event(1))
    mean, sigma = layer(X).squeeze(-1), pyro.sample("sigma", dist.Uniform(0.0, 10.0))
    with pyro.plate("data", len(Y)):
        pyro.sample("y", dist.Normal(mean, sigma), obs=Y)


def batting(pooling: str) -> None:
    if pooling == "logits":
        loc, spread = pyro.sample("loc", dist.Normal(-1.0, 1.0)), pyro.sample("spread", dist.HalfCauchy(1.0))
    elif pooling == "full":
        chance = pyro.sample("chance", dist.Uniform(0.0, 1.0))
    with pyro.plate("players", len(HITS)):
        if pooling == "logits":
            hits = dist.Binomial(AT_BATS, logits=pyro.sample("skill", dist.Normal(loc, spread)))
        else:
            hits = dist.Binomial(
                AT_BATS, chance if pooling == "full" else pyro.sample("own", dist.Beta(1.0, 1.0))
            )
        pyro.sample("hits", hits, obs=HITS)


def correlations() -> None:
    std = pyro.sample("std", dist.HalfCauchy(torch.ones(3)).to_event(1))
    root = std.diag_embed() @ pyro.sample("root", dist.LKJCholesky(3, torch.tensor(1.0)))
    with pyro.plate("data", len(X)):
        pyro.sample("x", dist.MultivariateNormal(torch.zeros(3), scale_tril=root), obs=X)


def process() -> None:
    length, size, noise = (
        pyro.sample(name, dist.LogNormal(0.0, 1.0)) for name in ("length", "size", "noise")
    )
    covariance = size * (-((X[:, :1] - X[:, 0]) / length).square() / 2).exp() + noise * torch.eye(len(X))
    pyro.sample("y", dist.MultivariateNormal(torch.zeros(len(X)), covariance), obs=Y)


def drifting() -> None:
    step, noise = (pyro.sample(name, dist.LogNormal(-1.0, 2.0)) for name in ("step", "noise"))
    w = pyro.sample("w", STANDARD.expand([3]).to_event(1))
    with pyro.plate("time", len(Y)):
        level = pyro.sample("drift", dist.Normal(0.0, step)).cumsum(-1)
        pyro.sample("y", dist.Normal(level + (w * X).sum(-1), noise), obs=Y)


def tracking() -> None:
    position = torch.zeros(())
    for t, seen in enumerate(Y[:20]):
        position = pyro.sample(f"position {t}", dist.Normal(position, 1.0))
        pyro.sample(f"seen {t}", dist.Normal(position, 0.5), obs=seen)


def horseshoe() -> None:
    overall, own = (
        pyro.sample("overall", dist.HalfCauchy(1.0)),
        pyro.sample("own", dist.HalfCauchy(torch.ones(3)).to_event(1)),
    )
    w = pyro.sample("w", dist.Normal(0.0, overall * own).to_event(1))
    pyro.sample("y", dist.Normal(X @ w, 0.5).to_event(1), obs=Y - 1)


def mixture() -> None:
    shares = pyro.sample("shares", dist.Dirichlet(torch.ones(2)))
    centres = pyro.sample("centres", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
    with pyro.plate("data", len(Y)):
        pyro.sample("y", dist.Normal(centres[pyro.sample("class", dist.Categorical(shares))], 1.0), obs=Y)


def hidden_markov() -> None:
    moves, state = pyro.sample("moves", dist.Dirichlet(torch.ones(2, 2)).to_event(1)), torch.tensor(0)
    for t in pyro.markov(range(10)):
        state = pyro.sample(f"state {t}", dist.Categorical(moves[state]))
        pyro.sample(f"y {t}", dist.Normal(state.float(), 1.0), obs=Y[t])


def autoencoder() -> None:
    with pyro.plate("data", len(X)):
        hidden = (pyro.sample("code", STANDARD.expand([2]).to_event(1)) @ X[:2]).tanh()
        pyro.sample("x", dist.Normal(hidden @ X[2:5], 1.0).to_event(1), obs=X)


def subsampled() -> None:
    mean = pyro.sample("mean", STANDARD)
    with pyro.plate("data", len(Y), subsample_size=10) as rows:
        pyro.sample("y", dist.Normal(mean, 1.0), obs=Y[rows])


MODELS: dict[str, Callable[[], None]] = {
    "A weight on a noisy scale": scale,
    "A coin, with a site for each flip": coin,
    "Regression with an interaction": interaction,
    "Regression as a `PyroModule`": module,
    "Batting averages, fully pooled": partial(batting, "full"),
    "Batting averages, partly pooled by their logits": partial(batting, "logits"),
    "Batting averages, with a Beta for each player": partial(batting, "none"),
    "Correlations under an LKJ prior": correlations,
    "A Gaussian process's kernel": process,
    "Forecasting with a level that drifts": drifting,
    "Tracking, with a site for each step": tracking,
    "A horseshoe on three weights": horseshoe,
    "A Gaussian mixture with a class for each entry": mixture,
    "A hidden Markov model": hidden_markov,
    "A variational autoencoder": autoencoder,
    "Any model whose plate takes a subsample": subsampled,
}


def able(model: Callable[[], None], seed: int) -> dict[str, str]:
    """The handlers that give finite beliefs after three sweeps or one batch, or the reason for refusing."""
    found, reason = [], ""
    for method in ("cmm", "ep", "adf", "gibbs"):
        beliefs = pt.Beliefs(seed)
        try:
            for _ in range(1 if method == "adf" else 3):
                getattr(pt.poutine, method)(model, beliefs)()
        except pt.UnsupportedError as error:
            reason = str(error).split(": ", 1)[1].split(". ")[0]
            continue
        found += [method] * all(own.mean.isfinite().all() for own in beliefs.values())
    return {"runs under": "all four" if len(found) == 4 else ", ".join(found) or f"none: {reason}"}


STUDIES = {
    "tutorials": [Row({"model": name}, partial(able, model), as_measured) for name, model in MODELS.items()]
}

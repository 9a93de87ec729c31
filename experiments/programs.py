"""Textbook models, as a Pyro user writes them, each with data.

A case returns a model and its arguments. A stream may split the arguments along their first axis.
"""

from collections.abc import Callable
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

import pyrotensor as pt

Case = tuple[Callable[..., Any], tuple[Tensor, ...]]
STANDARD = dist.Normal(0.0, 1.0)


def line(rows: int = 50) -> Case:
    def model(x: Tensor, y: Tensor) -> None:
        a = pyro.sample("a", dist.Normal(0.0, 10.0))
        b = pyro.sample("b", dist.Normal(0.0, 10.0))
        sigma = pyro.sample("sigma", dist.Uniform(0.0, 10.0))
        with pyro.plate("data", len(y)):
            pyro.sample("y", dist.Normal(a + b * x, sigma), obs=y)

    x = 5 + torch.randn(rows)
    return model, (x, 1 + 2 * x + torch.randn(rows))


def regression(likelihood: Callable[[Tensor], Any], rows: int = 200, columns: int = 5) -> Case:
    def model(x: Tensor, y: Tensor) -> None:
        w = pyro.sample("w", dist.Normal(0.0, 2.5).expand([columns]).to_event(1))
        b = pyro.sample("b", dist.Normal(0.0, 10.0))
        with pyro.plate("data", len(y)):
            pyro.sample("y", likelihood(x @ w + b), obs=y)

    x = torch.randn(rows, columns) + 0.7 * torch.randn(rows, 1) + 1
    w = torch.randn(columns) / columns**0.5
    return model, (x, likelihood((x - 1) @ w + 0.3).sample())


def logistic(f: Tensor) -> Any:
    return dist.Bernoulli(logits=f)


def probit(f: Tensor) -> Any:
    return dist.Bernoulli(STANDARD.cdf(f))


def poisson(f: Tensor) -> Any:
    return dist.Poisson(f.exp())


def varying(likelihood: Callable[[Tensor], Any] | None, groups: int = 20, rows: int = 300) -> Case:
    """An intercept and a slope for each group. With no `likelihood`, the noise is Gaussian and learned."""

    def model(group: Tensor, x: Tensor, y: Tensor) -> None:
        mu_a, mu_b = (pyro.sample(name, dist.Normal(0.0, 5.0)) for name in ("mu_a", "mu_b"))
        sd_a, sd_b = (pyro.sample(name, dist.HalfNormal(1.0)) for name in ("sd_a", "sd_b"))
        sigma = None if likelihood else pyro.sample("sigma", dist.HalfCauchy(2.0))
        with pyro.plate("groups", groups):
            a = pyro.sample("a", dist.Normal(mu_a, sd_a))
            b = mu_b + sd_b * pyro.sample("z", STANDARD)
        f = a[group] + b[group] * x
        with pyro.plate("data", len(y)):
            pyro.sample("y", likelihood(f) if likelihood else dist.Normal(f, sigma), obs=y)

    group, x = torch.randint(groups, (rows,)), torch.randn(rows) + 0.5
    f = (0.5 + torch.randn(groups))[group] + (0.4 * torch.randn(groups) - 0.5)[group] * x
    return model, (group, x, likelihood(f).sample() if likelihood else f + 0.7 * torch.randn(rows))


def trueskill(players: int = 30, games: int = 300) -> Case:
    def model(winner: Tensor, loser: Tensor) -> None:
        s = pyro.sample("s", dist.Normal(25.0, 25 / 3).expand([players]).to_event(1))
        with pyro.plate("games", len(winner)):
            pyro.sample(
                "won", probit((s[winner] - s[loser]) / (2**0.5 * 25 / 6)), obs=torch.ones(len(winner))
            )

    i, s = torch.randint(players, (games,)), torch.randn(players) * 25 / 3
    j = (i + torch.randint(1, players, (games,))) % players
    won = probit((s[i] - s[j]) / (2**0.5 * 25 / 6)).sample().bool()
    return model, (i.where(won, j), j.where(won, i))


def clutter(rows: int = 200) -> Case:
    def model(y: Tensor) -> None:
        theta = pyro.sample("theta", dist.Normal(0.0, 10.0))
        with pyro.plate("data", len(y)):
            means = torch.stack([theta.expand(len(y)), torch.zeros(len(y))], -1)
            parts = dist.Normal(means, torch.tensor([1.0, 10**0.5]))
            pyro.sample("y", dist.MixtureSameFamily(dist.Categorical(torch.ones(2)), parts), obs=y)

    return model, (torch.where(torch.rand(rows) < 0.5, 2 + torch.randn(rows), 10**0.5 * torch.randn(rows)),)


def schools(is_centred: bool) -> Case:
    """Rubin's eight schools (1981)."""

    def model(school: Tensor, std: Tensor, y: Tensor) -> None:
        mu, tau = pyro.sample("mu", dist.Normal(0.0, 5.0)), pyro.sample("tau", dist.HalfCauchy(5.0))
        with pyro.plate("schools", 8):
            theta = (
                pyro.sample("theta", dist.Normal(mu, tau))
                if is_centred
                else mu + tau * pyro.sample("eta", STANDARD)
            )
        with pyro.plate("data", len(y)):
            pyro.sample("y", dist.Normal(theta[school], std), obs=y)

    std, y = torch.tensor([[15.0, 10, 16, 11, 9, 11, 10, 18], [28, 8, -3, 7, -1, 1, 18, 12]])
    return model, (torch.arange(8), std, y)


def tables(rows: int, columns: int, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    u = pyro.sample("u", STANDARD.expand([rows, rank]).to_event(2))
    v = pyro.sample("v", STANDARD.expand([columns, rank]).to_event(2))
    return u, v, pyro.sample("tau", dist.Gamma(1.0, 1.0)).rsqrt()


def factorisation(
    is_plain: bool, rows: int = 60, columns: int = 40, rank: int = 3, entries: int = 1500
) -> Case:
    def model(i: Tensor, j: Tensor, y: Tensor) -> None:
        u, v, std = tables(rows, columns, rank)
        f = (u[i] * v[j]).sum(-1) if is_plain else pt.contract("nr,nr->n", (u, i), (v, j))
        with pyro.plate("data", len(y)):
            pyro.sample("y", dist.Normal(f, std), obs=y)

    i, j = torch.randint(rows, (entries,)), torch.randint(columns, (entries,))
    f = (torch.randn(rows, rank)[i] * torch.randn(columns, rank)[j]).sum(1)
    return model, (i, j, f + 0.5 * torch.randn(entries))


def pca(is_plain: bool, rows: int = 100, columns: int = 12, rank: int = 3) -> Case:
    i, j = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).T.contiguous()

    def model(x: Tensor) -> None:
        z, w, std = tables(rows, columns, rank)
        if is_plain:
            with pyro.plate("rows", rows, dim=-2), pyro.plate("columns", columns, dim=-1):
                pyro.sample("x", dist.Normal(z @ w.T, std), obs=x)
        else:
            with pyro.plate("cells", x.numel()):
                pyro.sample("x", dist.Normal(pt.contract("nr,nr->n", (z, i), (w, j)), std), obs=x.flatten())

    return model, (torch.randn(rows, rank) @ torch.randn(rank, columns) + 0.5 * torch.randn(rows, columns),)

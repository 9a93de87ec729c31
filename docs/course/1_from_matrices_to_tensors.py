# %% [markdown]
# # 1. From matrices to tensors
#
# A table of (user, item, day, value) is a tensor in which most cells are missing. This lesson fills it in
# with three models, each written in plain Pyro.
#
# Give user $i$ a row $u_i$ of $R$ numbers, item $j$ a row $v_j$, and day $k$ a row $w_k$.
#
# | model | the predictor $f_{ijk}$ |
# |---|---|
# | matrix factorisation | $\sum_r u_{ir} v_{jr}$, which ignores the day |
# | CP | $\sum_r u_{ir} v_{jr} w_{kr}$ |
# | Tucker | $\sum_{abc} G_{abc}\, u_{ia} v_{jb} w_{kc}$, where the core $G$ lets any three columns meet |
#
# Each becomes Bayesian with a prior on every row, and noise on every value:
#
# $$u_i \sim N(0, I), \qquad y_{ijk} \sim N(f_{ijk}, \sigma^2).$$

# %%
import pyro
import pyro.distributions as dist
import torch
from matplotlib import pyplot

import pyrotensor as pt

pyro.set_rng_seed(0)
SIZES, RANK, NOISE = (20, 15, 10), 2, 0.3
truth = [torch.randn(size, RANK) + 0.5 for size in SIZES]
i, j, k = cells = torch.stack([torch.randint(size, (1200,)) for size in SIZES])
y = (truth[0][i] * truth[1][j] * truth[2][k]).sum(1) + NOISE * torch.randn(1200)
train, test = slice(900), slice(900, None)

# %% [markdown]
# ## The models
#
# A model is a function that samples its latents, and then observes the data. With `y=None` it predicts.


# %%
def prior(name, *shape):
    return pyro.sample(name, dist.Normal(0.0, 1.0).expand(shape).to_event(len(shape)))


def observe(f, y):
    with pyro.plate("data", len(f)):
        pyro.sample("y", dist.Normal(f, NOISE), obs=y)
    return f


def matrix(i, j, k, y=None):
    u, v = prior("u", SIZES[0], RANK), prior("v", SIZES[1], RANK)
    return observe((u[i] * v[j]).sum(1), y)


def cp(i, j, k, y=None):
    u, v, w = (prior(name, size, RANK) for name, size in zip("uvw", SIZES, strict=True))
    return observe((u[i] * v[j] * w[k]).sum(1), y)


def tucker(i, j, k, y=None):
    u, v, w = (prior(name, size, RANK) for name, size in zip("uvw", SIZES, strict=True))
    return observe(torch.einsum("abc,na,nb,nc->n", prior("core", RANK, RANK, RANK), u[i], v[j], w[k]), y)


# %% [markdown]
# ## The guides
#
# The posterior has no closed form, so a guide $q$ stands in for it: here, a Gaussian for each number.
# Stochastic variational inference (SVI) climbs the ELBO,
#
# $$\mathbb{E}_q[\log p(y, u, v, w) - \log q(u, v, w)] = \log p(y) - \mathrm{KL}(q \,\|\, \text{posterior}).$$
#
# Where all rows are 0, a product has no slope in any of them. So the means start away from that saddle.


# %%
def gaussian(name, *shape):
    mean = pyro.param(f"{name}.mean", lambda: torch.rand(shape))
    std = pyro.param(f"{name}.std", lambda: torch.full(shape, 0.05), constraint=dist.constraints.positive)
    pyro.sample(name, dist.Normal(mean, std).to_event(len(shape)))


def matrix_guide(*data):
    gaussian("u", SIZES[0], RANK)
    gaussian("v", SIZES[1], RANK)


def cp_guide(*data):
    matrix_guide()
    gaussian("w", SIZES[2], RANK)


def tucker_guide(*data):
    cp_guide()
    gaussian("core", RANK, RANK, RANK)


# %%
figure, panels = pyplot.subplots(1, 3, figsize=(10, 3.3), sharex=True, sharey=True, layout="constrained")
errors = {}
for axes, model, guide in zip(
    panels, (matrix, cp, tucker), (matrix_guide, cp_guide, tucker_guide), strict=True
):
    pyro.clear_param_store()
    svi = pyro.infer.SVI(
        model, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.988}), pyro.infer.Trace_ELBO()
    )
    for _ in range(200):
        svi.step(*cells[:, train], y[train])
    predict = pyro.infer.Predictive(model, guide=guide, num_samples=30, return_sites=["_RETURN"])
    draws = predict(*cells[:, test])["_RETURN"]
    errors[model.__name__] = error = (draws.mean(0) - y[test]).square().mean().sqrt()
    axes.errorbar(y[test], draws.mean(0), yerr=2 * draws.std(0), fmt=".", markersize=3)
    axes.set(title=f"{model.__name__}: RMSE {error:.2f}", xlabel="held-out value")
panels[0].set_ylabel("prediction, with two std")
pyplot.show()

# %% [markdown]
# The matrix cannot see the day. It is wrong and sure of itself, because it was told that the noise is small.
#
# ## The same, in one line
#
# `pt.CP` is such a pair. It also learns the noise, each mode's prior, and a bias for each label.

# %%
data = pt.Observations.from_coo(cells.T[train], y[train], SIZES)
posterior = pt.fit(pt.CP(RANK), data)
print(posterior.score(pt.Observations.from_coo(cells.T[test], y[test], SIZES)))
pt.plot.graphical_model(pt.CP(RANK, bias=False), data)
pyplot.show()

# %% [markdown]
# ## Exercise
#
# 1. Give the noise a prior, `dist.Gamma(1.0, 1.0)` on $1 / \sigma^2$, and give it a guide. What happens to
#    the matrix's error bars?
# 2. Start every mean at 0. Why does SVI still leave the saddle, where a method without draws would not?

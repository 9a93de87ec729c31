# %% [markdown]
# # 1. From matrices to tensors
#
# A table of (user, item, day, value) is a *tensor*, an array with three axes, in which most cells are
# missing. Each axis is a *mode*, each user, item or day is a *label*, and each observed value is an
# *entry*. In this lesson you fill in the tensor with three models, and you write each of them in plain
# Pyro.
#
# We cannot learn a separate number for each cell, because most cells have no data. So we suppose that a few
# hidden traits explain them all. User $i$ gets a row $u_i$ of $R$ numbers, item $j$ gets a row $v_j$, and
# day $k$ gets a row $w_k$. In this course, a *row* means such a vector, and the table of one mode's rows is
# a *factor*. The length $R$ is called the *rank*. A model combines three rows into a *predictor* $f_{ijk}$,
# which is the cell's expected value.
#
# | model | the predictor $f_{ijk}$ |
# |---|---|
# | matrix factorisation | $\sum_r u_{ir} v_{jr}$, which ignores the day |
# | CP | $\sum_r u_{ir} v_{jr} w_{kr}$, in which each day scales each trait up or down |
# | Tucker | $\sum_{abc} G_{abc}\, u_{ia} v_{jb} w_{kc}$, in which the *core* $G$ mixes the traits |
#
# CP stands for *canonical polyadic*, and each of the $R$ terms of its sum is a *component*. Tucker's core
# is an array of $R \times R \times R$ numbers.
#
# To make a model Bayesian, we put a prior on every row, and we say how a value scatters about its
# predictor. With $N$ for a Gaussian of a given mean and covariance, and $I$ for the identity matrix,
#
# $$u_i \sim N(0, I), \qquad y_{ijk} \sim N(f_{ijk}, \sigma^2).$$
#
# The other rows and the core have the same prior, and $\sigma$ is the size of the *noise*. We begin by
# making data from a CP model of rank 2, so that we know the right answer. We fit 900 entries, and *hold
# out* 300 to test the fit.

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
# In Pyro, a model is a function. Each call of `pyro.sample` names a random variable, and is called a
# *sample site*. A site with `obs=` is observed, and the others are *latent*, which means unknown.
# `to_event` makes a whole table one variable, and the *plate* says that the values are independent once the
# rows are known. If we pass `y=None`, the same function predicts. `torch.einsum` writes Tucker's sum: it
# multiplies its arrays, and sums over every letter that is not after the arrow.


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
# We want the posterior $p(z \mid y)$, where $z$ stands for all the rows. We cannot compute it exactly, so
# we look for a simple distribution $q(z)$ that is close to it. Pyro calls $q$ the *guide*. Ours is an
# independent Gaussian for each number.
#
# The *Kullback-Leibler divergence*, KL, measures how far $q$ is from the posterior. It is 0 if they are
# equal, and positive otherwise. Below, $\mathbb{E}_q$ is the average over $z$ drawn from $q$. The first
# step is the definition, and the second uses Bayes's rule, $p(z \mid y) = p(y, z) / p(y)$:
#
# $$\mathrm{KL}(q \,\|\, \text{posterior}) = \mathbb{E}_q[\log q(z) - \log p(z \mid y)] = \log p(y) -
# \mathbb{E}_q[\log p(y, z) - \log q(z)].$$
#
# The term $\log p(y)$, which is called the log *evidence*, does not depend on $q$. So we make the
# divergence small by making the expectation after it large. Since the divergence is never negative, that
# expectation is at most $\log p(y)$, and it is called the *evidence lower bound*, or ELBO. It needs only
# the model and the guide, so we can estimate it from a draw of $z$. *Stochastic variational inference*
# (SVI) raises it by small steps. Each step draws a $z$, and moves the guide's means and standard deviations
# along the gradient of the estimate.
#
# If all the rows are 0, then changing any one of them changes no product, and the gradient vanishes. So we
# start the means at random positive values.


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
# Each title gives the *root mean squared error* (RMSE) on the held-out entries. CP and Tucker come close to
# the noise of 0.3, which no model can remove. The matrix cannot see the day, so its errors are large. Its
# error bars are small all the same, because we told it that the noise is small.
#
# ## The same, in one line
#
# `pt.CP` is such a pair of a model and a guide. It also learns the noise, the prior of each mode, and a
# *bias* for each label, which is a number that is added to all that label's cells. The picture shows which
# of its sample sites depends on which.
#
# `from_coo` builds a tensor from each entry's indices and value. Besides `rmse`, `score` gives the mean
# absolute error `mae`, and two checks of the error bars. `nll` is the mean *negative log likelihood* of the
# held-out values, and lower is better. `coverage` is the share of them inside their 90% intervals.

# %%
data = pt.Observations.from_coo(cells.T[train], y[train], SIZES)
posterior = pt.fit(pt.CP(RANK), data)
print(posterior.score(pt.Observations.from_coo(cells.T[test], y[test], SIZES)))
pt.plot.graphical_model(pt.CP(RANK, bias=False), data)
pyplot.show()

# %% [markdown]
# ## Exercises
#
# 1. Let the matrix model learn its noise. What value does it find, and why?
# 2. Suppose that every mean of CP's guide is 0. Show that the ELBO's gradient with respect to the means is 0.
#    Why can SVI still get away from that point?
#
# ## Solutions
#
# **1.** We give the *precision* $1 / \sigma^2$ a Gamma prior, which is a distribution of positive numbers,
# and let Pyro write the guide. The noise grows to about the size of the matrix's error, because all that
# the day explains now counts as noise. The predictions are no better, but the model has become honest about
# them.


# %%
def noisy_matrix(i, j, k, y):
    u, v = prior("u", SIZES[0], RANK), prior("v", SIZES[1], RANK)
    noise = pyro.sample("precision", dist.Gamma(1.0, 1.0)).rsqrt()
    with pyro.plate("data", len(y)):
        pyro.sample("y", dist.Normal((u[i] * v[j]).sum(1), noise), obs=y)


pyro.clear_param_store()
guide = pyro.infer.autoguide.AutoNormal(noisy_matrix)
svi = pyro.infer.SVI(noisy_matrix, guide, pyro.optim.Adam({"lr": 0.05}), pyro.infer.Trace_ELBO())
for _ in range(200):
    svi.step(*cells[:, train], y[train])
learned = guide.median()["precision"].rsqrt()
print(f"the learned noise is {learned:.2f}, and the matrix's error was {errors['matrix']:.2f}")

# %% [markdown]
# **2.** A draw of $u_{ir}$ is its mean plus a random error, so the gradient with respect to that mean is
# the expectation of $\partial \log p(y, z) / \partial u_{ir}$. The prior adds $-u_{ir}$ to that derivative,
# and each of user $i$'s entries adds $(y - f)\, v_{jr} w_{kr} / \sigma^2$. Write out $f$, and every term
# holds some number just once: $v_{jr}$ in the term with $y$, and a number of $u_i$ in the others. That
# number has the mean 0 and is independent of the rest, so the expectation is 0. SVI uses a single draw in
# place of the expectation. The randomness of that draw nudges the means, and once they are away from 0 the
# gradient carries them on. A method that computes the expectation exactly would stay there for ever.

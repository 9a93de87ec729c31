# %% [markdown]
# # 8. Your own prior, likelihood and decomposition
#
# The package's own parts are built on three base classes, and yours can be too. None of them mentions an
# inference method, because each method reads what it needs from the Pyro program.
#
# ## A decomposition
#
# A *tensor train* gives the first and the last mode a vector for each label, and each mode in between a
# matrix:
#
# $$f_{ijk} = u_i^\top G_j\, v_k.$$
#
# If we hold any two of these fixed, $f$ is linear in the third. That is all that lesson 2 asked of CP, so
# the same updates apply. We write the formula with `pt.contract`, which is `torch.einsum` with `n` running
# over the entries.

# %%
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from matplotlib import pyplot

import pyrotensor as pt


@dataclass(frozen=True)
class Train(pt.Decomposition):
    def predictor(self, data):
        (first, middle, last), r = data.modes, self.rank
        u = self.sample_factor(data, first, (r,))
        g = self.sample_factor(data, middle, (r, r))
        v = self.sample_factor(data, last, (r,))
        return pt.contract(
            "nr,nrs,ns->n", (u, data.index[first]), (g, data.index[middle]), (v, data.index[last])
        )


# %% [markdown]
# ## A prior
#
# Suppose that a shop's label, such as "north/7", begins with its region, and that the shops of a region are
# alike. We give each region $g$ a mean row, and let its shops scatter about that with a learned precision
# $\tau$:
#
# $$\mu_g \sim N(0, I), \qquad \tau \sim \text{Gamma}(1, 0.1), \qquad u_i \sim N(\mu_{g(i)},\, I / \tau).$$
#
# Given the rows, the posterior of $\mu_g$ is again Gaussian, and that of $\tau$ is again a Gamma. Such
# priors are called *conjugate*. The handlers notice this in the code, and use the closed forms. Any other
# continuous prior works too, by numerical integration, which is slower.


# %%
@dataclass(frozen=True)
class Grouped(pt.priors.Prior):
    mode: str
    groups: tuple[str, ...]

    def sample(self, name, shape, data):
        group = [self.groups.index(label.partition("/")[0]) for label in data.labels[self.mode]]
        means = pt.priors.Gaussian().sample(f"{name}.means", (len(self.groups), *shape[1:]), data)
        precision = pt.priors.Gamma(1.0, 0.1).sample(f"{name}.precision", (), data)
        rows = means[torch.tensor(group, device=data.values.device)]
        return pyro.sample(name, dist.Normal(rows, precision.rsqrt()).to_event(len(shape)))


# %% [markdown]
# ## Every method runs them

# %%
warnings.simplefilter("ignore", pt.FitWarning)  # the fits are kept short
rng, regions = np.random.default_rng(0), ("north", "south", "west")
u = rng.normal(0.5, 1, (3, 2))[np.arange(150) % 3] + rng.normal(0, 0.1, (150, 2))
g, v = rng.normal(0.5, 1, (8, 2, 2)), rng.normal(0.5, 1, (6, 2))
i, j, k = (rng.integers(size, size=900) for size in (150, 8, 6))
f = np.einsum("nr,nrs,ns->n", u[i], g[j], v[k])
rows = pd.DataFrame(
    {"shop": [f"{regions[n % 3]}/{n}" for n in i], "item": j, "day": k, "y": rng.normal(f, 0.5)}
)
train, test = pt.Observations.from_frame(rows, ["shop", "item", "day"], "y").split(test=0.4)

models = {"plain": Train(2), "grouped": Train(2, factors={"shop": Grouped("shop", regions)})}
methods = [
    pt.infer.SVI(steps=60),
    pt.infer.CMM(sweeps=20),
    pt.infer.EP(sweeps=10),
    "adf",
    pt.infer.Gibbs(warmup=15, draws=20),
]
table = pt.compare(models, (train, test), methods)
table[2:].pivot(index="method", columns="model", values="rmse").plot.bar(ylabel="test RMSE", rot=0)
pyplot.axhline(0.5, color="grey", linestyle=":")
pyplot.show()

# %% [markdown]
# The dotted line is the noise. A shop has only three or four entries, so knowing its region helps. It does
# not help `adf`, which learns a prior only after each batch, and here all the data are in one batch.
#
# ## A likelihood
#
# A likelihood is any Pyro distribution of the predictor, and it may sample parameters of its own. Suppose
# that the values are yes/no answers, of which an unknown share $\gamma$ are random guesses. With $\sigma$
# for the logistic function,
#
# $$\gamma \sim \text{Beta}(1, 4), \qquad P(y = 1) = \gamma / 2 + (1 - \gamma)\, \sigma(4 f).$$
#
# Nothing here is conjugate. But the tilted distribution of lesson 2 needs only an integral over the single
# number $f$, so `ep` computes it numerically. `gibbs` proposes a move and then accepts or rejects it, by
# the Metropolis-Hastings rule.


# %%
class Guessing(pt.likelihoods.Likelihood):
    def distribution(self, predictor):
        rate = pyro.sample("guesses", dist.Beta(1.0, 4.0))
        return dist.Bernoulli(rate / 2 + (1 - rate) * (4 * predictor).sigmoid())


answers = np.where(rng.random(len(rows)) < 0.2, rng.random(len(rows)) < 0.5, f > 1)
answered = pt.Observations.from_frame(rows.assign(y=answers), ["shop", "item", "day"], "y")
guessing = Train(2, factors={"shop": Grouped("shop", regions)}, likelihood=Guessing())
rates = [
    float(pt.fit(guessing, answered, method).beliefs["guesses"].mean)
    for method in (pt.infer.EP(sweeps=10), pt.infer.Gibbs(warmup=50, draws=30, chains=1))
]
print("The rate was 0.2, and the fits found", np.round(rates, 2))

# %% [markdown]
# ## Exercises
#
# 1. Write a *tensor ring*, in which every label has a matrix, and
#    $f_{ijk} = \operatorname{tr}(A_i B_j C_k)$.
# 2. Let the rate of guesses depend on the labels, through a second predictor.
#
# ## Solutions
#
# **1.** The trace is a contraction in which the last index is also the first.


# %%
@dataclass(frozen=True)
class Ring(pt.Decomposition):
    def predictor(self, data):
        shape = (self.rank, self.rank)
        operands = [(self.sample_factor(data, mode, shape), data.index[mode]) for mode in data.modes]
        return pt.contract("nab,nbc,nca->n", *operands)


ring = Ring(2, factors={"shop": Grouped("shop", regions)})
print(pt.fit(ring, train, pt.infer.CMM(sweeps=20)).score(test))

# %% [markdown]
# **2.** A field that holds a decomposition becomes a second predictor, and `distribution` gets it under the
# field's name. The days do not differ in these data, so read each day's bias beside its `std`.


# %%
@dataclass(frozen=True)
class Careless(pt.likelihoods.Likelihood):
    careless: pt.Decomposition = pt.Biases()

    def distribution(self, predictor, careless):
        rate = careless.sigmoid()
        return dist.Bernoulli(rate / 2 + (1 - rate) * (4 * predictor).sigmoid())


posterior = pt.fit(Train(2, likelihood=Careless()), answered, pt.infer.EP(sweeps=5))
days = posterior["careless"].bias("day")
print(pd.DataFrame({"mean": days.mean, "std": days.std}).round(2))

# %% [markdown]
# # 8. Your own prior, likelihood and decomposition
#
# The package's own parts are subclasses of `Decomposition`, `Prior` and `Likelihood`, and yours can be too.
# None of them mentions an inference method, because each method reads what it needs from the Pyro program.
#
# ## A decomposition
#
# A *tensor train* gives the first and the last mode a vector for each label, and each mode in between a
# matrix:
#
# $$f_{ijk} = u_i^\top G_j\, v_k.$$
#
# If we hold any two of these fixed, $f$ is linear in the third. That is all that lesson 2 asked of CP, so
# the same updates apply. `sample_factor` draws a mode's factor from its prior, with the given shape for
# each label. We write the formula with `pt.contract`, which is `torch.einsum` with `n` running over the
# entries. In it, a pair `(table, index)` stands for `table[index]`.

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
# Here $g(i)$ is the region of shop $i$, and the Gamma has the shape 1 and the rate 0.1, so its mean is 10.
# Given the rows and $\tau$, the posterior of $\mu_g$ is again Gaussian. Given the rows and the regions'
# means, that of $\tau$ is again a Gamma. A prior whose posterior stays in its own family is called
# *conjugate*. The handlers notice this in the code, and use the exact formulas. Any other continuous prior
# works too, by numerical integration, which is slower.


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
ours = table[2:]  # after the two baselines
ours.pivot(index="method", columns="model", values="rmse").plot.bar(ylabel="test RMSE", rot=0)
pyplot.axhline(0.5, color="grey", linestyle=":")
pyplot.show()

# %% [markdown]
# The dotted line is the noise. A typical shop has only three or four training entries, so knowing its
# region helps every method. It does least for `adf`, which updates $\mu_g$ and $\tau$ only after each batch,
# and here all the data are in one batch.
#
# ## A likelihood
#
# A likelihood turns the predictor into a Pyro distribution of the value, and it may sample parameters of
# its own. Suppose that the values are yes/no answers, of which an unknown share $\gamma$ are random
# guesses. A guess is yes half the time. Any other answer is yes with a probability that rises with $f$,
# along a *logistic* curve, which the 4 makes steep:
#
# $$\gamma \sim \text{Beta}(1, 4), \qquad P(y = 1) = \gamma / 2 + \frac{1 - \gamma}{1 + e^{-4 f}}.$$
#
# The Beta is a distribution of numbers between 0 and 1, and this one has the mean 0.2. Nothing here is
# conjugate. But for a given $\gamma$, the $Z$ of lesson 3 is an integral over the single number $f$, so
# `ep` computes it numerically. `gibbs` cannot draw a row directly, so it uses the *Metropolis-Hastings*
# rule. It proposes a new row, and accepts it with a probability that is chosen so that the draws still come
# from the posterior.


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
# **1.** The *trace* is the sum of a matrix's diagonal, so $f = \sum_{abc} A_{ab} B_{bc} C_{ca}$. That is a
# contraction in which the last index is also the first.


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
# **2.** If a field of the class holds a decomposition, that becomes a second predictor, and `distribution`
# gets it under the field's name. Here it is a sum of biases, and the logistic curve turns it into a rate.
# We made these data with the same rate on every day, so a day's bias should be within about two `std` of 0.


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

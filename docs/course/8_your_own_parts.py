# %% [markdown]
# # 8. Your own prior, likelihood and decomposition
#
# The package's parts use three base classes, and so can yours. None of them mentions an inference method.
#
# ## A decomposition
#
# A tensor train gives the first and the last mode a vector for each label, and those between a matrix:
#
# $$f_{ijk} = u_i^\top G_j\, v_k.$$
#
# It is linear in each block, which is all that the handlers need. `pt.contract` tells them how.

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
# Suppose that a label such as "north/7" names its group first, and that a group's rows are alike:
#
# $$\mu_g \sim N(0, I), \qquad \tau \sim \text{Gamma}(1, 0.1), \qquad u_i \sim N(\mu_{g(i)},\, I / \tau).$$
#
# A Gaussian whose mean is rows of another Gaussian, and whose precision is a Gamma, is conjugate. The
# handlers find that out from the code, and use closed forms. Any other continuous prior works too, by
# quadrature, which is slower.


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
# The dotted line is the noise. A shop has three or four entries, so knowing its group helps. It does not
# help `adf`, which learns a prior only after a batch, and here has one batch.
#
# ## A likelihood
#
# It is any Pyro distribution of the predictor, and it may sample parameters of its own. Suppose that some
# answers are random guesses, at a rate $\gamma$ that we do not know:
#
# $$\gamma \sim \text{Beta}(1, 4), \qquad P(y = 1) = \gamma / 2 + (1 - \gamma)\, \sigma(4 f).$$
#
# `ep` integrates over $f$ by quadrature, and finds $\gamma$ by Newton's method.
# `gibbs` takes Metropolis and slice steps.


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
# A saved posterior names your classes and holds no code, so pass them to `pt.load(path, classes=[Train])`.
#
# ## Exercise
#
# 1. Write a tensor ring, $f_{ijk} = \operatorname{tr}(A_i B_j C_k)$. It takes one new equation.
# 2. Give `Grouped` a Laplace distribution for its rows. Do the predictions change, and does the time?
# 3. Let the rate of guesses differ by day. Give `Guessing` a field
#    `careless: pt.Decomposition = pt.Biases()`, and take the rate from that second predictor.

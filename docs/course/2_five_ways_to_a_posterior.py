# %% [markdown]
# # 2. Five ways to a posterior
#
# Given everything else, the predictor is linear in any one row: $f = a \cdot x + c$. With Gaussian noise of
# precision $\tau$, an entry then multiplies that row's prior by a Gaussian *site*,
#
# $$\exp(h \cdot x - \tfrac12 x^\top L x), \qquad L = \tau\, a a^\top, \qquad h = \tau\, (y - c)\, a.$$
#
# But $a$ is made of other rows, which are unknown too. The methods differ in what they do about that.
#
# | method | what it does |
# |---|---|
# | `gibbs` | Puts in the other rows' present draws, and draws $x$. In the long run it is exact. |
# | `cmm` | Averages $L$ and $h$ over the other rows' beliefs. That is mean-field VI, in closed form. |
# | `svi` | Climbs the same ELBO by noisy gradients, so it needs no closed form. |
# | `ep` | Takes an entry's own sites out, and refits them to match the moments of what is left times it. |
# | `adf` | EP's step, once for each entry, which is then forgotten. |
#
# VI minimises $\mathrm{KL}(q \,\|\, p)$, which is afraid to put mass where $p$ has none. Matching moments
# minimises $\mathrm{KL}(p \,\|\, q)$, one entry at a time, which is afraid to miss any.

# %%
import warnings

import numpy as np
import pandas as pd
from matplotlib import pyplot

import pyrotensor as pt
from pyrotensor.infer import ADF, SVI, Gibbs

warnings.simplefilter("ignore", pt.FitWarning)  # the fits are kept short
rng = np.random.default_rng(0)
truth = {f"mode{k}": rng.normal(0.5, 1, (size, 2)) for k, size in enumerate((12, 10, 8))}
tensor = np.einsum("ir,jr,kr->ijk", *truth.values())
train, test = pt.Observations.from_dense(tensor + rng.normal(0, 0.5, tensor.shape)).split(test=0.7)

model = pt.CP(2, factors=pt.priors.Gaussian(), bias=False)
methods = {
    "cmm": "cmm",
    "svi": SVI(steps=250),
    "ep": "ep",
    "adf": ADF(batch_size=100),
    "gibbs": Gibbs(warmup=50, draws=200),
}
fits = {name: pt.fit(model, train, method, validation=test) for name, method in methods.items()}
pt.plot.error_over_time(fits)
pyplot.show()

# %% [markdown]
# ## Can the sampler be trusted?
#
# Its factors can swap, flip and trade their scales, so they never settle. Its predictions must: R-hat near 1
# says that the chains agree on them.

# %%
sampler = fits.pop("gibbs")
print(sampler.diagnostics(test).describe().round(2))
print("match with the true factors:", round(pt.align(sampler, truth).score, 3))
pt.plot.factors(sampler, "mode0")
pyplot.show()

# %% [markdown]
# ## How far off are the others?
#
# Their beliefs treat the rows as independent. Rows that explain the same entries are correlated, since one
# can make up for another. So a belief can be too narrow about a row, and still too wide about a prediction.

# %%
pt.plot.against_sampler(fits, sampler, test)
pt.plot.calibration(fits, test)
pyplot.show()
exact = sampler.predict(test)["mean_std"]
ratios = pd.Series({name: (fit.predict(test)["mean_std"] / exact).median() for name, fit in fits.items()})
print("mean_std over the sampler's", ratios.round(2), sep="\n")

# %% [markdown]
# ## Choosing the rank
#
# Held-out rows settle it. Above the true rank the error hardly grows: the prior shrinks the spare columns.

# %%
table = pt.compare(
    {rank: pt.CP(rank, factors=pt.priors.Gaussian(), bias=False) for rank in (1, 2, 4)}, (train, test)
)
print(table[["model", "method", "rmse", "nll", "coverage"]].round(2))

# %% [markdown]
# ## Exercise
#
# 1. Hold out 88% of the cells. Which method's `mean_std` moves furthest from the sampler's? Is R-hat still 1?
# 2. Add `pt.infer.NUTS()`, and count its effective draws a second beside those of `gibbs`.

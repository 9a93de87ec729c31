# %% [markdown]
# # 4. Streams, and spike-and-slab
#
# A *stream* is data that arrive in batches $B_1, B_2, \ldots$. Suppose that $\theta$ stands for all the
# unknowns. Given $\theta$, the batches are independent, so Bayes's rule can take them one at a time:
#
# $$p(\theta \mid B_1, \ldots, B_t) \propto p(\theta \mid B_1, \ldots, B_{t-1})\; p(B_t \mid \theta).$$
#
# Yesterday's posterior is today's prior. The exact posterior grows more complicated with every batch, so
# ADF replaces it by a Gaussian each time. A batch then costs the same however long the stream is, and no
# entry has to be kept. The price is that an early mistake is never corrected, so we do keep the first few
# thousand entries, and fit them again each time that they have doubled.
#
# We try two published models for streams, from `pt.zoo`. POST (probabilistic streaming tensor
# decomposition) is CP fitted by ADF, and BASS (Bayesian streaming sparse Tucker) is Tucker fitted by ADF.
# `update` takes in one more batch.

# %%
import warnings

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy.special import expit
from scipy.stats import norm

import pyrotensor as pt

warnings.simplefilter("ignore", pt.FitWarning)  # a first batch shows little
rng, modes = np.random.default_rng(0), ["user", "item", "place"]
cells = rng.integers(25, size=(3000, 3))
f = np.prod([rng.normal(0.5, 1, (25, 2))[own] for own in cells.T], axis=0).sum(1)
rows = pd.DataFrame(cells, columns=modes).assign(y=f + rng.normal(0, 0.3, len(f)))
first, *later = (rows[start : start + 300] for start in range(0, len(rows), 300))

streams = {}
for model in (pt.zoo.POST(4), pt.zoo.BASS(4)):
    posterior = streams[type(model).__name__] = pt.fit(model, pt.Observations.from_frame(first, modes, "y"))
    for batch in later:
        posterior.update(batch)
pt.plot.running_error(streams)
pyplot.show()

# %% [markdown]
# ## A prior that switches numbers off
#
# BASS has a core of $4 \times 4 \times 4$ numbers, which is far more than these data need. So it has a
# *spike-and-slab* prior, which makes the core *sparse*: many of its numbers are 0. With probability $p$, a
# number $w$ comes from the wide Gaussian $N(0, v_0)$, which is the slab. Otherwise it is exactly 0, which
# is the spike.
#
# Suppose that the data alone estimate $w$ as $m$, with an error of variance $v$. If $w$ is 0, then $m$ is
# pure error, and has the density $N(m \mid 0, v)$. If $w$ comes from the slab, the two variances add, and
# $m$ has the density $N(m \mid 0, v + v_0)$. By Bayes's rule, the posterior probability $q$ of the slab has
# the odds
#
# $$\frac{q}{1 - q} = \frac{p}{1 - p} \cdot \frac{N(m \mid 0, v + v_0)}{N(m \mid 0, v)}.$$
#
# Within the slab, the posterior is a product of two Gaussians. As in lesson 2, its precision is
# $1 / v + 1 / v_0$ and its shift is $m / v$, so its mean is $m\, v_0 / (v + v_0)$. Within the spike, the
# mean is 0. Weighing the two by their probabilities,
#
# $$\mathbb{E}[w] = q\, \frac{v_0}{v + v_0}\, m.$$
#
# The slab alone would shrink every estimate by the same share. With the spike, a small estimate goes almost
# to 0, while a large one has $q$ near 1 and shrinks no further. The first plot shows that for $p = 1/2$,
# $v_0 = 1$ and $v = 0.2^2$. The second shows $q$ for each number of BASS's core.

# %%
m, v = np.linspace(-1.5, 1.5, 200), 0.2**2
q = expit(norm.logpdf(m, 0, (v + 1) ** 0.5) - norm.logpdf(m, 0, v**0.5))
pyplot.plot(m, m / (1 + v), label="Gaussian")
pyplot.plot(m, q * m / (1 + v), label="spike-and-slab")
pyplot.gca().set(xlabel="what the data alone say", ylabel="posterior mean")
pyplot.legend()
pt.plot.selection(streams["BASS"])
pyplot.show()

# %% [markdown]
# We can also give each component of a CP a weight, so that $f = \sum_r c_r u_{ir} v_{jr} w_{kr}$. A weight
# of 0 removes its component, so the same prior on these weights, given as `core=`, chooses the rank. We
# offer five components, and the data were made from two.

# %%
sparse = pt.CP(5, core=pt.priors.SpikeAndSlab(), bias=False)
core = pt.fit(sparse, pt.Observations.from_frame(rows, modes, "y")).core()
print("each component's probability:", core.probability.round(2))

# %% [markdown]
# ## Exercises
#
# 1. Let the world change: add 1 to every value of the last two batches. In `update`, `forget=` is the share
#    of the earlier evidence to drop first. Does it help the stream to follow?
# 2. With $p = 1/2$ and $v_0 = 1$, how many *standard errors* $\sqrt v$ from 0 must $m$ be before $q$ passes
#    1/2?
#
# ## Solutions
#
# **1.** It does. Without forgetting, the 2,400 earlier entries outvote the new ones. The table shows the
# error on the last batch, before it is taken in.

# %%
earlier = pt.fit(pt.CP(2), pt.Observations.from_frame(rows[:2400], modes, "y"), "adf")
changed, after = rows[2400:].assign(y=rows["y"] + 1), {}
for forget in (0, 0.5, 0.9):
    stream = earlier.copy()
    stream.update(changed[:300], forget=forget)
    after[forget] = stream.score(changed[300:])["rmse"]
print(pd.Series(after, name="rmse").rename_axis("forget").round(2))

# %% [markdown]
# **2.** At $q = 1/2$ the two densities are equal. Their logarithms give
# $m^2 / v + \log v = m^2 / (1 + v) + \log(1 + v)$, and so $m^2 / v = (1 + v) \log(1 + 1 / v)$. The square
# root of that is 1.8 standard errors for $v = 0.2^2$, and 3.0 for $v = 0.01^2$. So the threshold rises
# slowly as data accumulate, which is what keeps numbers that are truly 0 switched off.

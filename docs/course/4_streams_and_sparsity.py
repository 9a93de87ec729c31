# %% [markdown]
# # 4. Streams, and spike-and-slab
#
# Suppose that the data arrive in batches $B_1, B_2, \ldots$, and that $\theta$ stands for all the unknowns.
# Given $\theta$, the batches are independent, so Bayes's rule can take them one at a time:
#
# $$p(\theta \mid B_1, \ldots, B_t) \propto p(\theta \mid B_1, \ldots, B_{t-1})\; p(B_t \mid \theta).$$
#
# Yesterday's posterior is today's prior. The exact posterior grows more complicated with every batch, so
# ADF replaces it by a Gaussian each time. A batch then costs the same however long the stream is, and no
# entry has to be kept. The price is that an early mistake is never corrected.
#
# We try two published models for streams. POST is CP under ADF, and BASS is Tucker under ADF.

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
# BASS has a core of $4 \times 4 \times 4$ numbers, which is far more than these data need. It copes by a
# *spike-and-slab* prior. Each number $w$ comes from the slab $N(0, v_0)$ with probability $p$, and is
# otherwise exactly 0, which is the spike.
#
# Suppose that the data alone estimate $w$ as $m$, with an error of variance $v$. If $w$ is 0, then $m$ is
# pure error, and has the density $N(m \mid 0, v)$. If $w$ comes from the slab, the two variances add, and
# $m$ has the density $N(m \mid 0, v + v_0)$. By Bayes's rule, the probability $q$ of the slab has the odds
#
# $$\frac{q}{1 - q} = \frac{p}{1 - p} \cdot \frac{N(m \mid 0, v + v_0)}{N(m \mid 0, v)}.$$
#
# Within the slab, we have the usual Gaussian posterior, whose mean is $m\, v_0 / (v + v_0)$. Within the
# spike, the mean is 0. So
#
# $$\mathbb{E}[w] = q\, \frac{v_0}{v + v_0}\, m.$$
#
# A Gaussian prior shrinks every number by the same share. This prior removes the small numbers and spares
# the large ones, as the first plot shows. The second shows $q$ for each number of BASS's core.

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
# If we put the same prior on the weights of a CP's components, it chooses the rank. We offer five
# components, and the data were made from two.

# %%
sparse = pt.CP(5, core=pt.priors.SpikeAndSlab(), bias=False)
core = pt.fit(sparse, pt.Observations.from_frame(rows, modes, "y")).core()
print("each component's probability:", core.probability.round(2))

# %% [markdown]
# ## Exercises
#
# 1. Let the world change: add 1 to every value of the last two batches. Does `forget=` in `update` help the
#    stream to follow?
# 2. With $p = 1/2$ and $v_0 = 1$, how many standard errors from 0 must $m$ be before $q$ passes 1/2?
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
# **2.** Setting the two densities equal gives $m^2 / v = (1 + v) \log(1 + 1 / v)$. With $v = 0.2^2$ that is
# 1.8 standard errors, and with $v = 0.01^2$ it is 3.0. So the bar rises slowly as data accumulate, which is
# what keeps numbers that are truly 0 switched off.

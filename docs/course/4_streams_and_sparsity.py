# %% [markdown]
# # 4. Streams, and spike-and-slab
#
# Bayes's rule can take the data in any pieces:
#
# $$p(\theta \mid B_1, \ldots, B_t) \propto p(\theta \mid B_1, \ldots, B_{t-1})\; p(B_t \mid \theta).$$
#
# ADF puts a Gaussian in place of the first factor. So a batch costs the same however long the stream is, and
# no entry is kept. The price is that an early mistake is never revisited.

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
# POST is CP on a stream. BASS is Tucker, whose 64 core numbers are far more than a rank of 2 needs.
#
# ## A prior that switches numbers off
#
# Under spike-and-slab, a number $w$ is $N(0, v_0)$ with probability $p$, and otherwise exactly 0. If the data
# alone say $N(w \mid m, v)$, the chance that it is on, and its mean, are
#
# $$\operatorname{logit} q = \operatorname{logit} p + \log \frac{N(m \mid 0, v + v_0)}{N(m \mid 0, v)},
# \qquad \mathbb{E}[w] = q\, \frac{v_0}{v + v_0}\, m.$$
#
# A Gaussian prior shrinks every number by the same share. This one removes the small, and spares the large.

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
# On CP's weights, the same prior chooses the rank.

# %%
sparse = pt.CP(5, core=pt.priors.SpikeAndSlab(), bias=False)
core = pt.fit(sparse, pt.Observations.from_frame(rows, modes, "y")).core()
print("each component's probability:", core.probability.round(2))

# %% [markdown]
# ## Exercise
#
# 1. Flip the sign of one item's values halfway along the stream. Which `forget=` in `update` follows that
#    best, and what does it cost before the change?
# 2. Sort the stream by user. Why is the running error worse, and is the final posterior worse too?

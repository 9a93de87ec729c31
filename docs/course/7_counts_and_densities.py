# %% [markdown]
# # 7. Counts and densities
#
# A table of counts is a sample from a distribution over its cells. If the modes are independent given a
# hidden class $r$, that distribution is a CP with no negative number:
#
# $$p(i, j, k) = \sum_r w_r\, u_{ri}\, v_{rj}\, x_{rk}.$$
#
# Maximum likelihood finds the nearest one in KL divergence. At rank 1 that is the product of the marginals.
# Above it, EM shares each count out by $p(r \mid i, j, k)$, and takes each class's marginals.

# %%
import numpy as np
import pandas as pd
from matplotlib import pyplot

import pyrotensor as pt

rng, modes = np.random.default_rng(0), ["shop", "product", "hour"]
truth = {mode: rng.dirichlet([0.5] * size, 3).T for mode, size in zip(modes, (6, 10, 8), strict=True)}
counts = rng.poisson(5000 * np.einsum("r,ir,jr,kr->ijk", [0.5, 0.3, 0.2], *truth.values()))

profiles = [rng.dirichlet(np.ones(size), 3).T for size in counts.shape]
weights = np.ones(3) / 3
for _ in range(500):
    joint = np.einsum("r,ir,jr,kr->ijkr", weights, *profiles)
    shared = counts[..., None] * joint / (joint.sum(-1, keepdims=True) + 1e-300)
    totals = shared.sum((0, 1, 2))
    weights, profiles = (
        totals / totals.sum(),
        [shared.sum(axes) / totals for axes in ((1, 2), (0, 2), (0, 1))],
    )

# %% [markdown]
# `pt.LatentClass` does that on the cells that are not zero alone. Dirichlet priors give it error bars.

# %%
classes = pt.fit(pt.LatentClass(3), pt.Observations.from_dense(counts, modes))
print("by hand:", np.sort(weights)[::-1].round(3), " fitted:", classes.core().mean.round(3))
print("match with the true profiles:", round(pt.align(classes, truth).score, 3))
pt.plot.profiles(classes)
pyplot.show()

# %% [markdown]
# ## Continuous columns
#
# With an orthonormal basis $\psi$ on each axis, a density has a tensor of coefficients, which is an
# expectation:
#
# $$p(x, y, z) = \sum_{ijk} C_{ijk}\, \psi_i(x) \psi_j(y) \psi_k(z), \qquad
# C_{ijk} = \mathbb{E}[\psi_i(x) \psi_j(y) \psi_k(z)].$$
#
# Its sample mean is noisy in each of its $12^3$ numbers. A fit of rank $R$ has only $36 R$, which removes
# most of that noise. A mixture of $R$ products has exactly that rank.

# %%
shapes = np.array([[(2, 8), (8, 2), (6, 6)], [(8, 3), (4, 8), (2, 6)]])[rng.integers(2, size=4000)]
samples = pd.DataFrame(rng.beta(shapes[..., 0], shapes[..., 1]), columns=["x", "y", "z"])
density = pt.fit(pt.Density(2, bounds=(0, 1)), samples)
pt.plot.marginal(density, ["x", "y"], samples)
pt.plot.marginal(density, "x", samples)
pyplot.show()

# %% [markdown]
# ## Exercise
#
# 1. Choose the number of classes with `pt.compare`, which holds out events. What does a fourth class do?
# 2. Draw from a Gaussian with a correlation of 0.9. Which rank does its density need, and why so high?

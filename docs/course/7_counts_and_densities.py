# %% [markdown]
# # 7. Counts and densities
#
# So far the tensor has held values to predict. In this lesson the tensor is itself a probability
# distribution.
#
# ## Latent classes
#
# Think of a table that counts *events*, such as sales by shop, product and hour. Each event is one draw
# from a distribution over the cells. Suppose that each event first picks a hidden class $r$, with
# probability $w_r$, and then picks its three labels independently, from that class's *profiles* $u_r$,
# $v_r$ and $x_r$. A profile is a list of probabilities, with one for each label of a mode. Then
#
# $$p(i, j, k) = \sum_r w_r\, u_{ri}\, v_{rj}\, x_{rk},$$
#
# which is a CP decomposition with no negative number.
#
# If we knew each event's class, the fit would be easy: each profile would be that class's share of events
# with each label. If we knew the profiles, the classes would be easy too, by Bayes's rule. *Expectation
# maximisation* (EM) alternates between the two.
#
# 1. Share each cell's count among the classes, in proportion to $w_r\, u_{ri}\, v_{rj}\, x_{rk}$.
# 2. Add up each class's shares for each label, and divide by the class's total, to get the new profiles.
#    The new $w_r$ is the class's total over the number of events.
#
# Why does that work? Let $q$ be the shares, as a distribution over each event's class. Step 1 makes $q$ the
# exact posterior, so the ELBO of lesson 1 equals the log likelihood. Step 2 raises the ELBO, and the log
# likelihood is never below the ELBO. So no round lowers the likelihood, and the loop settles at a *local
# optimum*: a fit that no small change improves, although another start may find a better one.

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
# A cell with no events has nothing to share out, so `pt.LatentClass` visits only the other cells. It also
# gives each profile a *Dirichlet* prior, which is a distribution over lists of probabilities that sum to 1.
# So the profiles have a posterior, and error bars.

# %%
classes = pt.fit(pt.LatentClass(3), pt.Observations.from_dense(counts, modes))
print("by hand:", np.sort(weights)[::-1].round(3), " fitted:", classes.core().mean.round(3))
print("match with the true profiles:", round(pt.align(classes, truth).score, 3))
pt.plot.profiles(classes)
pyplot.show()

# %% [markdown]
# ## Continuous columns
#
# A table of real numbers $(x, y, z)$ has no labels to count, and we want its probability density. So we
# replace the labels by fixed functions $\psi_1, \ldots, \psi_{12}$ on each axis, such as polynomials. We
# choose them to be *orthonormal*, which means that $\int \psi_i \psi_j$ is 1 if $i = j$, and 0 otherwise. A
# smooth density is then close to a sum
#
# $$p(x, y, z) = \sum_{ijk} C_{ijk}\, \psi_i(x) \psi_j(y) \psi_k(z).$$
#
# To find the coefficient $C_{abc}$, multiply both sides by $\psi_a(x) \psi_b(y) \psi_c(z)$, and integrate
# over $x$, $y$ and $z$. On the right, every term gives 0 but the one with $(i, j, k) = (a, b, c)$. On the
# left, the integral of a function times a density is that function's expectation. So
#
# $$C_{abc} = \mathbb{E}[\psi_a(x) \psi_b(y) \psi_c(z)],$$
#
# which we can estimate by the mean over our samples. That mean is noisy in each of its $12^3$ numbers. A CP
# of rank $R$ has only $3 \times 12 \times R$ numbers, so fitting one to $C$ removes most of the noise. Why
# should the rank be low? If $x$, $y$ and $z$ are independent, the expectation is a product of three, so $C$
# has rank 1. If each sample comes from one of $R$ such distributions, which is called a *mixture*, then the
# rank is at most $R$.
#
# Below we fit a mixture of two. The plots show *marginal* densities, in which the other columns are
# integrated out.

# %%
shapes = np.array([[(2, 8), (8, 2), (6, 6)], [(8, 3), (4, 8), (2, 6)]])[rng.integers(2, size=4000)]
samples = pd.DataFrame(rng.beta(shapes[..., 0], shapes[..., 1]), columns=["x", "y", "z"])
density = pt.fit(pt.Density(2, bounds=(0, 1)), samples)
pt.plot.marginal(density, ["x", "y"], samples)
pt.plot.marginal(density, "x", samples)
pyplot.show()

# %% [markdown]
# ## Exercises
#
# 1. Show that with one class, EM finishes in a single step. What does it find?
# 2. Choose the number of classes by the `nll` of held-out events.
#
# ## Solutions
#
# **1.** With one class, step 1 gives it every count, whatever the profiles are. Step 2 then sets each
# profile to the mode's marginal distribution, which is each label's share of all the events. So the best
# model of rank 1 is the product of the marginals.
#
# **2.** We hold out a fifth of each cell's events. The `nll` falls until there are three classes, and a
# fourth gains nothing.

# %%
train, test = pt.Observations.from_dense(counts, modes).split(by="value")
nll = {rank: pt.fit(pt.LatentClass(rank), train).score(test)["nll"] for rank in (1, 2, 3, 4)}
print(pd.Series(nll).round(3))

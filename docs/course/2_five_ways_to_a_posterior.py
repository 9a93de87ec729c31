# %% [markdown]
# # 2. Five ways to a posterior
#
# SVI works for any model, but it is slow, because it knows nothing of the model's structure. This lesson
# derives four methods that use that structure, and then compares all five.
#
# ## One row at a time
#
# Pick one row $x$, and pretend that all the other rows are known. The predictor of an entry $n$ that uses
# $x$ is then linear: $f_n = a_n \cdot x$. For CP, $a_n$ is the elementwise product of the entry's other
# rows, so if $x$ is $u_i$, then $a_{nr} = v_{jr} w_{kr}$. So we have a linear regression. With the prior
# $N(0, I)$ and noise of *precision* $\tau = 1 / \sigma^2$,
#
# $$\log p(x \mid \text{the rest}) = -\tfrac12 x^\top x - \tfrac{\tau}{2} \sum_n (y_n - a_n \cdot x)^2 +
# \text{constant}.$$
#
# The sum runs over the entries that use $x$. Multiplying out the squares gives
# $-\tfrac12 x^\top L x + h^\top x$ plus a constant. That is the log density of a Gaussian with the
# covariance $L^{-1}$ and the mean $L^{-1} h$, where
#
# $$L = I + \tau \sum_n a_n a_n^\top, \qquad h = \tau \sum_n y_n a_n.$$
#
# We call $L$ the *precision matrix*, and $h$ the *shift*. In truth the other rows are not known, and the
# methods differ in what they do about that.
#
# **Gibbs sampling** draws $x$ from this Gaussian, treats the draw as known, and moves on to the next row.
# One pass over all the rows is a *sweep*. After many sweeps, the draws come from the exact posterior.
#
# **Conditional moment matching** (CMM) keeps a Gaussian *belief* about each row instead of a draw. A belief
# is that row's part of $q$. Hold the other beliefs fixed, and let $\ell(x)$ be the log density above,
# averaged over them. The ELBO of lesson 1 is then $\mathbb{E}_q[\ell(x) - \log q(x)]$ plus a constant. Up
# to another constant, that is minus the KL divergence of $q(x)$ from the density proportional to
# $e^{\ell(x)}$, so that density is the best belief. It has the same $L$ and $h$, with
# $\mathbb{E}[a_n a_n^\top]$ and $\mathbb{E}[a_n]$ in place of $a_n a_n^\top$ and $a_n$. So CMM raises the
# ELBO as SVI does, but each of its steps goes straight to the best belief about one row.
#
# ## Expectation propagation
#
# *Expectation propagation* (EP) is easiest to see with a single unknown number $x$. The posterior is the
# prior times one likelihood $t_n(x)$ for each entry. If every $t_n$ were Gaussian in $x$, their product
# would be a Gaussian too. So EP replaces each $t_n$ by a Gaussian $\tilde t_n$, called its *site
# approximation*. (That name has nothing to do with Pyro's sample sites.) The belief is then
#
# $$q(x) \propto p(x) \prod_n \tilde t_n(x).$$
#
# A site approximation need only be good where the *other* entries say that $x$ is likely to be. EP improves
# one of them in four steps.
#
# 1. Divide the belief by $\tilde t_n$. What remains is called the *cavity*, and it is what the prior and
#    all the other entries say about $x$.
# 2. Multiply the cavity by the true likelihood $t_n$. This *tilted distribution* is not Gaussian, but it is
#    only a Gaussian times one likelihood, so we can integrate it.
# 3. Find the mean and the variance of the tilted distribution. The Gaussian that has those two *moments* is
#    the new belief.
# 4. Divide the new belief by the cavity. That is the new $\tilde t_n$.
#
# Multiplying Gaussians adds their log densities, so it adds their precisions and their shifts. Steps 1 and
# 4 are therefore subtractions. Below, we run EP on five yes/no answers, each of which says that $x$ is
# probably above or below some level. Each site approximation starts *flat*, which means that its precision
# and its shift are 0.

# %%
import warnings

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy.stats import norm

import pyrotensor as pt
from pyrotensor.infer import ADF, SVI, Gibbs

x = np.linspace(-5, 5, 1001)
answers = [(1, -1.0), (1, -0.5), (-1, 2.0), (1, 0.0), (1, 0.5)]
likelihoods = [norm.cdf(3 * side * (x - level)) for side, level in answers]


def gaussian(precision, shift):
    return norm.pdf(x, shift / precision, precision**-0.5)


def moments(density):
    mean = np.average(x, weights=density)
    return mean, np.average((x - mean) ** 2, weights=density)


belief, sites = np.array([1.0, 0.0]), np.zeros((5, 2))  # each is a precision and a shift
for _ in range(3):
    for n, likelihood in enumerate(likelihoods):
        cavity = belief - sites[n]
        tilted = gaussian(*cavity) * likelihood
        mean, variance = moments(tilted)
        belief = np.array([1, mean]) / variance
        sites[n] = belief - cavity

exact_moments = moments(norm.pdf(x) * np.prod(likelihoods, axis=0))
print("EP's mean and variance:", np.round([mean, variance], 3), " exact:", np.round(exact_moments, 3))
pyplot.plot(x, gaussian(*cavity), label="the cavity")
pyplot.plot(x, likelihood, ":", label="the last answer's likelihood")
pyplot.plot(x, tilted / tilted.sum() / (x[1] - x[0]), label="the tilted distribution")
pyplot.plot(x, gaussian(*belief), "--", label="the new belief")
pyplot.gca().set(xlabel="x", xlim=(-2, 3))
pyplot.legend()
pyplot.show()

# %% [markdown]
# In a decomposition, an entry has one site approximation for each of its rows, and the four steps are the
# same.
#
# *Assumed density filtering* (ADF) is the first sweep of EP. Every site approximation is still flat then,
# so step 1 does nothing, and if we never come back we can skip step 4 too. ADF therefore stores nothing
# about an entry, which makes it the method for streams.
#
# ## The five methods on one model
#
# Each curve shows the error on held-out cells as a fit goes on. All but `adf` begin from the rows that a
# quick search finds to have the least squared error, so they are good from the start. Our `adf` catches up
# by starting again from all its entries so far, for as long as they are few. `Gibbs` drops its first
# `warmup` sweeps, and keeps the next `draws`.

# %%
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
# A sampler is exact only in the long run. To see whether it has run long enough, we run it twice from
# different starts, and ask whether the two runs, or *chains*, agree. *R-hat* compares the spread of all the
# draws with the spread within one chain, and is near 1 if they do. Each draw resembles the one before it,
# so the *effective sample size*, `ess`, says how many independent draws they are all worth.
#
# Two components can swap places, and one can flip its sign in two modes, without changing any prediction.
# So the chains need not agree about the factors, and we check the predictions instead. `pt.align` undoes
# such changes, and scores the match with the true factors, where 1 is perfect.

# %%
sampler = fits.pop("gibbs")
print(sampler.diagnostics(test).describe().round(2))
print("match with the true factors:", round(pt.align(sampler, truth).score, 3))
pt.plot.factors(sampler, "mode0")
pyplot.show()

# %% [markdown]
# ## How far off are the others?
#
# The other four methods treat the rows as independent. In the true posterior they are correlated, because
# one row can grow while another shrinks. So a belief can be too narrow about a row, and yet too wide about
# a prediction, in which those changes cancel. The first plot sets each method's answers beside the
# sampler's. The second shows the *calibration*: an interval of any level, such as 80%, should hold that
# share of the held-out values. `mean_std` is the standard deviation of the predictor, without the noise.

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
# We choose the rank by the error on held-out cells. The true rank here is 2. A rank that is too low does
# great harm, while one that is too high does little, because the prior shrinks the spare components.

# %%
table = pt.compare(
    {rank: pt.CP(rank, factors=pt.priors.Gaussian(), bias=False) for rank in (1, 2, 4)}, (train, test)
)
print(table[["model", "method", "rmse", "nll", "coverage"]].round(2))

# %% [markdown]
# ## Exercises
#
# 1. Leave step 1 out of the EP loop, so that it is ADF, but still pass over the answers three times. What
#    happens to the variance?
# 2. Write the Gibbs update of the first mode's rows in NumPy, taking the true rows of the other two modes
#    as known.
#
# ## Solutions
#
# **1.** Each answer is now counted three times, so the variance is too small. Dividing by the old site
# approximation is what lets EP return to an entry without counting it again.

# %%
repeated = np.array([1.0, 0.0])
for likelihood in likelihoods * 3:
    centre, spread = moments(gaussian(*repeated) * likelihood)
    repeated = np.array([1, centre]) / spread
print(f"the variance is {spread:.3f}, where it should be {exact_moments[1]:.3f}")

# %% [markdown]
# **2.** These are the formulas for $L$ and $h$. Each draw lands near its true row.

# %%
i, j, k = (index.numpy() for index in train.index.values())
a, y, tau, draws = truth["mode1"][j] * truth["mode2"][k], train.values.numpy(), 1 / 0.5**2, []
for label in range(12):
    own = i == label
    covariance = np.linalg.inv(np.eye(2) + tau * a[own].T @ a[own])
    draws.append(rng.multivariate_normal(covariance @ (tau * a[own].T @ y[own]), covariance))
print("the largest miss is", abs(draws - truth["mode0"]).max().round(2))

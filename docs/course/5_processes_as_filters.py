# %% [markdown]
# # 5. Gaussian processes as Kalman filters
#
# A *Gaussian process* is a random function whose values at any $n$ times are jointly Gaussian. Its *kernel*
# $k(t, t')$ gives their covariances, and we take their means to be 0. Let $K$ be the matrix of those
# covariances. If we see the values with noise of variance $\sigma^2$, then what we see, $y$, has the
# covariance $K + \sigma^2 I$. Its covariance with the function's values is $K$, so their posterior mean is
# $K (K + \sigma^2 I)^{-1} y$. That takes about $n^3$ steps, which is slow even for one year of hourly data.
# This lesson gets the same answer in a time that is proportional to $n$.
#
# ## A state that sums up the past
#
# Take the *Matérn 3/2* kernel, a common choice for a function that has a slope but is not perfectly smooth.
# Its *lengthscale* $\ell$ is roughly how long the function takes to forget its value:
#
# $$k(t, t') = (1 + \lambda |t - t'|)\, e^{-\lambda |t - t'|}, \qquad \lambda = \sqrt3 / \ell.$$
#
# Such a function moves like a damped spring that is shaken by random forces. With dots for derivatives in
# time, $\ddot f = -\lambda^2 f - 2 \lambda \dot f + \text{noise}$. (We take that as given, and exercise 1
# checks it.) If you know its present value and slope, the *state* $x = (f, \dot f)$, then its past tells
# you nothing more about its future. Without the noise, $\dot x$ is a matrix times $x$, and such an equation
# is solved by the *matrix exponential*, $\exp M = I + M + M^2 / 2 + \cdots$. So over a gap $\Delta$, the
# state becomes $A x$ plus Gaussian noise of some covariance $Q$, where
#
# $$A = \exp\left(\Delta \begin{pmatrix} 0 & 1 \\ -\lambda^2 & -2\lambda \end{pmatrix}\right).$$
#
# Before we see any data, the state has the same covariance $P = \operatorname{diag}(1, \lambda^2)$ at every
# time. The 1 is the kernel at a gap of 0, and $\lambda^2$ is minus its second derivative there. Crossing a
# gap turns $P$ into $A P A^\top + Q$, which must be $P$ again. So $Q = P - A P A^\top$.
#
# ## The filter and the smoother
#
# The *Kalman filter* goes forward through the times, and keeps a belief $N(m, V)$ about the state. At each
# time it does two things.
#
# 1. It predicts across the gap: $m^- = A m$ and $V^- = A V A^\top + Q$.
# 2. It takes in the value, by the update of lesson 3. The predictor is the state's first element, so it has
#    the mean $m^-_1$ and the variance $V^-_{11}$, and its gradient is $(1, 0)$. With $c$ for the first
#    column of $V^-$, the *gain* is $g = c / (V^-_{11} + \sigma^2)$. Then $m = m^- + g\, (y - m^-_1)$ and
#    $V = V^- - g c^\top$.
#
# A filtered belief uses only the past. The *smoother* then goes backward and adds the future. Given the
# data up to time $t$, this state and the next have the covariance $V_t A^\top$. So the regression of this
# state on the next has the coefficient $B = V_t A^\top (V^-_{t+1})^{-1}$. Later data tell us about this
# state only through the next, so $B$ passes back whatever they have changed there. The smoothed mean
# $\hat m$ equals the filtered mean at the last time, and before that
#
# $$\hat m_t = m_t + B\, (\hat m_{t+1} - m^-_{t+1}).$$

# %%
import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy.linalg import expm

import pyrotensor as pt

rng, rate, noise = np.random.default_rng(0), 3**0.5 / 0.3, 0.3**2
t = np.sort(rng.random(60))
y = np.sin(2 * np.pi * t) + rng.normal(0, noise**0.5, len(t))

drift, stationary = np.array([[0, 1], [-(rate**2), -2 * rate]]), np.diag([1, rate**2])
mean, covariance, steps = np.zeros(2), stationary, []
for gap, value in zip(np.diff(t, prepend=t[0]), y, strict=True):
    a = expm(gap * drift)
    predicted, spread = a @ mean, a @ (covariance - stationary) @ a.T + stationary
    gain = spread[0] / (spread[0, 0] + noise)
    back = covariance @ a.T @ np.linalg.inv(spread)  # how this state's surprise moves the one before
    mean, covariance = predicted + gain * (value - predicted[0]), spread - np.outer(gain, spread[0])
    steps.append((mean, predicted, back))

smoothed = [mean]
for (filtered, _, _), (_, predicted, back) in zip(steps[-2::-1], steps[:0:-1], strict=True):
    smoothed.insert(0, filtered + back @ (smoothed[0] - predicted))

# %% [markdown]
# The formula with the full matrix $K$ gives the same curve, to rounding. The filtered curve is rougher,
# because each of its points knows only the past.

# %%
distance = rate * abs(t[:, None] - t)
kernel = (1 + distance) * np.exp(-distance)
dense = kernel @ np.linalg.solve(kernel + noise * np.eye(len(t)), y)
difference = abs(dense - np.array(smoothed)[:, 0]).max()
print(f"largest difference: {difference:.0e}")

pyplot.plot(t, y, "k.", label="data")
pyplot.plot(t, [own[0][0] for own in steps], label="filtered: the past alone")
pyplot.plot(t, np.array(smoothed)[:, 0], label="smoothed")
pyplot.legend()
pyplot.show()

# %% [markdown]
# ## A core that moves
#
# BCTT (Bayesian continuous-time Tucker) is a Tucker model in which each number of the core is such a
# process, so that $f = u_i^\top G(t)\, v_j$. Given the rows $u_i$ and $v_j$, each entry's predictor is
# linear in $G(t)$, and that is all that the filter needs. So a sweep runs the filter and the smoother for
# the core, and then updates the rows as in lesson 2. Multiplying the $Z$ of all the filter's updates gives
# the probability of the data, and the fit looks for the lengthscale that makes it largest.

# %%
u, v = rng.normal(size=(2, 12, 2))
i, j, t = *rng.integers(12, size=(2, 1200)), rng.integers(100, size=1200)
sin, cos = np.sin(t / 12), np.cos(t / 12)
f = np.einsum("na,abn,nb->n", u[i], np.array([[sin, cos], [cos, 0.5 + 0 * t]]), v[j])
rows = pd.DataFrame({"user": i, "item": j, "day": t, "y": f + rng.normal(0, 0.2, len(f))})

posterior = pt.fit(pt.zoo.BCTT(2), pt.Observations.from_frame(rows, ["user", "item"], "y", time="day"))
pt.plot.core_over_time(posterior)
pt.plot.series(posterior, {"user": 0, "item": 1}, rows)
pyplot.show()

# %% [markdown]
# The curves need not be our sine and cosine, because we can multiply every $u_i$ by one invertible matrix,
# and undo that in $G(t)$, without changing any prediction. Doing so mixes the curves. The second plot goes
# on past the last day. There are no data there, so its interval widens toward that of the prior.
#
# ## Exercises
#
# 1. Two states a gap apart have the covariance $A P$, since the later one is $A x$ plus independent noise.
#    Check that this reproduces the kernel.
# 2. Find the state and the matrix $A$ for a pure season, which repeats with the period $2 \pi / \omega$ and
#    whose kernel is $\cos(\omega (t - t'))$. What is $Q$?
#
# ## Solutions
#
# **1.** The first element of $A P$ is the covariance of the two values, and it equals the kernel at that
# gap.

# %%
gap = 0.2
print((expm(gap * drift) @ stationary)[0, 0], (1 + rate * gap) * np.exp(-rate * gap))

# %% [markdown]
# **2.** The state is a point in the plane, $f$ is its first coordinate, and $A$ turns it through the angle
# $\omega \Delta$. With $P = I$, the first element of $A P$ is $\cos(\omega \Delta)$, as it should be. A
# rotation has $A A^\top = I$, so $Q = 0$. No noise enters, and that is why a season's forecast never fades.
# `pt.priors.Periodic` adds up several such rotations, at multiples of $\omega$.

# %% [markdown]
# # 5. Gaussian processes as Kalman filters
#
# A *Gaussian process* is a random function whose values at any $n$ times are jointly Gaussian. Its *kernel*
# $k(t, t')$ gives their covariances. If $K$ is the matrix of those, and we see the values $y$ with noise of
# variance $\sigma^2$, the posterior mean is $K (K + \sigma^2 I)^{-1} y$. That takes $n^3$ steps, which is
# too many for a year of hourly data. This lesson gets the same answer in a time that is proportional to
# $n$.
#
# ## A state that sums up the past
#
# Take the Matérn kernel with the *lengthscale* $\ell$, which is roughly how long the function takes to
# forget its value:
#
# $$k(t, t') = (1 + \lambda |t - t'|)\, e^{-\lambda |t - t'|}, \qquad \lambda = \sqrt3 / \ell.$$
#
# Such a function moves like a damped spring that is shaken by random forces. If you know its present value
# and slope, the *state* $x = (f, \dot f)$, then its past tells you nothing more about its future. Over a
# gap $\Delta$, the state becomes $A x$ plus Gaussian noise of covariance $Q$, where
#
# $$A = \exp\left(\Delta \begin{pmatrix} 0 & 1 \\ -\lambda^2 & -2\lambda \end{pmatrix}\right).$$
#
# Before we see any data, the state has the same covariance $P = \operatorname{diag}(1, \lambda^2)$ at every
# time. So $P = A P A^\top + Q$, which gives us $Q$.
#
# ## The filter and the smoother
#
# The *Kalman filter* goes forward through the times, and keeps a belief $N(m, V)$ about the state. At each
# time it does two things.
#
# 1. It predicts across the gap: $m^- = A m$ and $V^- = A V A^\top + Q$.
# 2. It takes in the value, by the update of lesson 3. With $c$ for the first column of $V^-$, the *gain* is
#    $g = c / (c_1 + \sigma^2)$. Then $m = m^- + g\, (y - m^-_1)$ and $V = V^- - g c^\top$.
#
# A filtered belief uses only the past. The *smoother* then goes backward and adds the future. Whatever the
# later data have changed in the next state, it passes back by the regression of this state on that one,
# whose coefficient is $V A^\top (V^-)^{-1}$.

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
# BCTT is a Tucker model in which each number of the core is such a process, so that
# $f = u_i^\top G(t)\, v_j$. Given the rows $u_i$ and $v_j$, the entries at one time are linear observations
# of $G(t)$, which is just what the filter takes in. So a sweep runs the filter and the smoother for the
# core, and then updates the rows as in lesson 2. The filter also gives the probability of the data, from
# which the lengthscale is learned.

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
# The curves need not be our sine and cosine, because a change of the rows' basis mixes them without
# changing any prediction. After the last day, the band grows to the width of the prior.
#
# ## Exercises
#
# 1. Check that the state does reproduce the kernel: the covariance of two states a gap apart is $A P$.
# 2. Find the state and the matrix $A$ for a pure season, whose kernel is $\cos(\omega (t - t'))$. What is
#    $Q$?
#
# ## Solutions
#
# **1.** The first element of $A P$ is the covariance of the two values.

# %%
gap = 0.2
print((expm(gap * drift) @ stationary)[0, 0], (1 + rate * gap) * np.exp(-rate * gap))

# %% [markdown]
# **2.** The state is a point in the plane, $f$ is its first coordinate, and $A$ turns it through the angle
# $\omega \Delta$. With $P = I$, the first element of $A P$ is $\cos(\omega \Delta)$, as it should be. A
# rotation has $A A^\top = I$, so $Q = 0$. No noise enters, and that is why a season's forecast never fades.
# `pt.priors.Periodic` adds up several such rotations, at multiples of $\omega$.

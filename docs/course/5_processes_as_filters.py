# %% [markdown]
# # 5. Gaussian processes as Kalman filters
#
# A Gaussian process at $n$ times needs an $n \times n$ solve. But one with the Matérn kernel
#
# $$k(t, t') = (1 + \lambda |t - t'|)\, e^{-\lambda |t - t'|}, \qquad \lambda = \sqrt3 / \ell,$$
#
# is a Markov chain in the state $x = (f, \dot f)$. Over a gap $\Delta$ it moves by $x' = A x + N(0, Q)$, with
#
# $$A = \exp\left(\Delta \begin{pmatrix} 0 & 1 \\ -\lambda^2 & -2\lambda \end{pmatrix}\right), \qquad
# Q = P - A P A^\top, \qquad P = \operatorname{diag}(1, \lambda^2).$$
#
# A filter goes forward through the times, and a smoother comes back. That is exact, and its cost is linear.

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
# The dense formula, $K (K + \sigma^2 I)^{-1} y$, gives the same curve.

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
# BCTT is Tucker in which each number of the core is such a process: $f = u_i^\top G(t)\, v_j$. Given the
# rows, the entries at one time are one Gaussian site on $G(t)$. So a sweep is a filter, a smoother, and then
# the usual update of the rows. The lengthscale is learned from the filter's evidence.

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
# The core is found only up to a change of the rows' basis. Past the last day, the band grows to the prior's.
#
# ## Exercise
#
# 1. Add the smoother's covariances, and check them against the dense process.
# 2. Compute $Q$ for a gap of $10^{-7}$. Is it positive definite?
#    `pyrotensor/ops/statespace/matern.py` has the cure.

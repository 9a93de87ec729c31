# %% [markdown]
# # 3. An ADF handler from scratch
#
# A Pyro handler sees each `pyro.sample` statement, and may change what it does. `pt.contract` is a statement
# of the same kind, which says which rows meet in which entries. That is all that ADF needs.
#
# Let row $k$ of an entry have the belief $N(m_k, V_k)$. With $\odot$ for the elementwise product, the CP
# predictor has the moments
#
# $$m = \sum \textstyle\bigodot_k m_k, \qquad s = \sum \bigodot_k (V_k + m_k m_k^\top) - m^2.$$
#
# The value's density is about $Z = N(y \mid m, s + \sigma^2)$. Its log has the slope $\alpha = \beta (y - m)$
# and the curvature $-\beta$, with $\beta = 1 / (s + \sigma^2)$. Matching each row's moments gives
#
# $$m_k \leftarrow m_k + \alpha V_k g_k, \qquad V_k \leftarrow V_k - \beta\, V_k g_k g_k^\top V_k,$$
#
# where $g_k$ is the product of the other rows' means. It is a Kalman filter's step.

# %%
import math

import pyro
import pyro.distributions as dist
import torch
from matplotlib import pyplot
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample

import pyrotensor as pt


class ADF(Messenger):
    """For a CP with Normal priors and known noise. Each run of the model takes in its entries."""

    def __init__(self):
        super().__init__()
        self.means, self.covariances, self.errors = {}, {}, []

    def _pyro_sample(self, msg):
        if site_is_subsample(msg):  # a plate
            return
        name, fn = msg["name"], msg["fn"]
        if msg["is_observed"]:
            for n, y in enumerate(msg["value"]):
                self.take_in([(table, index[n]) for table, index in self.operands], y, fn.variance[n])
            return
        if name not in self.means:  # at a mean of 0, every g would be 0 for ever
            self.means[name] = fn.mean + fn.stddev * torch.rand(fn.shape())
            self.covariances[name] = fn.variance.diag_embed() / 2
        msg["value"], msg["done"] = self.means[name], True

    def _pyro_contract(self, msg):
        names = {id(mean): name for name, mean in self.means.items()}
        self.operands = [(names[id(table)], index) for table, index in msg["args"][1:]]

    def take_in(self, rows, y, noise):
        means = [self.means[name][row].clone() for name, row in rows]
        covariances = [self.covariances[name][row] for name, row in rows]
        m = math.prod(means).sum()
        s = math.prod(v + mean.outer(mean) for mean, v in zip(means, covariances, strict=True)).sum() - m**2
        beta = 1 / (s + noise)
        for k, (name, row) in enumerate(rows):
            pull = covariances[k] @ math.prod(means[:k] + means[k + 1 :])
            self.means[name][row] += beta * (y - m) * pull
            self.covariances[name][row] -= beta * pull.outer(pull)
        self.errors.append(y - m)


# %% [markdown]
# ## A model for it
#
# The model knows nothing of the handler. Run alone, it draws data from its prior.

# %%
SIZES, NOISE = (15, 12, 10), 0.3


def model(cells, y=None):
    factors = [
        pyro.sample(name, dist.Normal(0.5, 0.7).expand([size, 2]).to_event(2))
        for name, size in zip("uvw", SIZES, strict=True)
    ]
    f = pt.contract("nr,nr,nr->n", *zip(factors, cells, strict=True))
    with pyro.plate("data", len(f)):
        return pyro.sample("y", dist.Normal(f, NOISE), obs=y)


pyro.set_rng_seed(0)
cells = torch.stack([torch.randint(size, (2000,)) for size in SIZES])
y = model(cells)

ours, beliefs, theirs = ADF(), pt.Beliefs(), []
for batch in torch.arange(2000).split(100):
    with ours:
        model(cells[:, batch], y[batch])
    pt.poutine.adf(model, beliefs)(cells[:, batch], y[batch])
    theirs.append((beliefs.diagnostics["squared_error"] / 100) ** 0.5)

# %% [markdown]
# Each entry is predicted before it is taken in, so the running error is a test error.

# %%
running = torch.stack(ours.errors).reshape(-1, 100).square().mean(1).sqrt()
pyplot.plot(range(100, 2001, 100), running, marker=".", label="this handler")
pyplot.plot(range(100, 2001, 100), theirs, marker=".", label="pt.poutine.adf")
pyplot.axhline(NOISE, color="grey", linestyle=":", label="the noise")
pyplot.gca().set(xlabel="entries seen", ylabel="RMSE of the last 100")
pyplot.legend()
pyplot.show()

# %% [markdown]
# `pt.poutine.adf` takes a batch at once, reads any contraction and any likelihood, and learns the priors.
#
# ## Exercise
#
# 1. Make it fit yes/no values. For the probit, with $y = \pm 1$, $z = y m / \sqrt{1 + s}$ and
#    $r = \phi(z) / \Phi(z)$: $\alpha = y r / \sqrt{1 + s}$ and $\beta = r (r + z) / (1 + s)$.
# 2. Pass over the same entries ten times. What happens to the variances, and how does EP prevent it?

# %% [markdown]
# # 3. An ADF handler from scratch
#
# How can one inference method work for every model? In Pyro, a *handler* is an object that wraps a model,
# sees each `pyro.sample` statement, and may change what it does. `pt.contract` is a statement that handlers
# see too. It computes a *contraction*, which is a sum of products such as CP's, and so it tells a handler
# which rows each entry uses. In this lesson you write assumed density filtering (ADF) as such a handler.
#
# ## The update for one entry
#
# Let the entry's row in mode $k$ have the belief $N(m_k, V_k)$. We want the beliefs after seeing its value
# $y$.
#
# **First, predict the value.** The rows are independent, so the expectation of their product is the product
# of their expectations. Write $\odot$ for the elementwise product, and $\sum$ for the sum of all elements.
# For CP, $f = \sum \bigodot_k x_k$, where $x_k$ is the row in mode $k$. Its square is
# $f^2 = \sum \bigodot_k x_k x_k^\top$, and $\mathbb{E}[x_k x_k^\top] = V_k + m_k m_k^\top$. So $f$ has the
# mean and the variance
#
# $$m = \sum \textstyle\bigodot_k m_k, \qquad s = \sum \bigodot_k (V_k + m_k m_k^\top) - m^2.$$
#
# A product of Gaussian numbers is not Gaussian, but we approximate $f$ by $N(m, s)$. The noise adds its own
# variance, so the value has the density $Z = N(y \mid m, s + \sigma^2)$.
#
# **Second, see how $\log Z$ depends on the prediction.** As a function of $m$, it is
# $-\tfrac12 (y - m)^2 / (s + \sigma^2)$ plus a constant. We call its first derivative $\alpha$, and its
# second derivative $-\beta$:
#
# $$\beta = \frac{1}{s + \sigma^2}, \qquad \alpha = \beta\, (y - m).$$
#
# **Third, move each row.** The same $Z$ is the integral of the row's belief times the likelihood,
# $\int N(x \mid m_k, V_k)\, p(y \mid x)\, dx$. Write $\nabla$ for the gradient with respect to $m_k$.
# Differentiating under the integral multiplies the Gaussian by $V_k^{-1} (x - m_k)$. If we then divide by
# $Z$, the integral is an average under the tilted distribution of lesson 2. The second derivative works in
# the same way, and we get
#
# $$\nabla \log Z = V_k^{-1} (\mathbb{E}[x \mid y] - m_k), \qquad
# \nabla^2 \log Z = V_k^{-1} (\operatorname{Cov}[x \mid y] - V_k)\, V_k^{-1}.$$
#
# These hold for any likelihood, and $\mathbb{E}[x \mid y]$ and $\operatorname{Cov}[x \mid y]$ are the new
# belief's moments. Now $\nabla m = g_k$, the elementwise product of the other rows' means. The variance $s$
# depends on $m_k$ too, but we ignore that, which is a second approximation. The chain rule then gives
# $\nabla \log Z = \alpha g_k$ and $\nabla^2 \log Z = -\beta g_k g_k^\top$. Solving for the new moments,
#
# $$m_k \leftarrow m_k + \alpha V_k g_k, \qquad V_k \leftarrow V_k - \beta\, V_k g_k g_k^\top V_k.$$
#
# So a row moves further if the value is surprising, and if the row itself is uncertain.
#
# ## The handler
#
# Pyro calls a handler's method `_pyro_sample` for each sample statement, and `_pyro_contract` for each
# contraction. The message `msg` describes the statement. Ours answers a latent site with its present means,
# notes which rows the contraction reads, and updates those rows when it reaches the observed site. The
# first beliefs are not quite the prior: their means are moved at random, so that the components start out
# different, and their variances are halved.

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
# The model knows nothing of the handler. In `pt.contract`, the letter `n` runs over the entries, and each
# factor is paired with the index of the row that each entry uses. When we run the model alone, it draws
# data from its prior. When we run it inside `with ours:`, it learns from a batch.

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
# Each entry is predicted before it is taken in, so the error of those predictions is an error on unseen
# data. It falls nearly to the noise.

# %%
running = torch.stack(ours.errors).reshape(-1, 100).square().mean(1).sqrt()
pyplot.plot(range(100, 2001, 100), running, marker=".", label="this handler")
pyplot.plot(range(100, 2001, 100), theirs, marker=".", label="pt.poutine.adf")
pyplot.axhline(NOISE, color="grey", linestyle=":", label="the noise")
pyplot.gca().set(xlabel="entries seen", ylabel="RMSE of the last 100")
pyplot.legend()
pyplot.show()

# %% [markdown]
# `pt.poutine.adf` does the same for a whole batch at once. It also handles any contraction and any
# likelihood, and it learns the priors' own parameters, such as their variances.
#
# ## Exercises
#
# 1. Find $\alpha$ and $\beta$ for a yes/no value $y = \pm 1$ under the *probit* likelihood
#    $P(y \mid f) = \Phi(y f)$, where $\Phi$ is the standard Gaussian's cumulative distribution function.
# 2. Take in the same 100 entries ten times. What happens to the variances?
#
# ## Solutions
#
# **1.** $\Phi(y f)$ is the chance that $y f + e > 0$, where $e \sim N(0, 1)$. With $f \sim N(m, s)$, that
# sum is $N(y m, 1 + s)$. So $Z = \Phi(z)$, with $z = y m / \sqrt{1 + s}$. Let $\phi$ be the standard
# Gaussian's density. The derivative of $\log \Phi(z)$ is $r = \phi(z) / \Phi(z)$, and since
# $\phi'(z) = -z \phi(z)$, that of $r$ is $-r (r + z)$. The chain rule, with $y^2 = 1$, gives
# $\alpha = y r / \sqrt{1 + s}$ and $\beta = r (r + z) / (1 + s)$. Nothing else in the handler changes. We
# can check the formulas against PyTorch's own derivatives, for $y = 1$.

# %%
m, s, normal = torch.tensor(0.3, requires_grad=True), 0.5, dist.Normal(0.0, 1.0)
z = m / (1 + s) ** 0.5
(slope,) = torch.autograd.grad(normal.cdf(z).log(), m, create_graph=True)
(curvature,) = torch.autograd.grad(slope, m)
r = normal.log_prob(z).exp() / normal.cdf(z)
print(
    f"alpha: {r / (1 + s) ** 0.5:.4f} and {slope:.4f}, beta: {r * (r + z) / (1 + s):.4f} and {-curvature:.4f}"
)

# %% [markdown]
# **2.** They keep shrinking, although nothing new has been seen, because the handler takes each copy for a
# new entry. EP prevents that by dividing out an entry's earlier contribution, as in lesson 2.

# %%
again, variances = ADF(), []
for _ in range(10):
    with again:
        model(cells[:, :100], y[:100])
    variances.append(round(again.covariances["u"][:, 0, 0].mean().item(), 3))
print(variances)

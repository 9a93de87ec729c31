"""Each continuous distribution of single numbers that Pyro has, as a function of a real tensor t.

At t = 0 it serves as a prior, and with a predictor for t as a likelihood.
"""

import inspect

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from pyro.distributions import transforms as tr


def mixture(t):
    chances = dist.Categorical(torch.ones(*t.shape, 2))
    return dist.MixtureSameFamily(chances, dist.Normal(t[..., None], torch.tensor([0.5, 2.0])))


def masked_mixture(t):
    return dist.MaskedMixture(torch.ones(t.shape, dtype=bool), dist.Normal(t, 3.0), dist.Laplace(t, 1.0))


def through(*transforms, base=dist.Normal):
    return lambda t: dist.TransformedDistribution(base(t, 0.7), list(transforms))


OF_PYRO = {
    "AffineBeta": lambda t: dist.AffineBeta(3 * t.exp(), 2.0, -1.0, 3.0),
    "AsymmetricLaplace": lambda t: dist.AsymmetricLaplace(t, 1.0, 1.5),
    "Beta": lambda t: dist.Beta(3 * t.exp(), 2.0),
    "Cauchy": lambda t: dist.Cauchy(t, 1.0),
    "Chi2": lambda t: dist.Chi2(3 * t.exp()),
    "ContinuousBernoulli": lambda t: dist.ContinuousBernoulli(logits=t + 1),
    "Exponential": lambda t: dist.Exponential(t.exp()),
    "FisherSnedecor": lambda t: dist.FisherSnedecor(5 * t.exp(), 6.0),
    "FoldedDistribution": lambda t: dist.FoldedDistribution(dist.Normal(0.5, t.exp())),
    "Gamma": lambda t: dist.Gamma(2.0, 2 * t.exp()),
    "GeneralizedPareto": lambda t: dist.GeneralizedPareto(0.0, t.exp(), 0.2),
    "Gumbel": lambda t: dist.Gumbel(t, 1.0),
    "HalfCauchy": lambda t: dist.HalfCauchy(t.exp()),
    "HalfNormal": lambda t: dist.HalfNormal(t.exp()),
    "ImproperUniform": lambda t: dist.ImproperUniform(constraints.positive, t.shape, ()),
    "InverseGamma": lambda t: dist.InverseGamma(3.0, 2 * t.exp()),
    "Kumaraswamy": lambda t: dist.Kumaraswamy(2 * t.exp(), 3.0),
    "Laplace": lambda t: dist.Laplace(t, 1.0),
    "LogNormal": lambda t: dist.LogNormal(t, 0.7),
    "Logistic": lambda t: dist.Logistic(t, 0.7),
    "MaskedDistribution": lambda t: dist.Laplace(t, 1.0).mask(torch.ones(t.shape, dtype=bool)),
    "MaskedMixture": masked_mixture,
    "MixtureSameFamily": mixture,
    "NanMaskedNormal": lambda t: dist.NanMaskedNormal(t, 1.0),
    "Normal": lambda t: dist.Normal(t, 1.0),
    "Pareto": lambda t: dist.Pareto(0.5, 3 * t.exp()),
    "RelaxedBernoulli": lambda t: dist.RelaxedBernoulli(torch.tensor(2.0), logits=t),
    "RelaxedBernoulliStraightThrough": lambda t: dist.RelaxedBernoulliStraightThrough(
        torch.tensor(2.0), logits=t
    ),
    "SkewLogistic": lambda t: dist.SkewLogistic(t, 0.7, 2.0),
    "SoftAsymmetricLaplace": lambda t: dist.SoftAsymmetricLaplace(t, 0.7, 1.5, 0.5),
    "SoftLaplace": lambda t: dist.SoftLaplace(t, 1.0),
    "Stable": lambda t: dist.Stable(1.7, 0.3, 0.7, t),
    "StableWithLogProb": lambda t: dist.StableWithLogProb(1.7, 0.3, 0.7, t),
    "StudentT": lambda t: dist.StudentT(3.0, t, 1.0),
    "TruncatedPolyaGamma": lambda t: dist.TruncatedPolyaGamma(torch.ones(())).expand(t.shape),
    "Uniform": lambda t: dist.Uniform(t - 1, t + 2),
    "VonMises": lambda t: dist.VonMises(t, 2.0),
    "Weibull": lambda t: dist.Weibull(t.exp(), 1.5),
}
TRANSFORMED = {
    "affine": through(tr.AffineTransform(1.0, -2.0), base=dist.Laplace),
    "exp": through(tr.ExpTransform(), base=dist.Logistic),
    "sigmoid": through(tr.SigmoidTransform()),
    "softplus": through(tr.SoftplusTransform()),
    "tanh": through(tr.TanhTransform()),
    "a cached tanh": through(tr.TanhTransform(cache_size=1)),
    "a power": through(tr.PowerTransform(torch.tensor(0.5)), base=dist.LogNormal),
    "a log": through(tr.ExpTransform().inv, base=lambda t, shape: dist.Gamma(3 * shape, t.exp())),
    "composed": through(tr.ComposeTransform([tr.AffineTransform(0.5, 0.5), tr.ExpTransform()])),
    "a moved bound": through(tr.ExpTransform(), tr.AffineTransform(1.0, 1.0)),
    "a mirrored bound": through(tr.AffineTransform(0.0, -1.0), base=lambda t, _: dist.Exponential(t.exp())),
    "a stretched range": through(tr.SigmoidTransform(), tr.AffineTransform(-1.0, 3.0)),
    "a narrower range": through(tr.ExpTransform(), base=lambda t, _: dist.Beta(3 * t.exp(), 2.0)),
}
SCALARS = OF_PYRO | TRANSFORMED

# What a transformed or a circular one draws, where its `support` says more.
ENDS = {
    "VonMises": (-torch.pi, torch.pi),
    "a moved bound": (1, torch.inf),
    "a mirrored bound": (-torch.inf, 0),
    "a stretched range": (-1, 2),
    "a narrower range": (1, torch.e),
}

# The rest of those whose support may be a range of real numbers.
OTHERS = {
    "no density": {"Delta", "Empirical"},
    "bases and wrappers": {
        *("Distribution", "ExponentialFamily", "TorchDistribution", "TransformedDistribution", "Rejector"),
        *("ExpandedDistribution", "Independent", "Unit", "ZeroInflatedDistribution"),
    },
    "discrete": {"BetaBinomial", "Binomial", "Categorical", "OrderedLogistic"},
    "of several numbers": {
        *("CoalescentTimes", "CoalescentTimesWithRate", "DirichletMultinomial", "DiscreteHMM", "GaussianMRF"),
        *("GaussianScaleMixture", "GroupedNormalNormal", "IndependentHMM", "LinearHMM", "Multinomial"),
        *("OneOneMatching", "OneTwoMatching"),
    },
}


def candidates():
    """The names of Pyro's distributions, but those whose class shows them discrete or of several numbers."""
    for name, kind in vars(dist).items():
        if inspect.isclass(kind) and issubclass(kind, dist.Distribution):
            support = getattr(kind, "support", None)
            is_stated = isinstance(support, constraints.Constraint) and not isinstance(support, property)
            if not is_stated or not (support.is_discrete or support.event_dim):
                yield name

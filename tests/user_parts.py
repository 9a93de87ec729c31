"""Priors and likelihoods as a user would write them, on the public base classes alone."""

from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch

import pyrotensor as pt

SCALARS = {
    "Laplace": lambda zero: dist.Laplace(zero, 1.0),
    "StudentT": lambda zero: dist.StudentT(3.0, zero, 1.0),
    "HalfNormal": lambda zero: dist.HalfNormal(zero + 1),
    "Exponential": lambda zero: dist.Exponential(zero + 1),
    "Gamma": lambda zero: dist.Gamma(zero + 2, 2.0),
    "Uniform": lambda zero: dist.Uniform(zero, 2.0),
}


@dataclass(frozen=True)
class Plain(pt.priors.Prior):
    kind: str

    def sample(self, name, shape, data):
        return pyro.sample(name, SCALARS[self.kind](data.values.new_zeros(shape)).to_event(len(shape)))


@dataclass(frozen=True)
class Scaled(pt.priors.Prior):
    """Its parent has the name that the guide would give a parameter of its own."""

    def sample(self, name, shape, data):
        scale = pyro.sample(f"{name}.scale", dist.HalfNormal(1.0))
        return pyro.sample(name, dist.Laplace(data.values.new_zeros(shape), scale).to_event(len(shape)))


@dataclass(frozen=True)
class Horseshoe(pt.priors.Prior):
    """Each number has a parent of its own, so the parents gain rows with the labels."""

    def sample(self, name, shape, data):
        local = pyro.sample(
            f"{name}.local", dist.HalfCauchy(data.values.new_ones(shape)).to_event(len(shape))
        )
        return pyro.sample(name, dist.Normal(0.0, local).to_event(len(shape)))


class Gated(pt.likelihoods.Likelihood):
    def distribution(self, predictor):
        return dist.ZeroInflatedPoisson(predictor.exp(), gate=pyro.sample("gate", dist.Beta(1.0, 1.0)))


class Ordered(pt.likelihoods.Likelihood):
    """Its cut points start equal, and its code counts their axis from the left."""

    def distribution(self, predictor):
        cuts = pyro.sample("cuts", dist.Normal(torch.zeros(3), 3.0).to_event(1))
        return dist.OrderedLogistic(predictor, cuts.sort(0).values)


class Ranked(pt.likelihoods.Likelihood):
    """Its cut points have a prior that keeps them in order."""

    def distribution(self, predictor):
        free = dist.Normal(torch.zeros(3), 1.0).to_event(1)
        cuts = pyro.sample("cuts", dist.TransformedDistribution(free, dist.transforms.OrderedTransform()))
        return dist.OrderedLogistic(predictor, cuts)


class Pointed(pt.likelihoods.Likelihood):
    def distribution(self, predictor):
        return dist.Laplace(predictor, pyro.sample("scale", dist.LogNormal(0.0, 1.0)))


@dataclass(frozen=True)
class Noisy(pt.likelihoods.Likelihood):
    spread: pt.Decomposition = pt.Biases()

    def distribution(self, predictor, spread):
        return dist.Normal(predictor, spread.exp())


class Standardised(pt.likelihoods.Likelihood):
    standardises = True

    def distribution(self, predictor):
        return dist.Laplace(predictor, pyro.sample("scale", dist.LogNormal(-1.0, 1.0)))


@dataclass(frozen=True)
class Spring(pt.priors.Kernel):
    damping: float = 0.5

    def form(self, clock, has_level):
        return "linear", [[0.0, 1.0], [-1.0, -2 * self.damping]], [[0.0, 0.0], [0.0, 1.0]]


CLASSES = [Plain, Scaled, Horseshoe, Gated, Ordered, Ranked, Pointed, Noisy, Standardised, Spring]

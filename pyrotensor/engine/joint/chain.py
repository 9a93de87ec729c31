"""A Markov chain on the exact posterior of a joint model, whose steps lean on the sites' approximation.

x is written as its approximate mean given u, plus its root times standard noise e. The posterior of u and e
is then the sites' mass at u, times N(e), times the ratio of the true factors to their sites. With Gaussian
factors alone that ratio is 1, and this is a collapsed Gibbs sampler.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from pyrotensor.engine.joint.density import Conditionals, Density
from pyrotensor.engine.joint.fit import Fit
from pyrotensor.engine.joint.model import JointModel
from pyrotensor.engine.joint.rules import log_predictive
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.point import PointBelief
from pyrotensor.ops.importance import DEGREES
from pyrotensor.ops.predictor import Moments
from pyrotensor.ops.quadrature import derivatives
from pyrotensor.ops.random import Random
from pyrotensor.ops.slices import CANDIDATES, elliptical_step

LEAPS = 4  # which take e about a quarter of the way round its ellipse, where it is a fresh draw


@dataclass(frozen=True, eq=False)
class Chain:
    u: Tensor
    x: Tensor
    z: Tensor
    random: Random

    @classmethod
    def start(cls, fit: Fit, seed: int) -> "Chain":
        model, beliefs = fit.model, fit.posterior.beliefs()
        x = torch.cat([model.like.new_zeros(0), *(beliefs[name].mean.flatten() for name in model.sites)])
        return cls(fit.proposal.centre, x, x, Random(seed, x.device))

    def step(self, fit: Fit) -> "Chain":
        """Choose u among the present one and some proposed ones, holding e, and then draw e given u."""
        density = fit.density(fit.sites)
        given = density.given(torch.cat([self.u[None], self._proposed(fit)]))
        noise = (self.x - given.mean[0]) @ given.root[0]
        if len(given.u) > 1:
            log_weights = (
                given.log_mass + _log_ratio(density, given, given.x(noise)) - fit.proposal.log_prob(given.u)
            )
            race = log_weights.nan_to_num(-torch.inf) - (-self.random.uniform(log_weights).log()).log()
            given = given.rows(chosen := int(race.argmax()), chosen + 1)
        if fit.sites and len(noise):
            x = given.x(self._slice(density, given, self._leap(density, given, noise)))
        else:
            x = given.x(self.random.normal(noise))
        return replace(self, u=given.u[0], x=x[0], z=given.z(x)[0])

    def beliefs(self, model: JointModel) -> dict[str, Belief]:
        values = model.split(self.x)
        found: dict[str, Belief] = {
            name: PointBelief(value) for name, value in model.hyper.at(self.u).items()
        }
        for name, value in values.items():
            found[name] = GaussianBelief.independent(value, 0 * value, model.block_dims[name]).drawn(value)
        return {name: found[name] for name in model.roles.latent}

    def log_likelihood(self, model: JointModel) -> float:
        values = model.hyper.at(self.u)
        logs = [own.log_density(own.design.times(self.z), values).sum() for own in model.likelihoods.values()]
        for own in model.measured.values():
            error = own.design.times(self.z)
            logs.append(log_predictive(own, Moments(error, 0 * error), values))
        return float(sum(logs))

    def _proposed(self, fit: Fit) -> Tensor:
        like = self.u.expand(fit.model.nodes // 16 if len(self.u) else 0, -1)
        spread = 2 * self.random.gamma(torch.full_like(like, DEGREES / 2)) / DEGREES
        return fit.proposal.moved(self.random.normal(like) / spread.sqrt())

    def _leap(self, density: Density, given: Conditionals, noise: Tensor) -> Tensor:
        """Hamiltonian Monte Carlo, in which the Gaussian part moves exactly."""

        def energy(position: Tensor, momentum: Tensor) -> Tensor:
            return (position @ position + momentum @ momentum) / 2 - _log_ratio(
                density, given, given.x(position)
            )

        length, share = self.random.uniform(noise.new_empty(2)).tolist()
        angle, position, momentum = (0.5 + length) * math.pi / 2 / LEAPS, noise, self.random.normal(noise)
        before, cos, sin = energy(position, momentum), math.cos(angle / 2), math.sin(angle / 2)
        for _ in range(LEAPS):
            position, momentum = cos * position + sin * momentum, cos * momentum - sin * position
            momentum = momentum + angle * _slopes(density, given, position)
            position, momentum = cos * position + sin * momentum, cos * momentum - sin * position
        return position if before - energy(position, momentum) > math.log1p(-share) else noise

    def _slice(self, density: Density, given: Conditionals, noise: Tensor) -> Tensor:
        """Elliptical slice sampling, which moves even beside a bound or a kink."""
        axes = noise[None], self.random.normal(noise)[None]
        here, there = (given.x(axis) - given.mean for axis in axes)

        def log_ratio(angles: Tensor) -> Tensor:
            return _log_ratio(density, given, given.mean + angles.cos() * here + angles.sin() * there)[
                :, None
            ]

        group = noise.new_zeros(1, dtype=torch.long)
        return elliptical_step(0 * axes[0], axes, group, log_ratio, self.random, CANDIDATES)[0]


def _slopes(density: Density, given: Conditionals, noise: Tensor) -> Tensor:
    """Those of the log ratio in e, at the one u that is `given`."""
    model, z = density.model, given.z(given.x(noise))[0]
    values, total = model.hyper.at(given.u[0]) if model.parameters else {}, torch.zeros_like(z)
    for name, own in (model.likelihoods | model.priors).items():
        log_ratios = partial(density.log_ratios, name, u=given.u[0], values=values)
        total += own.design.transposed(derivatives(log_ratios, own.design.times(z))[1], model.size)
    slopes = z.new_zeros(1 + len(noise)).index_add_(0, given.sources, total * given.multiples[0])
    return torch.linalg.solve_triangular(given.root[0], slopes[1:, None], upper=False)[:, 0]


def _log_ratio(density: Density, given: Conditionals, x: Tensor) -> Tensor:
    """Of the true factors to their sites, for each row of x."""
    model, z, u, total = density.model, given.z(x), given.u.expand(len(x), -1), x.new_zeros(len(x))
    values = model.hyper.values(u) if model.parameters else {}
    for name, own in (model.likelihoods | model.priors).items():
        total += torch.vmap(partial(density.log_ratios, name))(own.design.times(z), u, values).sum(1)
    return total.nan_to_num(-torch.inf, -torch.inf, -torch.inf)

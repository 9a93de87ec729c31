"""The integral of a joint density over its hyperparameters: a mixture with a Gaussian for each node."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pyrotensor.engine.joint.density import Conditionals, Density
from pyrotensor.engine.joint.hyperparameters import Values
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.tilted import TiltedBelief
from pyrotensor.ops.importance import Proposal, climbed
from pyrotensor.ops.predictor import Moments
from pyrotensor.ops.sparse_rows import SparseRows

ROUNDS = 6  # of moving the nodes to the moments that they find, at most
SETTLED = 0.25  # standard deviations, within which they stay


@dataclass(frozen=True, eq=False)
class Posterior:
    """The mixture of the conditionals `given` the nodes of the proposal `source`."""

    density: Density
    given: Conditionals
    log_weights: Tensor
    source: Proposal

    @property
    def is_proper(self) -> bool:
        return bool(self.log_weights.max().isfinite())

    @property
    def is_covered(self) -> bool:
        """Whether the weights are even enough to be worth an eighth as many draws."""
        return float(self.weights.square().sum()) < 8 / len(self.weights)

    @property
    def log_evidence(self) -> Tensor:
        return self.log_weights.logsumexp(0) - self.log_weights.new_tensor(len(self.log_weights)).log()

    @cached_property
    def weights(self) -> Tensor:
        return self.log_weights.softmax(0)

    @cached_property
    def proposal(self) -> Proposal:
        """With the mean and the covariance of u."""
        return self.source.matched(self.given.u, self.weights)

    @cached_property
    def typical(self) -> Values:
        return self.density.model.hyper.at(self.proposal.centre)

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the covariance of z."""
        z, kept = self.given.z(self.given.mean), self.weights > 0
        if len(z) == 1:
            return z[0], self.given.covariance[0]
        mean, start = self.weights[kept] @ z[kept], 0
        covariance = (z[kept] - mean).T * self.weights[kept] @ (z[kept] - mean)
        for some in self.given.chunks():
            weights, start = self.weights[start : start + len(some.u)], start + len(some.u)
            covariance += torch.tensordot(weights[weights > 0], some.covariance[weights > 0], 1)
        return mean, covariance

    def of(self, design: SparseRows) -> Moments:
        """The moments of each row."""
        return Moments(design.times(self.moments[0]), design.variances(self.moments[1]))

    def beliefs(self) -> dict[str, Belief]:
        """Each latent's marginal."""
        model = self.density.model
        found = model.hyper.beliefs(self.given.u, self.weights)
        found |= {name: self._marginal(name) for name in model.sites}
        return {name: found[name] for name in model.roles.latent}

    def _marginal(self, name: str) -> Belief:
        model, (mean, covariance) = self.density.model, self.moments
        shape, start = model.sites[name].shape, model.features.starts[name]
        batch = shape[: len(shape) - model.block_dims[name]]
        places = torch.arange(start, start + shape.numel(), device=mean.device).reshape(*batch, -1)
        mean, covariance = mean[places].reshape(shape), covariance[places[..., None], places[..., None, :]]
        if name not in model.priors:
            return GaussianBelief(mean, covariance)
        bounds, sites = model.priors[name].prior.bounds, self.density.sites[name]
        mean = bounds.inside(mean, GaussianBelief(mean, covariance).variance)
        precision, shift = (own.reshape(shape) for own in sites)
        return TiltedBelief(mean, covariance, precision, shift, bounds.lower, bounds.upper)


def integrated(density: Density, proposal: Proposal, is_near: bool = True) -> Posterior:
    """The nodes start as the `proposal`'s, and go to the mode if few of them have any weight."""
    count, may_climb = density.model.nodes, density.model.hyper.size > 0
    for _ in range(ROUNDS):
        if may_climb and not is_near:
            proposal, may_climb = climbed(density.log_mass, proposal.nodes(count)), False
        given = density.given(proposal.nodes(count))
        found = Posterior(density, given, density.corrected(given) - proposal.log_prob(given.u), proposal)
        if not density.model.hyper.size or not found.is_proper:
            break
        if (is_near := found.is_covered) or not may_climb:
            last, proposal = proposal, found.proposal
            widened = (proposal.root / last.root).diagonal().log()
            if (
                is_near
                and torch.cat([last.whitened(proposal.centre[None])[0], widened]).abs().max() < SETTLED
            ):
                break
    return found

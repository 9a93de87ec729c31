"""Fitting the sites of a joint model: where they start, and one sweep of any rule."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from pyrotensor.engine.joint.factors import Deviations, Likelihood, Sites
from pyrotensor.engine.joint.hyperparameters import Values
from pyrotensor.engine.joint.model import JointModel
from pyrotensor.engine.joint.posterior import Density, Posterior
from pyrotensor.errors import DataError
from pyrotensor.ops import quadrature
from pyrotensor.ops.importance import STEPS, LogDensity, Proposal, climbed
from pyrotensor.ops.predictor import Moments

HALVINGS = 30  # of a step, at most
NEAR = 0.5  # nats, within which a step of Newton's method ends the start


class SiteRule(Protocol):
    """What a method says about the entries of a likelihood, whose predictors now have the moments `f`."""

    def sites(self, likelihood: Likelihood, old: Sites, f: Moments, values: Values) -> tuple[Sites, "Score"]: ...


class Score(Protocol):
    """The entries' part of the method's estimate of the evidence, at any values of the hyperparameters."""

    def __call__(self, values: Values) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class Fit:
    """What lasts from sweep to sweep. `past` and `past_parameters` are the evidence of earlier batches."""

    model: JointModel
    proposal: Proposal
    sites: dict[str, Sites] = field(default_factory=dict)
    past: Sequence[Deviations] = ()
    past_parameters: Sequence[LogDensity] = ()
    posterior: Posterior | None = None
    sweeps: int = 0

    @classmethod
    def vague(cls, model: JointModel) -> "Fit":
        unit = torch.eye(model.hyper.size).to(model.like)
        sites = {name: own.first_sites() for name, own in model.priors.items()}
        return cls(model, Proposal(0 * unit.diagonal(), unit), sites)

    def density(self, sites: dict[str, Sites], beside: Sequence[LogDensity] = ()) -> Density:
        factors = [*self.model.gaussians.values(), *self.past]
        return Density(self.model, factors, sites, [*self.past_parameters, *beside])

    def started(self, x: Tensor | None = None) -> "Fit":
        """With the sites of Laplace's approximation, which Newton's method finds from `x`.

        Sites that all start from a vague prior would each claim the whole residual, and overshoot.
        """
        model, u, sites = self.model, self.proposal.centre[None], dict(self.sites)
        beside: list[LogDensity] = []
        if model.likelihoods:
            prior = self.density(sites).given(u)
            x = prior.mean[0] if x is None else x
        for _ in range(STEPS if model.likelihoods else 0):
            assert x is not None
            beside = self._beside({name: partial(_total, own, own.design.times(prior.z(x)[0])) for name, own in model.likelihoods.items()})
            u, gain = self._with_best_parameters(u, beside)
            values = model.hyper.at(u[0])

            def log_joint(x: Tensor, values: Values = values) -> Tensor:
                logs = (_total(own, own.design.times(prior.z(x)[0]), values) for own in model.likelihoods.values())
                return sum(logs, -((x - prior.mean[0]) @ prior.root[0]).square().sum() / 2).nan_to_num(-torch.inf)

            sites |= {name: _tangent(own, prior.z(x)[0], values) for name, own in model.likelihoods.items()}
            step, before = self.density(sites).given(u).mean[0] - x, log_joint(x)
            trials = (x + step / 2**k for k in range(HALVINGS))
            x, after = next(((own, top) for own in trials if (top := log_joint(own)) > before), (x, before))
            if not after - before + gain > NEAR:
                break
        found = self.density(sites, beside).integrated(replace(self.proposal, centre=u[0]), self.posterior is not None)
        if not found.is_proper:
            raise DataError("the model gives the data no probability, or its values are too large to compute with")
        return replace(self, sites=sites, proposal=found.proposal, posterior=found, sweeps=0)

    def swept(self, rule: SiteRule, step: float) -> tuple["Fit", dict[str, Score]]:
        """Move all sites a `step` of the way to the rule's, or less far if the posterior would be improper."""
        model, last, scores = self.model, self.posterior, {}
        assert last is not None
        wanted = {name: self._prior_sites(name, last) for name in model.priors}
        for name, own in model.likelihoods.items():
            f = last.of(own.design)
            new, scores[name] = rule.sites(own, self.sites[name], f, last.typical)
            wanted[name] = self._allowed(new, f.mean) if own.predictor else self.sites[name]
        for halving in range(HALVINGS):
            sites = {name: self.sites[name].toward(own, step / 2**halving) for name, own in wanted.items()}
            if (found := self.density(sites, self._beside(scores)).integrated(self.proposal)).is_proper:
                return replace(self, sites=sites, proposal=found.proposal, posterior=found, sweeps=self.sweeps + 1), scores
        return self, scores

    def _prior_sites(self, name: str, posterior: Posterior) -> Sites:
        prior = self.model.priors[name]
        cavity, tilted, _ = prior.matched(self.sites[name], posterior.of(prior.design))
        sites = Sites(1 / tilted.variance - cavity.precision, tilted.mean / tilted.variance - cavity.shift)
        return self._allowed(sites, tilted.mean)

    def _allowed(self, sites: Sites, mean: Tensor) -> Sites:
        """A negative precision could be improper at some hyperparameters. With those, its slope alone stays."""
        missing = (-sites.precision).relu() * bool(self.model.hyper.sites.keys() - self.model.parameters)
        return Sites(sites.precision + missing, sites.shift + missing * mean)

    def _beside(self, scores: dict[str, Score]) -> list[LogDensity]:
        """The scores that depend on the hyperparameters."""
        likelihoods, hyper = self.model.likelihoods, self.model.hyper
        return [
            partial(hyper.each, score, chunk=quadrature.nodes_at_once(likelihoods[name].y))
            for name, score in scores.items()
            if likelihoods[name].parameters
        ]

    def _with_best_parameters(self, u: Tensor, scores: list[LogDensity]) -> tuple[Tensor, float]:
        """The likelihoods' own parameters go to their mode. Returns the gain too."""
        if not scores:
            return u, 0.0
        hyper = self.model.hyper
        places = hyper.positions(self.model.parameters)

        def log_density(own: Tensor) -> Tensor:
            whole = u.expand(len(own), -1).index_copy(1, places, own)
            total = sum((score(whole) for score in (*scores, *self.past_parameters)), hyper.log_prior(whole))
            return total.nan_to_num(-torch.inf, -torch.inf, -torch.inf)

        starts = torch.cat([u, self.proposal.nodes(self.model.nodes)])[:, places]
        best = climbed(log_density, starts).centre[None]
        return u.index_copy(1, places, best), float(log_density(best) - log_density(starts[:1]))


def _total(likelihood: Likelihood, f: Tensor, values: Values) -> Tensor:
    return likelihood.log_density(f, values).sum()


def _tangent(likelihood: Likelihood, z: Tensor, values: Values) -> Sites:
    """With the likelihood's slope and curvature. Where it is not concave, the squared slope stands in."""
    f = likelihood.design.times(z)
    height, slope, curvature = quadrature.derivatives(partial(likelihood.log_density, values=values), f)
    is_curved = curvature > 1e-14 * (height.abs() + (slope * f).abs()) / quadrature.STEP**2
    precision = curvature.where(is_curved, slope**2)
    is_possible = slope.abs() + curvature.abs() < 1e50
    return Sites(precision * is_possible, (slope + precision * f) * is_possible)

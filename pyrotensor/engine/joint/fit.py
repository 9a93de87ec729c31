"""The sites of a joint model, and one sweep of any rule over them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from pyrotensor.engine.joint.density import Average, Density
from pyrotensor.engine.joint.factors import Coupling, Deviations, Sites
from pyrotensor.engine.joint.model import JointModel
from pyrotensor.engine.joint.posterior import Posterior, integrated
from pyrotensor.engine.joint.start import HALVINGS, laplace
from pyrotensor.errors import DataError, unsupported
from pyrotensor.ops import quadrature
from pyrotensor.ops.importance import Proposal, Quadratic
from pyrotensor.ops.predictor import Moments

MOST_ROUNDING = 0.1  # about, in standard deviations of a learned noise


class SiteRule(Protocol):
    """What a method says about the entries of a likelihood."""

    def sites(self, log_density: quadrature.LogDensity, old: Sites, f: Moments) -> Sites:
        """New ones, where the predictors now have the moments `f`."""

    def average(self, logs: Tensor, weights: Tensor) -> Tensor:
        """Of the log ratio of an entry's likelihood to its site, which is its part of the evidence."""


@dataclass(frozen=True, eq=False)
class Fit:
    """What lasts from sweep to sweep. `past` and `past_parameters` are the evidence of earlier batches."""

    model: JointModel
    proposal: Proposal
    sites: dict[str, Sites] = field(default_factory=dict)
    past: Sequence[Deviations] = ()
    past_parameters: Quadratic | None = None
    coupling: Coupling | None = None
    found: Posterior | None = None
    sweeps: int = 0

    @property
    def posterior(self) -> Posterior:
        """That of a fit which has `started`."""
        assert self.found is not None
        return self.found

    @classmethod
    def vague(cls, model: JointModel) -> "Fit":
        unit = torch.eye(model.hyper.size).to(model.like)
        sites = {name: own.first_sites() for name, own in model.priors.items()}
        return cls(model, Proposal(0 * unit.diagonal(), unit), sites)

    def density(self, sites: dict[str, Sites], average: Average | None = None) -> Density:
        factors = [*self.model.gaussians.values(), *self.past]
        return Density(self.model, factors, sites, self.past_parameters, self.coupling, average)

    def started(self, rule: SiteRule) -> "Fit":
        """Sites that all began from a vague prior would each claim the whole residual, and overshoot."""
        u, sites = laplace(self.density, self.sites, self.proposal)
        density = self.density(sites, rule.average if self.model.hyper.size else None)
        found = integrated(density, replace(self.proposal, centre=u), self.found is not None)
        if not found.is_proper:
            raise DataError(
                "the model gives the data no probability, or its values are too large to compute with"
            )
        found = found if found.is_covered else integrated(density, found.proposal)
        if not found.is_covered:
            raise unsupported(
                self.model.hyper.sites, "the posterior is too far from a Gaussian to integrate over"
            )
        entries = sum(own.count for own in (*self.model.gaussians.values(), *self.past) if own.root)
        if entries and found.given.rounding[found.weights.argmax()] > MOST_ROUNDING * entries**0.5:
            raise DataError(
                "the values are too large beside their noise to compute with; subtract their mean"
            )
        return replace(self, sites=sites, proposal=found.proposal, found=found, sweeps=0)

    def swept(self, rule: SiteRule, step: float, needs_evidence: bool = False) -> "Fit":
        """Move all sites a `step` of the way to the rule's, or less far if that would be improper."""
        model, last, old = self.model, self.posterior, self.centred().sites
        wanted = old | {name: self._prior_sites(name, last) for name in model.priors}
        for name, own in model.likelihoods.items():
            if own.predictor:
                f = last.of(own.design)
                new = rule.sites(partial(own.log_density, values=last.typical), old[name], f)
                wanted[name] = self._allowed(new, f.mean)
        fit = replace(self, coupling=self._coupling(last), sweeps=self.sweeps + 1)
        for halving in range(HALVINGS):
            sites = {name: old[name].toward(own, step / 2**halving) for name, own in wanted.items()}
            density = fit.density(sites, rule.average if model.hyper.size or needs_evidence else None)
            if (found := integrated(density, self.proposal)).is_proper:
                return replace(fit, sites=sites, proposal=found.proposal, found=found)
        raise unsupported(model.sites, "no step from the present sites leaves a proper posterior")

    def centred(self) -> "Fit":
        """With the sites that its coupling gives at the parameters' mean, and no coupling."""
        if (coupling := self.coupling) is None:
            return self
        shifts = {
            name: self.sites[name].shift + coupling.shifts(name, self.proposal.centre)
            for name in coupling.about
        }
        sites = self.sites | {name: self.sites[name]._replace(shift=shift) for name, shift in shifts.items()}
        return replace(self, sites=sites, coupling=None)

    def _coupling(self, last: Posterior) -> Coupling | None:
        """From how each entry's expected slope changes over a standard deviation of each parameter."""
        model, u = self.model, self.proposal.centre
        coupled = {name: own for name, own in model.likelihoods.items() if own.parameters and own.predictor}
        if not coupled:
            return None
        places, stds = model.hyper.positions(model.parameters), self.proposal.spread.diagonal().sqrt()
        coupling, steps = Coupling(places, u[places], stds[places], {}, {}), stds.diag()[places]
        for name, own in coupled.items():
            f = last.of(own.design)
            around = (
                partial(own.log_density, values=model.hyper.at(at))
                for at in torch.cat([u + steps, u - steps])
            )
            above, below = torch.stack([quadrature.expected_derivatives(at, *f)[1] for at in around]).chunk(2)
            coupling.changes[name] = ((above - below) / 2).where((above - below).abs() < 1e50, 0.0)
            coupling.about[name] = f.mean
        return coupling

    def _prior_sites(self, name: str, posterior: Posterior) -> Sites:
        prior = self.model.priors[name]
        cavity, tilted, _ = prior.matched(self.sites[name], posterior.of(prior.design))
        sites = Sites(1 / tilted.variance - cavity.precision, tilted.mean / tilted.variance - cavity.shift)
        return self._allowed(sites, tilted.mean)

    def _allowed(self, sites: Sites, mean: Tensor) -> Sites:
        """A negative precision could be improper under some learned prior, so there only its slope stays."""
        missing = (-sites.precision).relu() * bool(
            self.posterior.density.varying or self.model.features.multiples
        )
        return Sites(sites.precision + missing, sites.shift + missing * mean)

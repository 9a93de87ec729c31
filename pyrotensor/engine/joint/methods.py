"""What each handler does with a joint model, and what it keeps for its next call."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

from pyrotensor.engine.joint.chain import Chain
from pyrotensor.engine.joint.density import Density
from pyrotensor.engine.joint.factors import Deviations
from pyrotensor.engine.joint.fit import Fit
from pyrotensor.engine.joint.model import JointModel
from pyrotensor.engine.joint.posterior import Posterior, integrated
from pyrotensor.engine.joint.roles import MOST_HYPERPARAMETERS
from pyrotensor.engine.joint.rules import Matching, Propagation, log_predictive
from pyrotensor.engine.latents.belief import Belief, other_shape
from pyrotensor.errors import DataError
from pyrotensor.ops import quadrature
from pyrotensor.ops.importance import Quadratic

MOST_SWEEPS = 30  # for one batch, or for a sampler's reference
SETTLED = 0.02  # standard deviations, within which a sweep moves nothing


@dataclass(frozen=True, eq=False)
class Kept:
    """The last `fit`, and a sampler's `chain`. It `is_streamed` if the fit holds earlier batches."""

    fit: Fit
    beliefs: dict[str, Belief]
    diagnostics: dict[str, float] = field(default_factory=dict)
    chain: Chain | None = None
    is_streamed: bool = False


class JointMethod:
    accumulates: ClassVar[bool] = False  # the data of a call join those of the calls before it

    def takes(self, model: JointModel) -> bool:
        return True

    def step(self, model: JointModel, kept: Kept | None, seed: int) -> Kept:
        raise NotImplementedError


@dataclass(frozen=True)
class Sweeps(JointMethod):
    rule: Propagation | Matching

    def step(self, model: JointModel, kept: Kept | None, seed: int) -> Kept:
        fit, diagnostics = self.rule.sweep(_same_data(model, kept) or Fit.vague(model).started(self.rule))
        return Kept(fit, fit.posterior.beliefs(), diagnostics)


@dataclass(frozen=True)
class Draws(JointMethod):
    """The `rule` finds the Gaussian that the sampler's steps lean on."""

    rule: Propagation

    def takes(self, model: JointModel) -> bool:
        """Among many priors that are not Gaussian, some bound or kink would stop every joint step."""
        return sum(len(own.design) for own in model.priors.values()) <= MOST_HYPERPARAMETERS

    def step(self, model: JointModel, kept: Kept | None, seed: int) -> Kept:
        fit, chain = _same_data(model, kept), kept.chain if kept else None
        if fit is None or chain is None:
            fit = _settled(fit or Fit.vague(model).started(self.rule), self.rule)
        chain = (chain or Chain.start(fit, seed)).step(fit)
        return Kept(fit, chain.beliefs(model), {"log_likelihood": chain.log_likelihood(model)}, chain)


@dataclass(frozen=True)
class Batches(JointMethod):
    """A batch's sites join the past, which is a quadratic form in z, and the batch is forgotten."""

    rule: Propagation | Matching
    forget: float
    accumulates = True

    def step(self, model: JointModel, kept: Kept | None, seed: int) -> Kept:
        fit = self._with_past(model, kept.fit) if kept else Fit.vague(model)
        density = Density(model, fit.past, fit.sites, fit.past_parameters)
        before = integrated(density, fit.proposal, kept is not None)
        fit = replace(fit, found=before, proposal=before.proposal) if kept else fit
        fit = _settled(fit.started(self.rule), self.rule)
        return Kept(fit, fit.posterior.beliefs(), _tested(model, before), is_streamed=True)

    def _with_past(self, model: JointModel, last: Fit) -> Fit:
        parameters, last, old, share = _parameter_site(last), last.centred(), last.model, 1 - self.forget
        _check_growth(model, old)
        sites = [last.sites[name].gram(own.design, old.size) for name, own in old.likelihoods.items()]
        merged: dict[Any, Deviations] = {}
        for own in [*last.past, *old.gaussians.values(), *(Deviations(gram, 0.0, 0.0) for gram in sites)]:
            own = replace(own, gram=model.features.moved(own.gram, old.features)).discounted(share)
            key = own.root and model.features.fingerprint(own.root)
            merged[key] = merged[key] + own if key in merged else own
        fit = Fit.vague(model)
        priors = {
            n: last.sites[n] if old.sites[n].shape == model.sites[n].shape else own
            for n, own in fit.sites.items()
        }
        return Fit(model, last.proposal, priors, list(merged.values()), parameters and parameters * share)


def _parameter_site(fit: Fit) -> Quadratic | None:
    """What the likelihoods have said about their own parameters, which their sites alone would lose."""
    model, posterior, centred = fit.model, fit.posterior, fit.centred()
    if not model.parameters:
        return fit.past_parameters
    u, places = posterior.given.u, model.hyper.positions(model.parameters)
    lost = posterior.log_weights + posterior.source.log_prob(u) - centred.density(centred.sites).log_mass(u)
    site = Quadratic.fitted(u, lost, posterior.weights.where(lost.isfinite(), 0.0), places)
    return site + fit.past_parameters if fit.past_parameters else site


def _check_growth(model: JointModel, old: JointModel) -> None:
    if (list(model.sites), model.hyper.shapes) != (list(old.sites), old.hyper.shapes):
        raise DataError("the model's latents are not those of the earlier batches; start a new pt.Beliefs()")
    for name, site in model.sites.items():
        held = old.sites[name].shape
        if site.shape[1:] != held[1:] or site.shape.numel() < held.numel():
            raise other_shape(name, site.shape, held)


def _tested(model: JointModel, before: Posterior) -> dict[str, float]:
    """How well the earlier batches predict this one, summed over its entries."""
    figures, values = defaultdict[str, float](float), before.typical
    for own in model.likelihoods.values():
        tilt = quadrature.tilt(partial(own.log_density, values=values), *before.of(own.design))
        figures["log_predictive"] += float(tilt.log_evidence.sum())
        figures["weight"] += float(own.entries.weight.expand(own.entries.shape).sum())
    for measured in model.measured.values():
        error = before.of(measured.design)
        figures["log_predictive"] += float(log_predictive(measured, error, values))
        figures["weight"] += float(measured.weight.expand_as(error.mean).sum())
        figures["squared_error"] += float((measured.weight * error.mean**2).sum())
    return dict(figures)


def _same_data(model: JointModel, kept: Kept | None) -> Fit | None:
    """The last fit, if it can go on."""
    if kept is None:
        return None
    for name, site in model.roles.latent.items():
        if name in kept.beliefs and (held := kept.beliefs[name].mean.shape) != site.shape:
            raise other_shape(name, site.shape, held)
    if kept.is_streamed or kept.fit.model.signature != model.signature:
        return None
    return replace(kept.fit, model=model)


def _settled(fit: Fit, rule: Propagation | Matching) -> Fit:
    for _ in range(MOST_SWEEPS if fit.sites else 0):
        (mean, covariance), proposal = fit.posterior.moments, fit.proposal
        fit, _ = rule.sweep(fit)
        std, (new_mean, new_covariance) = covariance.diagonal().sqrt(), fit.posterior.moments
        moved = (new_mean - mean).abs().maximum((new_covariance.diagonal().sqrt() - std).abs())
        drifted = proposal.whitened(fit.proposal.centre[None]).abs()
        if (moved <= SETTLED * std + 1e-12).all() and (drifted < SETTLED).all():
            break
    return fit

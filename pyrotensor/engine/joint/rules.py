"""Expectation propagation and moment matching on one joint Gaussian."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.joint.factors import LOG_ROOT_TAU, Likelihood, Sites
from pyrotensor.engine.joint.fit import Fit, Score
from pyrotensor.engine.joint.hyperparameters import Values
from pyrotensor.engine.joint.model import Measured
from pyrotensor.engine.tracing.record import replay
from pyrotensor.ops import quadrature
from pyrotensor.ops.predictor import Moments


@dataclass(frozen=True)
class Propagation:
    """Minka's EP, with all sites updated at once. `damping` is the share of an old site that stays."""

    damping: float

    def sites(self, likelihood: Likelihood, old: Sites, f: Moments, values: Values) -> tuple[Sites, Score]:
        """The tilted distribution over the cavity. An entry whose cavity is improper keeps its site."""
        cavity, is_proper = old.cavity(f)
        tilt = quadrature.tilt(partial(likelihood.log_density, values=values), *cavity)
        remaining = (1 - tilt.beta * cavity.variance).clamp(min=1e-15)
        precision, shift = tilt.beta / remaining, (tilt.alpha + tilt.beta * cavity.mean) / remaining
        is_proper &= tilt.log_evidence > -1e200
        sites = Sites(precision.where(is_proper, old.precision), shift.where(is_proper, old.shift))
        if not likelihood.parameters:
            return sites, lambda _: tilt.log_evidence.sum()
        return sites, partial(_log_integral, likelihood, cavity, tilt.moments(*cavity))

    def sweep(self, fit: Fit) -> tuple[Fit, dict[str, float]]:
        """The score is the log likelihood of each entry given the others."""
        fit, scores = fit.swept(self, 1 - self.damping * (fit.sweeps > 0))
        assert (posterior := fit.posterior) is not None
        total = sum(float(score(posterior.typical)) for score in scores.values())
        for own in fit.model.measured.values():
            precision = own.weight / replay(own.root, posterior.typical).reshape(-1) ** 2
            cavity, _ = Sites(precision, 0 * precision).cavity(posterior.of(own.design))
            total += float(log_predictive(own, cavity, posterior.typical))
        return fit, {"log_loo": total}


@dataclass(frozen=True)
class Matching:
    """Each site has the likelihood's expected slope and curvature, which makes the ELBO stationary."""

    def sites(self, likelihood: Likelihood, old: Sites, f: Moments, values: Values) -> tuple[Sites, Score]:
        _, slope, curvature = quadrature.expected_derivatives(partial(likelihood.log_density, values=values), *f)
        # No precision more than doubles, since a wide belief can reach where a likelihood is very steep.
        share = (1 / (curvature - old.precision).clamp(min=0) / f.variance).clamp(max=1)
        sites = Sites(curvature, slope + curvature * f.mean)
        sites = Sites(old.precision.lerp(sites.precision, share), old.shift.lerp(sites.shift, share))
        return sites, partial(_expected_log, likelihood, f)

    def sweep(self, fit: Fit) -> tuple[Fit, dict[str, float]]:
        """The ELBO is the sites' evidence, with each true factor in its site's place."""
        fit, scores = fit.swept(self, settings.SURROGATE_STEP)
        assert (posterior := fit.posterior) is not None
        elbo = posterior.log_evidence
        for name, own in fit.model.likelihoods.items():
            f = posterior.of(own.design)
            elbo = elbo + _expected_log(own, f, posterior.typical) - fit.sites[name].log_density(*f)
            elbo = elbo - (scores[name](posterior.typical) if own.parameters else 0.0)
        for name, prior in fit.model.priors.items():
            elbo = elbo + prior.log_ratio(fit.sites[name], posterior.of(prior.design))
        return fit, {"elbo": float(elbo)}


def log_predictive(measured: Measured, error: Moments, values: Values) -> Tensor:
    """Of Gaussian observations, whose predictors miss them by `error`."""
    variance = error.variance + replay(measured.root, values).reshape(-1) ** 2
    logs = -(error.mean**2 / variance + variance.log()) / 2 - LOG_ROOT_TAU
    return (measured.weight * logs).where(measured.weight > 0, 0.0).sum()


def _at_nodes(likelihood: Likelihood, f: Moments, values: Values) -> tuple[Tensor, Tensor, Tensor]:
    """Gauss-Hermite nodes, their weights, and each entry's log density at each."""
    count = 2 * quadrature.EXPECTED_NODES if len(f.mean) <= quadrature.FEW else quadrature.EXPECTED_NODES
    nodes, weights = quadrature.gauss_hermite(count if likelihood.predictor else 1, f.mean.dtype, f.mean.device)
    points = f.mean + f.variance.sqrt() * nodes[:, None]
    return nodes, weights, torch.vmap(partial(likelihood.log_density, values=values))(points)


def _expected_log(likelihood: Likelihood, f: Moments, values: Values) -> Tensor:
    _, weights, logs = _at_nodes(likelihood, f, values)
    return weights @ logs.sum(1)


def _log_integral(likelihood: Likelihood, cavity: Moments, tilted: Moments, values: Values) -> Tensor:
    """Of the cavities times the likelihood, with the nodes where those products last were."""
    nodes, weights, logs = _at_nodes(likelihood, tilted, values)
    variance = cavity.variance.clamp(min=1e-300)
    ratio = (tilted.variance.clamp(min=1e-300) / variance).sqrt()
    standard = (tilted.mean - cavity.mean) / variance.sqrt() + ratio * nodes[:, None]
    return (logs + (weights.log() + nodes**2 / 2)[:, None] - standard**2 / 2 + ratio.log()).logsumexp(0).sum()

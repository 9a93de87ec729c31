"""Expectation propagation and moment matching on one joint Gaussian."""

from dataclasses import dataclass, field

from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.joint.factors import LOG_ROOT_TAU, Sites
from pyrotensor.engine.joint.fit import Fit
from pyrotensor.engine.joint.hyperparameters import Values
from pyrotensor.engine.joint.model import Measured
from pyrotensor.engine.tracing.record import replay
from pyrotensor.ops import quadrature
from pyrotensor.ops.predictor import Moments


@dataclass(frozen=True)
class Propagation:
    """Minka's EP, with all sites updated at once. `damping` is the share of an old site that stays."""

    damping: float
    log_loo: list[float] = field(default_factory=list)  # of each likelihood, in the present sweep

    def sites(self, log_density: quadrature.LogDensity, old: Sites, f: Moments) -> Sites:
        """The tilted distribution over the cavity. An entry whose cavity is improper keeps its site."""
        cavity, is_proper = old.cavity(f)
        tilt = quadrature.tilt(log_density, *cavity)
        remaining = (1 - tilt.beta * cavity.variance).clamp(min=1e-15)
        precision, shift = tilt.beta / remaining, (tilt.alpha + tilt.beta * cavity.mean) / remaining
        is_proper &= tilt.log_evidence > -1e200
        self.log_loo.append(float(tilt.log_evidence.sum()))
        return Sites(precision.where(is_proper, old.precision), shift.where(is_proper, old.shift))

    def average(self, logs: Tensor, weights: Tensor) -> Tensor:
        return (logs + weights.log()[:, None]).logsumexp(0)

    def sweep(self, fit: Fit) -> tuple[Fit, dict[str, float]]:
        """The score is the log likelihood of each entry given the others."""
        self.log_loo.clear()
        fit = fit.swept(self, 1 - self.damping * (fit.sweeps > 0))
        posterior = fit.posterior
        total, values = sum(self.log_loo), posterior.typical
        for own in fit.model.likelihoods.values():
            total += 0.0 if own.predictor else float(own.log_density(fit.model.like, values))
        for measured in fit.model.measured.values():
            precision = measured.weight / replay(measured.root, values).reshape(-1) ** 2
            cavity, _ = Sites(precision, 0 * precision).cavity(posterior.of(measured.design))
            total += float(log_predictive(measured, cavity, values))
        return fit, {"log_loo": total}


@dataclass(frozen=True)
class Matching:
    """Each site has the likelihood's expected slope and curvature, which makes the ELBO stationary."""

    def sites(self, log_density: quadrature.LogDensity, old: Sites, f: Moments) -> Sites:
        """No predictor's precision more than doubles: a wide belief may reach where a likelihood is steep."""
        _, slope, curvature = quadrature.expected_derivatives(log_density, *f)
        share = (1 / (curvature - old.precision).clamp(min=0) / f.variance).clamp(max=1)
        return old.toward(Sites(curvature, slope + curvature * f.mean), share)

    def average(self, logs: Tensor, weights: Tensor) -> Tensor:
        """Where the Gaussian reaches values that the likelihood rules out, only EP's average exists."""
        return (weights @ logs).where(logs.isfinite().all(0), Propagation(0.0).average(logs, weights))

    def sweep(self, fit: Fit) -> tuple[Fit, dict[str, float]]:
        """The ELBO is the sites' evidence, with each true factor in its site's place."""
        fit = fit.swept(self, settings.SURROGATE_STEP if fit.sweeps else 1.0, needs_evidence=True)
        posterior = fit.posterior
        priors = (
            own.log_ratio(fit.sites[name], posterior.of(own.design)) for name, own in fit.model.priors.items()
        )
        return fit, {"elbo": float(sum(priors, posterior.log_evidence))}


def log_predictive(measured: Measured, error: Moments, values: Values) -> Tensor:
    """Of Gaussian observations, whose predictors miss them by `error`."""
    variance = error.variance + replay(measured.root, values).reshape(-1) ** 2
    logs = -(error.mean**2 / variance + variance.log()) / 2 - LOG_ROOT_TAU
    return (measured.weight * logs).where(measured.weight > 0, 0.0).sum()

"""Where the sites of a joint model start: at Laplace's approximation, which Newton's method finds."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from pyrotensor.engine.joint.density import Conditionals, Density
from pyrotensor.engine.joint.factors import Likelihood, Sites
from pyrotensor.engine.joint.hyperparameters import Values
from pyrotensor.engine.joint.model import JointModel
from pyrotensor.ops import quadrature
from pyrotensor.ops.importance import STEPS, Proposal, climbed

HALVINGS = 30  # of a step, at most
NEAR = 0.5  # nats, within which a step ends the search


def laplace(
    density: Callable[[dict[str, Sites]], Density], sites: dict[str, Sites], proposal: Proposal
) -> tuple[Tensor, dict[str, Sites]]:
    """u, in which only the likelihoods' own parameters move, and `sites` with those of the likelihoods."""
    before, u = density(sites), proposal.centre
    if not (model := before.model).likelihoods:
        return u, sites
    prior = before.given(u[None])
    x = prior.mean[0]
    for _ in range(STEPS):
        u, gain = _with_best_parameters(before, prior.z(x)[0], u, proposal) if model.parameters else (u, 0.0)
        values = model.hyper.at(u)
        sites = sites | {
            name: _tangent(own, prior.z(x)[0], values) for name, own in model.likelihoods.items()
        }
        log_joint = partial(_log_joint, model, prior, values)
        step, height = density(sites).given(u[None]).mean[0] - x, log_joint(x)
        trials = (x + step / 2**k for k in range(HALVINGS))
        x, reached = next(((own, top) for own in trials if (top := log_joint(own)) > height), (x, height))
        if not reached - height + gain > NEAR:
            break
    return u, sites


def _log_likelihood(model: JointModel, z: Tensor, values: Values) -> Tensor:
    return torch.stack(
        [own.log_density(own.design.times(z), values).sum() for own in model.likelihoods.values()]
    ).sum()


def _log_joint(model: JointModel, prior: Conditionals, values: Values, x: Tensor) -> Tensor:
    log_prior = -((x - prior.mean[0]) @ prior.root[0]).square().sum() / 2
    return (log_prior + _log_likelihood(model, prior.z(x)[0], values)).nan_to_num(-torch.inf)


def _with_best_parameters(before: Density, z: Tensor, u: Tensor, proposal: Proposal) -> tuple[Tensor, float]:
    """u with the likelihoods' parameters at their mode given z, and what that gains."""
    model, hyper = before.model, before.model.hyper
    places, chunk = (
        hyper.positions(model.parameters),
        min(quadrature.nodes_at_once(own.y) for own in model.likelihoods.values()),
    )

    def log_density(own: Tensor) -> Tensor:
        whole = u.expand(len(own), -1).index_copy(1, places, own)
        total = before.log_prior(whole) + hyper.each(partial(_log_likelihood, model, z), whole, chunk)
        return total.nan_to_num(-torch.inf, -torch.inf, -torch.inf)

    starts = torch.cat([u[None], proposal.nodes(model.nodes)])[:, places]
    best = climbed(log_density, starts).centre
    return u.index_copy(0, places, best), float(log_density(best[None]) - log_density(starts[:1]))


def _tangent(likelihood: Likelihood, z: Tensor, values: Values) -> Sites:
    """With the likelihood's slope and curvature. Where it is not concave, the squared slope stands in."""
    f = likelihood.design.times(z)
    height, slope, curvature = quadrature.derivatives(partial(likelihood.log_density, values=values), f)
    is_curved = curvature > 1e-14 * (height.abs() + (slope * f).abs()) / quadrature.STEP**2
    precision = curvature.where(is_curved, slope**2)
    is_possible = (slope.abs() + curvature.abs() < 1e50) & (likelihood.predictor is not None)
    return Sites(precision * is_possible, (slope + precision * f) * is_possible)

"""The family of a latent site's belief, and that belief before any data."""

from collections.abc import Mapping

import torch
from pyro.distributions import constraints

from pyrotensor.distributions import SpikeAndSlab
from pyrotensor.errors import UnsupportedError
from pyrotensor.latents.chain import chain_at, first_point, is_chain
from pyrotensor.latents.families import (
    Belief,
    ChainBelief,
    GaussianBelief,
    PrecisionBelief,
)
from pyrotensor.latents.tilted import SparsePrior
from pyrotensor.ops.gaussian import invert
from pyrotensor.tracing.reader import Site
from pyrotensor.tracing.record import replay


def family(site: Site) -> str:
    """ "real", "positive", "matrix", "sparse", "chain" or "point", from a latent's prior."""
    if site.is_point or is_chain(site):
        return "point" if site.is_point else "chain"
    if isinstance(site.base, SpikeAndSlab):
        return "sparse"
    support = site.fn.support
    while isinstance(support, torch.distributions.constraints.independent):
        support = support.base_constraint
    if isinstance(site.base, torch.distributions.Wishart):
        return "matrix"
    if support is constraints.real:
        return "real"
    if (
        not support.is_discrete
        and getattr(support, "lower_bound", None) == 0
        and not hasattr(support, "upper_bound")
    ):
        return "positive"
    raise UnsupportedError(
        f"site {site.name!r}: no method can fit a {type(site.base).__name__} prior. "
        "Sample a real or a positive latent, and transform it"
    )


def prior_belief(site: Site, beliefs: Mapping[str, Belief]) -> Belief:
    """The belief with the moments of a site's prior, at its parents' means. A missing moment is 1."""
    values, fn, kind = {name: belief.mean for name, belief in beliefs.items()}, site.base, family(site)
    if kind == "matrix":
        df, scale = replay((fn.df, fn.covariance_matrix), values)
        return PrecisionBelief((df / 2).expand(site.shape[:-2]), (invert(scale) / 2).expand(site.shape))
    if kind == "point":
        return first_point(site)
    if kind == "chain":
        return ChainBelief.before_data(chain_at(site, values))
    if kind == "sparse":
        return SparsePrior(site).combine(None, {})
    try:
        mean, variance = (
            moment.detach().expand(site.shape) for moment in replay((fn.mean, fn.variance), values)
        )
    except NotImplementedError:
        mean = variance = torch.full(site.shape, torch.nan, dtype=torch.float64, device=site.value.device)
    variance = variance.nan_to_num(1.0, posinf=1.0)
    if kind == "positive":
        mean = mean.nan_to_num(1.0, posinf=1.0)
        return PrecisionBelief(mean**2 / variance, mean / variance)
    batch, d = site.shape[: len(site.shape) - site.block_dims], site.blocks[1]
    if isinstance(fn, torch.distributions.MultivariateNormal) and fn.event_shape[0] == d:
        return GaussianBelief(mean, replay(fn.covariance_matrix, values).detach().expand(*batch, d, d))
    return GaussianBelief(mean.nan_to_num(0.0), variance.reshape(*batch, d).diag_embed())

"""A guide's distributions as beliefs."""

from typing import Any

import pyro.distributions as dist
import torch
from pyro.poutine.trace_struct import Trace
from pyro.poutine.util import prune_subsample_sites

from pyrotensor.distributions.block_normal import BlockNormal
from pyrotensor.engine.latents.base import detached
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.dirichlet import DirichletBelief
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.point import PointBelief
from pyrotensor.engine.latents.precision import PrecisionBelief
from pyrotensor.errors import unsupported
from pyrotensor.ops.gaussian import invert

LOCAL = ("fresh", "enumerate")  # the marks of sites that belong to single entries
WHOLE = "whole_of"  # that of an auxiliary site, which draws the rows of another site together


def has_independent_sites(trace: Trace) -> bool:
    """Whether each latent's distribution in a guide's trace is all there is to it. An autoguide's is not."""
    marks = (trace.nodes[name]["infer"] for name in trace.stochastic_nodes)
    return not any(infer.get("is_auxiliary") and WHOLE not in infer for infer in marks)


def beliefs_of(trace: Trace) -> dict[str, Belief]:
    """Those of a guide that `has_independent_sites`."""
    trace, beliefs = prune_subsample_sites(trace), dict[str, Belief]()
    for site in (trace.nodes[name] for name in trace.stochastic_nodes):
        name = site["infer"].get(WHOLE, site["name"])
        if site["infer"].keys().isdisjoint(LOCAL) and name not in beliefs:
            beliefs[name] = belief_from(name, site["fn"], beliefs)
    return beliefs


def belief_from(name: str, fn: Any, beliefs: Known) -> Belief:
    """A guide's distribution as a belief, given those of the earlier sites. The guide may be the user's."""
    while isinstance(fn, torch.distributions.Independent):
        fn = fn.base_dist
    match fn:
        case _ if hasattr(fn, "belief"):
            return fn.belief(beliefs)
        case torch.distributions.Dirichlet():
            return DirichletBelief(detached(fn.concentration))
        case dist.Delta():
            return PointBelief(detached(fn.v))
        case torch.distributions.Wishart():
            return PrecisionBelief(detached(fn.df) / 2, invert(detached(fn.covariance_matrix)) / 2)
        case torch.distributions.Gamma():
            return PrecisionBelief(detached(fn.concentration), detached(fn.rate))
        case torch.distributions.Normal():
            return GaussianBelief(detached(fn.mean), detached(fn.variance)[..., None, None])
        case torch.distributions.MultivariateNormal() | BlockNormal():
            return GaussianBelief(detached(fn.mean), detached(fn.covariance_matrix))
    raise unsupported(name, f"a posterior cannot hold the guide's {type(fn).__name__}")

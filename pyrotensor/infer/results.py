"""The result of a user's own method, in the families that predictions, updates and files know."""

from collections.abc import Callable, Mapping
from typing import Any

import pyro.distributions as dist
import torch
from torch import distributions

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.mixture import has_classes
from pyrotensor.engine.latents.base import Latent
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.errors import DataError
from pyrotensor.guide.reading import belief_from

DRAWS = 1000  # whose moments stand for a distribution of any other family
WIDTH = 1e-6  # of the Gaussian that stands for one value, as a share of it
KNOWN = (distributions.Normal, distributions.MultivariateNormal, distributions.Gamma, distributions.Wishart)


def as_beliefs(result: Mapping[str, Any], model: Callable[..., None], data: Any) -> Beliefs:
    if isinstance(result, Beliefs):
        return result
    beliefs, reader = Beliefs(), read_model(model, data)
    known = beliefs._state.beliefs
    if has_classes(reader):
        known |= {name: belief_from(name, fn, known) for name, fn in result.items()}
        return beliefs
    for name, latent in latents_of(reader).items():
        if name not in result:
            raise DataError(f"the method's result has nothing for the site {name!r}")
        with torch.no_grad():
            known[name] = _belief(latent, result[name], known)
    return beliefs


def _belief(latent: Latent, fn: Any, known: Known) -> Belief:
    while isinstance(fn, distributions.Independent):
        fn = fn.base_dist
    if isinstance(fn, torch.Tensor | dist.Delta):
        value = (fn if isinstance(fn, torch.Tensor) else fn.v).double()
        fn = dist.Normal(value, WIDTH * (value.abs() + WIDTH))
    if (shape := fn.batch_shape + fn.event_shape).numel() != latent.shape.numel():
        raise DataError(
            f"the result for {latent.name!r} has the shape {tuple(shape)}, and not {tuple(latent.shape)}"
        )
    if hasattr(fn, "belief"):
        return fn.belief(known)
    if isinstance(fn, KNOWN) and shape == latent.shape and not latent.prior(known).over_time:
        return latent.matching(belief_from(latent.name, fn, known), known)
    return latent.summary(fn.sample((DRAWS,)).double().reshape(DRAWS, *latent.shape), known)

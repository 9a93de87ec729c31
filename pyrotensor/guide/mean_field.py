"""A guide derived from a model's sites, in the families of the handlers' beliefs."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import pyro
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.distributions.block_normal import BlockNormal
from pyrotensor.engine.latents.base import Latent, detached
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.dirichlet import DirichletBelief
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.latents.point import PointBelief
from pyrotensor.engine.latents.precision import PrecisionBelief
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.engine.tracing.statements import fresh_noise
from pyrotensor.errors import unsupported
from pyrotensor.guide.start import initial_beliefs
from pyrotensor.ops.gaussian import invert

_READ: WeakKeyDictionary[Any, tuple[Any, ModelReader, dict[str, Latent]]] = WeakKeyDictionary()


def mean_field(model: Callable[[Any], None], data: Any, batch: Tensor | None) -> None:
    """Sample each latent of `model(data)` from its own distribution, whose parameters are `name.*`."""
    if data not in _READ or _READ[data][0] != model:
        reader = read_model(model, data)
        _READ[data] = model, reader, latents_of(reader)
    _, reader, latents = _READ[data]
    first = cache(partial(initial_beliefs, model, data, reader))

    def param(name: str, key: str, constraint: Any = constraints.real) -> Tensor:
        stored = parameter_name(name, key, reader)
        return pyro.param(stored, lambda: first()[name].guide_parameters()[key], constraint=constraint)

    values: dict[str, Tensor] = {}
    for name, latent in latents.items():
        fn = latent.guide(partial(param, name), values)
        values[name] = pyro.sample(name, fn.to_event(len(latent.shape) - fn.event_dim))
    for name in sorted(reader.fresh):
        fresh_noise(name, data.values if batch is None else data.values[batch])


def parameter_name(site: str, key: str, reader: ModelReader) -> str:
    """`site.key`, with as many underscores after it as it takes to be no site's name."""
    name = f"{site}.{key}"
    while name in reader.latent or name in reader.observed:
        name += "_"
    return name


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

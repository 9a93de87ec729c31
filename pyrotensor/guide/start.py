"""Where a guide starts."""

from collections.abc import Callable
from typing import Any

import pyro
import torch

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph, is_rich
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.latents.base import Role
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.latents.point import PointBelief
from pyrotensor.engine.starts.start import start
from pyrotensor.engine.tracing.isolation import unvalidated
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.engine.tracing.record import sites_of
from pyrotensor.errors import UnsupportedError
from pyrotensor.poutine.cmm_messenger import ConditionalMoments


def initial_beliefs(model: Callable[[Any], None], data: Any, reader: ModelReader) -> dict[str, Belief]:
    """Narrow beliefs away from zero, and little noise: a vague start collapses."""
    warmed = _warmed_functions(model, data, reader) if reader.curved else _warmed(reader)
    observed = reader.observed.values()
    noise = sites_of(
        [site.base.scale for site in observed if isinstance(site.base, torch.distributions.Normal)]
    )
    multiplied = sites_of([site.tensors for site in observed]) - reader.additive
    beliefs: dict[str, Belief] = {}
    for name, latent in latents_of(reader).items():
        role = Role(name in multiplied, name in reader.curved, name in noise, warmed.get(name))
        beliefs[name] = latent.guide_start(beliefs, role)
    return beliefs


def _warmed_functions(model: Callable[[Any], None], data: Any, reader: ModelReader) -> dict[str, Belief]:
    """The handlers' start on a sample of the entries, with the points fixed and with no fresh noise."""
    latents = latents_of(reader)
    points = {name: latent.prior({}).mean for name, latent in latents.items() if latent.site.is_point}
    for name, value in points.items():
        if isinstance(prior := reader.latent[name].base, torch.distributions.Normal):
            points[name] = value + settings.POINT_STEP * prior.scale * torch.randn_like(value)
    beliefs: dict[str, Belief] = {name: PointBelief(value) for name, value in points.items()}
    if not is_rich(reader.latent, min(len(data), settings.FUNCTION_SAMPLE)):
        return beliefs
    if len(data) > settings.FUNCTION_SAMPLE and not any(
        "shards" in latent.lacks for latent in latents.values()
    ):
        data = data._take(torch.randperm(len(data))[: settings.FUNCTION_SAMPLE])
    fixed = pyro.condition(model, points | dict.fromkeys(reader.fresh, 0 * data.values))
    return beliefs | _warmed(read_model(fixed, data))


def _warmed(reader: ModelReader) -> dict[str, Belief]:
    """The beliefs at which the handlers would start, for a model that they interpret."""
    try:
        graph = Graph(reader, IndexCache())
    except UnsupportedError:
        return {}
    beliefs, rule = dict[str, Belief](), ConditionalMoments()
    with torch.no_grad(), unvalidated():
        start(graph, beliefs, int(torch.randint(2**62, (), device="cpu")), ConditionalMoments)
        for _ in range(3 if graph.chains else 0):  # a chain's guide is its sites, which may still be empty
            rule.sweep(graph, beliefs)
    return {name: beliefs[name] for name in [*graph.operands, *graph.points, *graph.shared]}

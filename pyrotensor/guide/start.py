"""Where a guide starts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pyro
import torch
from torch import Tensor

from pyrotensor.beliefs import State
from pyrotensor.errors import UnsupportedError
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.predictor import IndexCache
from pyrotensor.graph.sweep import cmm_sweep
from pyrotensor.heuristics.descent import mode_is_sound
from pyrotensor.heuristics.start import start
from pyrotensor.latents.chain import first_point, is_chain
from pyrotensor.latents.families import (
    Belief,
    ChainBelief,
    GaussianBelief,
    PointBelief,
    PrecisionBelief,
    SparseBelief,
)
from pyrotensor.latents.kinds import prior_belief
from pyrotensor.ops.gaussian import invert, matvec
from pyrotensor.tracing.reader import ModelReader
from pyrotensor.tracing.record import sites_of

NARROW = 0.1  # a starting belief's standard deviation, as a share of its prior's
POINT_STEP = 0.5  # of a real point from its prior's mean, in standard deviations
SAMPLE = 30_000  # entries, on which functions warm up
NOISE_PRECISION = 10.0  # at the start


def initial_beliefs(model: Callable[[Any], None], data: Any, reader: ModelReader) -> dict[str, Belief]:
    """Narrow beliefs away from zero, and little noise: a vague start collapses."""
    beliefs: dict[str, Belief] = {}
    warmed = _warmed_functions(model, data, reader) if reader.curved else _warmed(reader)
    noise = sites_of(
        [s.base.scale for s in reader.observed.values() if isinstance(s.base, torch.distributions.Normal)]
    )
    multiplied = (
        sites_of([list(vars(site.base).values()) for site in reader.observed.values()]) - reader.additive
    )
    for name, site in reader.latent.items():
        prior = prior_belief(site, beliefs)
        if isinstance(prior, PointBelief):
            beliefs[name] = warmed.get(name, prior)
        elif isinstance(prior, ChainBelief):
            precision = invert(prior.covariance)
            level = prior.variance.sqrt() * torch.rand_like(prior.mean[0]) * (name in multiplied)
            shift = matvec(precision, level.reshape(prior.site_shift.shape))
            beliefs[name] = warmed.get(name, replace(prior, site_precision=precision, site_shift=shift))
        elif isinstance(prior, GaussianBelief):
            std = prior.variance.sqrt().clamp(max=1)
            step = std * _first_step(name, reader, name in multiplied, std)
            mean = warmed[name].mean if name in warmed else prior.mean + step
            variance = (NARROW * std).square().reshape(prior.covariance.shape[:-1])
            beliefs[name] = replace(prior, mean=mean, covariance=variance.diag_embed())
            if isinstance(belief := beliefs[name], SparseBelief):  # all on, or the factors would collapse
                beliefs[name] = replace(belief, probability=torch.full_like(mean, 0.99))
        elif isinstance(prior, PrecisionBelief):
            shape, mean = prior.shape + 50, prior.mean
            if name in noise:
                mean = torch.full_like(mean, NOISE_PRECISION)
            elif name in multiplied:
                mean = mean * (0.5 + torch.rand_like(mean))
            beliefs[name] = PrecisionBelief(
                shape, shape[..., None, None] * invert(mean) if prior.is_matrix else shape / mean
            )
    return beliefs


def _first_step(name: str, reader: ModelReader, multiplied: bool, like: Tensor) -> Tensor:
    """In standard deviations. A function starts smooth, because its shared vectors start near zero."""
    if name in reader.curved:
        return torch.randn_like(like) * (NARROW if like.dim() == 1 else 1)
    return torch.rand_like(like) * multiplied


def _warmed_functions(model: Callable[[Any], None], data: Any, reader: ModelReader) -> dict[str, Belief]:
    """The handlers' start on a sample of the entries, with the points fixed and with no fresh noise."""
    points = {name: first_point(site).mean for name, site in reader.latent.items() if site.is_point}
    for name, value in points.items():
        if isinstance(prior := reader.latent[name].base, torch.distributions.Normal):
            points[name] = value + POINT_STEP * prior.scale * torch.randn_like(value)
    beliefs: dict[str, Belief] = {name: PointBelief(value) for name, value in points.items()}
    if not mode_is_sound(reader.latent, min(len(data), SAMPLE)):
        return beliefs
    if len(data) > SAMPLE and not any(map(is_chain, reader.latent.values())):
        data = data._take(torch.randperm(len(data))[:SAMPLE])
    with pyro.poutine.block(), ModelReader() as fixed:
        pyro.condition(model, points | dict.fromkeys(reader.fresh, 0 * data.values))(data)
    return beliefs | _warmed(fixed)


def _warmed(reader: ModelReader) -> dict[str, Belief]:
    """The beliefs at which the handlers would start, for a model that they interpret."""
    try:
        graph = Graph(reader, IndexCache())
    except UnsupportedError:
        return {}
    state = State(seed=int(torch.randint(2**62, (), device="cpu")))
    with torch.no_grad():
        start(graph, state)
        for _ in range(
            3 if graph.chains else 0
        ):  # a chain's guide is its sites, which the start may leave empty
            cmm_sweep(graph, state.beliefs, state)
    return {name: state.beliefs[name] for name in [*graph.operands, *graph.points]}

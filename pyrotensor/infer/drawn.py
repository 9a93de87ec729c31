"""A guide whose sites depend on each other, as draws: no belief could hold its correlations."""

from collections.abc import Callable
from typing import Any

import pyro
import torch
from torch import Tensor

from pyrotensor.engine.beliefs import State
from pyrotensor.engine.graph.mixture import has_classes
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.infer.mcmc.sampler import FEWEST, MOST_NUMBERS, Sampler
from pyrotensor.infer.mcmc.summary import summarise
from pyrotensor.ops import shards

SHARP = 1e9  # the concentration of a Dirichlet that stands for one draw of a mixture's table


def keep_draws(guide: Callable[..., Any], data: Any, reader: ModelReader, state: State) -> None:
    """Fill in `state` as a sampler with one chain would, with as many draws as that keeps."""
    first = pyro.poutine.trace(guide).get_trace(data).nodes
    shapes = {name: site.shape for name, site in reader.latent.items() if name in first}
    count = min(Sampler.keep, max(MOST_NUMBERS // sum(shape.numel() for shape in shapes.values()), FEWEST))
    draws = {name: shards.first(table) for name, table in _draws(guide, data, shapes, count).items()}
    if any(isinstance(site.fn, pyro.distributions.Unit) for site in reader.observed.values()):
        state.beliefs = {}  # nothing is predicted from a factor, so the moments are all that is read
        for name, latent in latents_of(reader).items():
            state.beliefs[name] = latent.summary(draws[name].double(), state.beliefs)
        return
    scale = SHARP if has_classes(reader) else 1.0
    summarise(reader, {name: scale * table[None].float() for name, table in draws.items()}, 0, state)


@torch.no_grad()
def _draws(guide: Callable[..., Any], data: Any, shapes: dict[str, Any], count: int) -> dict[str, Tensor]:
    """All at once, unless the guide's code knows no axis of particles."""

    def values() -> list[Tensor]:
        sites = pyro.poutine.trace(guide).get_trace(data).nodes
        return [sites[name]["value"].detach() for name in shapes]

    try:
        with pyro.plate("draws", count, dim=-2):
            tables = [x.reshape(count, *shape) for x, shape in zip(values(), shapes.values(), strict=True)]
    except (RuntimeError, IndexError, ValueError):
        tables = list(map(torch.stack, zip(*(values() for _ in range(count)), strict=True)))
    return dict(zip(shapes, tables, strict=True))

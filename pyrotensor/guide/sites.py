"""A guide's sample statements, in the plates that the model has them in."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.runtime import get_plates
from torch import Tensor

from pyrotensor.engine.tracing.statements import InFrames
from pyrotensor.guide.reading import WHOLE


def particles() -> torch.Size:
    """The batch shape of Pyro's vectorised draws, to the left of our plates."""
    sizes = {frame.dim: frame.size for frame in get_plates() if frame.dim is not None and frame.dim < -1}
    return torch.Size(sizes.get(dim, 1) for dim in range(min(sizes, default=-1), -1))


def declare_plates(sites: Iterable[Mapping[str, Any]]) -> None:
    """Those of some sites of a model's trace, each once."""
    frames = {frame.name: frame for site in sites for frame in site["cond_indep_stack"]}
    for name, frame in frames.items():
        pyro.plate(name, frame.size, dim=frame.dim)


def sample_as(site: Mapping[str, Any], fn: Any) -> Tensor:
    """The model's `site`, from a distribution of its shape, however that is cut into batch and event."""
    name, event_dim = site["name"], site["fn"].event_dim
    if fn.event_dim > event_dim:  # one block holds all the rows of the plate
        whole = pyro.sample(f"{name}_whole", fn, infer={"is_auxiliary": True, WHOLE: name})
        rows = whole.squeeze(-fn.event_dim - 1) if whole.dim() > fn.event_dim else whole
        fn = dist.Delta(rows, event_dim=event_dim)
    with InFrames(site["cond_indep_stack"]):
        return pyro.sample(name, fn.to_event(event_dim - fn.event_dim))


def at_draws(site: Mapping[str, Any], draws: Tensor) -> Any:
    """All the mass at `draws` of a site, of which there is one for each of the `particles`."""
    batch, fn = particles(), site["fn"]
    spare = (1,) * bool(batch and not fn.batch_shape)
    return dist.Delta(draws.reshape((*batch, *spare, *draws.shape[1:])), event_dim=fn.event_dim)

"""Sample statements with a mark for the guide, their part's name or the data's device, and who runs them."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import _PYRO_STACK, get_mask
from torch import Tensor

from pyrotensor.distributions.rebuilding import tensors_of, with_tensors
from pyrotensor.engine.tracing.reader import ModelReader


def is_predicting() -> bool:
    """Whether no density is wanted of this run, which is how Pyro's `Predictive` makes itself known."""
    return get_mask() is False


def is_being_read() -> bool:
    """Whether the latents of this run are placeholders, from which a handler learns the model's structure."""
    return any(isinstance(handler, ModelReader) for handler in _PYRO_STACK)


def sample_point(name: str, prior: Any) -> Tensor:
    """A latent of which only the most probable value is learned."""
    return pyro.sample(name, prior.to_event(), infer={"point": True})


def fresh_noise(name: str, like: Tensor) -> Tensor:
    """A standard normal number for each entry of `like`. The guide leaves them at their prior."""
    return pyro.sample(name, dist.Normal(torch.zeros_like(like), 1.0).to_event(1), infer={"fresh": True})


class Prefixed(Messenger):
    """Puts `prefix` in front of each site's name, so that one model can hold a decomposition twice."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.prefix = prefix

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        msg["name"] = f"{self.prefix}{msg['name']}"


class Drawn(Messenger):
    """Keeps the `values` of the sites within it, by their names before any outer handler's prefix."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, Tensor] = {}

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        msg[f"name_in_{id(self)}"] = msg["name"]

    def _pyro_post_sample(self, msg: dict[str, Any]) -> None:
        self.values[msg.pop(f"name_in_{id(self)}")] = msg["value"]


class InFrames(Messenger):
    """Puts each statement into the plates of these `frames`.

    Entering a plate would also expand the distribution, which makes a plain one of a subclass.
    """

    def __init__(self, frames: tuple[Any, ...]) -> None:
        super().__init__()
        self.frames = frames

    def _process_message(self, msg: Any) -> None:
        msg["cond_indep_stack"] = (*self.frames, *msg["cond_indep_stack"])


class OnDevice(Messenger):
    """Moves each site's prior to where `like` is. One made of plain numbers starts on the processor."""

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.like = like

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        tensors = [] if self.like.is_cpu else tensors_of(msg["fn"])
        if any(tensor.is_cpu for tensor in tensors):
            msg["fn"] = with_tensors(msg["fn"], [x.to(self.like.device) if x.is_cpu else x for x in tensors])

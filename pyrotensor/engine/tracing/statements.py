"""Sample statements that carry a mark for the guide, the name of their part, or the data's device."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyrotensor.distributions.rebuilding import tensors_of, with_tensors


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
        msg["name"] = self.prefix + msg["name"]


class OnDevice(Messenger):
    """Moves each site's prior to where `like` is. One made of plain numbers starts on the processor."""

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.like = like

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        tensors = [] if self.like.is_cpu else tensors_of(msg["fn"])
        if any(tensor.is_cpu for tensor in tensors):
            msg["fn"] = with_tensors(msg["fn"], [x.to(self.like.device) if x.is_cpu else x for x in tensors])

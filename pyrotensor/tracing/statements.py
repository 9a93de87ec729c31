"""Sample statements that tell the guide what to do with them."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor


def sample_point(name: str, prior: Any) -> Tensor:
    """A latent of which only the most probable value is learned."""
    return pyro.sample(name, prior.to_event(), infer={"point": True})


def fresh_noise(name: str, like: Tensor) -> Tensor:
    """A standard normal number for each entry of `like`. The guide leaves them at their prior."""
    return pyro.sample(name, dist.Normal(torch.zeros_like(like), 1.0).to_event(1), infer={"fresh": True})

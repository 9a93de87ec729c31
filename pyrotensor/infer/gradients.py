"""SVI across processes: each shard is a minibatch of the whole, and their gradients are averaged."""

from collections.abc import Sequence
from typing import Any

import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyrotensor.ops import shards


class AsTheWhole(Messenger):
    """Scales the observed sites by the number of processes. The average then has each entry once."""

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        if msg["is_observed"]:
            msg["scale"] = msg["scale"] * shards.processes()


def part_ways(parameters: Sequence[Tensor], device: torch.device) -> None:
    """Give every process the first one's parameters, and random numbers of its own."""
    for parameter in parameters:
        parameter.data = shards.first(parameter.data)
    on_gpu = device.type == "cuda"
    generator = torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
    generator.manual_seed(int(torch.randint(2**62, ())) + shards.rank())


def averaged(parameters: Sequence[Tensor], elbo: float) -> float:
    """Average the gradients in place, and return the average ELBO."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    total, *sums = shards.total(gradients[0].new_tensor(elbo), *gradients)
    for gradient, summed in zip(gradients, sums, strict=True):
        gradient.copy_(summed / shards.processes())
    return float(total) / shards.processes()

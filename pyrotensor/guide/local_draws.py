"""Less noise in the ELBO's gradient, for a vector that all of a function's entries share."""

from typing import Any

import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.tracing.varying import as_pairs


class LocalDraws(Messenger):
    """Around a guide and its model, it shares several draws of such a vector out among the entries.

    The ELBO is a sum over entries, so its expectation stays. One draw would push all of them the same way.
    """

    def __init__(self) -> None:
        super().__init__()
        self.drawn: dict[str, Any] = {}

    def _pyro_post_sample(self, msg: dict[str, Any]) -> None:
        value, known = msg["value"], self.drawn.get(msg["name"])
        if not (known and known[0] is value):  # the model replays the guide's value
            self.drawn[msg["name"]] = value, msg["fn"]

    def _pyro_entrywise(self, msg: dict[str, Any]) -> None:
        function, *operands = msg["args"]
        count = next(len(index) for _, index in as_pairs(operands) if index is not None)
        guides = {id(value): fn for value, fn in self.drawn.values() if _is_gaussian_vector(value, fn)}
        for k, operand in enumerate(operands):
            if id(operand) in guides:
                draws = guides[id(operand)].rsample((settings.LOCAL_DRAWS,))
                operands[k] = draws, torch.arange(count, device=operand.device) % settings.LOCAL_DRAWS
        msg["args"] = function, *operands


def _is_gaussian_vector(value: Tensor, fn: Any) -> bool:
    return isinstance(fn, torch.distributions.MultivariateNormal) and value.dim() == 1

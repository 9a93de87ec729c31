"""Less noise in the ELBO's gradient, for a vector that all of a function's entries share."""

from typing import Any

import torch
from pyro.poutine.messenger import Messenger

from pyrotensor import settings
from pyrotensor.engine.tracing.effects import entry_count
from pyrotensor.engine.tracing.varying import as_pairs


class LocalDraws(Messenger):
    """Around a guide and its model, it shares several draws of such a vector out among the entries.

    The ELBO is a sum over entries, so its expectation stays. One draw would push all of them the same way.
    """

    def __init__(self) -> None:
        super().__init__()
        self.drawn: dict[str, Any] = {}

    def _pyro_post_sample(self, msg: dict[str, Any]) -> None:
        known = self.drawn.get(msg["name"])
        if (
            msg["value"].dim() == 1
            and isinstance(msg["fn"], torch.distributions.MultivariateNormal)
            and not (known and known[0] is msg["value"])
        ):
            self.drawn[msg["name"]] = msg["value"], msg["fn"]

    def _pyro_entrywise(self, msg: dict[str, Any]) -> None:
        function, *operands = msg["args"]
        count, guides = entry_count(as_pairs(operands)), {id(value): fn for value, fn in self.drawn.values()}
        msg["args"] = (
            function,
            *(
                (
                    guides[id(operand)].rsample((settings.LOCAL_DRAWS,)),
                    torch.arange(count, device=operand.device) % settings.LOCAL_DRAWS,
                )
                if id(operand) in guides
                else operand
                for operand in operands
            ),
        )

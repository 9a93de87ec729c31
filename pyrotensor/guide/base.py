"""What makes a guide of ours one of Pyro's autoguides."""

from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro.infer.autoguide import AutoGuide
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyrotensor.guide.reading import beliefs_of


class Guide(AutoGuide):
    """An autoguide whose parameters are in Pyro's store, so that two guides of one model share them.

    `statements(data, batch)` samples the latents. A subclass may define that instead.
    """

    def __init__(self, model: Callable[..., Any], statements: Callable[..., None] | None = None) -> None:
        super().__init__(model)
        self._statements = statements or self.statements

    def statements(self, data: Any, batch: Tensor | None) -> None:
        raise NotImplementedError

    def forward(self, data: Any, batch: Tensor | None = None) -> dict[str, Tensor]:
        """A draw of each latent."""
        with _Noting(self._parameters) as noted:
            self._statements(data, batch)
        return noted.values

    def median(self, data: Any, batch: Tensor | None = None) -> dict[str, Tensor]:
        """The centre of each latent's distribution. That of a Gamma, a Wishart or a Dirichlet is its mean."""
        with pyro.poutine.block(), torch.enable_grad():  # a first call may optimise its start
            trace = pyro.poutine.trace(self).get_trace(data, batch)
        return {name: belief.typical for name, belief in beliefs_of(trace).items()}


class _Noting(Messenger):
    def __init__(self, parameters: dict[str, Any]) -> None:
        super().__init__()
        self.parameters, self.values = parameters, dict[str, Tensor]()

    def _pyro_post_param(self, msg: dict[str, Any]) -> None:
        self.parameters[msg["name"].replace(".", ":")] = msg["value"].unconstrained()

    def _pyro_post_sample(self, msg: dict[str, Any]) -> None:
        if not pyro.poutine.util.site_is_subsample(msg) and not msg["infer"].get("is_auxiliary"):
            self.values[msg["name"]] = msg["value"]


class GuideOf:
    """The attribute `guide` of a model: a new `model._guide()` each time, since a model holds no data.

    On the class it is a function of the model, the data and the batch, as a method is.
    """

    def __get__(self, model: Any, kind: type) -> Any:
        def guide(self: Any, data: Any, batch: Tensor | None = None) -> dict[str, Tensor]:
            """The Pyro guide. On a model this is an `AutoGuide`."""
            return self._guide()(data, batch)

        return guide if model is None else model._guide()

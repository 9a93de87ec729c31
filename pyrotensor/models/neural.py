"""A neural network over an entry's rows."""

from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pyrotensor import priors
from pyrotensor.data import Observations
from pyrotensor.engine.tracing.effects import entrywise
from pyrotensor.errors import DataError, require_count, unknown
from pyrotensor.models import networks
from pyrotensor.models.base import Decomposition
from pyrotensor.priors.base import require_prior

ACTIVATIONS = {"relu": torch.relu, "silu": functional.silu, "tanh": torch.tanh}
WEIGHTS = priors.Gaussian()


@dataclass(frozen=True)
class Neural(Decomposition):
    """f = a network of the entry's rows, set end to end.

    It has hidden layers of `widths`, each followed by `activation`. `weights` is the prior of its weights.
    """

    _: KW_ONLY
    widths: tuple[int, ...] = (50, 50)
    activation: str = "relu"
    weights: priors.Prior = WEIGHTS

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("Neural's rank", self.rank)
        require_prior("weights", self.weights)
        if not isinstance(self.widths, tuple):
            raise DataError(f"widths lists the hidden layers' sizes, such as (50, 50), not {self.widths!r}")
        for width in self.widths:
            require_count("a width", width)
        if self.activation not in list(ACTIVATIONS):
            raise unknown("activation", self.activation, ACTIVATIONS)

    def predictor(self, data: Observations) -> Tensor:
        rows = [(self.sample_factor(data, mode, (self.rank,)), data.index[mode]) for mode in data.modes]
        layers = networks.dense_layers(len(rows), self.rank, [*self.widths, 1])

        def network(*operands: Tensor) -> Tensor:
            embeddings, weights = torch.stack(operands[: len(rows)]), operands[len(rows) :]
            return networks.dense(weights, embeddings, ACTIVATIONS[self.activation])

        return entrywise(network, *rows, *networks.sample_weights(self.weights, layers, data))

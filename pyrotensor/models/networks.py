"""Small networks, as functions of their weights and of one entry's rows, which are (modes, rank)."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from pyrotensor import priors
from pyrotensor.data import Observations
from pyrotensor.errors import DataError
from pyrotensor.priors.base import weights_site

CHANNELS, MOST_WEIGHTS = 5, 10**7
Layers = list[tuple[int, int]]  # the inputs and the outputs of each


def sample_weights(prior: priors.Prior, layers: Layers, data: Observations) -> list[Tensor]:
    """A matrix for each layer, with a row for each output. Its last column holds the intercepts."""
    if (count := sum(out * (size + 1) for size, out in layers)) > MOST_WEIGHTS:
        raise DataError(f"the network has {count:,} weights, and the limit is {MOST_WEIGHTS:,}")
    return [prior.sample(weights_site(k), (out, size + 1), data) for k, (size, out) in enumerate(layers)]


def layer(weights: Tensor, inputs: Tensor) -> Tensor:
    """The scale keeps the outputs' size near 1, however many inputs there are."""
    return functional.linear(functional.pad(inputs, (0, 1), value=1.0) * weights.shape[1] ** -0.5, weights)


def dense_layers(modes: int, rank: int, widths: Sequence[int]) -> Layers:
    return list(pairwise([modes * rank, *widths]))


def dense(
    weights: Sequence[Tensor], rows: Tensor, activation: Callable[[Tensor], Tensor] = torch.tanh
) -> Tensor:
    h = layer(weights[0], rows.flatten())
    for matrix in weights[1:]:
        h = layer(matrix, activation(h))
    return h


def convolutional_layers(modes: int, rank: int) -> Layers:
    return [(4, CHANNELS), (rank * CHANNELS, CHANNELS), (modes * CHANNELS, CHANNELS)]


def convolutional(weights: Sequence[Tensor], rows: Tensor) -> Tensor:
    """POND's: a 2 x 2 window on the padded rows, then one along a whole row, then one across the modes."""
    padded = functional.pad(rows, (0, 1, 0, 1))
    windows = torch.stack([padded[:-1, :-1], padded[:-1, 1:], padded[1:, :-1], padded[1:, 1:]], dim=-1)
    h = layer(weights[0], windows).tanh()  # (modes, rank, channels)
    h = layer(weights[1], h.flatten(1)).tanh()  # (modes, channels)
    return layer(weights[2], h.flatten()).tanh()

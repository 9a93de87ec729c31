"""Moving a block no further than its functions' tangents hold."""

from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.gaussian import Message, invert, matvec
from pyrotensor.ops.linearised import Linearised
from pyrotensor.ops.predictor import Predictor

HALVINGS = 6  # of a row's move, at most


def combine_within_reach(
    graph: Graph, name: str, beliefs: Known, messages: list[Message], weights: Mapping[Predictor, Tensor]
) -> Belief:
    """`graph.combine`, but a row whose entries would end far from their tangents goes only part of the way.

    `weights` has each predictor's precision in f. Neither a linear function nor a fixed point is affected.
    """
    new = cast(GaussianBelief, graph.combine(name, beliefs, messages))
    curved = {p: weight for p, weight in weights.items() if isinstance(p, Linearised)}
    bent = {p: weight for p, weight in curved.items() if name in p.tangent.slopes and not p.keeps_tangent}
    if not bent or name in graph.chains:
        return new
    block = new.block()
    whole = move = block.mean - beliefs[name].block(None, 0).mean
    for _ in range(HALVINGS):
        excess = torch.zeros_like(move[:, 0])
        for predictor, weight in bent.items():
            index = predictor.blocks[name].index
            rows = excess.new_zeros(predictor.count, dtype=torch.long) if index is None else index.rows
            rise, miss = predictor.miss(name, move[rows])
            excess.index_add_(0, rows, weight * (miss**2 - settings.TANGENT_MISS * rise**2))
        if dispatch.known_true(held := excess < 1):
            break
        move = torch.where(held[:, None], move, move / 2)
    if move is whole:
        return new
    held_still = (new.variance == 0).reshape(move.shape)  # as a sampler's old rows are while new ones learn
    precision = invert(new.covariance.reshape(*move.shape, -1) + held_still.diag_embed())
    return graph.combine(name, beliefs, [*messages, Message(0 * precision, matvec(precision, move - whole))])

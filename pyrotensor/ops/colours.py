"""Colouring a graph, so that the nodes of one colour can be updated at once."""

import torch
from torch import Tensor


def independent_sets(first: Tensor, second: Tensor, size: int) -> list[Tensor]:
    """Masks that share out the nodes, in none of which an edge joins two. It is Luby's algorithm."""
    priority = torch.randperm(size, generator=torch.Generator().manual_seed(0)).to(first.device)
    is_higher = priority[first] > priority[second]
    high, low = first.where(is_higher, second), second.where(is_higher, first)
    left, sets = torch.ones_like(priority, dtype=torch.bool), []
    while left.any():
        free, chosen = left, torch.zeros_like(left)
        while free.any():
            chosen = chosen | free.index_fill(0, low[free[high]], False)
            free = (free & ~chosen).index_fill_(0, torch.cat([low[chosen[high]], high[chosen[low]]]), False)
        sets.append(chosen)
        left = left & ~chosen
        high, low = high[among := left[high] & left[low]], low[among]
    return sets

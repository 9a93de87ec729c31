"""An order of the entries in which a sweep seldom waits for memory.

Sorted by the largest table, they read that one from end to end, and the others at random. That is slow once
those outgrow the processor's cache. So the others are cut into blocks, and the entries that read the same
blocks, a tile, go together.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pyrotensor.ops.operands import Index

BLOCK = 10_000  # rows, whose sums take 8 MB at rank 10
VISIT = 8  # entries that a row of the largest table has in a tile, at least, since each tile reads it all


def tiled_order(indexes: Sequence[Index]) -> Tensor:
    largest, *others = sorted(indexes, key=lambda index: -index.size)
    tile, room = torch.zeros_like(largest.rows), max(len(largest.rows) // (VISIT * largest.size), 1)
    for index in others:
        if (blocks := min(math.ceil(index.size / BLOCK), room)) > 1:
            tile.mul_(blocks).add_(index.rows * blocks // index.size)
            room //= blocks
    return tile.mul_(largest.size).add_(largest.rows).argsort(stable=True)

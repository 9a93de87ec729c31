"""A sampler's draws in one basis. The mean of factors that can turn predicts nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from pyrotensor.engine.latents.base import Latent
from pyrotensor.ops import alignment
from pyrotensor.ops.moments import Term

ROUNDS = 2  # the first reference is the last draw, and the next is the mean


def aligned(
    draws: Mapping[str, Tensor], terms: Sequence[Term], latents: Mapping[str, Latent]
) -> dict[str, Tensor]:
    """The latents that have an axis which only latents share, and only in one term. Each is (draws, ...)."""
    moved, uses = dict[str, Tensor](), Counter(name for term in terms for name in term.axes)
    for turn in range(ROUNDS):
        for term, letter in ((each, axis) for each in terms for axis in each.sizes):
            names = [name for name in term.axes if letter in term.letters(name)]
            if len(names) < 2 or not all(name in draws and uses[name] == 1 for name in names):
                continue
            names.sort(key=lambda name: (len(term.letters(name)), -draws[name].numel()))
            views = [_along(moved.get(name, draws[name]).double(), term, name, letter) for name in names]
            factors = [view.flatten(1, -2) for view in views]
            references = [factor.mean(0) if turn else factor[-1] for factor in factors]
            if len(names) == 2 and all(latents[name].turns for name in names):
                matrices = alignment.rotation(factors[0], references[0])
            else:
                matrices = alignment.reordering(factors, references)
            for name, view, factor, matrix in zip(names, views, factors, matrices, strict=True):
                axis = 2 + term.letters(name).index(letter)
                turned = (factor @ matrix).reshape(view.shape).movedim(-1, axis)
                moved[name] = turned.reshape(draws[name].shape)
    return moved


def aligned_classes(draws: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A mixture's tables, (draws, classes, ...), with each draw's classes in the order of the last one's."""
    roots = [table.double().sqrt() for table in draws.values() if table.dim() > 2]
    order = alignment.best_order(torch.stack([root[-1] @ root.mT for root in roots]).sum(0))
    each = torch.arange(len(order), device=order.device)[:, None]
    return {name: table[each, order] for name, table in draws.items()}


def _along(draws: Tensor, term: Term, name: str, letter: str) -> Tensor:
    """(draws, rows, the block's other axes, the letter's)."""
    blocks = draws.reshape(len(draws), -1, *term.shape(name))
    return blocks.movedim(2 + term.letters(name).index(letter), -1)

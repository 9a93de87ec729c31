"""A sampler's draws in one basis, and their moments. The mean of factors that can turn predicts nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from pyrotensor.latents.families import Belief, GaussianBelief, PrecisionBelief
from pyrotensor.latents.kinds import family
from pyrotensor.ops import alignment
from pyrotensor.ops.gaussian import invert
from pyrotensor.ops.moments import Term
from pyrotensor.tracing.reader import Site

ROUNDS = 2  # the first reference is the last draw, and the next is the mean


def aligned(draws: Mapping[str, Tensor], terms: Sequence[Term]) -> dict[str, Tensor]:
    """The latents that have an axis which only latents share, and only in one term. Each is (draws, ...)."""
    moved, uses = dict[str, Tensor](), Counter(name for term in terms for name in term.axes)
    for turn in range(ROUNDS):
        for term, letter in ((own, axis) for own in terms for axis in own.sizes):
            names = [name for name in term.axes if letter in term.letters(name)]
            if len(names) < 2 or not all(name in draws and uses[name] == 1 for name in names):
                continue
            names.sort(key=lambda name: (len(term.letters(name)), -draws[name].numel()))
            views = [_along(moved.get(name, draws[name]).double(), term, name, letter) for name in names]
            factors = [view.flatten(1, -2) for view in views]
            references = [factor.mean(0) if turn else factor[-1] for factor in factors]
            matrices = (
                alignment.reordering(factors, references)
                if len(names) > 2
                else alignment.rotation(factors[0], references[0])
            )
            for name, view, factor, matrix in zip(names, views, factors, matrices, strict=True):
                turned = (
                    (factor @ matrix).reshape(view.shape).movedim(-1, 2 + term.letters(name).index(letter))
                )
                moved[name] = turned.reshape(draws[name].shape)
    return moved


def aligned_classes(draws: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A mixture's tables, (draws, classes, ...), with each draw's classes in the order of the last one's."""
    roots = [table.double().sqrt() for table in draws.values() if table.dim() > 2]
    order = alignment.best_order(torch.stack([root[-1] @ root.mT for root in roots]).sum(0))
    each = torch.arange(len(order), device=order.device)[:, None]
    return {name: table[each, order] for name, table in draws.items()}


def with_moments_of(draws: Tensor, site: Site) -> Belief:
    """Few draws show little of a block's correlations, which are shrunk to keep it positive definite."""
    draws = draws.double()
    mean, kind = draws.mean(0), family(site)
    if kind == "real":
        deviations, d = (draws - mean).reshape(len(draws), *site.blocks).transpose(0, 1), site.blocks[1]
        covariance = deviations.mT @ deviations / len(draws)
        diagonal = (covariance.diagonal(dim1=1, dim2=2) + 1e-12).diag_embed()
        batch = site.shape[: len(site.shape) - site.block_dims]
        return GaussianBelief(mean, covariance.lerp(diagonal, d / (d + len(draws))).reshape(*batch, d, d))
    shape = (mean**2 / (draws - mean).square().mean(0)).clamp(max=1e12)
    if kind == "positive":
        return PrecisionBelief(shape, shape / mean)
    shape = shape.diagonal(dim1=-2, dim2=-1).mean(-1).clamp(min=mean.shape[-1] / 2)
    return PrecisionBelief(shape, shape[..., None, None] * invert(mean))


def _along(draws: Tensor, term: Term, name: str, letter: str) -> Tensor:
    """(draws, rows, the block's other axes, the letter's)."""
    blocks = draws.reshape(len(draws), -1, *term.shape(name))
    return blocks.movedim(2 + term.letters(name).index(letter), -1)

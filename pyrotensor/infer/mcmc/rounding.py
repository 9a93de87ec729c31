"""A sampler's draws, without the digits that lie far within their own spread. Files are then much smaller."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from pyrotensor import settings
from pyrotensor.distributions.bounds import ends_of
from pyrotensor.engine.graph.predictor import LinearPredictor
from pyrotensor.engine.latents.base import Latent
from pyrotensor.engine.latents.supports import fixed_support
from pyrotensor.ops import shards
from pyrotensor.ops.drawn import DrawnPredictor, draws_last
from pyrotensor.ops.fixed_point import conditional_stds, rounded

PROBED, PAIRS = 128, 16  # entries and successive draws, at which the effect on the predictors is measured
TRIES = 4
FEWEST = 8  # draws of each chain, which show their spread
Draws = Mapping[str, Tensor]


def rounded_draws(
    draws: Draws, latents: Mapping[str, Latent], linears: Sequence[LinearPredictor]
) -> dict[str, Tensor]:
    """Each is (chains, draws, ...). The tables of sums of contractions change, and their priors' parameters.

    A number's step is a share of how far it moves from draw to draw. Factors can move far while their product
    stays, so the share shrinks until the predictors move by little beside their own spread. Rows that are
    tied together stay as they are, since a forecast would magnify their errors.
    """
    shape = next(iter(draws.values())).shape[:2]
    flat = {name: draws_last(table.flatten(0, 1)) for name, table in draws.items()}
    read = {name: index for linear in linears for name, index in linear.indexes.items()}
    tied = {name for name, latent in latents.items() if latent.is_tied or latent.over_time}
    tables = [name for name, index in read.items() if index and name not in tied]
    if tables and shape[1] >= FEWEST:
        parents = sorted({parent for name in tables for parent in latents[name].site.parents} - read.keys())
        moves = {name: _move(flat[name].unflatten(0, shape)) for name in tables + parents}
        share = _share(flat, {name: moves[name] for name in tables}, linears)
        for name, move in moves.items() if share else ():
            support = fixed_support(latents[name].site)
            step = share * move if name in read else _parents_step(flat[name], move, support)
            if _is_allowed(support, coarse := rounded(flat[name], step)):
                flat[name] = coarse
    return {name: table.unflatten(0, shape) for name, table in flat.items()}


def _move(draws: Tensor) -> Tensor:
    """Each number's std, as its successive draws in a chain show it."""
    return draws.diff(dim=1).square_().mean((0, 1)).div_(2).sqrt_()


def _share(flat: Draws, moves: Draws, linears: Sequence[LinearPredictor]) -> float:
    """0 if no share is seen to be small enough."""
    some = {name: draws_last(table[:PAIRS]) for name, table in flat.items()}
    exact, share = _predictors(some, linears), 4 * settings.ROUNDING
    variances = exact.diff(dim=1).abs().median(1).values.square()  # which a change of chain leaves alone
    for _ in range(TRIES):
        coarse = some | {name: rounded(some[name], share * move) for name, move in moves.items()}
        ratios = ((_predictors(coarse, linears) - exact).square().mean(1) / variances).nan_to_num(0.0)
        total, count = shards.total(ratios.clamp(max=1).sum(), ratios.new_tensor(len(ratios)))
        if (error := float(total / count) ** 0.5) <= settings.ROUNDING:
            return share
        share *= 0.9 * settings.ROUNDING / error
    return 0.0


def _predictors(draws: Draws, linears: Sequence[LinearPredictor]) -> Tensor:
    found = []
    for linear in linears:
        whole = DrawnPredictor.of(linear.terms, linear.offset, linear.indexes, linear.data, draws, {})
        found.append(whole.take(slice(None, None, max(linear.count // PROBED, 1))).values())
    return torch.cat(found)


def _parents_step(draws: Tensor, move: Tensor, support: Any) -> Tensor:
    """These place a new label. A precision keeps a few digits in its least draw, in any direction."""
    if support is constraints.positive_definite:
        root, failed = torch.linalg.cholesky_ex(draws.double())
        least = conditional_stds(root).amin(0) * ~failed.any()
        move = move.minimum(least[..., None] * least[..., None, :]).nan_to_num(0.0)
    elif (lower := ends_of(support)[0].to(draws)).isfinite().any():
        move = move.minimum((draws - lower).amin(0))
    return settings.ROUNDING * move


def _is_allowed(support: Any, table: Tensor) -> bool:
    if support is constraints.positive_definite:
        return not torch.linalg.cholesky_ex(table.double())[1].any()
    return support is constraints.real or bool(support.check(table).all())

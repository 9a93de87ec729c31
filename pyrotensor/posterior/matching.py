"""`pt.align`: which component of one CP fit is which of another's."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from pyrotensor.data.frames.labels import locate
from pyrotensor.errors import DataError
from pyrotensor.ops.alignment import best_order, cosines, even_signs
from pyrotensor.posterior.base import Posterior
from pyrotensor.posterior.read.summaries import Summary


class Alignment(NamedTuple):
    """The fit's component `order[r]` is the reference's r, and `scores[r]` is the product of their cosines.

    `factors` and `weights` are the fit's in that order, with the reference's signs and with its columns'
    lengths. `score` is the mean of the scores, from 1 for the same components to about 0.
    """

    score: float
    scores: np.ndarray
    order: np.ndarray
    factors: dict[Hashable, Summary]
    weights: np.ndarray


def align(fit: Posterior, reference: Posterior | Mapping[Hashable, Any]) -> Alignment:
    """Match a CP's or a `LatentClass`'s components to those of `reference`, on the labels that both saw.

    `reference` is another fit, of no higher rank, or a dict of frames or arrays by mode, such as a planted
    truth. Two modes do not identify the components, so equal matrices can score low. A mode with no
    label in common, as after `split(by=)`, is left out of the scores.
    """
    ours, theirs = _factors(fit), reference if isinstance(reference, Mapping) else _means(reference)
    if set(ours) != set(theirs):
        raise DataError(f"the fit has the modes {list(ours)}, and the reference has {list(theirs)}")
    seen = fit._fitted.seen_labels
    pairs = [_shared_rows(ours[mode].mean, theirs[mode], mode, seen(mode)) for mode in ours]
    if not any(len(mine) for mine, _ in pairs):
        raise DataError("the fit and the reference have no label in common that both have entries of")
    rank, wanted = pairs[0][0].shape[1], {known.shape[1] for _, known in pairs}
    if len(wanted) > 1 or (count := min(wanted)) > rank:
        raise DataError(
            f"the reference has {sorted(wanted)} components, and needs one number up to the fit's {rank}"
        )
    each = torch.stack([cosines(*pair) for pair in pairs if len(pair[0])])
    order = best_order(torch.nn.functional.pad(each.prod(0), (0, 0, 0, rank - count)))[:count]
    matched = each[:, torch.arange(count), order]
    common = torch.tensor([len(mine) > 0 for mine, _ in pairs])
    growth = torch.stack([known.norm(dim=0) / mine[:, order].norm(dim=0) for mine, known in pairs])
    signs = torch.ones_like(growth)
    signs[common] = even_signs(matched) if common.all() else torch.where(matched < 0, -1.0, 1.0).to(matched)
    matched = matched * signs[common]
    signs[(~common).nonzero()[:1, 0]] = signs.prod(0)  # a mode with no label in common takes any sign
    scales = (signs * torch.where(growth.log().isfinite(), growth, 1.0)).numpy()
    factors = {}
    for (mode, summary), scale in zip(ours.items(), scales, strict=True):
        mean, std = (part.iloc[:, order.numpy()].set_axis(range(count), axis=1) for part in summary[:2])
        factors[mode] = Summary(mean * scale, std * abs(scale))
    scores, weights = matched.prod(0).numpy(), fit.core().mean[order.numpy()] / scales.prod(0)
    return Alignment(float(scores.mean()), scores, order.numpy(), factors, weights)


def _factors(fit: Any) -> dict[Hashable, Any]:
    if not isinstance(fit, Posterior) or fit.model._form != "cp":
        kind = repr(fit.model) if isinstance(fit, Posterior) else type(fit).__name__
        raise DataError(f"align matches the posteriors of pt.CP or pt.LatentClass, not {kind}")
    return {mode: fit.factor(mode) for mode in fit._fitted.labels}


def _means(fit: Posterior) -> dict[Hashable, pd.DataFrame]:
    return {mode: factor.mean.iloc[fit._fitted.seen_labels(mode)] for mode, factor in _factors(fit).items()}


def _shared_rows(
    ours: pd.DataFrame, known: Any, mode: Hashable, seen: np.ndarray
) -> tuple[torch.Tensor, torch.Tensor]:
    if not isinstance(known, pd.DataFrame):
        if np.ndim(known) != 2 or len(known) != len(ours):
            raise DataError(f"an array for mode {mode!r} needs a row for each of its {len(ours):,} labels")
        known = pd.DataFrame(np.asarray(known), ours.index)
    position = locate(ours.index, known.index)
    position = np.where(np.isin(position, seen), position, -1)
    rows = ours.to_numpy()[position[position >= 0]], known.to_numpy(dtype=float)[position >= 0]
    return torch.tensor(rows[0]), torch.tensor(rows[1])

"""Reading the arrays of `init=`, and matching their rows to a table's labels."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.frames.arrays import as_array
from pyrotensor.data.frames.labels import locate
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import DataError, unknown
from pyrotensor.priors.base import factor_site


class Factor(NamedTuple):
    """`rows` has NaN where nothing is known. With no `labels`, they are in the order of the table's."""

    rows: Tensor
    labels: pd.Index | None


Factors = Mapping[Hashable, Factor] | list[Factor]


def read_factor(given: Any, key: str) -> Factor:
    if hasattr(given, "_fields") and hasattr(given, "mean"):  # what `posterior.factor` returns
        given = given.mean
    try:
        rows = as_array(given).astype(np.float64)
    except (TypeError, ValueError):
        raise DataError(f"init[{key}] must be an array or a frame of real numbers") from None
    if not rows.ndim:
        raise DataError(f"init[{key}] must have a row for each label, and is a {type(given).__name__}")
    if np.isinf(rows).any() or not np.nan_to_num(rows).any():
        raise DataError(f"init[{key}] must be finite, and not all 0 or missing")
    labels = given.index if isinstance(given, pd.DataFrame | pd.Series) else None
    if labels is not None and labels.has_duplicates:
        raise DataError(f"init[{key}] has the label {labels[labels.duplicated()][0]!r} twice")
    return Factor(torch.tensor(rows, device="cpu"), labels)


def factor_means(factors: Factors, reader: ModelReader, data: Observations) -> dict[str, Tensor]:
    """By site, and in its shape. A factor that is a process has no rows of its own, and is left out."""
    if not isinstance(factors, Mapping):
        if len(factors) != len(data.modes):
            raise DataError(
                f"init has {len(factors)} array(s), and the table has the {len(data.modes)} modes "
                f"{list(data.modes)}: give one for each, or some in a dict by mode"
            )
        factors = dict(zip(data.modes, factors, strict=True))
    latents, means = latents_of(reader), {}
    for mode, factor in factors.items():
        if mode not in data.modes:
            raise unknown("mode in init", mode, data.modes)
        if (latent := latents.get(factor_site(mode))) is None:
            raise DataError(f"init has an array for the mode {mode!r}, for which the model has no factor")
        if not latent.over_time:
            means[latent.name] = _in_order(factor, mode, data.labels[mode], latent.shape).to(data.values)
    if not means:
        raise DataError("init has arrays only for factors that are processes, which cannot start from one")
    return means


def require_core(core: Any, factors: Factors) -> None:
    """TensorLy's weights or core, if any, must go with its factors."""
    if core is not None and not isinstance(factors, Mapping):
        ranks, shape = tuple(factor.rows.shape[-1] for factor in factors), as_array(core).shape
        if shape not in (ranks, ranks[:1]):
            raise DataError(
                f"init's core or weights have the shape {shape}, and its factors the ranks {ranks}"
            )


def _in_order(factor: Factor, mode: Hashable, labels: pd.Index, shape: torch.Size) -> Tensor:
    rows, wanted = factor.rows, tuple(shape)
    if factor.labels is not None:
        places = locate(factor.labels, labels)
        if (places < 0).all():
            raise DataError(
                f"init's frame for the mode {mode!r} has none of its labels, such as {labels[0]!r}"
            )
        rows = torch.cat([rows, torch.full_like(rows[:1], torch.nan)])[places]
    if len(rows) != wanted[0] or (rows.shape != shape and rows.shape[1:].numel() != shape[1:].numel()):
        hint = "; transpose it" * (factor.rows.shape == shape[::-1])
        raise DataError(
            f"init's array for the mode {mode!r} has the shape {tuple(factor.rows.shape)}, and not {wanted}, "
            f"which is its labels by the rank{hint}"
        )
    return rows.reshape(shape)

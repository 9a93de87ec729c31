"""The choice between a high mean and a high uncertainty."""

import textwrap
from collections.abc import Hashable
from typing import Any

import numpy as np

from pyrotensor.data.frames.columns import as_frame
from pyrotensor.errors import DataError, require_count
from pyrotensor.models.rows import Rows
from pyrotensor.plot.canvas import plain, require_kind, subplots
from pyrotensor.posterior import Posterior


def candidates(
    posterior: Posterior, row: Rows, mode: Hashable, k: int = 5, *, exclude: Rows | None = None
) -> Any:
    """Each label of `mode`, for one `row` of the other modes' labels, by its mean and that mean's std.

    The `k` best by the mean, and by the upper bound, are marked and named. `exclude` is as for `top`.
    """
    require_kind(posterior)
    row = as_frame(row)
    k, table = require_count("k", k), posterior.top(row, mode, 2**62, by="upper", exclude=exclude)
    if len(row) != 1 or table.empty:
        raise DataError(
            f"candidates draws one row's labels, and got {len(row)} row(s) with {len(table)} labels"
        )
    labels, (mean, std) = table.iloc[:, :-3][mode].tolist(), table.iloc[:, -2:].to_numpy().T
    exploit, explore = (-mean).argsort(kind="stable")[:k], np.arange(len(labels))[:k]
    figure, (axes,) = subplots()
    axes.scatter(mean, std, s=12, color="0.7")
    for best, name, style in (
        (exploit, "means", {"s": 24, "color": "C0"}),
        (explore, "upper bounds", {"s": 90, "facecolor": "none", "color": "C1"}),
    ):
        names = textwrap.fill(f"the highest {name}: {', '.join(str(labels[n]) for n in best)}", 80)
        axes.scatter(mean[best], std[best], label=plain(names), **style)
    context = table.iloc[:1, :-3].drop(columns=[mode])
    given = ", ".join(f"{name} {column.iloc[0]}" for name, column in context.items())
    axes.set(xlabel=f"mean {plain(posterior._fitted.value)}", ylabel="std of that mean")
    axes.set_title(plain(f"Each {mode}, for {given}"))
    figure.legend(loc="outside lower left", frameon=False)
    return figure

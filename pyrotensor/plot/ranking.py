"""The choice between a high mean and a high uncertainty."""

from collections.abc import Hashable
from typing import Any

from pyrotensor.errors import DataError, require_count
from pyrotensor.plot.canvas import plain, subplots
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.rows import Rows


def candidates(
    posterior: Posterior, row: Rows, mode: Hashable, k: int = 5, *, exclude: Rows | None = None
) -> Any:
    """Each label of `mode`, for one `row` of the other modes' labels, by its mean and that mean's std.

    The `k` best by the mean, and by the upper bound, are marked and named. `exclude` is as for `top`.
    """
    k, table = require_count("k", k), posterior.top(row, mode, 2**62, by="upper", exclude=exclude)
    if len(row) != 1 or table.empty:
        raise DataError(
            f"candidates draws one row's labels, and got {len(row)} row(s) with {len(table)} labels"
        )
    labels, (mean, std) = table.iloc[:, :-3][mode].tolist(), table.iloc[:, -2:].to_numpy().T
    exploit, explore = (-mean).argsort(kind="stable")[:k], slice(k)
    figure, (axes,) = subplots()
    axes.scatter(mean, std, s=12, color="0.7")
    axes.scatter(mean[exploit], std[exploit], s=24, color="C0", label="the highest means")
    axes.scatter(
        mean[explore], std[explore], s=90, facecolor="none", color="C1", label="the highest upper bounds"
    )
    for n in {*exploit, *range(len(labels))[explore]}:
        axes.annotate(
            plain(labels[n]), (mean[n], std[n]), (6, 4), textcoords="offset points", fontsize="small"
        )
    context = table.iloc[:1, :-3].drop(columns=[mode])
    given = ", ".join(f"{name} {column.iloc[0]}" for name, column in context.items())
    axes.set(
        xlabel=f"mean {plain(posterior._last.value)}",
        ylabel="std of that mean",
        title=plain(f"Each {mode}, for {given}"),
    )
    axes.margins(0.1)
    axes.legend()
    return figure

"""How much each component explains, and what each covariate or feature adds."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.errors import require_count
from pyrotensor.plot.canvas import LEVEL, REACH, legend, plain, require_kind, subplots
from pyrotensor.posterior import Posterior


def explained(posterior: Any) -> Any:
    """Each component's share of the variance, as bars. Coupled tables have a bar each."""
    require_kind(posterior, Posterior)
    shares = pd.DataFrame(posterior.explained())
    figure, (axes,) = subplots(height=3.4)
    width, count = 0.8 / shares.shape[1], shares.shape[1]
    for k, (_, column) in enumerate(shares.items()):
        axes.bar(column.index + width * (k - (count - 1) / 2), column, width)
    totals = [f"{name}: {column.sum():.0%} in all" for name, column in shares.items()]
    legend(axes, totals, axes.containers, frameon=False)
    axes.set(xlabel="component", ylabel="share of the variance")
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.xaxis.get_major_locator().set_params(integer=True)
    return figure


def coefficients(posterior: Posterior, mode: Hashable | None = None, most: int = 30) -> Any:
    """Those of the covariates, or of the features of `mode`, with 90% bars. Of many, the `most` surest."""
    require_kind(posterior)
    table = posterior.coefficients(mode)
    surest = (-(table["mean"] / table["std"]).abs().fillna(0)).to_numpy().argsort(kind="stable")
    shown = table.iloc[surest[: require_count("most", most)]].sort_values("mean")
    figure, (axes,) = subplots(height=1.2 + 0.2 * len(shown))
    axes.axvline(0, color="0.7", linewidth=1)
    axes.errorbar(shown["mean"], np.arange(len(shown)), xerr=REACH * shown["std"], fmt="o", markersize=3)
    axes.set_yticks(range(len(shown)), map(plain, shown.index), fontsize="small")
    fitted, some = posterior._fitted, f" ({len(shown)} of {len(table):,})" * (len(shown) < len(table))
    scale = plain(fitted.value) if fitted.model.likelihood.standardises else "the predictor"
    what = "Covariates" if mode is None else f"Features of {plain(mode)}"
    axes.set(xlabel=f"change in {scale}, for one unit", title=f"{what}{some}, with {LEVEL:.0%} bars")
    return figure

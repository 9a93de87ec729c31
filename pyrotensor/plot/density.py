"""A density's marginals."""

from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.data.samples import read_points
from pyrotensor.errors import DataError
from pyrotensor.plot.canvas import plain, require_kind, subplots
from pyrotensor.predict.marginal import Marginal

POINTS, SHOWN = 120, 2000  # along an axis, and rows of the data in a scatter


def marginal(posterior: Any, columns: Any, data: pd.DataFrame | None = None) -> Any:
    """The density of one column with its 90% band, or of two as contours. `data` adds its rows."""
    require_kind(posterior, Marginal)
    density = posterior.marginal(columns)
    names, ticks = density.columns, [np.linspace(a, b, POINTS) for a, b in density.bounds.to_numpy()]
    if len(names) > 2:
        raise DataError(f"marginal draws one or two columns, not {len(names)}")
    grid = pd.MultiIndex.from_product(ticks, names=names).to_frame(index=False)
    points = None if data is None else pd.DataFrame(read_points(data, names)).dropna()
    figure, (axes,) = subplots()
    if len(names) == 1:
        if points is not None:
            axes.hist(points[0], bins=50, density=True, color="0.85")
        band = density.predict(grid)
        axes.fill_between(ticks[0], band["lower"], band["upper"], alpha=0.3, zorder=2)
        axes.plot(ticks[0], band["mean"])
    else:
        heights = density.pdf(grid).to_numpy().reshape(POINTS, POINTS).T
        figure.colorbar(axes.contourf(*ticks, heights, levels=12, cmap="Blues"), label="density")
        if points is not None:
            axes.scatter(*points.iloc[:: len(points) // SHOWN + 1].to_numpy().T, s=1, color="C1", alpha=0.5)
    axes.set(xlabel=plain(names[0]), ylabel=plain(names[1]) if len(names) > 1 else "density")
    return figure

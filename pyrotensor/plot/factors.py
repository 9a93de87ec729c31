"""A mode's factor, with error bars."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from scipy.stats import norm

from pyrotensor.errors import require_count
from pyrotensor.plot.canvas import by_name, plain, subplots

LEVEL = 0.9


def factors(posterior: Any, mode: Hashable, components: int = 4, labels: int = 25) -> Any:
    """The first `components`, with 90% bars. A large mode shows its `labels` most telling."""
    (posterior,) = by_name(posterior).values()
    mean, std = (
        part.iloc[:, : require_count("components", components)] for part in posterior.factor(mode)[:2]
    )
    places = (mean / std).abs().rank(ascending=False, method="first").min(axis=1)  # components take turns
    shown = np.sort(places.to_numpy().argsort(kind="stable")[: require_count("labels", labels)])
    figure, panels = subplots(mean.shape[1], 1.6 + 2.2 * mean.shape[1], 1.5 + 0.2 * len(shown), sharey=True)
    for k, axes in enumerate(panels):
        reach = norm.ppf((1 + LEVEL) / 2) * std.to_numpy()[shown, k]
        axes.axvline(0, color="0.7", linewidth=1)
        axes.errorbar(mean.to_numpy()[shown, k], np.arange(len(shown)), xerr=reach, fmt="o", markersize=3)
        axes.set_xlabel(f"component {k}")
    panels[0].set_yticks(range(len(shown)), map(plain, mean.index[shown]), fontsize="small")
    panels[0].invert_yaxis()
    some = f" ({len(shown)} of {len(mean):,})" * (len(shown) < len(mean))
    figure.suptitle(f"{plain(mode)}{some}, with {LEVEL:.0%} bars")
    return figure

"""What each latent class is made of."""

from typing import Any

import numpy as np

from pyrotensor.errors import require_count
from pyrotensor.plot.canvas import plain, require_kind, subplots
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.classes import ClassPosterior


def profiles(posterior: Posterior, labels: int = 25) -> Any:
    """For each mode, a row of probabilities for each class. A large mode shows its `labels` most telling."""
    require_kind(posterior, ClassPosterior)
    weights, tables = posterior.core().mean, {}
    for mode in posterior._fitted.labels:
        table = posterior.factor(mode).mean
        places = table.rank(ascending=False, method="first").min(axis=1).to_numpy()  # a turn for each class
        tables[mode] = table.iloc[np.sort(places.argsort(kind="stable")[: require_count("labels", labels)])]
    widths = [len(table) + 2 for table in tables.values()]
    figure, row = subplots(
        len(tables), 2.5 + 0.16 * sum(widths), 2.2 + 0.25 * len(weights), sharey=True, width_ratios=widths
    )
    for axes, (mode, table) in zip(row, tables.items(), strict=True):
        image = axes.imshow(table.T, cmap="Blues", vmin=0, aspect="auto")
        axes.set_xticks(range(len(table)), map(plain, table.index), rotation=90, fontsize="small")
        size = len(posterior._fitted.labels[mode])
        axes.set_title(plain(mode) + f" ({len(table)} of {size:,})" * (len(table) < size))
        figure.colorbar(image, ax=axes, location="bottom", label="probability", aspect=len(table) + 2)
    row[0].set_yticks(range(len(weights)), [f"class {k}: {weight:.0%}" for k, weight in enumerate(weights)])
    return figure

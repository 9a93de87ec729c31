"""What spike-and-slab has selected, in a core or a network."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import scipy

from pyrotensor.errors import DataError, require_count
from pyrotensor.plot.canvas import heat_map, require_kind, subplots, unfold
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.read.summaries import Selection

NAMED = 40  # points at most, or their names would hide them


def selection(posterior: Posterior) -> Any:
    """Each number of the core's probability of not being 0."""
    core = _sparse_core(posterior)
    figure, (axes,) = subplots(width=8, height=2 + 1.6 * (core.mean.ndim > 1))
    image = heat_map(axes, core.probability, posterior, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="probability")
    axes.set_title(f"{core.selected.sum():,} of the core's {core.selected.size:,} numbers are selected")
    return figure


def core_clusters(posterior: Posterior, mode: Hashable | None = None, clusters: int = 3) -> Any:
    """The selected core's fibres along `mode`, by default the last, on their two principal components.

    A fibre is how one combination of the other modes' components acts on `mode`. Colours are k-means
    `clusters` in that plane. Fibres with nothing selected are left out.
    """
    core, clusters = _sparse_core(posterior), require_count("clusters", clusters)
    if core.mean.ndim < 2:
        raise DataError("core_clusters needs a core with an axis for each mode, as Tucker's is")
    fibres, names, meaning = unfold(core.mean * core.selected, posterior, mode)
    kept = np.flatnonzero(fibres.any(1))
    if not len(kept):
        raise DataError("no number of the core is selected, so there is nothing to project")
    left, lengths, _ = np.linalg.svd(fibres[kept] - fibres[kept].mean(0), full_matrices=False)
    points = np.pad(left * lengths, ((0, 0), (0, 1)))[:, :2]
    with warnings.catch_warnings(action="ignore"):  # a cluster may end up empty
        distinct = len(np.unique(points, axis=0))
        _, cluster = scipy.cluster.vq.kmeans2(points, min(clusters, distinct), iter=50, minit="++", seed=0)
    figure, (axes,) = subplots()
    axes.scatter(*points.T, c=[f"C{k}" for k in cluster])
    for fibre, point in zip(kept, points, strict=True) if len(kept) <= NAMED else ():
        axes.annotate(names[fibre], point, (4, 4), textcoords="offset points", fontsize="x-small")
    axes.set(xlabel="first principal component", ylabel="second principal component")
    axes.set_title(f"The selected core, by {meaning}")
    return figure


def weights(posterior: Posterior) -> Any:
    """Each layer of a network, with a row for each output. Weights that are switched off are grey."""
    require_kind(posterior)
    layers = posterior.weights()
    limit = np.quantile(np.abs(np.concatenate([layer.mean.ravel() for layer in layers])), 0.99)
    figure, row = subplots(len(layers), width=3.2 * len(layers) + 1, height=3.8)
    for k, (axes, layer) in enumerate(zip(row, layers, strict=True)):
        shown, title = layer.mean, f"layer {k}"
        if isinstance(layer, Selection):
            shown = np.ma.masked_where(~layer.selected, layer.mean)
            title += f": {shown.mask.mean():.0%} off"
        image = axes.imshow(
            shown, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
        )
        axes.set(title=title, xlabel="input, then the intercept", ylabel="output", facecolor="0.6")
        for axis in (axes.xaxis, axes.yaxis):
            axis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    figure.colorbar(image, ax=row, label="mean weight", extend="both")
    return figure


def _sparse_core(posterior: Posterior) -> Selection:
    require_kind(posterior)
    if not isinstance(core := posterior.core(), Selection):
        raise DataError(f"{posterior.model!r} selects nothing; give it core=pt.priors.SpikeAndSlab()")
    return core

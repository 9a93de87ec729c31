"""Plots of a posterior. Each function returns a matplotlib figure."""

from pyrotensor.plot.classes import profiles
from pyrotensor.plot.density import marginal
from pyrotensor.plot.dynamics import core_over_time, core_structure, series
from pyrotensor.plot.ranking import candidates
from pyrotensor.plot.sparsity import core_clusters, selection, weights
from pyrotensor.plot.stream import running_error

__all__ = [
    "candidates",
    "core_clusters",
    "core_over_time",
    "core_structure",
    "marginal",
    "profiles",
    "running_error",
    "selection",
    "series",
    "weights",
]

"""Plots of a posterior. Each function returns a matplotlib figure."""

from pyrotensor.plot.sparsity import core_clusters, selection
from pyrotensor.plot.stream import running_error

__all__ = ["core_clusters", "running_error", "selection"]

"""Plots of a posterior. Each function returns a matplotlib figure."""

from pyrotensor.plot.density import marginal
from pyrotensor.plot.dynamics import components, core_over_time, core_structure, forecast, series
from pyrotensor.plot.error_bars import calibration, coverage, pit, reliability
from pyrotensor.plot.factors import factors, profiles
from pyrotensor.plot.graph import graphical_model
from pyrotensor.plot.methods import against_sampler, error_over_time, running_error
from pyrotensor.plot.ranking import candidates
from pyrotensor.plot.reading import coefficients, explained
from pyrotensor.plot.sparsity import core_clusters, selection, weights

__all__ = [
    "against_sampler",
    "calibration",
    "candidates",
    "coefficients",
    "components",
    "core_clusters",
    "core_over_time",
    "core_structure",
    "coverage",
    "error_over_time",
    "explained",
    "factors",
    "forecast",
    "graphical_model",
    "marginal",
    "pit",
    "profiles",
    "reliability",
    "running_error",
    "selection",
    "series",
    "weights",
]

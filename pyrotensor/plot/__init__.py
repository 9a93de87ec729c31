"""Plots of a posterior. Each function returns a matplotlib figure."""

from pyrotensor.plot.classes import profiles
from pyrotensor.plot.density import marginal
from pyrotensor.plot.dynamics import core_over_time, core_structure, series
from pyrotensor.plot.error_bars import coverage, pit, reliability
from pyrotensor.plot.factors import factors
from pyrotensor.plot.forecasts import components, forecast
from pyrotensor.plot.graph import graphical_model
from pyrotensor.plot.methods import against_sampler, calibration, error_over_time
from pyrotensor.plot.ranking import candidates
from pyrotensor.plot.reading import coefficients, explained
from pyrotensor.plot.sparsity import core_clusters, selection, weights
from pyrotensor.plot.stream import running_error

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

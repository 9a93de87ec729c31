"""Priors, for a decomposition's `factors=`, `core=` and `bias=`, and for precisions."""

from pyrotensor.priors.ard import ARD
from pyrotensor.priors.autoregressive import Autoregressive
from pyrotensor.priors.base import Prior
from pyrotensor.priors.gamma import Gamma
from pyrotensor.priors.gaussian import Gaussian
from pyrotensor.priors.hierarchical import Hierarchical
from pyrotensor.priors.horseshoe import Horseshoe
from pyrotensor.priors.kernel import Kernel
from pyrotensor.priors.laplace import Laplace
from pyrotensor.priors.matern import Matern
from pyrotensor.priors.non_negative import NonNegative
from pyrotensor.priors.per_series import PerSeries
from pyrotensor.priors.periodic import Periodic
from pyrotensor.priors.smooth import Smooth
from pyrotensor.priors.spike_and_slab import SpikeAndSlab
from pyrotensor.priors.spline import Spline
from pyrotensor.priors.trend import Trend
from pyrotensor.priors.vector_autoregressive import VectorAutoregressive

__all__ = [
    "ARD",
    "Autoregressive",
    "Gamma",
    "Gaussian",
    "Hierarchical",
    "Horseshoe",
    "Kernel",
    "Laplace",
    "Matern",
    "NonNegative",
    "PerSeries",
    "Periodic",
    "Prior",
    "Smooth",
    "SpikeAndSlab",
    "Spline",
    "Trend",
    "VectorAutoregressive",
]

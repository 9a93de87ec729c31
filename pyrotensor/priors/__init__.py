"""Priors, for a decomposition's `factors=`, `core=` and `bias=`, and for precisions."""

from pyrotensor.priors.ard import ARD
from pyrotensor.priors.base import Prior
from pyrotensor.priors.gamma import Gamma
from pyrotensor.priors.gaussian import Gaussian
from pyrotensor.priors.hierarchical import Hierarchical
from pyrotensor.priors.spike_and_slab import SpikeAndSlab

__all__ = ["ARD", "Gamma", "Gaussian", "Hierarchical", "Prior", "SpikeAndSlab"]

"""Distributions that Pyro lacks."""

from pyrotensor.distributions.probit import Probit
from pyrotensor.distributions.spike_and_slab import SpikeAndSlab

__all__ = ["Probit", "SpikeAndSlab"]

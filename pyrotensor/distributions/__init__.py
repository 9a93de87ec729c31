"""Distributions that Pyro lacks."""

from pyrotensor.distributions.block_normal import BlockNormal
from pyrotensor.distributions.probit import Probit
from pyrotensor.distributions.wishart import Wishart

__all__ = ["BlockNormal", "Probit", "Wishart"]

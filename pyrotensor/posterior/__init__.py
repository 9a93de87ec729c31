"""The result of a fit: predict, summarise and store."""

from pyrotensor.posterior.base import Posterior
from pyrotensor.posterior.kinds import load

__all__ = ["Posterior", "load"]

"""The result of a fit: predict, summarise and store."""

from pyrotensor.posterior.kinds import load
from pyrotensor.posterior.posterior import Posterior

__all__ = ["Posterior", "load"]

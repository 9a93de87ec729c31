"""The result of a fit: predict, summarise and store."""

from pyrotensor.posterior.posterior import Posterior, load

__all__ = ["Posterior", "load"]

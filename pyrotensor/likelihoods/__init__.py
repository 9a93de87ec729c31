"""Likelihoods: the distribution of a value, given its predictor."""

from pyrotensor.likelihoods.base import Likelihood
from pyrotensor.likelihoods.gaussian import Gaussian
from pyrotensor.likelihoods.probit import Probit

__all__ = ["Gaussian", "Likelihood", "Probit"]

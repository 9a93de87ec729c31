"""Likelihoods: the distribution of a value, given its predictor."""

from pyrotensor.likelihoods.base import Likelihood
from pyrotensor.likelihoods.gaussian import Gaussian
from pyrotensor.likelihoods.negative_binomial import NegativeBinomial
from pyrotensor.likelihoods.poisson import Poisson
from pyrotensor.likelihoods.probit import Probit
from pyrotensor.likelihoods.student_t import StudentT

__all__ = ["Gaussian", "Likelihood", "NegativeBinomial", "Poisson", "Probit", "StudentT"]

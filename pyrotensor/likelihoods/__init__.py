"""Likelihoods: the distribution of a value, given its predictor."""

from pyrotensor.likelihoods.base import Likelihood
from pyrotensor.likelihoods.binomial import Binomial
from pyrotensor.likelihoods.bounded import Bounded
from pyrotensor.likelihoods.censored import Censored
from pyrotensor.likelihoods.gaussian import Gaussian
from pyrotensor.likelihoods.hurdle import Hurdle
from pyrotensor.likelihoods.log_normal import LogNormal
from pyrotensor.likelihoods.logistic import Logistic
from pyrotensor.likelihoods.mixed import Mixed
from pyrotensor.likelihoods.negative_binomial import NegativeBinomial
from pyrotensor.likelihoods.ordinal import Ordinal
from pyrotensor.likelihoods.poisson import Poisson
from pyrotensor.likelihoods.probit import Probit
from pyrotensor.likelihoods.student_t import StudentT
from pyrotensor.likelihoods.zero_inflated import ZeroInflated

__all__ = [
    "Binomial",
    "Bounded",
    "Censored",
    "Gaussian",
    "Hurdle",
    "Likelihood",
    "LogNormal",
    "Logistic",
    "Mixed",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Probit",
    "StudentT",
    "ZeroInflated",
]

"""Which posterior a fit gets."""

from collections.abc import Iterable
from os import PathLike

from pyrotensor.posterior import storage
from pyrotensor.posterior.class_posterior import ClassPosterior
from pyrotensor.posterior.density_posterior import DensityPosterior
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.history import History
from pyrotensor.posterior.posterior import Posterior

_KINDS: dict[str, type[Posterior]] = {
    "predictor": Posterior,
    "classes": ClassPosterior,
    "density": DensityPosterior,
}


def posterior_of(fitted: Fitted, history: History) -> Posterior:
    return _KINDS[fitted.model._kind](fitted, history)


def load(path: str | PathLike[str], classes: Iterable[type] = ()) -> Posterior:
    """Read a saved posterior. `classes` supplies your own decompositions, priors and likelihoods."""
    return posterior_of(*storage.read(path, classes))

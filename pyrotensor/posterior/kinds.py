"""Which posterior a fit gets."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

from pyrotensor.models import Density, LatentClass
from pyrotensor.posterior import storage
from pyrotensor.posterior.class_posterior import ClassPosterior
from pyrotensor.posterior.density_posterior import DensityPosterior
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.history import History
from pyrotensor.posterior.posterior import Posterior


def posterior_of(fitted: Fitted, history: History) -> Any:
    if isinstance(fitted.model, Density):
        return DensityPosterior(fitted, history)
    return (ClassPosterior if isinstance(fitted.model, LatentClass) else Posterior)(fitted, history)


def load(path: str | PathLike[str], classes: Iterable[type] = ()) -> Any:
    """Read a saved posterior. `classes` supplies your own decompositions, priors and likelihoods."""
    return posterior_of(*storage.read(path, classes))

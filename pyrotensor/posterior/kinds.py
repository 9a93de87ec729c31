"""Which posterior a model gets."""

from collections.abc import Iterable
from typing import Any

import torch

from pyrotensor.models import Decomposition, Density, LatentClass
from pyrotensor.models.coupled import Coupled
from pyrotensor.models.ensemble import Ensemble
from pyrotensor.models.model import Model
from pyrotensor.posterior.base import Posterior
from pyrotensor.posterior.classes import ClassPosterior
from pyrotensor.posterior.coupled import CoupledPosterior
from pyrotensor.posterior.density import DensityPosterior
from pyrotensor.posterior.ensemble import EnsemblePosterior
from pyrotensor.posterior.single import SinglePosterior
from pyrotensor.posterior.store import storage
from pyrotensor.posterior.store.container import File

_KINDS = {
    Decomposition: SinglePosterior,
    LatentClass: ClassPosterior,
    Density: DensityPosterior,
    Coupled: CoupledPosterior,
    Ensemble: EnsemblePosterior,
}


def kind_of(model: Model) -> Any:
    return next(_KINDS[base] for base in type(model).__mro__ if base in _KINDS)


@torch.inference_mode(False)
def load(path: File, classes: Iterable[type] = ()) -> Posterior:
    """Read a saved posterior, from a path or an open file. `classes` supplies your own parts."""
    saved = storage.read(path, classes)
    return kind_of(saved.model)._of(saved)

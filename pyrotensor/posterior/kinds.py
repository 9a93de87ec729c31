"""Which posterior a fit gets."""

from collections.abc import Iterable

import pandas as pd
import torch

from pyrotensor.posterior.check import Check
from pyrotensor.posterior.class_posterior import ClassPosterior
from pyrotensor.posterior.coupled_posterior import CoupledPosterior
from pyrotensor.posterior.density_posterior import DensityPosterior
from pyrotensor.posterior.ensemble_posterior import EnsemblePosterior
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.history import History
from pyrotensor.posterior.posterior import Posterior
from pyrotensor.posterior.store import storage
from pyrotensor.posterior.store.container import File

_KINDS: dict[str, type[Posterior]] = {
    "predictor": Posterior,
    "classes": ClassPosterior,
    "density": DensityPosterior,
}


def posterior_of(fitted: Fitted, history: History) -> Posterior:
    return _KINDS[fitted.model._kind](fitted, history)


@torch.inference_mode(False)
def load(path: File, classes: Iterable[type] = ()) -> Posterior | CoupledPosterior:
    """Read a saved posterior, from a path or an open file. `classes` supplies your own parts."""
    if not isinstance(saved := storage.read(path, classes), storage.Several):
        return posterior_of(*saved)
    tables = {name: posterior_of(*fit) for name, fit in saved.fits.items()}
    if about := saved.about:
        board, check = pd.DataFrame(about["leaderboard"]), Check(**about["check"])
        members, model = list(tables.values()), saved.model
        return EnsemblePosterior(
            members, model.weights, board, check, about["best"], model.spread, about["warnings"]
        )
    return CoupledPosterior(saved.model, tables, next(iter(saved.fits.values()))[1].copy())

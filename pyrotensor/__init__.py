"""Bayesian tensor decompositions on Pyro: from a table to predictions with error bars."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from pyrotensor import distributions, infer, likelihoods, poutine, priors, zoo
from pyrotensor.auto import auto
from pyrotensor.compare import compare
from pyrotensor.data import Observations
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.tracing.effects import contract, entrywise
from pyrotensor.errors import DataError, FitWarning, UnsupportedError
from pyrotensor.fit import fit
from pyrotensor.impute import impute
from pyrotensor.models import (
    CP,
    Biases,
    Decomposition,
    Density,
    LatentClass,
    Mean,
    Neural,
    NeuralKernel,
    Tucker,
)
from pyrotensor.models.coupled import Coupled
from pyrotensor.models.ensemble import Ensemble
from pyrotensor.posterior import Posterior, load
from pyrotensor.posterior.matching import align
from pyrotensor.stability import stability

if TYPE_CHECKING:
    from pyrotensor import datasets, plot

__all__ = [
    "CP",
    "Beliefs",
    "Biases",
    "Coupled",
    "DataError",
    "Decomposition",
    "Density",
    "Ensemble",
    "FitWarning",
    "LatentClass",
    "Mean",
    "Neural",
    "NeuralKernel",
    "Observations",
    "Posterior",
    "Tucker",
    "UnsupportedError",
    "align",
    "auto",
    "compare",
    "contract",
    "datasets",
    "distributions",
    "entrywise",
    "fit",
    "impute",
    "infer",
    "likelihoods",
    "load",
    "plot",
    "poutine",
    "priors",
    "stability",
    "zoo",
]


def __getattr__(name: str) -> ModuleType:
    """Two subpackages that no fit needs are imported when they are first used."""
    if name in ("datasets", "plot"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

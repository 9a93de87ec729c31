"""Decompositions: each is a Pyro `model`/`guide` pair."""

from pyrotensor.models.base import Decomposition
from pyrotensor.models.biases import Biases, Mean
from pyrotensor.models.cp import CP
from pyrotensor.models.density import Density
from pyrotensor.models.latent_class import LatentClass
from pyrotensor.models.neural import Neural
from pyrotensor.models.neural_kernel import NeuralKernel
from pyrotensor.models.tucker import Tucker

__all__ = [
    "CP",
    "Biases",
    "Decomposition",
    "Density",
    "LatentClass",
    "Mean",
    "Neural",
    "NeuralKernel",
    "Tucker",
]

"""Decompositions: each is a Pyro `model`/`guide` pair."""

from pyrotensor.models.base import Decomposition
from pyrotensor.models.biases import Biases
from pyrotensor.models.cp import CP
from pyrotensor.models.tucker import Tucker

__all__ = ["CP", "Biases", "Decomposition", "Tucker"]

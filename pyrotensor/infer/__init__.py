"""The inference methods, as the objects that hold their options."""

# Errors list the methods in the order of these lines.
# isort: off
from pyrotensor.infer.cmm import CMM
from pyrotensor.infer.ep import EP
from pyrotensor.infer.svi import SVI
from pyrotensor.infer.adf import ADF
from pyrotensor.infer.gibbs import Gibbs
from pyrotensor.infer.nuts import NUTS
from pyrotensor.infer.em import EM

__all__ = ["ADF", "CMM", "EM", "EP", "NUTS", "SVI", "Gibbs"]

"""The inference methods, as the objects that hold their options."""

from pyrotensor.infer.adf import ADF
from pyrotensor.infer.cmm import CMM
from pyrotensor.infer.em import EM
from pyrotensor.infer.ep import EP
from pyrotensor.infer.gibbs import Gibbs
from pyrotensor.infer.nuts import NUTS
from pyrotensor.infer.svi import SVI

__all__ = ["ADF", "CMM", "EM", "EP", "NUTS", "SVI", "Gibbs"]

"""The inference methods, as the objects that hold their options."""

from pyrotensor.infer.cmm import CMM
from pyrotensor.infer.ep import EP
from pyrotensor.infer.svi import SVI

__all__ = ["CMM", "EP", "SVI"]

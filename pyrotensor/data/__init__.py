"""Tables in, index tensors and labels out."""

from pyrotensor.data.observations import Observations

__all__ = ["Observations"]

"""`pt.auto`: read the data, try models under a budget, and mix the best."""

from pyrotensor.auto.call import auto

__all__ = ["auto"]

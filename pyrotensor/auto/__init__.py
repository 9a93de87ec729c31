"""`pt.auto`: read the data, try models under a budget, and mix the best."""

from pyrotensor.auto.search import auto

__all__ = ["auto"]

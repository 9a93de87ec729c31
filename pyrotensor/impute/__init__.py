"""`pt.impute`: a table with gaps, returned filled."""

from pyrotensor.impute.call import impute

__all__ = ["impute"]

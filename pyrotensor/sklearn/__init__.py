"""scikit-learn's estimators. `X` is a frame, with a column of labels for each mode."""

from pyrotensor.sklearn.estimators import TensorClassifier, TensorRegressor

__all__ = ["TensorClassifier", "TensorRegressor"]

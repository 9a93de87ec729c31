"""The benchmark tensors, as their authors published them. See docs/datasets.md."""

from pyrotensor.datasets.benchmarks import load

__all__ = ["load"]

"""Published systems, each with no biases and with its paper's method as the default.

The rows have the package's default prior. `factors=pt.priors.Gaussian()` gives them the papers' fixed one.
"""

from dataclasses import dataclass

from pyrotensor import priors
from pyrotensor.models import CP, Tucker

__all__ = ["BASS", "POST"]

SPARSE = priors.SpikeAndSlab()


@dataclass(frozen=True, kw_only=True)
class POST(CP):
    """CP on a stream. Du, Zheng, Lee and Zhe, "Probabilistic Streaming Tensor Decomposition", ICDM 2018.

    The paper's variational sweeps within each batch are `pt.infer.ADF(inner="cmm")`.
    """

    _method = "adf"
    bias: bool | priors.Prior = False


@dataclass(frozen=True, kw_only=True)
class BASS(Tucker):
    """Tucker with a sparse core, on a stream.

    Fang, Kirby and Zhe, "Bayesian Streaming Sparse Tucker Decomposition", UAI 2021.
    """

    _method = "adf"
    bias: bool | priors.Prior = False
    core: priors.Prior = SPARSE

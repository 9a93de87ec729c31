"""Published systems, each with no biases and with its paper's method as the default.

Except in POND, the rows have the package's default prior. `factors=pt.priors.Gaussian()` is the papers' own.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from pyrotensor import priors
from pyrotensor.models import CP, Neural, NeuralKernel, Tucker

__all__ = [
    "BASS",
    "BCTT",
    "BTMF",
    "CTCP",
    "CTGP",
    "DDTCP",
    "DDTGP",
    "DDTTD",
    "DTGP",
    "POND",
    "POST",
    "SBDT",
    "FunBaT",
]

SPARSE, PROCESS, SPLINE = priors.SpikeAndSlab(), priors.Matern(), priors.Spline()
SMOOTH, LAGGED = priors.Smooth(), priors.VectorAutoregressive()
WIDE = priors.Gaussian(std=2.0)  # under a learned prior, POND overfits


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


@dataclass(frozen=True, kw_only=True)
class SBDT(Neural):
    """A network with sparse weights, on a stream.

    Fang, Wang, Pan, Liu and Zhe, "Streaming Bayesian Deep Tensor Factorization", ICML 2021.
    """

    _method = "adf"
    bias: bool | priors.Prior = False
    weights: priors.Prior = SPARSE


@dataclass(frozen=True, kw_only=True)
class POND(NeuralKernel):
    """A Gaussian process whose kernel holds a convolutional network.

    Tillinghast, Fang, Zhang and Zhe, "Probabilistic Neural-Kernel Tensor Decomposition", ICDM 2020.
    """

    _method = "svi"
    factors: priors.Prior | Mapping[Hashable, priors.Prior] = WIDE
    bias: bool | priors.Prior = False
    network: str | None = "convolutional"


@dataclass(frozen=True, kw_only=True)
class BCTT(Tucker):
    """Tucker with a core that follows a Gaussian process in time.

    Fang, Narayan, Kirby and Zhe, "Bayesian Continuous-Time Tucker Decomposition", ICML 2022.
    """

    bias: bool | priors.Prior = False
    core: priors.Prior = PROCESS


@dataclass(frozen=True, kw_only=True)
class FunBaT(Tucker):
    """Tucker whose every mode is continuous.

    Fang, Yu, Wang, Li, Kirby and Zhe, "Functional Bayesian Tucker Decomposition for Continuous-indexed Tensor
    Data", ICLR 2024.
    """

    factors: priors.Prior | Mapping[Hashable, priors.Prior] = SMOOTH
    bias: bool | priors.Prior = False


@dataclass(frozen=True, kw_only=True)
class BTMF(CP):
    """A factorisation of series by time, whose rows for the times follow a vector autoregression.

    Chen and Sun, "Bayesian Temporal Factorization for Multidimensional Time Series Prediction", TPAMI 2021.
    The paper's noise for each series is `likelihood=pt.likelihoods.Gaussian(by=mode)`.
    """

    _method = "gibbs"

    bias: bool | priors.Prior = False
    core: priors.Prior | None = LAGGED


@dataclass(frozen=True, kw_only=True)
class CTCP(CP):
    """CP whose weights are splines in time. It is one of BCTT's baselines, as are the rest."""

    bias: bool | priors.Prior = False
    core: priors.Prior | None = SPLINE


@dataclass(frozen=True, kw_only=True)
class DDTCP(CP):
    """CP with time cut into bins as one more mode, whose rows are autoregressive."""

    _bin_rows = priors.Autoregressive()
    bias: bool | priors.Prior = False
    time_bins: int | None = 50


@dataclass(frozen=True, kw_only=True)
class DDTTD(Tucker):
    """Tucker with time cut into bins as one more mode, whose rows are autoregressive."""

    _bin_rows = priors.Autoregressive()
    bias: bool | priors.Prior = False
    time_bins: int | None = 50


@dataclass(frozen=True, kw_only=True)
class CTGP(NeuralKernel):
    """A Gaussian process over the rows and the time."""

    bias: bool | priors.Prior = False
    network: str | None = None
    time: bool = True


@dataclass(frozen=True, kw_only=True)
class DTGP(NeuralKernel):
    """A Gaussian process over the rows, with time cut into bins as one more mode."""

    bias: bool | priors.Prior = False
    network: str | None = None
    time_bins: int | None = 50


@dataclass(frozen=True, kw_only=True)
class DDTGP(DTGP):
    """The same, where the bins' rows are autoregressive."""

    _bin_rows = priors.Autoregressive()

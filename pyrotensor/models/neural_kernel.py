"""A sparse Gaussian process over an entry's rows."""

from dataclasses import KW_ONLY, dataclass

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor import priors
from pyrotensor.data import Observations
from pyrotensor.data.time import timing
from pyrotensor.engine.tracing.effects import entrywise
from pyrotensor.engine.tracing.reader import check_size
from pyrotensor.engine.tracing.statements import fresh_noise, sample_point
from pyrotensor.errors import DataError, require_count, unknown
from pyrotensor.models import networks
from pyrotensor.models.base import Decomposition
from pyrotensor.ops.inducing import sparse_process
from pyrotensor.priors.base import require_prior

NETWORKS = ("dense", "convolutional", None)
WIDTHS = (50, 10)  # of the dense network
WEIGHTS = priors.Gaussian()


@dataclass(frozen=True)
class NeuralKernel(Decomposition):
    """f is a Gaussian process, whose kernel is an RBF on a `network`'s features of the entry's rows.

    With no network the rows are the features. `time` adds the entry's time to them. The process is
    summarised by its values at `inducing` learned inputs. `weights` is the prior of the network's weights.
    """

    _: KW_ONLY
    network: str | None = "dense"
    inducing: int = 100
    time: bool = False
    weights: priors.Prior = WEIGHTS

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("NeuralKernel's rank", self.rank)
        check_size("inducing", 1, require_count("inducing", self.inducing))
        require_prior("weights", self.weights)
        if self.network not in NETWORKS:
            raise unknown("network", self.network, NETWORKS)
        if not isinstance(self.time, bool):
            raise DataError(f"time is True or False, not {self.time!r}; the data name the time column")

    def predictor(self, data: Observations) -> Tensor:
        rows = [(self.sample_factor(data, mode, (self.rank,)), data.index[mode]) for mode in data.modes]
        layers, each = self._layers(len(rows)), torch.arange(len(data), device=data.values.device)
        weights = networks.sample_weights(self.weights, layers, data)
        zeros = data.values.new_zeros
        times = 2 * timing.elapsed(data, self)[:, None] - 1 if self.time else zeros(len(data), 0)

        d = (layers[-1][1] if layers else len(rows) * self.rank) + self.time
        lengthscale = sample_point("kernel.lengthscale", dist.LogNormal((zeros(d) + d / 4).log() / 2, 1.0))
        std = sample_point("kernel.std", dist.LogNormal(zeros(()), 1.0))
        inputs = sample_point("inducing.inputs", dist.Normal(zeros(self.inducing, d), 1.0))
        standard = dist.MultivariateNormal(zeros(self.inducing), scale_tril=(zeros(self.inducing) + 1).diag())
        kernel = lengthscale, std, inputs, pyro.sample("inducing", standard)

        def process(*operands: Tensor) -> Tensor:
            lengthscale, std, inputs, whitened, noise, time, *rest = operands
            x = torch.cat([self._features(rest[len(rows) :], torch.stack(rest[: len(rows)])), time])
            return std * sparse_process(x / lengthscale, inputs / lengthscale, whitened, noise)

        noise = fresh_noise("residual", data.values)
        return entrywise(process, *kernel, (noise, each), (times, each), *rows, *weights)

    def _layers(self, modes: int) -> networks.Layers:
        if self.network == "convolutional":
            return networks.convolutional_layers(modes, self.rank)
        return networks.dense_layers(modes, self.rank, WIDTHS if self.network else ())

    def _features(self, weights: list[Tensor], rows: Tensor) -> Tensor:
        if self.network == "convolutional":
            return networks.convolutional(weights, rows)
        return networks.dense(weights, rows) if self.network else rows.flatten()

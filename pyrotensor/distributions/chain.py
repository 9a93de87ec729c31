"""The state-space Gaussian process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions.utils import broadcast_all

from pyrotensor.errors import DataError
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.operands import broadcast_shapes
from pyrotensor.ops.statespace import kalman, kernels
from pyrotensor.ops.statespace.kernels import Form
from pyrotensor.ops.statespace.knots import Knots, joined, merged
from pyrotensor.ops.statespace.scan import affine, scan

# Shares of the variance. Values at nearly equal times, or a season apart, leave each other no freedom.
ROUNDING, NUGGET = 1e-12, 1e-6
COLUMNS = 64  # that are smoothed together


class Origin(NamedTuple):
    """The whole state's moments at the first knots of some trajectories, given a past that is not kept."""

    knots: Knots
    mean: Tensor
    covariance: Tensor

    @staticmethod
    def at_ends(knots: Knots, filtered: kalman.Filtered) -> "Origin":
        """The last state of each trajectory, which is all that later times depend on."""
        return Origin(knots, filtered.mean, filtered.covariance).take(knots.is_last)

    def take(self, rows: Tensor) -> "Origin":
        return Origin(self.knots[rows], self.mean[rows], self.covariance[rows])

    def extended(self, more: "Origin") -> "Origin":
        return Origin(joined(self.knots, more.knots), *map(torch.cat, zip(self[1:], more[1:], strict=True)))


@dataclass(eq=False, repr=False)
class KernelChain(dist.TorchDistribution):
    """A `block` at each of `knots`. On a trajectory, each number is a process of its own.

    That is a Markov chain, whose kernel has a `form` and `parameters`. A draw is the values, (knots, *block),
    and `log_prob` integrates the rest of the state out. Both take time linear in the knots.
    The knots may be a mode's labels, `of_labels`, and not the entries' times. An `origin` takes the place
    of the prior's first state in `steps`, and so only where the chain meets evidence. `scales` has a
    table for each column of the labels, (labels, parameters), which multiplies the parameters there.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    has_rsample = True

    knots: Knots
    block: tuple[int, ...]
    form: Form
    parameters: Sequence[Tensor]
    of_labels: bool = False
    origin: Origin | None = None
    scales: Sequence[Tensor] = ()

    def __post_init__(self) -> None:
        self.parameters, self.d = tuple(broadcast_all(*self.parameters)), torch.Size(self.block).numel()
        super().__init__(self.parameters[0].shape, torch.Size([len(self.knots), *self.block]))

    @property
    def support(self) -> Any:
        return constraints.independent(constraints.real, len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        return self.knots.times.new_zeros(self.shape())

    @property
    def variance(self) -> Tensor:
        return self._by_kernel(KernelChain._variance, self.mean)

    @property
    def nugget(self) -> Tensor:
        """The variance of a noise without which the values would have no density."""
        share = ROUNDING if self.form[0] == "matern" else NUGGET
        return share * kernels.variances(self.form, self.parameters, self.knots[:1])[0]

    def on(self, knots: Knots) -> "KernelChain":
        return replace(self, knots=knots)

    @property
    def learnable(self) -> tuple[Tensor, ...]:
        """The parameters, and then the tables of scales."""
        return *self.parameters, *self.scales

    def given(self, learnable: Sequence[Tensor]) -> "KernelChain":
        count = len(self.parameters)
        return replace(self, parameters=learnable[:count], scales=tuple(learnable[count:]))

    def transitions(self) -> tuple[Tensor, Tensor]:
        return kernels.transitions(self.form, self.parameters, self.knots, self.scales)

    def steps(self, sites: Message, transitions: tuple[Tensor, Tensor] | None = None) -> kalman.Steps:
        """The message rule: this chain times a Gaussian site on each knot, for the filter to run."""
        steps = kalman.steps(*transitions or self.transitions(), sites.precision, sites.shift[..., None])
        if (origin := self.origin) is None:
            return steps
        both, (here, first) = merged(self.knots, origin.knots)
        if both.gaps[first].isfinite().any():
            raise DataError(
                "this model was saved with past=False, so it knows no time before the last one of each series"
            )
        held = torch.isin(first, here)
        return steps.started(
            torch.searchsorted(here, first[held]), origin.mean[held], origin.covariance[held]
        )

    def faded(self, share: float) -> "KernelChain":
        """With the evidence in its origin to the power 1 - `share`."""
        if self.origin is None:
            return self
        knots, mean, covariance = self.origin
        nothing = mean.new_zeros(len(knots), self.d)
        prior = kalman.steps(*self.on(knots).transitions(), nothing.diag_embed(), nothing[..., None]).noise
        gain = torch.linalg.solve((1 - share) * prior + share * covariance, prior).mT
        covariance = gain @ covariance
        return replace(
            self, origin=Origin(knots, (1 - share) * gain @ mean, (covariance + covariance.mT) / 2)
        )

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self._by_kernel(KernelChain._draw, self.mean.expand(self.shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._by_kernel(KernelChain._log_prob, value)

    def given_values(self, known: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Each draw's mean at each knot, given its `values` at the `known` ones, and each knot's variance."""
        precision = self.knots.times.new_zeros(len(self.knots), 1, 1).index_fill_(0, known, 1.0) / self.nugget
        dynamics, means = self.transitions(), []
        for some in values.split(max(COLUMNS // self.d, 1)):
            columns = precision.new_zeros(len(precision), 1, len(some) * self.d)
            columns[known, 0] = some.transpose(0, 1).flatten(1)
            steps = kalman.steps(*dynamics, precision, precision * columns)
            smoothed = kalman.rts_smoother(steps, kalman.kalman_filter(steps))
            means.append(smoothed.mean[:, 0].reshape(len(precision), len(some), *self.block).transpose(0, 1))
        return torch.cat(means), smoothed.covariance.clamp(min=0).view(-1, *[1] * (self.event_dim - 1))

    def _variance(self, like: Tensor) -> Tensor:
        variances = kernels.variances(self.form, self.parameters, self.knots, self.scales)
        return variances.reshape(-1, *[1] * (self.event_dim - 1)).expand_as(like)

    def _draw(self, like: Tensor) -> Tensor:
        transition, noise = self.transitions()
        if self.form[0] != "matern":  # a season's steps have no noise
            noise = noise + (ROUNDING * noise.diagonal(dim1=1, dim2=2) + 1e-30).diag_embed()
        innovations = noise.new_empty(*noise.shape[:2], len(like) * self.d).normal_()
        states = scan(affine, (transition, torch.linalg.cholesky(noise) @ innovations))[1]
        return states[:, 0].reshape(len(states), len(like), -1).transpose(0, 1).reshape(like.shape)

    def _log_prob(self, values: Tensor) -> Tensor:
        """Each value given the earlier ones. All the numbers of a knot are columns of one filter."""
        columns = values.transpose(0, 1).reshape(len(self.knots), 1, -1)
        precision = self.nugget.reciprocal().expand(len(columns), 1, 1)
        filtered = kalman.kalman_filter(kalman.steps(*self.transitions(), precision, precision * columns))
        each = (filtered.beta / (2 * torch.pi)).log() - filtered.beta * (columns - filtered.predicted) ** 2
        return each.sum(0).reshape(len(values), -1).sum(1) / 2

    def _by_kernel(self, function: Callable[["KernelChain", Tensor], Tensor], value: Tensor) -> Tensor:
        """`function` of a flat batch of values, for each of the batch's parameters."""
        batch = broadcast_shapes(value.shape[: -self.event_dim], self.batch_shape)
        values = value.expand(batch + self.event_shape).reshape(-1, *self.event_shape)
        if not self.batch_shape:
            result = function(self, values)
        else:
            tables = (x.expand(*batch, *x.shape[-2:]).flatten(0, -3) for x in self.scales)
            each = zip(*(part.expand(batch).flatten() for part in self.parameters), *tables, strict=True)
            chains = map(self.given, each)
            result = torch.cat(list(map(function, chains, values.split(1))))
        return result.reshape(batch + result.shape[1:])

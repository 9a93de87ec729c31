"""The factors of a joint model. A Gaussian one is exp(constant - z'Gz / 2), and any other has EP sites."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyrotensor.distributions.rebuilding import with_tensors
from pyrotensor.engine.joint.hyperparameters import Values
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.scalar_prior import ScalarPrior
from pyrotensor.engine.tracing.entries import Entries
from pyrotensor.engine.tracing.record import Node, replay
from pyrotensor.ops.predictor import Moments
from pyrotensor.ops.sparse_rows import SparseRows

REACH = 3.0
LOG_ROOT_TAU = math.log(math.tau) / 2


class Sites(NamedTuple):
    """exp(shift f - precision f^2 / 2), for each row f of a design."""

    precision: Tensor
    shift: Tensor

    def toward(self, other: "Sites", step: Tensor | float) -> "Sites":
        return Sites(self.precision.lerp(other.precision, step), self.shift.lerp(other.shift, step))

    def log_density(self, f: Tensor) -> Tensor:
        return f * (self.shift - f * self.precision / 2)

    def gram(self, design: SparseRows, size: int) -> Tensor:
        gram, shift = design.gram(self.precision, size), design.transposed(self.shift, size)
        gram[0] -= shift
        gram[:, 0] -= shift
        return gram

    def cavity(self, f: Moments) -> tuple[Moments, Tensor]:
        """The moments of each f without its own site, or with it where that is not proper, and which are."""
        remaining = 1 - self.precision * f.variance
        proper = remaining > 1e-10
        mean, variance = (f.mean - f.variance * self.shift) / remaining, f.variance / remaining
        return Moments(mean.where(proper, f.mean), variance.where(proper, f.variance)), proper


@dataclass(frozen=True, eq=False)
class Coupling:
    """How the sites' shifts follow the likelihoods' parameters, as a slope must follow the cut points.

    Those are the numbers `places` of u. For each standard deviation from their mean, a likelihood's entries
    have the `changes`, (parameters, entries), in the slope of their log density about the predictors `about`.
    """

    places: Tensor
    mean: Tensor
    std: Tensor
    changes: dict[str, Tensor]
    about: dict[str, Tensor]

    def shifts(self, name: str, u: Tensor) -> Tensor:
        """At each u. Far out, a straight line could outgrow the likelihood, so it stops at `REACH`."""
        return ((u[..., self.places] - self.mean) / self.std).clamp(-REACH, REACH) @ self.changes[name]


@dataclass(frozen=True, eq=False)
class Deviations:
    """`count` Gaussian deviations with one standard deviation. `root` is its record, or else it is 1."""

    gram: Tensor
    count: float
    constant: float
    root: Node | None = None

    @classmethod
    def of(cls, design: SparseRows, weight: Tensor, root: Any, size: int) -> "Deviations":
        """A `root` that is a constant may differ among the rows."""
        weight = weight.expand(len(design))
        known = weight.new_ones(()) if isinstance(root, Node) else root.where(weight > 0, 1.0)
        constant = -float(weight @ (known.log() + LOG_ROOT_TAU).expand_as(weight))
        gram = design.gram(weight / known**2, size)
        return cls(gram, float(weight.sum()), constant, root if isinstance(root, Node) else None)

    def __add__(self, other: "Deviations") -> "Deviations":
        return Deviations(
            self.gram + other.gram, self.count + other.count, self.constant + other.constant, self.root
        )

    def discounted(self, share: float) -> "Deviations":
        return replace(self, gram=share * self.gram, count=share * self.count, constant=share * self.constant)

    def at(self, root: Tensor) -> tuple[Tensor, Tensor]:
        """G and the constant, for each of some values of the root."""
        std = root.reshape(-1)
        return self.gram / std[:, None, None] ** 2, self.constant - self.count * std.log()


@dataclass(frozen=True, eq=False)
class VectorDeviations:
    """Gaussian vectors with the design `matrix`, (*batch, length, z), and the Cholesky factors `root`."""

    matrix: Tensor
    root: Any

    def at(self, root: Tensor) -> tuple[Tensor, Tensor]:
        *batch, length, size = self.matrix.shape
        root = root.reshape(len(root), *[1] * (len(batch) + 3 - root.dim()), *root.shape[1:])
        whitened = torch.linalg.solve_triangular(root, self.matrix, upper=False).reshape(len(root), -1, size)
        logs = root.diagonal(dim1=-2, dim2=-1).log().expand(len(root), *batch, length)
        return whitened.mT @ whitened, -(logs + LOG_ROOT_TAU).reshape(len(root), -1).sum(1)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Of `entries` whose `predictor` has the rows of `design`. Entries that share a row count as one."""

    entries: Entries
    y: Tensor
    predictor: Node | None
    design: SparseRows
    parameters: frozenset[str]

    def log_density(self, f: Tensor, values: Mapping[Any, Tensor]) -> Tensor:
        shape, weight = self.predictor.shape if self.predictor else torch.Size(), self.entries.weight
        given = {**values, self.predictor: f.reshape(shape)}
        fn = with_tensors(self.entries.fn, replay(self.entries.tensors, given))
        logs = fn.log_prob(self.y)
        if self._has_moving_support:
            logs = logs.where(fn.support.check(self.y), -math.inf)
        if weight.dim() or weight != 1:
            logs = (logs * weight).where(weight > 0, 0.0)
        return logs.expand(self.entries.shape).sum_to_size(shape).reshape(-1)

    @cached_property
    def _has_moving_support(self) -> bool:
        return type(self.entries.fn.support.check(self.y)) is not Tensor


@dataclass(frozen=True, eq=False)
class NumberPrior:
    """A prior that is not Gaussian, on each number of a coefficient."""

    prior: ScalarPrior
    design: SparseRows

    def log_density(self, f: Tensor, values: Values) -> Tensor:
        return self.prior.log_prob(f.reshape(self.prior.like.shape)).reshape(-1)

    def first_sites(self) -> Sites:
        mean, variance = (own.reshape(-1) for own in self.prior.moments)
        return Sites(1 / variance, mean / variance)

    def matched(self, sites: Sites, f: Moments) -> tuple[Sites, Moments, Tensor]:
        """The cavity, which is flat where no entry reads a number, and its product with the prior's moments
        and log integral.
        """
        shape, precision = self.prior.like.shape, (1 / f.variance - sites.precision).clamp(min=0)
        is_read = precision * f.variance > 1e-8
        cavity = Sites(precision * is_read, (f.mean / f.variance - sites.shift) * is_read)
        near = GaussianBelief.independent(f.mean.reshape(shape), f.variance.reshape(shape), 0)
        logs, mean, variance = self.prior.tilted(
            cavity.precision.reshape(shape), cavity.shift.reshape(shape), near
        )
        return cavity, Moments(mean.reshape(-1), variance.reshape(-1)), logs.sum()

    def log_ratio(self, sites: Sites, f: Moments) -> Tensor:
        """Of the cavities' integrals against the prior and against the sites."""
        with_sites = f.mean**2 / f.variance / 2 + f.variance.log() / 2 + LOG_ROOT_TAU
        return self.matched(sites, f)[2] - with_sites.sum()

"""The density that a joint model has once sites stand in for its factors that are not Gaussian.

Given the hyperparameters u it is Gaussian in x, and the integral over x is in closed form.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyrotensor.engine.joint.factors import LOG_ROOT_TAU, Coupling, Deviations, Sites, VectorDeviations
from pyrotensor.engine.joint.hyperparameters import Values
from pyrotensor.engine.joint.model import JointModel
from pyrotensor.engine.tracing.record import replay
from pyrotensor.ops import quadrature
from pyrotensor.ops.importance import Quadratic

Average = Callable[[Tensor, Tensor], Tensor]  # of logs, (nodes, entries), with a weight for each node
NODES = 24, 8  # of that average, for few entries and for many
AT_ONCE = 2**23  # numbers in the matrices of the rows of u that are worked on together
ROUNDING = 2e-15  # the relative error of a sum of products


@dataclass(frozen=True, eq=False)
class Conditionals:
    """x given each row of u: its `mean`, the `root` of its precision, and the row's `log_mass`.

    That may be off by its `rounding`. z is `multiples` times the numbers `sources` of 1 and x.
    """

    u: Tensor
    mean: Tensor
    root: Tensor
    log_mass: Tensor
    rounding: Tensor
    multiples: Tensor
    sources: Tensor

    def z(self, x: Tensor) -> Tensor:
        return pad(x, (1, 0), value=1.0)[..., self.sources] * self.multiples

    def x(self, noise: Tensor) -> Tensor:
        """With standard Gaussian `noise`, a draw."""
        noise = noise.expand_as(self.mean)[..., None]
        return self.mean + torch.linalg.solve_triangular(self.root.mT, noise, upper=True)[..., 0]

    @cached_property
    def covariance(self) -> Tensor:
        """That of z."""
        within = pad(torch.cholesky_inverse(self.root), (1, 0, 1, 0))
        if within.shape[1] == len(self.sources):
            return within
        within = within[:, self.sources[:, None], self.sources]
        return within * self.multiples[:, None] * self.multiples[..., None]

    def rows(self, start: int, stop: int) -> "Conditionals":
        each = self.u, self.mean, self.root, self.log_mass, self.rounding, self.multiples
        u, mean, root, log_mass, rounding, multiples = (own[start:stop] for own in each)
        return Conditionals(u, mean, root, log_mass, rounding, multiples, self.sources)

    def chunks(self) -> Iterator["Conditionals"]:
        """Its rows, in runs whose covariances fit in memory."""
        step = _rows_at_once(len(self.sources))
        starts = range(0, len(self.u), step)
        return iter([self]) if len(starts) == 1 else (self.rows(start, start + step) for start in starts)


class Density:
    """The prior times some Gaussian `factors` and the `sites`, times exp(`beside`) in u alone.

    One set of sites serves every u. So the mass of each u is corrected by an `average`, under that u's own
    conditional, of the ratio of each entry's likelihood to its site.
    """

    def __init__(
        self,
        model: JointModel,
        factors: Sequence[Deviations],
        sites: Mapping[str, Sites],
        beside: Quadratic | None = None,
        coupling: Coupling | None = None,
        average: Average | None = None,
    ) -> None:
        self.model, self.sites, self.beside, self.coupling = model, sites, beside, coupling
        self.average = average
        every: list[Deviations | VectorDeviations] = [*model.gaussian_priors, *factors]
        self.varying = [factor for factor in every if factor.root is not None]
        fixed = [factor for factor in every if isinstance(factor, Deviations) and factor.root is None]
        designs = {name: own.design for name, own in (model.likelihoods | model.priors).items()}
        grams = [own.gram(designs[name], model.size) for name, own in sites.items()]
        self.gram = model.like.new_zeros(model.size, model.size)
        for gram in grams + [own.gram for own in fixed]:
            self.gram += gram
        self.constant = sum(own.constant for own in fixed)

    def given(self, u: Tensor) -> Conditionals:
        parts = [self._solved(some) for some in u.split(_rows_at_once(self.model.size))]
        whole = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        mean, root, log_mass, rounding, multiples = whole
        return Conditionals(u, mean, root, log_mass, rounding, multiples, self.model.sources[0])

    def log_prior(self, u: Tensor) -> Tensor:
        return self.model.hyper.log_prior(u) + (self.beside(u) if self.beside else 0.0)

    def log_ratios(self, name: str, f: Tensor, u: Tensor, values: Values) -> Tensor:
        """Of each entry's likelihood, or each number's prior, to its site, at one u."""
        factor = self.model.likelihoods.get(name) or self.model.priors[name]
        logs = factor.log_density(f, values) - self.sites[name].log_density(f)
        if self.coupling and name in self.coupling.about:
            return logs - self.coupling.shifts(name, u) * (f - self.coupling.about[name])
        return logs

    def corrected(self, given: Conditionals) -> Tensor:
        """The log mass of each u."""
        total = given.log_mass
        for name in self.model.likelihoods if self.average else ():
            total = total + torch.cat([self._correction(name, some) for some in given.chunks()])
        return total.where(total.isfinite(), -torch.inf)

    def log_mass(self, u: Tensor) -> Tensor:
        return self.corrected(self.given(u))

    def _solved(self, u: Tensor) -> tuple[Tensor, ...]:
        gram, log_mass, multiples = self._quadratic_form(u)
        root, failed = torch.linalg.cholesky_ex(gram[:, 1:, 1:])
        if failed.any():
            root = root.where(failed[:, None, None] == 0, torch.eye(root.shape[1]).to(root))
        half = torch.linalg.solve_triangular(root, -gram[:, 1:, :1], upper=False)
        mean = torch.linalg.solve_triangular(root.mT, half, upper=True)[..., 0]
        diagonal, pivots = gram.diagonal(dim1=1, dim2=2), root.diagonal(dim1=1, dim2=2)
        log_mass = (
            log_mass + (half.square().sum((1, 2)) - diagonal[:, 0]) / 2 + (LOG_ROOT_TAU - pivots.log()).sum(1)
        )
        # At an extreme u those terms cancel. Their rounding error counts against such a row, never for it.
        rounding = ROUNDING * (diagonal[:, 0].abs() + (diagonal[:, 1:] * (mean**2 + pivots**-2)).sum(1))
        log_mass = log_mass - rounding
        return (
            mean,
            root,
            log_mass.where((failed == 0) & log_mass.isfinite(), -torch.inf),
            rounding,
            multiples,
        )

    def _quadratic_form(self, u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each u, G and the constant of the log density in (1, x), and the multiples that give z."""
        model, (sources, factors), coupling = self.model, self.model.sources, self.coupling
        gram, constant = self.gram.expand(len(u), -1, -1), self.constant + self.log_prior(u)
        multiples = u.new_ones(len(u), model.size)
        if self.varying or model.features.multiples:
            numbers, roots = model.hyper.each(self._records, u)
            multiples = numbers[:, factors].prod(-1)
            for factor, root in zip(self.varying, roots, strict=True):
                own, more = factor.at(root)
                gram, constant = gram + own, constant + more
        if coupling:
            for name, about in coupling.about.items():
                shifts = coupling.shifts(name, u)
                slopes = model.likelihoods[name].design.transposed(shifts, model.size)
                first = pad(slopes[:, None], (0, 0, 0, model.size - 1))
                gram, constant = gram - first - first.mT, constant - shifts @ about
        if model.features.multiples:
            size, gram = 1 + model.features.coefficients, gram * multiples[:, None] * multiples[:, :, None]
            gram = gram.new_zeros(len(u), size, model.size).index_add(1, sources, gram)
            gram = gram.new_zeros(len(u), size, size).index_add(2, sources, gram)
        return gram, constant, multiples

    def _records(self, values: Values) -> tuple[Tensor, list[Tensor]]:
        return self.model.features.factors(values), replay([factor.root for factor in self.varying], values)

    def _correction(self, name: str, given: Conditionals) -> Tensor:
        own, average = self.model.likelihoods[name], cast(Average, self.average)
        count = NODES[len(own.design) > quadrature.FEW] if own.predictor else 1
        nodes, weights = quadrature.gauss_hermite(count, given.u.dtype, given.u.device)

        def at_one(z: Tensor, covariance: Tensor, u: Tensor, values: Values) -> Tensor:
            f = own.design.times(z) + (own.design.variances(covariance) + 1e-300).sqrt() * nodes[:, None]
            logs = torch.vmap(partial(self.log_ratios, name, u=u, values=values))(f)
            return average(logs.nan_to_num(-torch.inf, -torch.inf, -torch.inf), weights).sum()

        each = given.z(given.mean), given.covariance, given.u, self.model.hyper.values(given.u)
        return torch.vmap(at_one, chunk_size=quadrature.nodes_at_once(own.y))(*each)


def _rows_at_once(size: int) -> int:
    return max(AT_ONCE // size**2, 1)

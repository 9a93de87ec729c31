"""The posterior that a joint model has once sites stand in for its other factors.

Given the hyperparameters u it is Gaussian in x, and the integral over x is in closed form. The integral over
u is numerical, so the whole is a mixture of Gaussians, one for each node.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyrotensor.engine.joint.factors import Coupling, Deviations, Sites, VectorDeviations
from pyrotensor.engine.joint.hyperparameters import Values
from pyrotensor.engine.joint.model import JointModel
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.tilted import TiltedBelief
from pyrotensor.engine.tracing.record import replay
from pyrotensor.ops import quadrature
from pyrotensor.ops.importance import LogDensity, Proposal, climbed
from pyrotensor.ops.predictor import Moments
from pyrotensor.ops.sparse_rows import SparseRows

Average = Callable[[Tensor, Tensor], Tensor]  # of logs, (nodes, entries), with a weight for each node
NODES = 24, 8  # of that average, for few entries and for many
ROUNDS = 6  # of moving the nodes to the moments that they find, at most
ROUNDING = 2e-15
SETTLED = 0.25  # standard deviations, within which they stay


@dataclass(frozen=True, eq=False)
class Conditionals:
    """x given each row of u: its `mean`, the `root` of its precision, and the row's `log_mass`.

    z is `multiples` times the numbers `sources` of 1 and x.
    """

    u: Tensor
    mean: Tensor
    root: Tensor
    log_mass: Tensor
    sources: Tensor
    multiples: Tensor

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
        return (
            within[:, self.sources[:, None], self.sources]
            * self.multiples[:, None]
            * self.multiples[..., None]
        )

    def row(self, k: int) -> "Conditionals":
        u, mean, root, log_mass = (x[k : k + 1] for x in (self.u, self.mean, self.root, self.log_mass))
        return Conditionals(u, mean, root, log_mass, self.sources, self.multiples[k : k + 1])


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
        beside: Sequence[LogDensity] = (),
        coupling: Coupling | None = None,
        average: Average | None = None,
    ) -> None:
        self.model, self.sites, self.beside, self.coupling = model, sites, beside, coupling
        self.average = average
        every: list[Deviations | VectorDeviations] = [*model.gaussian_priors, *factors]
        self.varying = [factor for factor in every if factor.root is not None]
        fixed = [factor for factor in every if isinstance(factor, Deviations) and factor.root is None]
        designs = {name: own.design for name, own in (model.likelihoods | model.priors).items()}
        self.gram = model.like.new_zeros(model.size, model.size)
        for gram in [own.gram for own in fixed] + [
            own.gram(designs[n], model.size) for n, own in sites.items()
        ]:
            self.gram += gram
        self.constant = sum(own.constant for own in fixed)

    def given(self, u: Tensor) -> Conditionals:
        model, (sources, factors) = self.model, self.model.sources
        gram, log_mass = self.gram.expand(len(u), -1, -1), self.constant + model.hyper.log_prior(u)
        multiples = u.new_ones(len(u), model.size)
        if self.varying or model.features.multiples:
            numbers, roots = model.hyper.each(self._records, u)
            multiples = numbers[:, factors].prod(-1)
            for factor, root in zip(self.varying, roots, strict=True):
                own, constant = factor.at(root)
                gram, log_mass = gram + own, log_mass + constant
        for name, about in self.coupling.about.items() if self.coupling else ():
            shifts = self.coupling.shifts(name, u)  # type: ignore[union-attr]
            first = pad(
                model.likelihoods[name].design.transposed(shifts, model.size)[:, None],
                (0, 0, 0, model.size - 1),
            )
            gram, log_mass = gram - first - first.mT, log_mass - shifts @ about
        size = model.features.coefficients
        if model.features.multiples:
            gram = gram * multiples[:, None] * multiples[:, :, None]
            gram = gram.new_zeros(len(u), size + 1, model.size).index_add(1, sources, gram)
            gram = gram.new_zeros(len(u), size + 1, size + 1).index_add(2, sources, gram)
        root, failed = torch.linalg.cholesky_ex(gram[:, 1:, 1:])
        root = root.where(failed[:, None, None] == 0, torch.eye(size).to(root)) if failed.any() else root
        half = torch.linalg.solve_triangular(root, -gram[:, 1:, :1], upper=False)
        mean = torch.linalg.solve_triangular(root.mT, half, upper=True)[..., 0]
        log_mass = log_mass + (half.square().sum((1, 2)) - gram[:, 0, 0]) / 2
        log_mass = log_mass - (root.diagonal(dim1=1, dim2=2) / torch.pi**0.5 / 2**0.5).log().sum(1)
        # At extreme u the terms above cancel. Their rounding error counts against such a row, never for it.
        diagonal = gram.diagonal(dim1=1, dim2=2)
        lost = diagonal[:, 0].abs() + (diagonal[:, 1:] * (mean**2 + root.diagonal(dim1=1, dim2=2) ** -2)).sum(
            1
        )
        log_mass = log_mass - ROUNDING * lost
        log_mass = sum((function(u) for function in self.beside), log_mass)
        log_mass = log_mass.where((failed == 0) & log_mass.isfinite(), -torch.inf)
        return Conditionals(u, mean, root, log_mass, sources, multiples)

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
        for name, own in self.model.likelihoods.items() if self.average else ():
            count = NODES[len(own.design) > quadrature.FEW] if own.predictor else 1
            at_nodes = partial(
                self._averaged, name, quadrature.gauss_hermite(count, total.dtype, total.device)
            )
            each = given.z(given.mean), given.covariance, given.u, self.model.hyper.values(given.u)
            total = total + torch.vmap(at_nodes, chunk_size=quadrature.nodes_at_once(own.y))(*each)
        return total.where(total.isfinite(), -torch.inf)

    def log_mass(self, u: Tensor) -> Tensor:
        return self.corrected(self.given(u))

    def _averaged(
        self, name: str, rule: tuple[Tensor, Tensor], z: Tensor, covariance: Tensor, u: Tensor, values: Values
    ) -> Tensor:
        assert self.average is not None
        design, (nodes, weights) = self.model.likelihoods[name].design, rule
        f = design.times(z) + (design.variances(covariance) + 1e-300).sqrt() * nodes[:, None]
        return self.average(torch.vmap(partial(self.log_ratios, name, u=u, values=values))(f), weights).sum()

    def integrated(self, proposal: Proposal, is_near: bool = True) -> "Posterior":
        """The nodes start as the `proposal`'s, and go to the mode if few of them have any weight."""
        count, may_climb = self.model.nodes, self.model.hyper.size > 0
        for _ in range(ROUNDS):
            if may_climb and not is_near:
                proposal, may_climb = climbed(self.log_mass, proposal.nodes(count)), False
            given = self.given(proposal.nodes(count))
            found = Posterior(self, given, self.corrected(given) - proposal.log_prob(given.u), proposal)
            if not self.model.hyper.size or not found.is_proper:
                break
            is_near = found.is_covered
            if is_near or not may_climb:
                last, proposal = proposal, found.proposal
                moved, widened = (
                    last.whitened(proposal.centre[None]),
                    (proposal.root / last.root).diagonal().log(),
                )
                if is_near and max(moved.abs().max(), widened.abs().max()) < SETTLED:
                    break
        return found

    def _records(self, values: Values) -> tuple[Tensor, list[Tensor]]:
        return self.model.features.factors(values), replay([factor.root for factor in self.varying], values)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The mixture of the conditionals `given` the nodes of the proposal `source`."""

    density: Density
    given: Conditionals
    log_weights: Tensor
    source: Proposal

    @property
    def is_proper(self) -> bool:
        return bool(self.log_weights.max().isfinite())

    @property
    def is_covered(self) -> bool:
        """Whether the weights are even enough to be worth an eighth as many draws."""
        return float(self.weights.square().sum()) < 8 / len(self.weights)

    @property
    def log_evidence(self) -> Tensor:
        return self.log_weights.logsumexp(0) - self.log_weights.new_tensor(len(self.log_weights)).log()

    @cached_property
    def weights(self) -> Tensor:
        return self.log_weights.softmax(0)

    @cached_property
    def proposal(self) -> Proposal:
        """With the mean and the covariance of u."""
        return self.source.matched(self.given.u, self.weights)

    @cached_property
    def typical(self) -> Values:
        return self.density.model.hyper.at(self.proposal.centre)

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the covariance of z."""
        given, kept = self.given, self.weights > 1e-9
        z = given.z(given.mean)
        if len(z) == 1:
            return z[0], given.covariance[0]
        weights, z = self.weights[kept] / self.weights[kept].sum(), z[kept]
        mean = weights @ z
        return mean, torch.tensordot(weights, given.covariance[kept], 1) + (z - mean).T * weights @ (z - mean)

    def of(self, design: SparseRows) -> Moments:
        """The moments of each row."""
        return Moments(design.times(self.moments[0]), design.variances(self.moments[1]))

    def beliefs(self) -> dict[str, Belief]:
        """Each latent's marginal."""
        model = self.density.model
        found = model.hyper.beliefs(self.given.u, self.weights)
        found |= {name: self._marginal(name) for name in model.sites}
        return {name: found[name] for name in model.roles.latent}

    def _marginal(self, name: str) -> Belief:
        model, (mean, covariance) = self.density.model, self.moments
        shape, start = model.sites[name].shape, model.features.starts[name]
        batch = shape[: len(shape) - model.block_dims[name]]
        places = torch.arange(start, start + shape.numel(), device=mean.device).reshape(*batch, -1)
        mean, covariance = mean[places].reshape(shape), covariance[places[..., None], places[..., None, :]]
        if name not in model.priors:
            return GaussianBelief(mean, covariance)
        bounds, sites = model.priors[name].prior.bounds, self.density.sites[name]
        mean = bounds.inside(mean, GaussianBelief(mean, covariance).variance)
        precision, shift = (own.reshape(shape) for own in sites)
        return TiltedBelief(mean, covariance, precision, shift, bounds.lower, bounds.upper)

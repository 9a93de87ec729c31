"""One run of a model that is linear in its coefficients x, given a few hyperparameters u."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyrotensor.engine.graph.observed import check_values
from pyrotensor.engine.joint.factors import Deviations, Likelihood, NumberPrior, VectorDeviations
from pyrotensor.engine.joint.features import Features
from pyrotensor.engine.joint.hyperparameters import Hyperparameters, Values
from pyrotensor.engine.joint.roles import MOST_HYPERPARAMETERS, NotJoint, Observed, Roles, root_of
from pyrotensor.engine.latents.gaussian import is_gaussian
from pyrotensor.engine.latents.scalar_prior import ScalarPrior
from pyrotensor.engine.tracing.products import Sum
from pyrotensor.engine.tracing.reader import ModelReader, Site, row_dims
from pyrotensor.engine.tracing.record import Node, derived, node_of, unbroadcast
from pyrotensor.errors import DataError
from pyrotensor.ops.sparse_rows import SparseRows

MOST_COEFFICIENTS = 4096
MOST_BESIDE_HYPERPARAMETERS = 1024  # each of whose nodes needs a Cholesky factor
MOST_MULTIPLES = 2048
NODES = 32, 64  # at least, and for each hyperparameter where they cost little
CHEAP = 2**30  # operations for all nodes


@dataclass(frozen=True, eq=False)
class Measured:
    """Gaussian observations: y less its predictor is `design`, and `root` is its standard deviation."""

    design: SparseRows
    weight: Tensor
    root: Any


class JointModel:
    """The `gaussians` are factors in closed form. The `likelihoods` and the `priors` need sites.

    A model of any other kind, or too large a one, raises `NotJoint`.
    """

    def __init__(self, reader: ModelReader, earlier: Features | None = None) -> None:
        self.roles = roles = Roles(reader)
        self.like, self.sites, self.parameters = roles.like, roles.coefficients, roles.parameters
        self.hyper = Hyperparameters(roles.hyperparameters, roles.supports, self.like)
        most = MOST_BESIDE_HYPERPARAMETERS if self.hyper.size else MOST_COEFFICIENTS
        if self.hyper.size > MOST_HYPERPARAMETERS or sum(s.shape.numel() for s in self.sites.values()) > most:
            raise NotJoint
        with _if_batched():
            self.hyper.log_prior(self.like.new_zeros(2, self.hyper.size))
        self.features = Features(self.sites, self.hyper, earlier)
        self.block_dims = {name: site.block_dims for name, site in self.sites.items()}
        self.measured = {
            own.entries.site.name: self._measured(own) for own in roles.observed if own.is_gaussian
        }
        self.likelihoods = {
            own.entries.site.name: self._likelihood(own) for own in roles.observed if not own.is_gaussian
        }
        deviations = {name: self._deviations(site) for name, site in self.sites.items()}
        self.size = self.features.size
        if len(self.features.multiples) > MOST_MULTIPLES or not all(
            map(self._is_separable, self.likelihoods.values())
        ):
            raise NotJoint
        self.priors = {
            name: NumberPrior(ScalarPrior(site.at({}), roles.supports[name]), deviations[name])
            for name, site in self.sites.items()
            if not is_gaussian(site)
        }
        self.gaussian_priors = [
            self._prior(s, deviations[n]) for n, s in self.sites.items() if is_gaussian(s)
        ]
        self.gaussians = {
            name: Deviations.of(own.design, own.weight, own.root, self.size)
            for name, own in self.measured.items()
        }

    @cached_property
    def sources(self) -> tuple[Tensor, Tensor]:
        return self.features.sources()

    @cached_property
    def nodes(self) -> int:
        """A power of 2, as Sobol's points need."""
        rows = sum(own.y.numel() for own in self.likelihoods.values() if own.parameters)
        wanted = min(NODES[1] * self.hyper.size, CHEAP // (self.size**3 + 1000 * rows))
        return 2 ** (max(wanted, NODES[0], 8 * self.hyper.size) - 1).bit_length()

    @cached_property
    def signature(self) -> list[Any]:
        """It changes with the data."""
        tensors = [own.y for own in self.likelihoods.values()] + [own.gram for own in self.gaussians.values()]
        for own in self.likelihoods.values():
            tensors += [own.design.dense, own.design.columns, own.design.values, own.entries.weight]
        ramps = (x.flatten().double() @ torch.linspace(1, 2, x.numel()).to(self.like) for x in tensors)
        return [{name: site.shape for name, site in self.roles.latent.items()}, *map(float, ramps)]

    def split(self, x: Tensor) -> Values:
        parts = x.split([site.shape.numel() for site in self.sites.values()]) if self.sites else []
        return {
            name: part.reshape(site.shape)
            for (name, site), part in zip(self.sites.items(), parts, strict=True)
        }

    def _design(self, terms: Sum, count: int, site: str, weight: Tensor | None = None) -> SparseRows:
        """The rows of entries that are masked out are 0."""
        design = self.features.design(terms, count)
        if weight is not None and weight.dim():
            dense, values = (x.where(weight[:, None] > 0, 0.0) for x in (design.dense, design.values))
            design = replace(design, dense=dense, values=values)
        if not (design.dense.sum() + design.values.sum()).isfinite():
            raise DataError(f"the data in the predictor of {site!r} hold NaN or infinity")
        return design

    def _predictor(self, node: Any, shape: torch.Size) -> Sum:
        """It also notes which numbers of a latent go together: its rows if the entries index it, or all."""
        terms = self.roles.products.entries(node, shape)
        for read in (read for term in terms if term.summed for read in term.reads if read.at):
            if (name := read.site) in self.sites and name is not None:
                own, is_indexed = self.sites[name].shape, read.at[0].shape[1:].numel() == 1
                dims = row_dims(own, read.table.shape[0]) if is_indexed else len(own)
                self.block_dims[name] = max(self.block_dims[name], dims)
        return terms

    def _values(self, observed: Observed) -> tuple[Tensor, Tensor]:
        """The observed values, with 0 where they are masked, and a weight for all or for each."""
        entries, fn = observed.entries, observed.entries.fn
        y, weight = entries.site.value.detach().double(), entries.weight.to(self.like.device)
        if not fn.event_shape:
            y = y.expand(entries.shape).where(weight > 0, 0.0)
            check_values(entries.site, fn, y, weight)
        return y, weight.expand(entries.shape).reshape(-1) if weight.dim() else weight

    def _measured(self, observed: Observed) -> Measured:
        entries, (y, weight) = observed.entries, self._values(observed)
        terms = self._predictor(observed.predictor, entries.shape) + self.roles.products(-y.reshape(-1))
        design = self._design(terms, y.numel(), entries.site.name, weight)
        return Measured(design, weight, _flat_root(unbroadcast(entries.fn.scale), entries.shape))

    def _likelihood(self, observed: Observed) -> Likelihood:
        entries, node, (y, weight) = observed.entries, observed.predictor, self._values(observed)
        terms = self._predictor(node, node.shape) if node else self.roles.products(0.0, 1)
        count = node.shape.numel() if node else 1
        design = self._design(terms, count, entries.site.name, weight if weight.numel() == count else None)
        return Likelihood(entries, y, node, design, observed.parameters)

    def _is_separable(self, likelihood: Likelihood) -> bool:
        """Whether each row's density is the same whatever the other rows' predictors are."""
        position = torch.arange(len(likelihood.design), device=self.like.device)
        f, other = (position * 0.618).remainder(1).double(), (0.5 + position * 0.414).remainder(1).double()
        halves = [kept for half in (position % 2 == 0, position < len(f) // 2) for kept in (half, ~half)]
        trials = torch.stack([f, *(f.where(kept, other) for kept in halves)])
        with _if_batched():
            before, *after = torch.vmap(lambda f: likelihood.log_density(f, self.features.probe))(trials)
        pairs = zip(after, halves, strict=True)
        return all(torch.allclose(own[kept], before[kept], 1e-12, 1e-12, True) for own, kept in pairs)

    def _deviations(self, site: Site) -> SparseRows:
        """A coefficient, less its prior's mean if that is Gaussian."""
        terms = self.roles.products.entries(node_of(site.value), site.shape)
        if is_gaussian(site):
            loc = node_of(site.base.loc)
            terms = terms + self.roles.products.entries(
                derived(torch.neg, loc) if isinstance(loc, Node) else -loc, site.shape
            )
        return self._design(terms, site.shape.numel(), site.name)

    def _prior(self, site: Site, design: SparseRows) -> Deviations | VectorDeviations:
        root, event = root_of(site), site.base.event_shape
        if not event and (not isinstance(root, Node) or root.shape.numel() == 1):
            return Deviations.of(design, self.like + 1, _flat_root(root, site.shape), self.size)
        matrix = design.matrix(self.size).reshape(*site.shape, *[1] * (not event), self.size)
        if not event:
            root = Node(
                "getitem", root.shape + (1, 1), root.sites, Tensor.__getitem__, (root, (..., None, None))
            )
        factor = VectorDeviations(matrix, root)
        if isinstance(root, Node):
            return factor
        gram, constant = factor.at(root.double()[None])
        return Deviations(gram[0], 0.0, float(constant))


@contextmanager
def _if_batched() -> Iterator[None]:
    """`torch.vmap` cannot run a density that branches on its values."""
    try:
        yield
    except RuntimeError:
        raise NotJoint from None


def _flat_root(root: Any, shape: torch.Size) -> Any:
    return root if isinstance(root, Node) else root.double().expand(shape).reshape(-1)

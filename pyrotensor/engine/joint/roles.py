"""Which latents of a model are its coefficients, and which are its hyperparameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributions import Normal

from pyrotensor.distributions import SpikeAndSlab
from pyrotensor.distributions.bounds import Bounds
from pyrotensor.distributions.zeros import Zeros
from pyrotensor.engine.latents.gaussian import is_gaussian
from pyrotensor.engine.latents.kinds import support_of
from pyrotensor.engine.latents.supports import moving_bounds
from pyrotensor.engine.tracing.entries import Entries, is_real
from pyrotensor.engine.tracing.products import Products, Sum
from pyrotensor.engine.tracing.reader import ModelReader, Site
from pyrotensor.engine.tracing.record import ancestors, holds_data, node_of, sites_of, unbroadcast

MOST_HYPERPARAMETERS = 16


class NotJoint(Exception):
    """The model is for the factor graph, which may have its own reasons to refuse it."""


@dataclass(frozen=True, eq=False)
class Observed:
    """The `predictor` is a node, or None. The site `is_gaussian` if it sees that with one level of noise."""

    entries: Entries
    predictor: Any
    is_gaussian: bool

    @classmethod
    def of(cls, site: Site, products: Products, latent: Mapping[str, Site]) -> "Observed":
        entries = Entries.of(site)
        if sum(latent[name].shape.numel() for name in site.parents) <= MOST_HYPERPARAMETERS:
            found = entries.predictors(products, latent, lambda _: True)[:1]
            reads = (read for node in found for term in products(node) for read in term.reads)
            if any(holds_data(read.table) for read in reads if not read.site):  # a curve, as a exp(-k t) is
                return cls(entries, None, False)
        if type(entries.fn).__name__ == Normal.__name__:
            scale = unbroadcast(entries.fn.scale)
            if not sites_of(scale) or (scale.shape.numel() == 1 and not holds_data(scale)):
                return cls(entries, node_of(entries.fn.loc), True)
        return cls(entries, next(iter(entries.predictors(products, latent, lambda _: True)), None), False)

    @property
    def parameters(self) -> frozenset[str]:
        """The latents that a likelihood with no closed form reads beside its predictor."""
        beside = ancestors(self.entries.tensors, lambda node: node is self.predictor)
        read = [node for node in beside if node.op == "sample" and node is not self.predictor]
        return frozenset() if self.is_gaussian else sites_of(read)


class Roles:
    """Given the `hyperparameters`, each predictor and each Gaussian prior's mean is linear in the rest."""

    def __init__(self, reader: ModelReader) -> None:
        latent, sites = reader.latent, [site for site in reader.observed.values() if site.parents]
        if not sites or reader.fresh or reader.curved or not all(map(_is_plain, latent.values())):
            raise NotJoint
        if any(sites_of(site.value) or isinstance(site.fn, Zeros) for site in reader.observed.values()):
            raise NotJoint
        if any(moving_bounds(site, latent.keys()) for site in sites):
            raise NotJoint
        self.latent, self.like = latent, sites[0].like.new_zeros(())
        self.products = Products(self.like.device)
        self.observed = [Observed.of(site, self.products, latent) for site in sites]
        self.parameters = frozenset().union(*(own.parameters for own in self.observed))
        means = [self.products(own.predictor) for own in self.observed if own.predictor is not None]
        means += [self.products(node_of(site.base.loc)) for site in latent.values() if is_gaussian(site)]
        scales = [own.entries.fn.scale for own in self.observed if own.is_gaussian]
        scales += [root_of(site) for site in latent.values() if is_gaussian(site)]
        nonlinear = self._nonlinear([term for terms in means for term in terms]) | sites_of(scales)
        self.supports: dict[str, Any] = {name: support_of(site) for name, site in latent.items()}
        if None in self.supports.values():
            raise NotJoint
        read = {read.site for terms in means for term in terms for read in term.reads}
        few = {*nonlinear, *self.parameters}
        for name, site in reversed(latent.items()):
            is_scalar = isinstance(self.supports[name], Bounds) and not site.base.event_shape
            if name in few or not (is_gaussian(site) or (is_scalar and name in read and not site.parents)):
                few |= {name, *site.parents}
        self.hyperparameters = {name: site for name, site in latent.items() if name in few}
        self.coefficients = {name: site for name, site in latent.items() if name not in few}

    def _nonlinear(self, terms: Sum) -> set[str]:
        """Those inside a function, and each bounded one that multiplies another latent, as a scale does."""
        found = set(sites_of([read.table for term in terms for read in term.reads if not read.site]))
        for term in terms:
            names = [read.site for read in term.reads if read.site and read.site not in found]
            found |= {name for name in names if len(names) > 1 and not is_real(self.latent[name])}
            if len([name for name in names if name not in found]) > 1:
                raise NotJoint
        return found


def root_of(site: Site) -> Any:
    """The record of a Gaussian prior's standard deviations, or of its Cholesky factors."""
    fn = site.base
    return unbroadcast(fn.scale if isinstance(fn, Normal) else fn._unbroadcasted_scale_tril)


def _is_plain(site: Site) -> bool:
    """Whether it is continuous, counts once, and has no belief of a special kind."""
    once = not (site.subsampled or isinstance(site.scale, torch.Tensor)) and site.scale == 1
    special = site.is_point or site.is_regressor or isinstance(site.base, SpikeAndSlab)
    return (
        once and (site.mask is None or site.mask is True) and not special and site.value.is_floating_point()
    )

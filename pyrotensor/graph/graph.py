"""The factor graph of one run of a model, and the updates that every handler shares."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import reduce
from operator import add
from typing import cast

from torch import Tensor

from pyrotensor.errors import DataError
from pyrotensor.graph.likelihood import GaussianNoise
from pyrotensor.graph.observed import Observed, read_observed
from pyrotensor.graph.predictor import IndexCache
from pyrotensor.latents.base import BlockPrior
from pyrotensor.latents.chain import ChainPrior, first_point, is_chain, point_log_prior
from pyrotensor.latents.families import Belief, GaussianBelief, PrecisionBelief
from pyrotensor.latents.gaussian import GaussianPrior, is_gaussian
from pyrotensor.latents.precision import is_precision, precision_prior
from pyrotensor.latents.tilted import SparsePrior, is_sparse
from pyrotensor.ops import shards
from pyrotensor.ops.gaussian import Message
from pyrotensor.tracing.reader import ModelReader, Site
from pyrotensor.tracing.record import unsupported

Moments = Mapping[Observed, tuple[Tensor, Tensor]]  # the mean and the variance of each site's predictor


class Graph:
    """The priors and the observed sites that a `ModelReader` saw. It refuses what it cannot interpret."""

    def __init__(self, reader: ModelReader, cache: IndexCache) -> None:
        self.latent = reader.latent
        self.blocks: dict[str, BlockPrior] = {}
        self.precisions: dict[str, PrecisionBelief] = {}
        self.past: dict[str, Message] = {}  # messages from outside the graph, such as earlier batches'
        for name in reader.fresh:
            raise unsupported(name, "it is drawn afresh for each entry")
        for name, site in self.latent.items():
            if (
                site.subsampled
                or site.mask not in (None, True)
                or isinstance(site.scale, Tensor)
                or site.scale != 1
            ):
                raise unsupported(name, "a latent site is subsampled, masked or scaled")
            if not (
                is_gaussian(site) or is_sparse(site) or is_chain(site) or is_precision(site) or site.is_point
            ):
                raise unsupported(name, f"its prior, {type(site.base).__name__}, has no message rule")
        for name, site in self.latent.items():
            if is_gaussian(site):
                self.blocks[name] = GaussianPrior(site, self.latent)
            elif is_sparse(site):
                self.blocks[name] = SparsePrior(site)
            elif is_chain(site):
                self.blocks[name] = ChainPrior(site)
            elif not site.is_point:
                self.precisions[name] = precision_prior(site)
        sites = (read_observed(site, self.latent, cache) for site in reader.observed.values())
        self.observed = [site for site in sites if site is not None]
        if not self.observed:
            raise DataError("no observed site depends on a latent, so there is nothing to learn from")
        self.operands = [name for name in self.latent if self.readers(name)]
        for name in self.operands:
            if name not in self.blocks:
                raise unsupported(name, "it is in a predictor, but its prior is not Gaussian")
        self.entries = shards.count(sum(site.linear.count for site in self.observed))
        for curve in (curve for site in self.observed for curve in site.linear.curves if shards.active()):
            names = set(curve.names) & set(self.latent)
            raise unsupported(names, "across processes, it goes through pt.entrywise")

    def readers(self, name: str) -> list[Observed]:
        """The observed sites whose predictors hold a latent."""
        return [site for site in self.observed if name in site.linear.indexes]

    @property
    def is_gaussian(self) -> bool:
        """Whether all noise is."""
        return all(isinstance(site.noise, GaussianNoise) for site in self.observed)

    @property
    def is_yes_no(self) -> bool:
        own = not self.is_gaussian and all(
            bool((s.noise.y.square() == s.noise.y).all()) for s in self.observed
        )
        return all(shards.each(own))

    @property
    def chains(self) -> dict[str, ChainPrior]:
        return {name: prior for name, prior in self.blocks.items() if isinstance(prior, ChainPrior)}

    @property
    def points(self) -> dict[str, Site]:
        return {name: site for name, site in self.latent.items() if site.is_point}

    @property
    def wide(self) -> list[str]:
        """The latents, such as a network's weights, whose many independent numbers all entries share."""
        return [name for name in self.operands if any(name in site.linear.wide for site in self.observed)]

    @property
    def is_multilinear(self) -> bool:
        return not any(site.linear.curves for site in self.observed)

    def factors(self) -> list[str]:
        """The latents that multiply another one."""
        multiplied = {name for site in self.observed for name in site.linear.factors()}
        return [name for name in self.operands if name in multiplied]

    def sparse_cores(self, axes: int | None = None) -> list[str]:
        """The blocks with a sparse prior that all entries share, and that multiply other latents."""
        return [
            name
            for name in self.factors()
            if isinstance(self.blocks[name], SparsePrior)
            and not any(site.linear.indexes[name] or site.linear.curves for site in self.readers(name))
            and axes in (None, len(self.latent[name].shape))
        ]

    def given(self, past: Mapping[str, Message]) -> "Graph":
        graph = copy(self)
        graph.past = {**self.past, **past}
        return graph

    def prior(self, name: str, beliefs: Mapping[str, Belief]) -> Belief:
        """A latent's belief before any data, given its parents' `beliefs`."""
        if name in self.precisions:
            return self.precisions[name]
        if name in self.points:
            return first_point(self.latent[name])
        return self.blocks[name].combine(None, beliefs)

    def children(self, name: str) -> list[GaussianPrior]:
        """The priors that depend on a latent."""
        return [p for p in self.blocks.values() if isinstance(p, GaussianPrior) and name in p.parents]

    def before_data(self, name: str, beliefs: Mapping[str, Belief]) -> Message:
        """The Gaussian that a block's data multiply."""
        return reduce(add, self._beside(name, beliefs), self.blocks[name].message(beliefs))

    def combine(self, name: str, beliefs: Mapping[str, Belief], messages: list[Message]) -> GaussianBelief:
        """A block's belief: its prior, times its children's messages, times the data's."""
        messages = messages + self._beside(name, beliefs)
        return self.blocks[name].combine(reduce(add, messages) if messages else None, beliefs)

    def _beside(self, name: str, beliefs: Mapping[str, Belief]) -> list[Message]:
        messages = [child.message_to_parent(beliefs) for child in self.children(name)]
        return [*messages, self.past[name]] if name in self.past else messages

    def update_parents(
        self, beliefs: dict[str, Belief], moments: Moments, children: Sequence[str] | None = None
    ) -> None:
        """Update the latents that no predictor holds, or only the parents of `children`."""
        wanted = self.latent if children is None else {p for c in children for p in self.blocks[c].parents}
        for name in self.blocks:
            if name in wanted and name not in self.operands:
                beliefs[name] = self.combine(name, beliefs, [])
        for name in self.precisions:
            if name in wanted:
                self.update_precision(name, beliefs, moments)

    def update_precision(self, name: str, beliefs: dict[str, Belief], moments: Moments) -> None:
        messages: list[tuple[Tensor, ...]] = [
            child.precision.message(name, beliefs, *child.statistics(beliefs))
            for child in self.children(name)
        ]
        messages += [
            site.noise.message(name, *moments[site], beliefs)
            for site in moments
            if name in site.noise.parents
        ]
        prior = self.precisions[name]
        beliefs[name] = PrecisionBelief(
            sum((shape for shape, _ in messages), prior.shape),
            sum((rate for _, rate in messages), prior.rate),
        )

    def elbo(self, beliefs: Mapping[str, Belief], moments: Moments) -> float:
        """E[log p(data, latents)] + the entropy of the beliefs."""
        total = sum(site.noise.expected_log_density(*moments[site], beliefs) for site in self.observed)
        for name, belief in beliefs.items():
            if name in self.blocks:
                total -= self.blocks[name].divergence(beliefs)
            elif isinstance(belief, PrecisionBelief) and name in self.precisions:
                total -= belief.divergence(self.precisions[name])
        points = sum(point_log_prior(site, beliefs[n].mean) for n, site in self.points.items())
        return float(shards.first(cast(Tensor, total + points)))

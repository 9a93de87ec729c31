"""The factor graph of one run of a model."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations
from operator import add, mul
from typing import Any

import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.graph.likelihood import Link, Moments, Seen
from pyrotensor.engine.graph.mixture import refuse_classes
from pyrotensor.engine.graph.observed import all_links, outside_predictor
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.latents.base import Blocks, Child, Latent, Shared
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.chain import Chain
from pyrotensor.engine.latents.coefficients import Coefficients
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.latents.point import Point
from pyrotensor.engine.tracing.reader import ModelReader, Site
from pyrotensor.errors import DataError, unsupported
from pyrotensor.ops import shards
from pyrotensor.ops.colours import independent_sets
from pyrotensor.ops.gaussian import Message, product


class Graph:
    """The latents and the observed sites that a `ModelReader` saw. It refuses what it cannot interpret.

    `links` has each predictor of each observed site. The `operands` are the latents in those, and the
    `parents` are the rest. `past` has messages from outside the graph, such as earlier batches'.
    Whoever will sweep it many times says that it `is_repeated`. Its plan is then worth making, and is `kept`.
    """

    is_repeated = False

    def __init__(self, reader: ModelReader, cache: IndexCache) -> None:
        refuse_classes(reader)
        for name in reader.fresh:
            raise unsupported(name, "it is drawn afresh for each entry")
        for name, site in reader.latent.items():
            scaled = isinstance(site.scale, Tensor) or site.scale != 1
            if site.subsampled or not (site.mask is None or site.mask is True) or scaled:
                raise unsupported(name, "a latent site is subsampled, masked or scaled")
        latents = latents_of(reader)
        self.blocks = {name: latent for name, latent in latents.items() if isinstance(latent, Blocks)}
        self.shared = {name: latent for name, latent in latents.items() if isinstance(latent, Shared)}
        self.points = {name: latent for name, latent in latents.items() if isinstance(latent, Point)}
        self.sites, self.past = reader.latent, dict[str, Message]()
        self.kept: dict[type, Any] = {}
        self._colours: dict[str, list[Tensor]] = {}
        for latent in latents.values():
            latent.require("messages")
        self.links = all_links(reader, cache)
        if not self.links:
            raise DataError("no observed site depends on a latent, so there is nothing to learn from")
        self.operands = [name for name in latents if self.readers(name)]
        self.parents = [name for name in [*self.blocks, *self.shared] if name not in self.operands]
        self.entries = shards.count(sum({link.site: link.linear.count for link in self.links}.values()))
        self._check_uses()

    @property
    def latents(self) -> dict[str, Latent]:
        """In the model's order."""
        every: dict[str, Latent] = {**self.blocks, **self.shared, **self.points}
        return {name: every[name] for name in self.sites}

    @property
    def observed(self) -> list[Link]:
        """One link for each likelihood, of which an observed site may have several pieces."""
        return [link for link in self.links if link.is_first]

    @property
    def chains(self) -> dict[str, Chain]:
        return {name: latent for name, latent in self.blocks.items() if isinstance(latent, Chain)}

    @property
    def timed(self) -> dict[str, Chain]:
        """The chains over the entries' times. Any other has a knot for each label, as a table has a row."""
        return {name: chain for name, chain in self.chains.items() if not chain.of_labels}

    @property
    def network_links(self) -> list[Link]:
        return [link for link in self.links if link.linear.network_weights]

    @property
    def sensitive_links(self) -> list[Link]:
        """Those with a product of latents, whose variance may move the values' mean without bound.

        It does under a log link. It cannot where the values are yes or no, or the tilt has a closed form.
        """
        links = [link for link in self.links if not (link.likelihood.is_tilted or link.is_yes_no)]
        return [link for link in links if link.linear.products() and not link.linear.curves]

    @property
    def network_weights(self) -> list[str]:
        """The latents, such as a network's weights, whose many independent numbers all entries share."""
        weights = {name for link in self.links for name in link.linear.network_weights}
        return [name for name in self.operands if name in weights]

    @property
    def device(self) -> torch.device:
        return self.links[0].likelihood.y.device

    @property
    def is_gaussian(self) -> bool:
        """Whether all noise is."""
        return all(link.likelihood.is_gaussian for link in self.links)

    @property
    def has_zeros(self) -> bool:
        """Whether the cells that have no entry are zeros, and not unknown."""
        return any(link.likelihood.has_zeros for link in self.links)

    @property
    def is_yes_no(self) -> bool:
        """Whether some likelihood is of such values."""
        return any(link.is_yes_no for link in self.links)

    @property
    def is_multilinear(self) -> bool:
        return not any(link.linear.curves for link in self.links)

    @property
    def is_rich(self) -> bool:
        """Whether the entries are enough for each predictor. An entry informs all of them."""
        above = {name: site for name, site in self.sites.items() if name not in self.operands}
        read = ({name: self.sites[name] for name in link.linear.indexes} for link in self.links)
        return all(is_rich(above | sites, self.entries) for sites in read)

    @property
    def is_sparse(self) -> bool:
        """Whether the entries are too few to pin the factors' numbers down."""
        numbers = sum(self.blocks[name].rows * self.blocks[name].d for name in self.factors())
        return self.entries < settings.FEW_ENTRIES * numbers

    def readers(self, name: str) -> list[Link]:
        """The links whose predictors hold a latent."""
        return [link for link in self.links if name in link.linear.indexes]

    def colours(self, name: str) -> list[Tensor]:
        """If entries read several rows of a table: masks of its rows, in none of which two share an entry."""
        reads = (link.linear.reads(name).values() for link in self.readers(name) if link.linear.twins)
        pairs = [(a.rows, b.rows) for indexes in reads for a, b in combinations(indexes, 2) if a and b]
        if pairs and name not in self._colours:
            first, second = map(torch.cat, zip(*pairs, strict=True))
            self._colours[name] = independent_sets(first, second, self.blocks[name].rows)
        return self._colours[name] if pairs else []

    def children(self, name: str) -> list[Latent]:
        """The latents whose priors depend on one."""
        return [latent for latent in (*self.blocks.values(), *self.shared.values()) if name in latent.parents]

    def factors(self) -> list[str]:
        """The latents that multiply another one."""
        multiplied = {name for link in self.links for name in link.linear.factors()}
        return [name for name in self.operands if name in multiplied]

    def cores(self, axes: int | None = None) -> list[str]:
        """The blocks that all entries share, and that multiply other latents."""
        return [
            name
            for name in self.factors()
            if not any(link.linear.indexes[name] or link.linear.curves for link in self.readers(name))
            and axes in (None, len(self.sites[name].shape))
        ]

    def sparse_cores(self, axes: int | None = None) -> list[str]:
        return [name for name in self.cores(axes) if self.blocks[name].selects]

    def component_sizes(self, beliefs: Known) -> Tensor:
        """The norm of each component of the terms that multiply three or more columns, and cannot rotate."""
        sizes = [self.links[0].likelihood.y.new_zeros(0).double()]
        for term in (term for link in self.links for term in link.linear.products()):
            if set(term.axes.values()) <= {"na", "a"} and len(term.axes) > 2:
                tables = (beliefs[n].mean.reshape(-1, term.sizes["a"]) for n in term.axes if n in self.sites)
                sizes.append(reduce(mul, (torch.linalg.vector_norm(table, dim=0) for table in tables)))
        return torch.cat(sizes)

    def prior(self, name: str, beliefs: Known) -> Belief:
        """A latent's belief before any data, on the rows that this graph has of it."""
        if name in self.blocks:
            return self.blocks[name].combine(None, beliefs)
        return self.latents[name].prior(beliefs)

    def beside(self, name: str, beliefs: Known) -> list[Message]:
        """What a block hears from all but its prior and its entries."""
        messages = [child.message_to(name, beliefs) for child in self.children(name)]
        messages += [message for link in self.links for message in link.likelihood.beside(name, beliefs)]
        return [*messages, self.past[name]] if name in self.past else messages

    def before_data(self, name: str, beliefs: Known) -> Message:
        """The Gaussian that a block's entries multiply."""
        return reduce(add, self.beside(name, beliefs), self.blocks[name].message(beliefs))

    def heard(self, name: str, beliefs: Known, messages: list[Message]) -> Message | None:
        """What a block hears from all but its prior, where `messages` are its entries'."""
        return product(messages + self.beside(name, beliefs))

    def combine(self, name: str, beliefs: Known, messages: list[Message]) -> Belief:
        """A block's belief: its prior, times its children's messages, times the entries'."""
        return self.blocks[name].combine(self.heard(name, beliefs, messages), beliefs)

    def regression(self, name: str) -> Coefficients | None:
        """The coefficients that move a block's prior."""
        coefficients = self.blocks.get(self.blocks[name].regressor)
        return coefficients if isinstance(coefficients, Coefficients) else None

    def regressed(self, name: str, beliefs: Known, messages: list[Message]) -> dict[str, Belief]:
        """The beliefs that change as those are fitted to what the block hears."""
        if (coefficients := self.regression(name)) is None:
            return {}
        return coefficients.regress(self.blocks[name], self.heard(name, beliefs, messages), beliefs)

    def all_children(self, name: str, moments: Mapping[Link, Moments]) -> list[Child]:
        """The priors that depend on a latent, and the likelihoods, given their predictors' `moments`."""
        seen = [Seen(link.likelihood, f) for link, f in moments.items() if name in link.likelihood.parents]
        return [*self.children(name), *seen]

    def updated(self, name: str, beliefs: Known, moments: Mapping[Link, Moments]) -> Belief:
        """The belief of one of the `parents`."""
        return self.latents[name].update(beliefs, self.all_children(name, moments))

    def update_priors(self, beliefs: dict[str, Belief], children: Sequence[str]) -> None:
        """Update the parents of some latents, from what the latents alone say."""
        wanted = {parent for child in children for parent in self.latents[child].parents}
        for name in (name for name in self.parents if name in wanted):
            beliefs[name] = self.updated(name, beliefs, {})

    def elbo(self, beliefs: Known, moments: Mapping[Link, Moments]) -> float:
        """E[log p(data, latents)] + the entropy of the beliefs."""
        terms = [link.likelihood.expected_log_density(each, beliefs) for link, each in moments.items()]
        terms += [-latent.divergence(beliefs) for latent in self.latents.values()]
        return float(shards.first(reduce(add, terms)))

    def _check_uses(self) -> None:
        latents = self.latents
        for name in self.operands:
            if name not in self.blocks:
                raise unsupported(name, "it is in a predictor, and its prior is not of real numbers")
            if self.colours(name) and (self.blocks[name].is_tied or shards.active()):
                raise unsupported(
                    name, "it is read through two indexes, and its rows cannot be updated apart"
                )
        likelihoods = [(link.site, link.likelihood) for link in self.observed]
        children: list[tuple[str, Any]] = [*latents.items(), *likelihoods]
        for name, child in children:
            for parent in child.parents:
                if parent in self.blocks and not child.is_conjugate_to(parent):
                    raise outside_predictor(parent, name)
        for curve in (curve for link in self.links for curve in link.linear.curves if shards.active()):
            raise unsupported(latents.keys() & curve.names, "across processes, it goes through pt.entrywise")


def is_rich(sites: Mapping[str, Site], entries: int) -> bool:
    """Whether the entries are enough for the tables' numbers. With fewer, their mode overfits for good."""
    tables = (site for site in sites.values() if site.block_dims and not site.is_regressor)
    numbers = sum(site.shape.numel() for site in tables if site.blocks[0] > 1)
    return entries >= settings.RICH_ENTRIES * numbers

"""An observed site as a row of entries, and the predictors among the things that its distribution holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.distributions.rebuilding import tensors_of
from pyrotensor.engine.tracing.effects import EFFECTS
from pyrotensor.engine.tracing.products import Products, Read, Sum
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.engine.tracing.record import Node, ancestors, node_of, unbroadcast
from pyrotensor.ops.operands import broadcast_shapes


@dataclass(frozen=True, eq=False)
class Entries:
    """`fn` is the distribution of `site` inside its wrappers, and is raised to the power `weight`."""

    site: Site
    fn: Any
    weight: Tensor

    @classmethod
    def of(cls, site: Site) -> "Entries":
        return cls(site, *site.unmasked())

    @cached_property
    def shape(self) -> torch.Size:
        """One entry is one event."""
        own = self.site.shape[: len(self.site.shape) - len(self.fn.event_shape)]
        return broadcast_shapes(own, self.fn.batch_shape, self.weight.shape)

    @cached_property
    def tensors(self) -> list[Tensor]:
        return tensors_of(self.fn)

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for node in map(node_of, self.tensors) if isinstance(node, Node)]

    def predictors(
        self, products: Products, latent: Mapping[str, Site], allowed: Callable[[Read], bool]
    ) -> list[Node]:
        """The largest sums of products through which alone the distribution depends on their latents.

        The main one is first: the location, or else the one of most numbers. A bounded latent that is only
        moved or scaled is a parameter, as a noise level is, and so is anything whose reads are not `allowed`.
        """
        found: list[Node] = []
        location = unbroadcast(getattr(self.fn, "loc", None)) if not self.fn.event_shape else None

        def used(*more: Node) -> list[Node]:
            return ancestors(self.nodes, lambda node: node.op in EFFECTS or node in (*found, *more))

        left = set() if self.fn.event_shape else set(used())
        for node in sorted(left, key=lambda node: -node.number):
            if node not in left or not _broadcasts(node.shape, self.shape):
                continue
            terms = products(node)
            sites = [latent[name] for term in terms for read in term.reads if (name := read.site)]
            if (
                all(allowed(read) for term in terms for read in term.reads)
                and (unbroadcast(node) is location or is_combination(terms) or any(map(is_real, sites)))
                and not any(o.sites & node.sites for o in used(node) if _is_source(o) and o is not node)
            ):
                found.append(node)
                left = set(used())

        def rank(node: Node) -> tuple[bool, int, int]:
            numbers = sum(latent[name].shape.numel() for name in node.sites)
            return unbroadcast(node) is location, numbers, -node.number

        return sorted(found, key=rank, reverse=True)


def is_combination(terms: Sum) -> bool:
    """Whether it adds several latents up, or several numbers of one."""
    reading = [term for term in terms if any(read.site for read in term.reads)]
    sites = {read.site for term in reading for read in term.reads if read.site}
    return any(term.summed for term in reading) or (len(reading) > 1 and len(sites) > 1)


def is_real(site: Site) -> bool:
    support = site.base.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support is constraints.real


def _is_source(node: Node) -> bool:
    return node.op in ("sample", *EFFECTS)


def _broadcasts(shape: torch.Size, target: torch.Size) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(own in (1, size) for own, size in pairs)

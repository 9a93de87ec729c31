"""Running a fitted model on other rows: its predictor, and that predictor's moments."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.graph.predictor import IndexCache, Linear, as_sum
from pyrotensor.latents.chain import is_chain
from pyrotensor.latents.families import Belief, ChainBelief, map_tensors, stacked
from pyrotensor.latents.kinds import prior_belief
from pyrotensor.ops.moments import Block, Term
from pyrotensor.ops.predictor import Predictor
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.predict.draws import AT_ONCE, Draws
from pyrotensor.posterior.rows import relabel
from pyrotensor.tracing.reader import ModelReader, Site
from pyrotensor.tracing.record import ancestors, node_of


class Query:
    """The fitted model's predictor at `rows`. A label that the fit never saw gets a new row, at its prior.

    A chain's belief is taken at the rows' own times.
    """

    def __init__(self, fitted: Fitted, rows: Observations, warn: bool = True) -> None:
        self.fitted, self.rows = fitted, relabel(rows, fitted.labels, warn)._to(fitted.device)
        with ModelReader() as reader:
            self.predictor = fitted.model._biased_predictor(self.rows)
            before = set(reader.latent)
            fitted.model.likelihood._distribution(self.predictor, self.rows)
        self.noise = [name for name in reader.latent if name not in before]  # the likelihood's own latents
        self.latent, self.new_rows = reader.latent, new_rows(reader.latent, fitted.beliefs)
        self.beliefs = extended(self.latent, fitted.beliefs, self.new_rows)
        nodes = ancestors(node_of(self.predictor)) if reader.curved else []
        self.curves = [node for node in nodes if node.op == "entrywise"]
        self.draws = Draws(
            fitted, self.rows, self.latent, self.beliefs, self.new_rows, sorted(reader.fresh), self.curves
        )

    def moments(self) -> tuple[Tensor, Tensor]:
        """The predictor's mean and variance at each row, whatever the other rows are."""
        if not self.curves or len(self.rows) <= AT_ONCE:
            return self._moments(self.predictor)
        chunks = torch.arange(len(self.rows)).split(AT_ONCE)
        parts = [Query(self.fitted, self.rows._take(chunk), warn=False).moments() for chunk in chunks]
        return torch.cat([mean for mean, _ in parts]), torch.cat([variance for _, variance in parts])

    def _moments(self, record: Any) -> tuple[Tensor, Tensor]:
        """Exact for a sum of contractions and tangents, and otherwise from draws."""
        if (linear := self._linear(record)) is not None:
            predictor = linear.predictor(self.beliefs)
            return predictor.mean(), predictor.variance()
        return self.draws.moments(record)

    def collapsed(self) -> bool:
        """Whether what products of latents add to the biases varies by less than half their uncertainty."""
        if self.curves:
            mean, variance = self._moments(self.curves[0])
            return bool(mean.var(correction=0) < variance.mean() / 2)
        linear = self._linear(self.predictor)
        if linear is None or not linear.products():
            return False
        blocks, zero = linear.predictor(self.beliefs).blocks, torch.zeros_like(linear.offset)
        products = Predictor(linear.products(), zero, blocks)
        added = products.mean()
        if self.fitted.model.bias is not False:  # one mode's rows times the others' averages are biases too
            tables = {name: block for name, block in blocks.items() if block.index is not None}
            averages = {
                name: Block(b.mean[b.index.rows].mean(0)[None]) for name, b in tables.items() if b.index
            }
            for name in tables:
                added -= Predictor(products.terms, zero, blocks | averages | {name: blocks[name]}).mean()
        return bool(added.var(correction=0) < products.variance().mean() / 2)

    def terms(self) -> Sequence[Term]:
        """Those of a predictor that is a sum of contractions, and otherwise none."""
        linear = None if self.curves else self._linear(self.predictor)
        return [] if linear is None else linear.terms

    def _linear(self, record: Any) -> Linear | None:
        parts = None if self.curves and not self.fitted.linearised else as_sum(record)
        try:
            return None if parts is None else Linear(parts, self.rows.values, self.latent, IndexCache())
        except UnsupportedError:
            return None


def new_rows(latent: Mapping[str, Site], beliefs: Mapping[str, Belief]) -> dict[str, Belief]:
    """The priors of the rows that the sites have gained since `beliefs`."""
    beliefs, new = dict(beliefs), {}
    for name, site in latent.items():
        known = beliefs.get(name)
        if isinstance(known, ChainBelief) and is_chain(site):
            continue
        if known is None or known.mean.shape[1:] != site.shape[1:] or known.mean.shape[:1] > site.shape[:1]:
            raise DataError(f"site {name!r} does not have the shape that it was fitted with")
        if known.mean.shape != site.shape:
            new[name] = map_tensors(itemgetter(slice(len(known.mean), None)), prior_belief(site, beliefs))
            beliefs[name] = stacked(known, new[name])
    return new


def extended(
    latent: Mapping[str, Site], beliefs: Mapping[str, Belief], new: Mapping[str, Belief]
) -> dict[str, Belief]:
    """`beliefs` with the `new` rows, and with each chain at the knots of its site in `latent`."""
    return {
        name: own.at(latent[name].base.knots)
        if isinstance(own, ChainBelief)
        else stacked(own, new[name])
        if name in new
        else own
        for name, own in beliefs.items()
    }

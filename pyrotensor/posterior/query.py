"""Running a fitted model on other rows: the moments of its predictor, and draws of it."""

from collections.abc import Mapping
from operator import itemgetter

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.ops.moments import Block
from pyrotensor.ops.predictor import Predictor
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.isolation import isolated
from pyrotensor.posterior.rows import relabel
from pyrotensor.poutine.chain_prior import is_chain
from pyrotensor.poutine.families import Belief, ChainBelief, map_tensors, stacked
from pyrotensor.poutine.linear import IndexCache, Linear, as_sum
from pyrotensor.poutine.reader import ModelReader, Site
from pyrotensor.poutine.site_beliefs import prior_belief
from pyrotensor.poutine.tracing import replay, sites_of

DRAWS = 512  # for the moments of a predictor that is not a sum of contractions


class Query:
    """The fitted model's predictor at `rows`. A label that the fit never saw gets a new row, at its prior.

    A chain's belief is taken at the rows' own times.
    """

    def __init__(self, fitted: Fitted, rows: Observations) -> None:
        self.fitted, self.rows = fitted, relabel(rows, fitted.labels, warn=True)._to(fitted.device)
        with ModelReader() as reader:
            self.predictor = fitted.model._biased_predictor(self.rows)
            fitted.model.likelihood._distribution(self.predictor, self.rows)
        self.latent, self.new_rows = reader.latent, new_rows(reader.latent, fitted.beliefs)
        self.beliefs = extended(self.latent, fitted.beliefs, self.new_rows)

    def moments(self) -> tuple[Tensor, Tensor]:
        """The predictor's mean and variance: exact for a sum of contractions, and otherwise from draws."""
        if (linear := self._linear()) is not None:
            predictor = linear.predictor(self.beliefs)
            return predictor.mean(), predictor.variance()
        total = squares = torch.zeros_like(self.rows.values)
        for seed in range(DRAWS // 16):
            with isolated(seed, self.fitted.device):
                draws = self.draw(16)[0]
            total, squares = total + draws.sum(0), squares + draws.square().sum(0)
        mean = total / DRAWS
        return mean, (squares / DRAWS - mean**2).clamp(min=0)

    def draw(self, count: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Joint draws of the predictor, (count, rows), and of every latent."""
        values = {}
        for name, belief in self.fitted.beliefs.items():
            if isinstance(belief, ChainBelief):
                chain, rows = belief.distribution().reaching(self.latent[name].base.knots)
                values[name] = chain.sample((count,))[:, rows]
            else:
                values[name] = belief.distribution().sample((count,))
        for name, belief in self.new_rows.items():
            values[name] = torch.cat([values[name], belief.distribution().sample((count,))], dim=1)
        needed = {name: values[name] for name in sites_of(self.predictor)}
        return torch.vmap(lambda draw: replay(self.predictor, draw))(needed), values

    def draws_at_once(self) -> int:
        """How many draws fit in about 100 MB."""
        widest = max(site.blocks[1] for site in self.latent.values())
        numbers = len(self.rows) * widest + sum(
            belief.mean.numel() for belief in [*self.beliefs.values(), *self.fitted.beliefs.values()]
        )
        return max(2**23 // numbers, 1)

    def collapsed(self) -> bool:
        """Whether what products of latents add to the biases varies by less than half their uncertainty."""
        linear = self._linear()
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

    def _linear(self) -> Linear | None:
        parts = as_sum(self.predictor)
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

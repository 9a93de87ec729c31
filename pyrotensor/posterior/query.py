"""Running a fitted model on other rows: the moments of its predictor, and draws of it."""

from collections.abc import Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.counts import cell_numbers
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.ops.gaussian import matvec
from pyrotensor.ops.moments import Block
from pyrotensor.ops.predictor import Predictor
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.isolation import isolated
from pyrotensor.posterior.rows import relabel
from pyrotensor.poutine.chain_prior import is_chain
from pyrotensor.poutine.families import Belief, ChainBelief, GaussianBelief, map_tensors, stacked
from pyrotensor.poutine.linear import IndexCache, Linear, as_sum
from pyrotensor.poutine.reader import ModelReader, Site
from pyrotensor.poutine.site_beliefs import prior_belief
from pyrotensor.poutine.tracing import ancestors, node_of, replay, sites_of

PAIRS = 64  # of mirrored draws, for the moments of a predictor that has no closed form
AT_ONCE = 2**14  # entries that go through a function together


class Query:
    """The fitted model's predictor at `rows`. A label that the fit never saw gets a new row, at its prior.

    A chain's belief is taken at the rows' own times.
    """

    def __init__(self, fitted: Fitted, rows: Observations, warn: bool = True) -> None:
        self.fitted, self.rows = fitted, relabel(rows, fitted.labels, warn)._to(fitted.device)
        with ModelReader() as reader:
            self.predictor = fitted.model._biased_predictor(self.rows)
            fitted.model.likelihood._distribution(self.predictor, self.rows)
        self.latent, self.new_rows = reader.latent, new_rows(reader.latent, fitted.beliefs)
        self.beliefs, self.fresh = extended(self.latent, fitted.beliefs, self.new_rows), sorted(reader.fresh)
        self.curves = (
            [node for node in ancestors(node_of(self.predictor)) if node.op == "entrywise"]
            if reader.curved
            else []
        )

    def moments(self) -> tuple[Tensor, Tensor]:
        """The predictor's mean and variance at each row, whatever the other rows are."""
        if not self.curves or len(self.rows) <= AT_ONCE:
            return self._moments(self.predictor)
        chunks = torch.arange(len(self.rows)).split(AT_ONCE)
        parts = [Query(self.fitted, self.rows._take(chunk), warn=False).moments() for chunk in chunks]
        return torch.cat([mean for mean, _ in parts]), torch.cat([variance for _, variance in parts])

    def draw(self, count: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Joint draws of the predictor, (count, rows), and of every latent."""
        values = self._known(count)
        for name, belief in self.new_rows.items():
            values[name] = torch.cat([values[name], belief.distribution().sample((count,))], dim=1)
        cells = _cell_numbers(self.rows) if self.fresh else None  # a cell that is asked twice has one value
        values |= {
            name: torch.randn(count, len(self.rows)).to(self.rows.values)[:, cells] for name in self.fresh
        }
        return self._at(self.predictor, values), values

    def _moments(self, record: Any) -> tuple[Tensor, Tensor]:
        """Exact for a sum of contractions and tangents, and otherwise from draws in mirrored pairs."""
        if (linear := self._linear(record)) is not None:
            predictor = linear.predictor(self.beliefs)
            return predictor.mean(), predictor.variance()
        total = squares = torch.zeros_like(self.rows.values)
        for seed in range(PAIRS // 16):
            values = self._marginal_draws(16, seed)
            for own in (values, {name: self._mirrored(name, value) for name, value in values.items()}):
                draws = self._at(record, own)
                total, squares = total + draws.sum(0), squares + draws.square().sum(0)
        mean = total / (2 * PAIRS)
        return mean, (squares / (2 * PAIRS) - mean**2).clamp(min=0)

    def _known(self, count: int) -> dict[str, Tensor]:
        values = {}
        for name, belief in self.fitted.beliefs.items():
            if isinstance(belief, ChainBelief):
                chain, rows = belief.distribution().reaching(self.latent[name].base.knots)
                values[name] = chain.sample((count,))[:, rows]
            else:
                values[name] = belief.distribution().sample((count,))
        return values

    def _marginal_draws(self, count: int, seed: int) -> dict[str, Tensor]:
        """What differs between queries shares its random numbers, so that no row depends on its position."""
        with isolated(seed, self.fitted.device):
            like = self.rows.values
            fresh = {name: torch.randn(count, 1).to(like).expand(-1, len(like)) for name in self.fresh}
            values = self._known(count)
        for k, name in enumerate(values):
            if (new := self.new_rows.get(name)) is not None:
                with isolated(PAIRS * (k + 1) + seed, self.fitted.device):
                    values[name] = torch.cat([values[name], _in_step(new, count)], dim=1)
        return values | fresh

    def _mirrored(self, name: str, value: Tensor) -> Tensor:
        belief = self.beliefs.get(name)
        return (
            -value
            if belief is None
            else 2 * belief.mean - value
            if isinstance(belief, GaussianBelief)
            else value
        )

    def _at(self, record: Any, values: Mapping[str, Tensor]) -> Tensor:
        """`record` at each draw. It has the curves' tangents, if that is how they were fitted."""
        means = {name: self.beliefs[name].mean for name in sites_of(self.curves) - set(self.fresh)}

        def one(draw: dict[str, Tensor]) -> Tensor:
            cuts: dict[Any, Tensor] = {}
            if self.curves and self.fitted.linearised:
                steps = {name: draw[name] - mean for name, mean in means.items()}
                at_means, rises = torch.func.jvp(partial(replay, self.curves), (means,), (steps,))[:2]
                cuts = {node: a + b for node, a, b in zip(self.curves, at_means, rises, strict=True)}
            return replay(record, draw | cuts)

        needed = {name: values[name] for name in sites_of(record)}
        return torch.vmap(one, chunk_size=max(AT_ONCE // len(self.rows), 1) if self.curves else None)(needed)

    def draws_at_once(self) -> int:
        """How many draws fit in about 100 MB."""
        widest = max(site.blocks[1] for site in self.latent.values())
        numbers = len(self.rows) * widest + sum(
            belief.mean.numel() for belief in [*self.beliefs.values(), *self.fitted.beliefs.values()]
        )
        return max(2**23 // numbers, 1)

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

    def _linear(self, record: Any) -> Linear | None:
        parts = None if self.curves and not self.fitted.linearised else as_sum(record)
        try:
            return None if parts is None else Linear(parts, self.rows.values, self.latent, IndexCache())
        except UnsupportedError:
            return None


def _cell_numbers(rows: Observations) -> Tensor:
    times = [] if rows.times is None else [rows.times.unique(return_inverse=True)[1]]
    return cell_numbers([*rows.index.values(), *times])


def _in_step(belief: Belief, count: int) -> Tensor:
    """Draws of some rows, which all take the same random step from their means."""
    if not isinstance(belief, GaussianBelief):
        first = map_tensors(itemgetter(slice(1)), belief)
        return first.distribution().sample((count,)) / first.mean * belief.mean
    roots = torch.linalg.cholesky(belief.covariance)
    noise = torch.randn(count, 1, *roots.shape[1:-1]).to(roots)
    return belief.mean + matvec(roots, noise).reshape(count, *belief.mean.shape)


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

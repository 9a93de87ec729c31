"""What a sampler leaves beside its draws: their summary, and beliefs that an update can go on from."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from pyrotensor.engine.beliefs import Sampled, State
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.mixture import has_classes
from pyrotensor.engine.graph.observed import all_links
from pyrotensor.engine.graph.predictor import LinearPredictor
from pyrotensor.engine.latents.belief import Belief, rounded
from pyrotensor.engine.latents.dirichlet import DirichletBelief
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import UnsupportedError
from pyrotensor.infer.mcmc.aligned import aligned, aligned_classes
from pyrotensor.infer.mcmc.rounding import rounded_draws
from pyrotensor.poutine.cmm_messenger import CompiledMoments
from pyrotensor.poutine.ep_messenger import CompiledPropagation

REFITS = 8  # sweeps


def summarise(reader: ModelReader, draws: Mapping[str, Tensor], best: int, state: State) -> None:
    """Fill in `state.sampled` and `state.beliefs`, from the chains that share the `best` one's optimum.

    Beliefs are independent, so with the draws' moments they would overstate every prediction's variance: a
    bias and the offset, for one, are each unsure, and their sum is not. So a few sweeps refit them.
    """
    chains = len(next(iter(draws.values())))
    if has_classes(reader):
        ordered = _by_chain(aligned_classes(_flat(draws, range(chains))), chains)
        profiles = [DirichletBelief(table.double()).mean.mT for table in ordered.values() if table.dim() > 3]
        pooled = _sharing(profiles, best, chains)
        flat = _flat(ordered, pooled)
        state.beliefs = {name: DirichletBelief(table.double().mean(0)) for name, table in flat.items()}
        state.sampled = Sampled(ordered, dict(state.beliefs), pooled if len(pooled) < chains else None)
        return
    latents, linears, summary = latents_of(reader), _linears(reader, state), dict[str, Belief]()
    draws, terms = (
        rounded_draws(draws, latents, linears),
        [term for linear in linears for term in linear.terms],
    )
    moved = aligned(flat := _flat(draws, range(chains)), terms, latents)
    if len(pooled := _sharing(_by_chain(moved, chains).values(), best, chains)) < chains:
        moved = aligned(flat := _flat(draws, pooled), terms, latents)
    for name, latent in latents.items():
        summary[name] = latent.summary(moved.get(name, flat[name]).double(), summary)
    state.sampled = Sampled(dict(draws), summary, pooled if len(pooled) < chains else None)
    state.beliefs = dict(summary)
    with suppress(UnsupportedError), torch.no_grad():  # then no update can go on
        graph = Graph(reader, state.indexes)
        for _ in range(2):
            graph.update_priors(summary, list(moved))
        state.beliefs = dict(summary)
        rule = CompiledPropagation() if graph.is_yes_no and not graph.has_zeros else CompiledMoments()
        graph.is_repeated = True
        for _ in range(REFITS):
            rule.sweep(graph, state.beliefs)
    summary |= rounded(summary)
    state.beliefs = rounded(state.beliefs)


def beliefs_at(reader: ModelReader, values: Mapping[str, Tensor]) -> dict[str, Belief]:
    """Those of one draw, which tell a checkpoint what family each latent has."""
    if has_classes(reader):
        return {name: DirichletBelief(value) for name, value in values.items()}
    beliefs: dict[str, Belief] = {}
    for name, latent in latents_of(reader).items():
        beliefs[name] = latent.summary(values[name].expand(2, *values[name].shape), beliefs)
    return beliefs


def _sharing(factors: Iterable[Tensor], best: int, chains: int) -> list[int]:
    """The chains whose every column lies, on average, no further from the `best` one's than their draws do.

    Each of `factors` is (chains, draws, ..., columns), in one basis.
    """
    near = torch.ones(chains, dtype=torch.bool)
    for table in (factor.reshape(*factor.shape[:2], -1, factor.shape[-1]) for factor in factors):
        spread, means = table.var(1, correction=0).sum(1), table.mean(1)
        near &= ((means - means[best]).square().sum(1) <= spread + spread[best]).all(1).cpu()
    return near.nonzero()[:, 0].tolist()


def _flat(draws: Mapping[str, Tensor], chains: Sequence[int]) -> dict[str, Tensor]:
    return {name: table[list(chains)].flatten(0, 1) for name, table in draws.items()}


def _by_chain(draws: Mapping[str, Tensor], chains: int) -> dict[str, Tensor]:
    return {name: table.unflatten(0, (chains, -1)) for name, table in draws.items()}


def _linears(reader: ModelReader, state: State) -> list[LinearPredictor]:
    """The predictors, or none where they are not sums of contractions."""
    try:
        linears = [link.linear for link in all_links(reader, state.indexes)]
    except UnsupportedError:
        return []
    return [] if any(linear.curves for linear in linears) else linears

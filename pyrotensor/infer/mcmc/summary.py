"""What a sampler leaves beside its draws: their summary, and beliefs that an update can go on from."""

from collections.abc import Mapping
from contextlib import suppress

import torch
from torch import Tensor

from pyrotensor.beliefs import Sampled, State
from pyrotensor.errors import UnsupportedError
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.mixture import has_classes
from pyrotensor.graph.observed import read_observed
from pyrotensor.graph.sweep import cmm_sweep
from pyrotensor.infer.mcmc.aligned import aligned, aligned_classes, with_moments_of
from pyrotensor.latents.families import DirichletBelief
from pyrotensor.ops.moments import Term
from pyrotensor.poutine.ep_messenger import DAMPING, ep_sweep
from pyrotensor.tracing.reader import ModelReader

SWEEPS = 8


def settle(reader: ModelReader, draws: Mapping[str, Tensor], state: State) -> None:
    """Fill in `state.sampled` and `state.beliefs`.

    Beliefs are independent, so with the draws' moments they would overstate every prediction's variance: a
    bias and the offset, for one, are each unsure, and their sum is not. So a few sweeps refit them.
    """
    flat = {name: own.flatten(0, 1) for name, own in draws.items()}
    if has_classes(reader):
        flat = aligned_classes(flat)
        state.beliefs = {name: DirichletBelief(own.double().mean(0)) for name, own in flat.items()}
        ordered = {name: own.reshape(draws[name].shape) for name, own in flat.items()}
        state.sampled = Sampled(ordered, dict(state.beliefs))
        return
    moved = aligned(flat, _terms(reader, state))
    summary = {name: with_moments_of(own, reader.latent[name]) for name, own in (flat | moved).items()}
    state.sampled, state.beliefs = Sampled(dict(draws), summary), dict(summary)
    with suppress(UnsupportedError), torch.no_grad():  # then no update can go on
        graph = Graph(reader, state.indexes)
        for _ in range(2):
            graph.update_parents(summary, {}, children=list(moved))
        state.beliefs = dict(summary)
        for state.sweeps in range(SWEEPS):
            if graph.is_yes_no:
                ep_sweep(graph, state, DAMPING)
            else:
                cmm_sweep(graph, state.beliefs, state)


def _terms(reader: ModelReader, state: State) -> list[Term]:
    """Those of the predictors, or none where they are not sums of contractions."""
    try:
        sites = [read_observed(site, reader.latent, state.indexes) for site in reader.observed.values()]
    except UnsupportedError:
        return []
    linears = [site.linear for site in sites if site is not None]
    return [] if any(own.curves for own in linears) else [term for own in linears for term in own.terms]

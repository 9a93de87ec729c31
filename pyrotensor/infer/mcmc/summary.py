"""What a sampler leaves beside its draws: their summary, and beliefs that an update can go on from."""

from collections.abc import Mapping
from contextlib import suppress

import torch
from torch import Tensor

from pyrotensor.beliefs import Sampled, State
from pyrotensor.errors import UnsupportedError
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.mixture import has_classes
from pyrotensor.graph.observed import all_links
from pyrotensor.graph.sweep import sweep
from pyrotensor.infer.mcmc.aligned import aligned, aligned_classes
from pyrotensor.latents.belief import Belief
from pyrotensor.latents.dirichlet import DirichletBelief
from pyrotensor.latents.kinds import latents_of
from pyrotensor.ops.moments import Term
from pyrotensor.poutine.cmm_messenger import ConditionalMoments
from pyrotensor.poutine.ep_messenger import ExpectationPropagation
from pyrotensor.tracing.reader import ModelReader

REFITS = 8  # sweeps


def summarise(reader: ModelReader, draws: Mapping[str, Tensor], state: State) -> None:
    """Fill in `state.sampled` and `state.beliefs`.

    Beliefs are independent, so with the draws' moments they would overstate every prediction's variance: a
    bias and the offset, for one, are each unsure, and their sum is not. So a few sweeps refit them.
    """
    flat = {name: table.flatten(0, 1) for name, table in draws.items()}
    if has_classes(reader):
        flat = aligned_classes(flat)
        state.beliefs = {name: DirichletBelief(table.double().mean(0)) for name, table in flat.items()}
        ordered = {name: table.reshape(draws[name].shape) for name, table in flat.items()}
        state.sampled = Sampled(ordered, dict(state.beliefs))
        return
    latents, summary = latents_of(reader), dict[str, Belief]()
    moved = aligned(flat, _terms(reader, state), latents)
    for name, latent in latents.items():
        summary[name] = latent.summary(moved.get(name, flat[name]).double(), summary)
    state.sampled, state.beliefs = Sampled(dict(draws), summary), dict(summary)
    with suppress(UnsupportedError), torch.no_grad():  # then no update can go on
        graph = Graph(reader, state.indexes)
        for _ in range(2):
            graph.update_priors(summary, list(moved))
        state.beliefs, rule = (
            dict(summary),
            ExpectationPropagation() if graph.is_yes_no and not graph.has_zeros else ConditionalMoments(),
        )
        for _ in range(REFITS):
            sweep(graph, state.beliefs, rule)


def _terms(reader: ModelReader, state: State) -> list[Term]:
    """Those of the predictors, or none where they are not sums of contractions."""
    try:
        links = all_links(reader, state.indexes)
    except UnsupportedError:
        return []
    return (
        []
        if any(link.linear.curves for link in links)
        else [term for link in links for term in link.linear.terms]
    )

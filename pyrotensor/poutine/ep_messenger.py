"""Expectation propagation."""

from collections.abc import Container, Mapping
from typing import cast

import psutil
import torch
from torch import Tensor

from pyrotensor.beliefs import Beliefs, State
from pyrotensor.errors import DataError
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.network_weights import Pull, update_wide
from pyrotensor.graph.observed import Observed
from pyrotensor.graph.sweep import cmm_sweep
from pyrotensor.graph.trust_region import combine_within_reach
from pyrotensor.heuristics import pruning
from pyrotensor.heuristics.descent import mode_is_sound
from pyrotensor.ops import shards
from pyrotensor.ops.linearised import Linearised
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.sites import Sites
from pyrotensor.poutine.sweep_messenger import SweepMessenger

DAMPING = 0.5


def check_damping(damping: float) -> None:
    if not 0 <= damping < 1:
        raise DataError(
            f"damping is the share of the old site that stays, from 0 to below 1, not {damping!r}"
        )


def memory_needed(graph: Graph) -> int:
    """In bytes, as measured. An entry has a site and a cavity for each block, and a sweep makes copies."""
    total = 0
    for site in graph.observed:
        sizes = [graph.latent[name].blocks[1] for name in site.linear.indexes]
        total += 8 * site.linear.count * (sum(4 * d + 16 for d in sizes) + 4 * max(sizes, default=0))
    return max(shards.each(total))


def memory_held(graph: Graph) -> int:
    device = graph.observed[0].noise.y.device
    own = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    return min(shards.each(own))


class EPMessenger(SweepMessenger):
    """Keeps a Gaussian site for each entry and block, and refits it against the cavity: all else.

    The latents are visited one after another, because updating them all at once overshoots.
    """

    def __init__(self, beliefs: Beliefs, damping: float = DAMPING) -> None:
        check_damping(damping)
        super().__init__(beliefs)
        self.damping = damping

    def read(self) -> Graph:
        graph = super().read()
        if (needed := memory_needed(graph)) > (held := memory_held(graph)):
            raise DataError(
                f"ep's sites would need about {needed / 2**30:,.1f} GiB, and this device has "
                f"{held / 2**30:,.1f}. cmm, gibbs and adf keep none"
            )
        return graph

    def sweep(self, graph: Graph, state: State) -> dict[str, float]:
        if pruning.is_due(graph, state.sweeps):
            beliefs = dict(state.beliefs)
            elbo = max(cmm_sweep(graph, beliefs, state) for _ in range(pruning.FREE))
            if pruning.prune(graph, beliefs, elbo, state) > elbo:
                state.beliefs, state.sites = beliefs, {}
        state.beliefs.update(state.climb.ahead(graph.chains, graph.points, state.beliefs))
        # A site sees only the mean of what multiplies a number. For a component that the data do not need,
        # that mean goes to 0, so the site would say nothing, and the number would never be switched off.
        return ep_sweep(graph, state, self.damping, conditional=graph.sparse_cores())


def ep_sweep(
    graph: Graph, state: State, damping: float, conditional: Container[str] = ()
) -> dict[str, float]:
    """Refit every site once. The latents in `conditional` take conditional moments in place of sites."""
    beliefs = state.beliefs
    predictors = {site: site.linear.predictor(beliefs) for site in graph.observed}
    for site, predictor in predictors.items():
        for name in site.linear.indexes:
            _divide_out(site, name, predictor, state)

    if graph.wide:
        _refit_wide(
            graph, {s: cast(Linearised, p) for s, p in predictors.items() if s.linear.wide}, state, damping
        )
    for name in (name for name in graph.operands if name not in graph.wide):
        messages, weights = [], {}
        for site in graph.readers(name):
            predictor = predictors[site]
            mean, variance = predictor.mean(), predictor.variance()
            tilt = site.noise.tilt(mean, variance, beliefs)
            weights[predictor] = tilt.beta.clamp(min=0)
            if name in conditional:
                messages.append(site.linear.predictor(beliefs).message(name, *tilt.natural(mean, variance)))
                continue
            new = Sites.match(predictor.blocks[name], predictor.gradient(name), tilt)
            old = state.sites.get((site.name, name))
            state.sites[site.name, name] = new if old is None else old.toward(new, 1 - damping)
            messages.append(state.sites[site.name, name].message())
        beliefs[name] = combine_within_reach(graph, name, beliefs, messages, weights)
        for site in graph.readers(name):
            _divide_out(site, name, predictors[site], state)

    moments, log_loo = {}, []
    for site, predictor in predictors.items():
        mean, variance = predictor.mean(), predictor.variance()
        tilt = site.noise.tilt(mean, variance, beliefs)
        moments[site] = tilt.moments(mean, variance)
        log_loo.append(tilt.log_evidence.sum())
    graph.update_parents(beliefs, moments)
    return {"log_loo": float(*shards.total(torch.stack(log_loo).sum()))}


def _refit_wide(
    graph: Graph, predictors: Mapping[Observed, Linearised], state: State, damping: float
) -> None:
    """An entry has moved its own f by its slope times the weights' variance, which its cavity takes back."""
    pulls, step = {}, 1 - damping if state.undone else 1.0
    for site, predictor in predictors.items():
        predictor.keeps_tangent = state.late
        if len(last := state.undone.get(site.name, ())) == predictor.count:
            predictor.undone = cast(Tensor, last)
        tilt = site.noise.tilt(predictor.mean(), predictor.variance(), state.beliefs)
        # Counting the weights' own variance as noise keeps them free to move, until the rows are well known.
        beta = tilt.beta.clamp(min=0)
        own = predictor.wide_variance() * mode_is_sound(graph.latent, graph.entries)
        pulls[site] = Pull(predictor, tilt.alpha, beta, beta / (1 - beta * own).clamp(min=1e-6))
    before = {site: (predictor.mean(), predictor.wide_variance()) for site, predictor in predictors.items()}
    update_wide(graph, pulls, state.beliefs, step)
    for site, (predictor, alpha, beta, _) in pulls.items():
        mean, variance = before[site]
        predictor.undone = state.undone[site.name] = (beta * (predictor.mean() - mean) - alpha) * variance


def _divide_out(site: Observed, name: str, predictor: Predictor, state: State) -> None:
    """Put a latent's cavities into the predictor. Sites that were made for other entries are dropped."""
    block = site.linear.block(name, state.beliefs[name])
    sites = state.sites.get((site.name, name))
    if sites is not None and (sites.index is not block.index or len(sites.shift) != predictor.count):
        del state.sites[site.name, name]
        sites = None
    predictor.replace(name, block if sites is None else sites.cavity(block))

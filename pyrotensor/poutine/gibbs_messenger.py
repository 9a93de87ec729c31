"""Gibbs sampling."""

from collections.abc import Mapping
from typing import cast

from torch import Tensor

from pyrotensor.beliefs import State
from pyrotensor.graph.graph import Graph, Moments
from pyrotensor.graph.likelihood import GaussianNoise
from pyrotensor.graph.mixture import ClassGraph, has_classes
from pyrotensor.graph.observed import Observed
from pyrotensor.graph.sweep import visit
from pyrotensor.latents.families import Belief, GaussianBelief, GaussianDraw, PrecisionBelief, PrecisionDraw
from pyrotensor.latents.gaussian import GaussianPrior
from pyrotensor.ops import shards
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.random import Random
from pyrotensor.poutine.sweep_messenger import SweepMessenger
from pyrotensor.tracing.record import unsupported


class GibbsMessenger(SweepMessenger):
    """`cmm`'s sweep, in which each latent is drawn from its belief, and is then taken as certain.

    The messages to a block are then its exact conditional. After a sweep, each belief is a `Delta` at the
    chain's new value. A mixture's tables are their conditionals, given the classes just drawn.
    """

    def read(self) -> Graph | ClassGraph:
        if has_classes(self):
            return ClassGraph(self)
        graph = super().read()
        check_conjugate(graph)
        return graph

    def update(self, graph: Graph | ClassGraph, state: State) -> dict[str, float]:
        if isinstance(graph, ClassGraph):
            return {"log_likelihood": graph.draw(state)}
        return super().update(graph, state)

    def sweep(self, graph: Graph, state: State) -> dict[str, float]:
        state.sites.clear()
        beliefs, device = state.beliefs, graph.observed[0].noise.y.device
        for name, site in graph.latent.items():
            if name in graph.blocks and not isinstance(beliefs[name], GaussianDraw):
                beliefs[name] = GaussianDraw.at(beliefs[name].mean, site.block_dims)
        drawing, random = _Drawing(graph, state.random(device)), state.random(device, 1 + shards.rank())
        predictors = {site: site.linear.predictor(beliefs) for site in graph.observed}
        natural = {site: _natural(site, own, beliefs, random) for site, own in predictors.items()}
        visit(drawing, graph.operands, predictors, natural, beliefs)
        values = {site: predictor.mean() for site, predictor in predictors.items()}
        drawing.update_parents(beliefs, {site: (f, f.new_zeros(())) for site, f in values.items()})
        return {
            "log_likelihood": float(sum(site.noise.log_likelihood(f, beliefs) for site, f in values.items()))
        }


class _Drawing(Graph):
    """`graph`, whose updates give a draw where they would give a belief."""

    def __init__(self, graph: Graph, random: Random) -> None:
        vars(self).update(vars(graph))
        self.random = random

    def combine(self, name: str, beliefs: Mapping[str, Belief], messages: list[Message]) -> GaussianBelief:
        conditional, site = sum(messages, self.before_data(name, beliefs)), self.latent[name]
        value = conditional.draw(self.random.normal(conditional.shift))
        return GaussianDraw.at(value.reshape(site.shape), site.block_dims)

    def update_precision(self, name: str, beliefs: dict[str, Belief], moments: Moments) -> None:
        super().update_precision(name, beliefs, moments)
        own = cast(PrecisionBelief, beliefs[name])
        value = (
            self.random.wishart(own.shape, own.rate)
            if own.is_matrix
            else self.random.gamma(own.shape) / own.rate
        )
        beliefs[name] = PrecisionDraw.at(value, own)


def _natural(
    site: Observed, predictor: Predictor, beliefs: Mapping[str, Belief], random: Random
) -> tuple[Tensor, Tensor]:
    if isinstance(site.noise, GaussianNoise):
        return site.noise.natural(beliefs)
    return site.noise.rule.augment(site.noise.y, predictor.mean(), random)


def check_conjugate(graph: Graph) -> None:
    """Refuse a graph in which some conditional is not Gaussian, Gamma or Wishart."""
    for name, prior in graph.blocks.items():
        if not isinstance(prior, GaussianPrior):
            kind = type(graph.latent[name].base).__name__
            raise unsupported(name, f"its prior, {kind}, is not conjugate", "gibbs", "cmm, ep and svi")
    for name in graph.points:
        raise unsupported(name, "only its most probable value is learned", "gibbs", "svi")
    for site in graph.observed:
        for curve in site.linear.curves:
            names = set(curve.names) & set(graph.latent)
            raise unsupported(names, "pt.entrywise is not linear in a block", "gibbs")
        if not isinstance(site.noise, GaussianNoise) and not hasattr(site.noise.rule, "augment"):
            raise unsupported(site.name, "its likelihood is neither Gaussian nor probit", "gibbs")

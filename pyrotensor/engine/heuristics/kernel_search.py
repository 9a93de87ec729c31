"""Learning a chain's lengthscale and std from its evidence."""

import torch

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.sweep import Sweeper
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.point import PointBelief

# In their logs, since a step of 0 could never grow again. A long chain pins them to about 1 / sqrt(knots),
# and a step of that size would cost more than a late sweep gains.
LEAST_STEP, LONG_CHAIN = 0.004, 1000


class KernelSearch(Sweeper):
    """Before each sweep, moves each point up its chain's evidence.

    Each number's step grows until the slope turns, and then halves.
    EM would crawl: the states at close times hardly leave the lengthscale any freedom.
    """

    def __init__(self, inner: Sweeper) -> None:
        self.inner, self.steps = inner, dict[str, torch.Tensor]()

    def sweep(self, graph: Graph, beliefs: dict[str, Belief]) -> float:
        beliefs.update(self.ahead(graph, beliefs))
        return self.inner.sweep(graph, beliefs)

    def forget(self) -> None:
        self.inner.forget()

    def ahead(self, graph: Graph, beliefs: Known) -> dict[str, Belief]:
        moved: dict[str, Belief] = {}
        for name, point in graph.points.items():
            with torch.enable_grad():
                log = beliefs[name].mean.log().requires_grad_()
                (slope,) = torch.autograd.grad(point.log_prior(log.exp()), log)
            knots = LONG_CHAIN
            for chain in graph.chains.values():
                if name in chain.kernel:
                    knots = max(knots, chain.rows)
                    slope = slope + chain.slope_in(name, beliefs)
            sign, last = slope.sign(), self.steps.get(name)
            size = torch.full_like(sign, settings.KERNEL_STEP / 2)
            if last is not None:
                size = last.abs() * torch.where(last * sign > 0, settings.KERNEL_STEP_GROWTH, 0.5)
            least = LEAST_STEP * (LONG_CHAIN / knots) ** 0.5
            self.steps[name] = sign * size.clamp(least, settings.KERNEL_STEP)
            moved[name] = PointBelief((log.detach() + self.steps[name]).exp())
        return moved

    def slow_down(self) -> None:
        self.steps = {name: step / 3 for name, step in self.steps.items()}

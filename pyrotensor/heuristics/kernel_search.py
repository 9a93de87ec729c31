"""Learning a chain's lengthscale and std from its evidence."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np
import torch

from pyrotensor import settings
from pyrotensor.distributions.smoothed_chain import SmoothedChain
from pyrotensor.graph.graph import Graph
from pyrotensor.latents.belief import Belief, Known, typical_values
from pyrotensor.latents.chain import Chain, ChainBelief
from pyrotensor.latents.point import PointBelief

LEAST_STEP = 0.004  # in their logs. A step of 0 could never grow again


@dataclass
class KernelSearch:
    """Moves each point up its chain's evidence, by a step that grows until the slope turns, then halves.

    EM would crawl: the states at close times hardly leave the lengthscale any freedom.
    """

    steps: dict[str, float] = field(default_factory=dict)
    count: int = 0

    def ahead(self, graph: Graph, beliefs: Known) -> dict[str, Belief]:
        moved: dict[str, Belief] = {}
        for name, point in graph.points.items():
            with torch.enable_grad():
                log = beliefs[name].mean.log().requires_grad_()
                (slope,) = torch.autograd.grad(point.log_prior(log.exp()), log)
            for child, chain in graph.chains.items():
                if name in chain.kernel:
                    slope = slope + cast(ChainBelief, beliefs[child]).slope[chain.kernel.index(name)]
            sign, last = float(slope.sign()), self.steps.get(name)
            size = settings.KERNEL_STEP / 2
            if last is not None:
                size = abs(last) * (settings.KERNEL_STEP_GROWTH if last * sign > 0 else 0.5)
            self.steps[name] = sign * min(max(size, LEAST_STEP), settings.KERNEL_STEP)
            moved[name] = PointBelief((log.detach() + self.steps[name]).exp())
        self.count += 1
        for chain in graph.chains.values() if self.count == settings.SURVEY_SWEEP else ():
            moved |= _survey(chain, beliefs)
        return moved

    def slow_down(self) -> None:
        self.steps = {name: step / 3 for name, step in self.steps.items()}


def _survey(chain: Chain, beliefs: Known) -> dict[str, Belief]:
    """The lengthscale of most evidence, among this one and some from the knots' gap to their span.

    A trend and a short cycle each have a peak, and a climb sees only the nearer.
    """
    name, belief, gaps = chain.kernel[0], cast(ChainBelief, beliefs[chain.name]), chain.knots.gaps
    if name is None or gaps.isinf().all():
        return {}
    gap, values = float(gaps[gaps.isfinite()].median()), typical_values(beliefs, chain.parents)
    best = belief.log_evidence, values[name]
    for value in belief.kernel.new_tensor(np.geomspace(2 * gap, chain.knots.span / 2, settings.SURVEYED)):
        if abs((value / belief.kernel[1]).log()) > 1:
            smoothed = SmoothedChain(chain.process(values | {name: value}), belief.sites())
            best = max(best, (smoothed.log_evidence, value))
    return {} if best[1] is values[name] else {name: PointBelief(best[1])}

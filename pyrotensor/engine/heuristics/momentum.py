"""Nesterov's acceleration, for sweeps that update one block at a time.

Such sweeps creep along the narrow valleys that products of factors make, each in nearly the same
direction as the last. Starting a sweep further along that direction saves most of them.
"""

import math
from dataclasses import replace

import numpy as np
from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.sweep import Rule, Sweeper
from pyrotensor.engine.heuristics.kernel_search import KernelSearch
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief

DRIFT = 0.005  # of a component's size, over the latter half of the sweeps
WINDOW, MOST_SWEEPS = 10, 200  # of a climb


class Momentum(Sweeper):
    """Around a `rule` whose score is an ELBO. The kernels' parameters move ahead with the means."""

    def __init__(self, rule: Rule) -> None:
        self.rule, self.search, self.elbo = rule, KernelSearch(rule), -math.inf
        self.means: dict[str, Tensor] = {}  # before the last sweep
        self.run = 0  # sweeps since the last restart
        self.sizes: list[np.ndarray] = []  # of the components, after each sweep

    def sweep(self, graph: Graph, beliefs: dict[str, Belief]) -> float:
        """One from further along, which is done again without that if the ELBO would fall.

        Under other than Gaussian noise a plain sweep can lower the ELBO too, and then the rule slows down.
        One that loses a nat for each entry has run away, so it is done again as warily as a first sweep.
        """
        rule, points = self.rule, self.search.ahead(graph, beliefs)
        is_plain = not (graph.is_gaussian or self.run)
        ahead, before = self._ahead(beliefs) | points, rule.last
        elbo = rule.sweep(graph, ahead)
        if not (elbo >= self.elbo or is_plain):
            self.run = int(graph.is_gaussian)
            self.search.slow_down()
            rule.last = before
            elbo = rule.sweep(graph, ahead := dict(beliefs))
        if not (elbo >= self.elbo - graph.entries or graph.is_gaussian):
            rule.forget()
            elbo = rule.sweep(graph, ahead := dict(beliefs))
        beliefs.update(ahead)
        rule.adapt(overshot=elbo < self.elbo - settings.TOLERANCE * graph.entries / 10)
        self.elbo = elbo
        knots = sum(chain.rows for chain in graph.chains.values())  # which can take a component's place
        if graph.is_gaussian and not graph.is_sparse and graph.entries >= settings.FEW_ENTRIES * knots:
            self.sizes.append(graph.component_sizes(beliefs).cpu().numpy())
        return elbo

    @property
    def is_drifting(self) -> bool:
        """Whether a component still grows or shrinks. Nearly collinear ones do so on a level ELBO.

        It is asked only where the entries are enough to pin the components down, and not of slight ones.
        """
        if not self.sizes or not self.sizes[-1].size:
            return False
        sizes = np.array(self.sizes[len(self.sizes) // 2 :])
        least, most = sizes.min(0), sizes.max(0)
        return bool((most - least > DRIFT * np.maximum(most, max(most.max() / 10, 1.0))).any())

    def _ahead(self, beliefs: Known) -> dict[str, Belief]:
        """`beliefs`, with each Gaussian's mean moved on by a growing share of its last step."""
        share, before = self.run / (self.run + settings.MOMENTUM_LAG), self.means
        gaussians = {name: b for name, b in beliefs.items() if isinstance(b, GaussianBelief)}
        self.means, self.run = {name: b.mean for name, b in gaussians.items()}, self.run + 1
        return dict(beliefs) | {
            name: replace(b, mean=b.mean.lerp(before[name], -share))
            for name, b in gaussians.items()
            if share and name in before
        }


def climb(graph: Graph, beliefs: dict[str, Belief], rule: Rule) -> None:
    """Sweeps until the ELBO levels off, for a method that cannot learn a kernel by itself."""
    momentum, elbos = Momentum(rule), []
    for _ in range(MOST_SWEEPS):
        elbos.append(momentum.sweep(graph, beliefs))
        if len(elbos) > WINDOW and elbos[-1] - elbos[-1 - WINDOW] < settings.TOLERANCE * graph.entries:
            break

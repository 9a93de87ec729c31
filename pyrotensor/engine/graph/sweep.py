"""The one sweep over a factor graph. Each method is a `Rule` for the messages that it sends."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link, Moments
from pyrotensor.engine.graph.network_weights import move_weights
from pyrotensor.engine.graph.trust_region import combine_within_reach
from pyrotensor.engine.latents.base import Natural
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.ops.gaussian import Message, product


class Sweeper:
    """Whatever updates all the beliefs once: a `Rule`, or a heuristic that is wrapped around one."""

    def sweep(self, graph: Graph, beliefs: dict[str, Belief]) -> float:
        """Update `beliefs` in place, and return their score."""
        raise NotImplementedError

    def forget(self) -> None:
        """Drop what earlier sweeps have left behind."""

    @property
    def is_drifting(self) -> bool:
        """Whether the beliefs still move in a way that the score does not show."""
        return False


class Rule(Sweeper):
    """What one method does at each step of a sweep. It lasts from one sweep to the next.

    `last` may hold each link's Gaussian from the sweep before. It is replaced and never changed in place,
    so a sweep is undone by putting the old one back.
    """

    last: Mapping[str, Natural] = {}

    def sweep(self, graph: Graph, beliefs: dict[str, Belief]) -> float:
        self.begin(graph, beliefs)
        visit(self, graph.operands)
        moments = {link: self.moments(link) for link in graph.observed}
        for name in graph.parents:
            beliefs[name] = self.update_parent(name, moments)
        score = self.score(moments)
        self.end()
        return score

    def begin(self, graph: Graph, beliefs: dict[str, Belief]) -> None:
        self.graph, self.beliefs = graph, beliefs
        self.predictors = {link: link.linear.predictor(beliefs) for link in graph.links}
        self.gaussians: dict[Link, Natural] = {}

    def turns(self, name: str) -> Sequence[Tensor | None]:
        """The rows of a block that move together. Two that share an entry would each claim its residual."""
        return self.graph.colours(name) or [None]

    def gaussian(self, link: Link) -> Natural:
        """The link's likelihood as a Gaussian in its predictor f: a precision and a shift for each entry."""
        raise NotImplementedError

    def message(self, link: Link, name: str) -> Message | None:
        """What the link's entries say about each row of a block."""
        raise NotImplementedError

    def combine(self, name: str, messages: list[Message]) -> Belief:
        """A block's new belief. A regression that moves its prior goes first."""
        self.beliefs.update(self.graph.regressed(name, self.beliefs, messages))
        return self.moved(name, messages)

    def moved(self, name: str, messages: list[Message]) -> Belief:
        weights = {self.predictors[link]: self.gaussians[link][0] for link in self.graph.readers(name)}
        return combine_within_reach(self.graph, name, self.beliefs, messages, weights)

    def commit(self, link: Link, name: str) -> None:
        """Put a block's new belief into a predictor."""
        for key in link.linear.reads(name):
            self.predictors[link].replace(key, link.linear.block(key, self.beliefs[name]))

    def move_network(self) -> None:
        """Update a network's weights, which move together."""
        gaussians = {link: self.once(link) for link in self.graph.network_links}
        move_weights(self.graph, self.predictors, gaussians, self.beliefs)

    def moments(self, link: Link) -> Moments:
        """The predictor's mean and variance, from which the likelihood's own parameters learn."""
        raise NotImplementedError

    def update_parent(self, name: str, moments: Mapping[Link, Moments]) -> Belief:
        return self.graph.updated(name, self.beliefs, moments)

    def score(self, moments: Mapping[Link, Moments]) -> float:
        raise NotImplementedError

    def adapt(self, overshot: bool) -> None:
        """Hear whether the last sweep has lowered the score."""

    def forget(self) -> None:
        self.last = {}

    def end(self) -> None:
        """Let go of the few numbers that were held for every entry."""
        del self.graph, self.beliefs, self.predictors, self.gaussians

    def once(self, link: Link) -> Natural:
        """`gaussian`, as it was when this sweep first came to the link."""
        if link not in self.gaussians:
            self.gaussians[link] = self.gaussian(link)
        return self.gaussians[link]


def visit(rule: Rule, names: Sequence[str]) -> None:
    """Update some blocks one after another. All at once, each would claim the same residuals."""
    graph, together = rule.graph, set(names) & set(rule.graph.network_weights)
    if together:
        rule.move_network()
    for name in (name for name in names if name not in together):
        for colour in rule.turns(name):
            sent = (
                rule.message(link, key) for link in graph.readers(name) for key in link.linear.reads(name)
            )
            summed = product([message for message in sent if message is not None])
            new = rule.combine(name, [] if summed is None else [summed.over_processes()])
            rule.beliefs[name] = new if colour is None else new.where(colour, rule.beliefs[name])
            for link in graph.readers(name):
                rule.commit(link, name)

"""How much work a search may do, and how much a fit is. Both are counted, so a seed gives one answer."""

from typing import Any, NamedTuple

from pyrotensor.data import Observations
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.predictor import IndexCache
from pyrotensor.infer import CMM, EP, Gibbs
from pyrotensor.infer.method import Method
from pyrotensor.models import Decomposition
from pyrotensor.tracing.reader import read_model


class Effort(NamedTuple):
    """`work` is for 100,000 entries, in about a second of one core. A trial has `length` times `SWEEPS`.

    Up to so many `folds` are used, until they hold out so many `rows`.
    """

    work: float
    length: float
    rows: int
    folds: int

    def budget(self, entries: int) -> float:
        """Each candidate costs less on a small table, and more of them are worth trying."""
        return self.work * (entries / 100_000) ** (1 / 3)


EFFORTS = {
    "quick": Effort(36, 0.5, 400, 2),
    "normal": Effort(360, 1, 1500, 3),
    "thorough": Effort(2000, 2, 5000, 5),
}
SWEEPS = {"gibbs": 100, "ep": 16, "cmm": 30}
DRAWS_KEPT = 60  # for each trial's length of a sampler
MOST_CHAINS, LONGEST_CLIMB = 4, 3  # and the most that cmm and ep gain from, in trials' lengths

# The work of a sweep under gibbs: for a latent, a number in a row's matrix, and one that an entry reads.
LATENT, MATRIX, NUMBER = 6e-4, 2.5e-8, 1e-9
INTEGRAL = 1.5e-6  # and for an entry whose likelihood has no closed form
SLOWER = {"gibbs": 1.0, "cmm": 1.7, "ep": 6.0}
START = 25  # sweeps of gibbs that a fit's start, its check and its trial's predictions are worth


def method_of(name: str, length: float) -> Method:
    """The method that takes `length` times its `SWEEPS`. A sampler shares those among several chains."""
    if name != "gibbs":
        return {"cmm": CMM, "ep": EP}[name](sweeps=round(SWEEPS[name] * min(length, LONGEST_CLIMB)))
    chains = min(max(int(length / 1.5), 1), MOST_CHAINS)
    sweeps = round(SWEEPS[name] * length / chains)
    return Gibbs(
        warmup=sweeps // 4,
        draws=sweeps - sweeps // 4,
        chains=chains,
        keep=round(DRAWS_KEPT * max(length, 1) ** 0.7),
    )


class Work(NamedTuple):
    """That of a fit: what it takes to `start`, and then to `run` for each trial's length."""

    start: float
    run: float
    has_kernel: bool

    def of(self, length: float) -> float:
        return self.start + self.run * length


def work_of(model: Decomposition, method: str, data: Observations) -> Work:
    graph = Graph(read_model(model.model, model._prepared(data)), IndexCache())
    drawn, own = _sweep(graph, "gibbs"), _sweep(graph, method)
    kernel = SWEEPS["cmm"] * _sweep(graph, "cmm") * bool(graph.points and method == "gibbs")
    return Work(START * drawn + kernel, SWEEPS[method] * own, bool(graph.points))


def _sweep(graph: Graph, method: str) -> float:
    latents: Any = graph.blocks
    rows = sum(
        own.rows * (own.d + 2) ** 2 * (own.d if name in graph.chains else 1) ** 0.5
        for name, own in latents.items()
    )
    regressed = sum(own.rows * own.d * own.design.shape[1] for own in latents.values() if own.design)
    work = LATENT * (len(graph.sites) + 5 * len(graph.chains)) + MATRIX * (rows + 2 * regressed)
    for link in graph.links:
        sizes = [latents[name].d for name in link.linear.indexes]
        likelihood = link.likelihood
        is_closed = likelihood.is_gaussian or (likelihood.is_augmented and method == "gibbs")
        integrals = 0 if is_closed else 1 if method == "cmm" else len(sizes) / 2
        work += link.linear.count * (
            SLOWER[method] * NUMBER * sum(d * (d / 4 + 10) for d in sizes) + INTEGRAL * integrals
        )
    return work

"""How much work a search may do, and how much a fit is. Both are counted, so a seed gives one answer."""

from typing import NamedTuple

from pyrotensor.data import Observations
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.infer import CMM, EP, Gibbs
from pyrotensor.infer.method import Method
from pyrotensor.models import Decomposition
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.statespace.kernels import state_size


class Effort(NamedTuple):
    """`work` is for 100,000 entries, in about a second of one core. A trial has `length` times `SWEEPS`.

    Up to so many `folds` are used, until they hold out so many `rows`.
    """

    work: float
    length: float
    rows: int
    folds: int

    def budget(self, entries: int) -> float:
        """Each candidate costs less on a small table, and more of them are worth trying.

        A large table needs as many sweeps as any other, so there the budget grows with the entries.
        """
        return self.work * max((entries / 100_000) ** (1 / 3), entries / 250_000)


EFFORTS = {
    "quick": Effort(36, 0.5, 400, 2),
    "normal": Effort(360, 1, 3000, 3),
    "thorough": Effort(2000, 2, 5000, 5),
}
SWEEPS = {"gibbs": 100, "ep": 16, "cmm": 30}
DRAWS_KEPT = 60  # for each trial's length of a sampler
MOST_CHAINS = 4

# The work of a sweep, from timings of each part.
LATENT, MATRIX, NUMBER = 6e-4, 2.5e-8, 1e-9  # a latent, a number of a row's matrix, and one an entry reads
KNOT, FILTERED = 1.5e-6, 5e-9  # a chain's knot, and a product in its filter
HIDDEN, INTEGRAL = 5e-7, 2.5e-6  # an entry's hidden draw, and its likelihood's integral
SLOWER = {"gibbs": 1.0, "cmm": 1.7, "ep": 3.5}  # for each number that an entry reads
PLAIN_EP = 3.0  # what ep costs where it has no compiled loop: on few entries, or long rows
DRAWN_CHAIN = 3.0  # what a chain's draw costs, in smoothers
START = 25  # sweeps that a fit's start, its check and its trial's predictions are worth


def method_of(name: str, length: float) -> Method:
    """The method that takes `length` times its `SWEEPS`. A sampler shares those among several chains."""
    if name != "gibbs":
        return {"cmm": CMM, "ep": EP}[name](sweeps=round(SWEEPS[name] * length))
    chains = min(max(int(length / 1.5), 1), MOST_CHAINS)
    sweeps = round(SWEEPS[name] * length / chains)
    warmup, keep = sweeps // 4, round(DRAWS_KEPT * max(length, 1) ** 0.7)
    return Gibbs(warmup=warmup, draws=sweeps - warmup, chains=chains, keep=keep)


class Work(NamedTuple):
    """That of a fit: what it takes to `start`, and then to `run` for each trial's length."""

    start: float
    run: float
    has_kernel: bool

    def of(self, length: float) -> float:
        return self.start + self.run * length


def work_of(model: Decomposition, method: str, data: Observations) -> Work:
    graph = Graph(read_model(model.model, model._prepared(data)), IndexCache())
    drawn, sweep = min(_sweep(graph, "gibbs"), _sweep(graph, "cmm")), _sweep(graph, method)
    kernel = SWEEPS["cmm"] * _sweep(graph, "cmm") * bool(graph.points and method == "gibbs")
    return Work(START * drawn + kernel, SWEEPS[method] * sweep, bool(graph.points))


def _sweep(graph: Graph, method: str) -> float:
    work = LATENT * (len(graph.sites) + 5 * len(graph.chains))
    for latent in graph.blocks.values():
        features = latent.design.shape[1] if latent.design else 0
        work += MATRIX * latent.rows * ((latent.d + 2) ** 2 + 3 * latent.d * features)
    for chain in graph.chains.values():
        p = state_size(chain.site.base.form)
        smoother = chain.rows * (KNOT + FILTERED * (p * chain.d) ** 2 * (p + chain.d))
        work += smoother * (DRAWN_CHAIN if method == "gibbs" else 1)
    for link in graph.links:
        sizes, likelihood = [graph.blocks[name].d for name in link.linear.indexes], link.likelihood
        is_compiled = link.linear.count >= dispatch.MANY and max(sizes, default=0) <= dispatch.SMALL
        is_plain = method == "ep" and not is_compiled
        each = SLOWER[method] * PLAIN_EP**is_plain * NUMBER * sum(d * (d / 4 + 10) for d in sizes)
        if not likelihood.is_gaussian:
            integrals = INTEGRAL * (len(sizes) / 2 if is_plain or method == "gibbs" else 1)
            each += HIDDEN if likelihood.is_augmented and method == "gibbs" else integrals
        work += link.linear.count * each
    return work

"""How much work a search may do, and how much a fit is. Both are counted, so a seed gives one answer."""

from typing import NamedTuple

from pyrotensor import settings
from pyrotensor.data import Observations
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.plan.reader import plan_of
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.infer import CMM, EP, Gibbs
from pyrotensor.infer.mcmc.summary import REFITS
from pyrotensor.infer.method import Method
from pyrotensor.models import Decomposition
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.statespace.kernels import state_size


class Effort(NamedTuple):
    """`work` is for a middling table, in about seconds of one core. A trial has `length` times `SWEEPS`.

    Up to so many `folds` are used, until they hold out so many `rows`. However dear a table's first
    real model is, the budget holds so many `trials` of it.
    """

    work: float
    length: float
    rows: int
    folds: int
    trials: int

    def budget(self, entries: int) -> float:
        """Each candidate costs less on a small table, and more of them are worth trying.

        A large table needs as many sweeps as any other, so there the budget grows with the entries.
        """
        return self.work * max(min(max(entries, 300) / 70_000, 1) ** 0.5, entries / 400_000)


EFFORTS = {
    "quick": Effort(25, 0.5, 400, 2, 5),
    "normal": Effort(100, 1, 3000, 3, 10),
    "thorough": Effort(1000, 2, 5000, 5, 40),
}
SWEEPS = {"gibbs": 100, "ep": 16, "cmm": 30}
DRAWS_KEPT = 60  # for each trial's length of a sampler
MOST_CHAINS = 4

# The work of a plain sweep, from timings of each part.
LATENT, MATRIX, NUMBER = 3e-4, 1.2e-8, 5e-10  # a latent, a number of a row's matrix, and one an entry reads
KNOT, FILTERED = 8e-7, 2.5e-9  # a chain's knot, and a product in its filter
HIDDEN, INTEGRAL = 2.5e-7, 1.2e-6  # an entry's hidden draw, and its likelihood's integral
QUADRATURE = 4e-3  # what a likelihood's integrals, or a parameter's, cost however few the entries are
SLOWER = {"gibbs": 1.0, "cmm": 1.7, "ep": 3.5}  # for each number that an entry reads
PLAIN_EP = 3.0  # what ep costs where it has no compiled loop: on few entries, or long rows
DENSE = 0.3  # of those numbers' work, where matrix products do it
LONG_ROWS = 8.0  # what cmm costs where they are too long for its compiled loops
DRAWN_CHAIN = 3.0  # what a chain's draw costs, in smoothers
START = 25  # sweeps that a fit's start and its trial's predictions are worth
BETWEEN = 1.5  # what the plain rules take between a plan's loops, over its count of them
READING = 3e-3  # for each latent, to run the model and read its graph


def method_of(name: str, length: float) -> Method:
    """The method that takes `length` times its `SWEEPS`. A sampler shares those among several chains."""
    if name != "gibbs":
        return {"cmm": CMM, "ep": EP}[name](sweeps=round(SWEEPS[name] * length))
    chains = min(max(int(length / 1.5), 1), MOST_CHAINS)
    sweeps = round(SWEEPS[name] * length / chains)
    warmup, keep = sweeps // 4, round(DRAWS_KEPT * max(length, 1) ** 0.7)
    return Gibbs(warmup=warmup, draws=sweeps - warmup, chains=chains, keep=keep)


class Work(NamedTuple):
    """That of a model's fit: what it takes to `start`, and then to `sweep` under each method."""

    start: float
    sweep: dict[str, float]
    race: float = 0.0  # the most that a whole race for its start takes
    summary: float = 0.0  # what a sampler that is no trial adds
    has_kernel: bool = False
    is_quick_to_sample: bool = False
    has_product: bool = False

    def run(self, method: str) -> float:
        """For each trial's length."""
        return SWEEPS[method] * self.sweep[method]

    def of(self, method: str, length: float, race: float) -> float:
        kernel = self.run("cmm") * (self.has_kernel and method == "gibbs")
        return self.start + self.race * race + kernel + self.run(method) * length


def work_of(model: Decomposition, data: Observations) -> Work:
    graph = Graph(read_model(model.model, model._prepared(data)), IndexCache())
    sweep = {method: _sweep(graph, method) for method in SWEEPS}
    if planned := plan_of(graph):
        sweep["gibbs"] = 1e-9 * (planned.plan.work + BETWEEN * (planned.work - planned.plan.work))
    start = READING * len(graph.sites) + START * min(sweep["gibbs"], sweep["cmm"])
    raced = settings.STAGES * settings.STAGE * settings.RACERS * sweep["gibbs"]
    race = min(raced, 1e-9 * settings.SEARCH_BUDGET) if planned and graph.factors() else 0.0
    is_quick = planned is not None and (planned.work <= settings.SAMPLED_WORK or not graph.factors())
    summary = REFITS * sweep["ep" if graph.is_yes_no else "cmm"]
    return Work(start, sweep, race, summary, bool(graph.points), is_quick, bool(graph.factors()))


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
        if likelihood.is_gaussian and link.linear.dense is not None and method != "ep":
            each *= DENSE
        elif max(sizes, default=0) > dispatch.SMALL and method == "cmm":
            each *= LONG_ROWS
        if not likelihood.is_gaussian:
            integrals = INTEGRAL * (len(sizes) / 2 if is_plain or method == "gibbs" else 1)
            work += QUADRATURE * (len(sizes) if method == "ep" else 1 + len(likelihood.parents))
            each += HIDDEN if likelihood.is_augmented and method == "gibbs" else integrals
        work += link.linear.count * each
    return work

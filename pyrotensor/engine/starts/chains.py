"""The start of a sampler's chains, where the graph has a plan."""

from collections.abc import Sequence

from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.plan.sampler import GraphChain
from pyrotensor.engine.starts.start import additive_start
from pyrotensor.ops.plan.race import race, racers


def start_chains(graph: Graph, chains: Sequence[GraphChain]) -> None:
    """Each from random factors of its own. Where it is cheap, few chains are the best of several more."""
    values = {name: belief.typical for name, belief in additive_start(graph).items()}
    first = chains[0]
    more = racers(first.work, len(chains)) - len(chains) if first.plan.products else 0
    chains = [*chains, *(GraphChain(first.planned, first.rng.spawn(1)[0]) for _ in range(more))]
    for chain in chains:
        chain.start_at(values)
    if first.plan.products:
        race(chains)

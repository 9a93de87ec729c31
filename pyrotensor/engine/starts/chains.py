"""The start of a sampler's chains, where the graph has a plan."""

from collections.abc import Sequence

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.plan.sampler import GraphChain
from pyrotensor.engine.starts.start import additive_start
from pyrotensor.ops.plan.race import race


def start_chains(graph: Graph, chains: Sequence[GraphChain]) -> None:
    """Each from random factors of its own. Where it is cheap, few chains are the best of several more."""
    values = {name: belief.typical for name, belief in additive_start(graph).items()}
    first, racers = chains[0], list(chains)
    if first.plan.products and first.work * settings.STAGE * settings.RACERS <= settings.SEARCH_BUDGET:
        racers += [
            GraphChain(first.planned, first.rng.spawn(1)[0]) for _ in range(settings.RACERS - len(chains))
        ]
    for chain in racers:
        chain.start_at(values)
    if first.plan.products:
        race(racers)

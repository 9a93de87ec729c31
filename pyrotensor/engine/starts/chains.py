"""The start of a sampler's chains, where the graph has a plan."""

from collections.abc import Sequence

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.latents.belief import typical_values
from pyrotensor.engine.plan.sampler import GraphChain
from pyrotensor.engine.starts.search import is_searchable, searched
from pyrotensor.engine.starts.start import additive_start, additive_terms
from pyrotensor.ops.plan.race import race, racers, shortened


def start_chains(graph: Graph, chains: Sequence[GraphChain]) -> None:
    """Each from random factors of its own. Where it is cheap, few chains are the best of several more.

    A likelihood that the loops do not know makes a sweep many times dearer. So most of the search is then
    made under a Gaussian that stands for it, and one chain sets out from what that finds.
    """
    beliefs, first, factors = additive_start(graph), chains[0], graph.factors()
    more = racers(first.work, len(chains)) - len(chains) if first.plan.products else 0
    chains = [*chains, *(GraphChain(first.planned, first.rng.spawn(1)[0]) for _ in range(more))]
    values = typical_values(beliefs, graph.sites)
    for chain in chains:
        chain.start_at(values)
    if first.likelihoods and len(chains) > 1 and is_searchable(graph, factors):
        seed = int(first.rng.integers(2**31))
        if found := searched(graph, beliefs, [*additive_terms(graph), *factors], seed):
            chains[-1].start_at(typical_values(found, graph.sites))
        with shortened(settings.LED_RACE):
            race(chains, has_leader=bool(found))
    elif first.plan.products:
        race(chains)

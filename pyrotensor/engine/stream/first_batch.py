"""The first batch of a stream, which has no earlier evidence to lift its factors off the saddle."""

import math
from collections.abc import Callable

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.sweep import Rule
from pyrotensor.engine.heuristics.momentum import climb
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.starts import streaming
from pyrotensor.engine.starts.start import start
from pyrotensor.engine.stream.batch import Batch
from pyrotensor.engine.stream.intake import Intake, Project, Projection, tested
from pyrotensor.engine.stream.stream import Stream
from pyrotensor.errors import unsupported


def is_first(graph: Graph, stream: Stream) -> bool:
    """Whether a batch is the first for the stream, or for any of its processes."""
    return stream.is_new or _has_new_dynamics(graph, stream)


def take_first(
    graph: Graph, batch: Batch, stream: Stream, forget: float, project: Project, trial: Callable[[], Rule]
) -> dict[str, float]:
    """Take it in as any other, but from a start, and return its diagnostics. `trial` has an ELBO."""
    if _has_new_dynamics(graph, stream):
        return _fit_whole(graph, batch, stream, trial)
    stream.grow(graph, batch)
    vague, generator = dict(stream.beliefs), stream.generator()
    stream.beliefs = streaming.first_parents(graph, vague, generator)
    stream.beliefs |= {n: stream.guess[n] for n in vague if n in stream.guess and graph.children(n)}
    intake = Intake(graph, batch, stream, forget, generator)
    noise = streaming.first_noise(batch, intake.beliefs)
    intake.beliefs |= noise
    figures = tested(batch, intake.beliefs)
    intake.start_new_rows()
    # A sweep is scored before its parameters move, which hides that they are still at their prior.
    score = -math.inf if batch.parents - noise.keys() else figures["log_predictive"]
    best = project(batch, intake.beliefs, score, stream.entries)
    if _affords_a_start(batch) and not stream.guess:
        beliefs = {name: belief for name, belief in vague.items() if name not in batch.operands}
        start(batch, beliefs, stream.seed, trial)
        warmed = project(batch, beliefs, -math.inf, 0)
        # Least squares flatter a learned noise, by about a nat for each number that they fit (Akaike).
        margin = _numbers(batch) if batch.parents and batch.is_gaussian else 0
        best = warmed if warmed.score > best.score + margin else best
    intake.fold(best)
    # Messages hold near the beliefs that they were made for, and the first priors that are learned move
    # those far. Gaussian noise takes that up. Otherwise the sweeps go on, if the batch is enough to show the
    # priors or no other will come to mend it.
    is_enough = (batch.is_rich and bool(batch.factors())) or batch.entries == stream.expected
    if is_enough and batch.is_multilinear and not batch.is_gaussian and settings.REVISITS:
        intake.write(project(batch, _with_priors(intake, best, trial()).beliefs, -math.inf, 0))
    else:
        intake.learn_priors(best, project)
    return figures


def _has_new_dynamics(graph: Graph, stream: Stream) -> bool:
    is_tied = any(latent.is_tied for latent in graph.blocks.values())
    return bool(graph.chains.keys() - stream.filters) or (is_tied and not stream.evidence)


def _fit_whole(graph: Graph, batch: Batch, stream: Stream, trial: Callable[[], Rule]) -> dict[str, float]:
    """A filter needs its dynamics, so the batch is fitted as a whole table is."""
    if stream.entries:
        new = graph.chains.keys() - stream.filters
        raise unsupported(new, "it is a chain that the first batch did not have")
    vague: dict[str, Belief] = {}
    for name in graph.sites:
        vague[name] = graph.prior(name, vague)
    beliefs = {name: stream.guess[name] for name in graph.points if name in stream.guess}
    start(graph, beliefs, stream.seed, trial)
    climb(graph, beliefs, trial())
    stream.adopt(graph, batch, beliefs)
    stream.entries, stream.batches = graph.entries, 1
    return tested(graph, vague)


def _affords_a_start(batch: Batch) -> bool:
    """Whether its rows have enough entries for the start of a whole fit."""
    enough = batch.entries >= settings.RICH_BATCH * max(map(len, batch.rows.values()), default=1)
    return enough and bool(batch.factors()) and (batch.is_multilinear or batch.is_rich)


def _numbers(batch: Batch) -> int:
    """Those of the factors that it reads. A network's weights are far more than the data can set."""
    factors = [batch.blocks[name] for name in batch.factors() if name not in batch.network_weights]
    return sum(factor.rows * factor.d for factor in factors)


def _with_priors(intake: Intake, projection: Projection, rule: Rule) -> Projection:
    """Sweeps that alternate with learning the priors. The rows' first steps have served, and go."""
    stream, batch = intake.stream, intake.batch
    intake.pages = {name: page._replace(start=0 * page.start) for name, page in intake.pages.items()}
    for _ in range(settings.REVISITS):
        stream.learn_priors(intake.graph)
        last, beliefs = projection.score, intake.resumed(projection)
        projection = Projection(rule.sweep(batch, beliefs), beliefs, dict(batch.evidence))
        intake.write(projection)
        if abs(projection.score - last) < settings.BATCH_TOLERANCE * batch.entries / 10:
            break
    return projection

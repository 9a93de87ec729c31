"""Assumed density filtering."""

import math
from dataclasses import dataclass, replace
from operator import add, sub
from typing import cast

import torch

from pyrotensor.beliefs import Beliefs, State
from pyrotensor.errors import DataError, unknown
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.likelihood import GaussianNoise
from pyrotensor.graph.sweep import cmm_sweep
from pyrotensor.heuristics import stream_start
from pyrotensor.heuristics.descent import mode_is_sound
from pyrotensor.heuristics.start import start
from pyrotensor.latents.families import Belief, GaussianBelief, PrecisionBelief, map_tensors
from pyrotensor.ops.gaussian import Message, matvec
from pyrotensor.ops.row_evidence import Page
from pyrotensor.poutine.ep_messenger import DAMPING, ep_sweep
from pyrotensor.poutine.sweep_messenger import SweepMessenger
from pyrotensor.stream.batch import Batch
from pyrotensor.stream.chain_filter import Continued
from pyrotensor.stream.stream import Stream

SWEEPS = 20  # over one batch, at most
TOLERANCE = 0.001  # nats, for each entry of the stream so far, and of up to ten times the batch
LARGE, LOOSER = 2**14, 4  # a later batch of so many entries has a tolerance so many times as wide
RICH = 4  # entries for each row, from which a first batch is worth a warm-up
MARGIN = 0.3  # nats an entry that a warm-up must gain where the noise is learned, which it makes too small


def check_options(inner: str = "ep", forget: float = 0.0) -> None:
    if inner not in ("ep", "cmm"):
        raise unknown("inner method", inner, ("ep", "cmm"))
    if isinstance(forget, bool) or not isinstance(forget, int | float) or not 0 <= forget < 1:
        raise DataError(
            f"forget is the share of the old evidence that goes, from 0 to below 1, not {forget!r}"
        )


@dataclass(frozen=True)
class Attempt:
    """What the sweeps over a batch end with."""

    score: float
    beliefs: dict[str, Belief]
    evidence: dict[str, Message]


class ADFMessenger(SweepMessenger):
    """Each run of the model is a new batch: sweeps of `inner` over it, with the stream so far as the prior.

    The product of the batch's sites then joins the stream, and the sites are forgotten.
    """

    def __init__(self, beliefs: Beliefs, inner: str = "ep", forget: float = 0.0) -> None:
        check_options(inner, forget)
        super().__init__(beliefs)
        self.inner, self.forget = inner, forget

    def update(self, graph: Graph, state: State) -> dict[str, float]:
        if not graph.entries:
            return {}
        batch, stream = Batch(graph), state.stream or Stream(state.seed, entries=state.entries)
        try:
            with stream.atomic():
                if not stream.ledgers and not stream.tracks and state.beliefs:
                    stream.adopt(graph, batch, state.beliefs)
                figures = self._take_in(graph, batch, stream, state.guess)
        except torch.linalg.LinAlgError:
            raise DataError("the batch's values are too large beside the earlier ones to take in") from None
        state.follow(stream, graph.blocks)
        return figures

    def _take_in(
        self, graph: Graph, batch: Batch, stream: Stream, guess: dict[str, Belief]
    ) -> dict[str, float]:
        generator, first = stream.generator(), not (stream.beliefs or stream.ledgers or stream.tracks)
        stream.grow(graph, batch)
        vague = dict(stream.beliefs)
        if first:
            stream.beliefs = stream_start.first_parents(graph, vague, generator)
            stream.beliefs |= {n: guess[n] for n in vague if n in guess and graph.children(n)}
        stream.forget(self.forget)
        if batch.factors():  # early residuals say more of the fit's youth than of the noise
            stream.forget_noise(1 - (stream.entries / (stream.entries + batch.entries)) ** 2)
        batch.precisions |= {name: cast(PrecisionBelief, stream.beliefs[name]) for name in batch.noise}

        device = batch.observed[0].noise.y.device
        chains = {name: Continued(prior, stream.tracks[name]) for name, prior in graph.chains.items()}
        batch.blocks |= chains
        rows = {
            name: batch.rows[name]
            if name in batch.rows
            else torch.arange(batch.blocks[name].rows, device=device)
            for name in batch.operands
            if name not in chains
        }
        pages = {name: stream.ledgers[name].page.take(rows[name]) for name in rows}
        beliefs = dict(stream.beliefs) | {name: chain.combine(None, {}) for name, chain in chains.items()}
        _recall(batch, stream, pages, beliefs)
        if first:
            beliefs |= stream_start.first_noise(batch, beliefs)
        figures = _test(batch, beliefs)
        starting = [name for name in batch.factors() if name in pages and pages[name].written.isinf().any()]
        for name in starting:
            before, pages[name] = (
                batch.past[name],
                _started(name, pages[name], batch, stream, guess, generator),
            )
            _recall(batch, stream, {name: pages[name]}, beliefs, before)

        best = self._sweeps(batch, beliefs, figures["log_predictive"], stream.entries)
        rich = batch.entries >= RICH * max(map(len, batch.rows.values()), default=1)
        rich = rich and (batch.is_multilinear or mode_is_sound(batch.latent, batch.entries))
        if first and not guess and batch.factors() and rich:
            warmed = self._warmed(batch, stream, vague)
            margin = MARGIN * batch.entries if batch.noise else 0.0
            best = warmed if warmed.score > best.score + margin else best

        if not all(belief.mean.isfinite().all() for belief in best.beliefs.values()):
            raise torch.linalg.LinAlgError
        for name, page in pages.items():
            evidence = page.at(stream.clock) + best.evidence[name]
            stream.ledgers[name].write(rows[name], page.holding(evidence, stream.clock))
        stream.tracks |= {name: chain.after(best.evidence[name]) for name, chain in chains.items()}
        for name in batch.noise:
            gained = map_tensors(sub, best.beliefs[name], batch.precisions[name])
            stream.noise[name] = map_tensors(add, stream.noise[name], gained)
        stream.beliefs = {name: best.beliefs[name] for name in stream.beliefs}
        stream.entries, stream.batches = stream.entries + batch.entries, stream.batches + 1
        if stream.entries >= stream.due:
            stream.learn_priors(graph, generator)
        return figures

    def _sweeps(self, batch: Batch, beliefs: dict[str, Belief], score: float, seen: int) -> Attempt:
        """One sweep is enough where the batch's entries say little about each other."""
        tolerance = TOLERANCE * min(seen + batch.entries, 10 * batch.entries)
        tolerance *= LOOSER if seen > batch.entries >= LARGE else 1
        # On a stream, conditional moments would switch off much of a core with several axes while the
        # rows are still vague. Its numbers share their rows, which keeps its sites informative.
        weights = batch.sparse_cores(axes=1)
        most = _network_sweeps(batch, seen) if batch.wide else SWEEPS
        state = State(beliefs=beliefs, late=most == 1)
        for sweep in range(most):
            last, state.sweeps = score, sweep
            if self.inner == "ep":
                score = ep_sweep(batch, state, DAMPING, weights)["log_loo"]
            else:
                score = cmm_sweep(batch, beliefs, state)
            if abs(score - last) < tolerance:
                break
        return Attempt(score, beliefs, dict(batch.evidence))

    def _warmed(self, batch: Batch, stream: Stream, vague: dict[str, Belief]) -> Attempt:
        """From the start that `cmm` and `ep` use, which finds factors that have no mean."""
        state = State(stream.seed, {name: b for name, b in vague.items() if name not in batch.operands})
        start(batch, state)
        return self._sweeps(batch, state.beliefs, -torch.inf, 0)


def _network_sweeps(batch: Batch, seen: int) -> int:
    """A network overfits rows with few entries, and a small share of the stream moves it little."""
    per_row = batch.entries / max(sum(map(len, batch.rows.values())), 1)
    return math.ceil(min(2 * per_row + 1, SWEEPS) * batch.entries / (seen + batch.entries))


def _started(
    name: str, page: Page, batch: Batch, stream: Stream, guess: dict[str, Belief], generator: torch.Generator
) -> Page:
    """`page`, with a first step for each row of a factor that has had no entry yet."""
    new, rows = page.written.isinf(), batch.rows.get(name)
    if rows is None and any(name in own.names for site in batch.observed for own in site.linear.curves):
        bounds = stream_start.WEIGHT_STEP if batch.is_gaussian else stream_start.LINKED_WEIGHT_STEP
        steps = stream_start.random_steps(page.start, bounds, generator)
        if name in guess:
            steps = stream_start.steps_toward(guess[name].mean, batch.blocks[name], stream.beliefs)
        return page.holding(
            stream_start.shift_message(steps, batch.blocks[name], stream.beliefs), stream.clock
        )
    bounds = stream_start.CORE_STEP if rows is None else stream_start.ROW_STEP
    steps = stream_start.random_steps(page.start, bounds, generator) * (not batch.wide)
    if name in guess:
        mean = guess[name].mean if rows is None else guess[name].mean[rows]
        steps = steps / 100 + stream_start.steps_toward(mean, batch.blocks[name], stream.beliefs)
    return page._replace(start=torch.where(new[:, None], steps, page.start))


def _recall(
    batch: Batch,
    stream: Stream,
    pages: dict[str, Page],
    beliefs: dict[str, Belief],
    before: Message | None = None,
) -> None:
    """Put the stream's past into `batch`, and the beliefs that it gives into `beliefs`."""
    for name, page in pages.items():
        past = batch.past[name] = stream.past(batch.blocks[name], page)
        if (
            before is not None
            and before.precision is past.precision
            and type(beliefs[name]) is GaussianBelief
        ):
            own = cast(GaussianBelief, beliefs[name])  # only its mean moves, which needs no inverse
            step = matvec(own.covariance.reshape(past.precision.shape), past.shift - before.shift)
            beliefs[name] = replace(own, mean=own.mean + step.reshape(own.mean.shape))
        else:
            beliefs[name] = batch.blocks[name].combine(past, stream.beliefs)


def _test(batch: Batch, beliefs: dict[str, Belief]) -> dict[str, float]:
    """How well the stream so far predicts the batch, summed over its entries."""
    figures = {"log_predictive": 0.0}
    for site in batch.observed:
        predictor = site.linear.predictor(beliefs)
        mean = predictor.mean()
        figures["log_predictive"] += float(
            site.noise.tilt(mean, predictor.variance(), beliefs).log_evidence.sum()
        )
        if isinstance(site.noise, GaussianNoise):
            squares = (site.noise.weight * (site.noise.y - mean).square()).sum()
            figures["squared_error"] = figures.get("squared_error", 0.0) + float(squares)
    return figures

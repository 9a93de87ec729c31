"""One batch on its way into a stream."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import torch

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.starts import streaming
from pyrotensor.engine.stream.batch import Batch
from pyrotensor.engine.stream.chain_filter import Continued
from pyrotensor.engine.stream.stream import Stream
from pyrotensor.ops.gaussian import Message, matvec
from pyrotensor.ops.random import uniform_like
from pyrotensor.ops.row_evidence import Page

MOST_SWEEPS = 20  # over one batch


class Projection(NamedTuple):
    """The beliefs nearest to the prior times a batch's likelihood, and the `evidence` that gives them."""

    score: float
    beliefs: dict[str, Belief]
    evidence: dict[str, Message]


Project = Callable[[Batch, dict[str, Belief], float, int], Projection]  # from a score, after some entries


def tested(batch: Graph, beliefs: Known) -> dict[str, float]:
    """How well `beliefs` predict a batch, summed over its entries by their `weight`."""
    figures, weights = defaultdict[str, float](float), defaultdict[str, float](float)
    for link in batch.observed:
        predictor, likelihood = link.linear.predictor(beliefs), link.likelihood
        tilt = likelihood.once().tilt(predictor.mean(), predictor.variance(), beliefs)
        each = {"log_predictive": tilt.log_evidence + link.constant}
        if likelihood.is_gaussian and link.is_whole:
            each["squared_error"] = (likelihood.y - predictor.mean()).square()
            each["covered"] = tilt.alpha.square() <= NormalDist().inv_cdf(0.95) ** 2 * tilt.beta
        weights[link.site] = max(weights[link.site], float(likelihood.weight.expand_as(likelihood.y).sum()))
        for name, part in each.items():
            figures[name] += float((likelihood.weight * part).sum())
    return {**figures, "weight": sum(weights.values())}


class Intake:
    """The `batch`, with the stream so far in the place of its priors, and the `beliefs` that those give."""

    def __init__(
        self, graph: Graph, batch: Batch, stream: Stream, forget: float, generator: torch.Generator
    ) -> None:
        self.graph, self.batch, self.stream, self.generator = graph, batch, stream, generator
        stream.grow(graph, batch)
        stream.forget(graph, forget)
        kept = (stream.entries / (stream.entries + batch.entries)) ** settings.NOISE_FADING
        if batch.factors():  # early residuals say more of the fit's youth than of the noise
            stream.forget_noise(graph, 1 - kept)
        batch.shared |= {name: graph.shared[name].given(stream.beliefs[name]) for name in batch.parents}
        self.chains = {name: Continued(chain, stream.filters[name]) for name, chain in graph.chains.items()}
        batch.blocks |= self.chains
        tables = [name for name in batch.operands if name not in self.chains]
        shared = [name for name in tables if name not in batch.rows]
        whole = {name: torch.arange(batch.blocks[name].rows, device=graph.device) for name in shared}
        self.rows = {name: whole[name] if name in whole else batch.rows[name] for name in tables}
        self.pages = {name: stream.evidence[name].page.take(rows) for name, rows in self.rows.items()}
        for name in _offsets(batch):  # which at first stood in for what the factors had yet to explain
            page = self.pages[name]
            self.pages[name] = page.holding(page.at(stream.clock) * kept, stream.clock)
        self.beliefs = stream.beliefs | {name: chain.combine(None, {}) for name, chain in self.chains.items()}
        for name in self.pages:
            self._recall(name)

    def start_new_rows(self) -> None:
        """Give a first step to each row of a factor that has had no entry yet, and no neighbours."""
        for name in (name for name in self.batch.factors() if not self.batch.blocks[name].is_tied):
            if name in self.pages and self.pages[name].written.isinf().any():
                self.pages[name] = self._started(name, self.pages[name])
                self._recall(name, self.batch.past[name])

    def fold(self, projection: Projection) -> None:
        """The batch's evidence joins the stream, and its entries are forgotten."""
        self.write(projection)
        self.stream.entries += self.batch.entries
        self.stream.batches += 1

    def learn_priors(self, projection: Projection, project: Project) -> None:
        """New priors move all rows, and so a sensitive link's level. The batch, swept again, puts it back."""
        stream, batch = self.stream, self.batch
        if stream.entries >= stream.due:
            stream.learn_priors(self.graph)
            if batch.sensitive_links:
                seen = stream.entries - batch.entries
                self.write(project(batch, self.resumed(projection), -math.inf, seen))

    def resumed(self, projection: Projection) -> dict[str, Belief]:
        """Put the stream's present priors into the batch, and return the beliefs to sweep it from."""
        for name, page in self.pages.items():
            self.batch.past[name] = self.stream.past(self.batch.blocks[name], page)
        return projection.beliefs | self.stream.beliefs

    def write(self, projection: Projection) -> None:
        """Put the batch's evidence into the stream, in the place of any that it put there before."""
        if not all(belief.mean.isfinite().all() for belief in projection.beliefs.values()):
            raise torch.linalg.LinAlgError
        stream = self.stream
        for name, page in self.pages.items():
            evidence = page.at(stream.clock) + projection.evidence[name]
            stream.evidence[name].write(self.rows[name], page.holding(evidence, stream.clock))
        for name, chain in self.chains.items():
            stream.filters[name] = chain.after(projection.evidence[name])
        for name in self.batch.parents:
            stream.learn_noise(self.graph.shared[name], projection.beliefs[name])
        stream.beliefs = {name: projection.beliefs[name] for name in stream.beliefs}

    def _recall(self, name: str, before: Message | None = None) -> None:
        """Put a latent's past into the batch, and the belief that it gives into `beliefs`."""
        latent = self.batch.blocks[name]
        past = self.batch.past[name] = self.stream.past(latent, self.pages[name])
        if before is not None and before.precision is past.precision and latent.is_gaussian:
            gaussian = latent.belief(self.beliefs)  # only its mean moves, which needs no inverse
            step = matvec(gaussian.covariance.reshape(past.precision.shape), past.shift - before.shift)
            self.beliefs[name] = replace(gaussian, mean=gaussian.mean + step.reshape(gaussian.mean.shape))
        else:
            self.beliefs[name] = latent.combine(past, self.stream.beliefs)

    def _started(self, name: str, page: Page) -> Page:
        batch, stream, rows = self.batch, self.stream, self.batch.rows.get(name)
        latent, guess = batch.blocks[name], stream.guess.get(name)
        toward = None
        if guess is not None:
            mean = guess.mean if rows is None else guess.mean[rows]
            toward = streaming.steps_toward(mean, latent, stream.beliefs)
        if rows is None and any(name in curve.names for link in batch.links for curve in link.linear.curves):
            reach = settings.WEIGHT_STEP if batch.is_gaussian else settings.LINKED_WEIGHT_STEP
            steps = uniform_like(page.start, self.generator, (-reach, reach))
            shift = streaming.shift_message(steps if toward is None else toward, latent, stream.beliefs)
            return page.holding(shift, stream.clock)
        bounds = (-1.0, 1.0) if rows is None else settings.ROW_STEP
        steps = uniform_like(page.start, self.generator, bounds) * (not batch.network_weights)
        steps = steps if toward is None else steps / 100 + toward
        return page._replace(start=torch.where(page.written.isinf()[:, None], steps, page.start))


def _offsets(batch: Batch) -> set[str]:
    """The single numbers that its sensitive links add to their products."""
    added = {name for link in batch.sensitive_links for name in link.linear.indexes} - set(batch.factors())
    return {name for name in added - batch.chains.keys() if not batch.sites[name].shape}


def effort(batch: Batch, seen: int) -> tuple[int, float]:
    """The most sweeps over a batch that follows `seen` entries, and the change of score that ends them."""
    tolerance = settings.BATCH_TOLERANCE * min(seen + batch.entries, 10 * batch.entries)
    if not batch.network_weights:
        return MOST_SWEEPS, tolerance
    # A network overfits rows with few entries, and a small share of the stream moves it little.
    per_row = batch.entries / max(sum(map(len, batch.rows.values())), 1)
    most = min(settings.NETWORK_SWEEPS * per_row + 1, MOST_SWEEPS)
    return math.ceil(most * batch.entries / (seen + batch.entries)), tolerance

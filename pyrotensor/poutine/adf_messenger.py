"""Assumed density filtering."""

import torch

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.sweep import Rule
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.stream.batch import Batch
from pyrotensor.engine.stream.first_batch import is_first, take_first
from pyrotensor.engine.stream.intake import Intake, Projection, effort, tested
from pyrotensor.engine.stream.stream import Stream
from pyrotensor.errors import DataError, require_share, unknown
from pyrotensor.poutine.cmm_messenger import ConditionalMoments
from pyrotensor.poutine.ep_messenger import BatchPropagation
from pyrotensor.poutine.sweep_messenger import SweepMessenger

INNER = ("ep", "cmm")


def check_options(inner: str = "ep", forget: float = 0.0) -> None:
    if inner not in INNER:
        raise unknown("inner method", inner, INNER)
    require_share("forget is the share of the old evidence that goes", forget)


class ADFMessenger(SweepMessenger):
    """Each run of the model is a new batch, which is seen once: q' = project[q p(batch | latents)].

    The projection is onto the beliefs' own family, so q' can be the prior of the next batch.
    """

    method, trial = "adf", ConditionalMoments

    def __init__(self, beliefs: Beliefs, inner: str = "ep", forget: float = 0.0) -> None:
        check_options(inner, forget)
        super().__init__(beliefs)
        self.inner, self.forget = inner, forget

    def take_in(self, graph: Graph, batch: Batch, stream: Stream) -> dict[str, float]:
        """Returns how well the stream predicted the batch."""
        # 1. Take the batch. The stream so far, less what is forgotten, is its prior.
        intake = Intake(graph, batch, stream, self.forget, stream.generator())
        figures = tested(batch, intake.beliefs)
        intake.start_new_rows()
        # 2. Project that prior times the batch's likelihood.
        projection = self.project(batch, intake.beliefs, figures["log_predictive"], stream.entries)
        # 3. Fold the result into the prior of the next batch.
        intake.fold(projection)
        intake.learn_priors(projection, self.project)
        return figures

    def project(self, batch: Batch, beliefs: dict[str, Belief], score: float, seen: int) -> Projection:
        """Match moments, by sweeps of `inner` from `beliefs`, which had `score` after `seen` entries.

        One sweep is enough where the batch's entries say little about each other.
        """
        most, tolerance = effort(batch, seen)
        rule: Rule = ConditionalMoments()
        if self.inner == "ep":
            # On a stream, conditional moments would switch off much of a core with several axes while the
            # rows are still vague. Its numbers share their rows, which keeps its sites informative.
            rule = BatchPropagation(conditional=batch.sparse_cores(axes=1), keeps_tangent=most == 1)
        # A product's score dips and turns as it leaves the saddle, where one level step shows nothing.
        level, enough = 0, 2 if not seen and any(link.linear.products() for link in batch.links) else 1
        for _ in range(most):
            last, score = score, rule.sweep(batch, beliefs)
            if (level := level + 1 if abs(score - last) < tolerance else 0) == enough:
                break
        return Projection(score, beliefs, dict(batch.evidence))

    def sweep(self, graph: Graph) -> dict[str, float]:
        """Take in all of the batch, or none of it."""
        if not graph.entries:
            return {}
        for latent in graph.latents.values() if self.inner == "cmm" else ():
            latent.require("expectation")
        state, batch = self.state, Batch(graph)
        stream = state.stream or Stream(state.seed, entries=state.entries)
        try:
            with stream.atomic():
                if not stream.evidence and not stream.filters and state.beliefs:
                    stream.adopt(graph, batch, state.beliefs)  # go on from another method's fit
                if is_first(graph, stream):
                    figures = take_first(graph, batch, stream, self.forget, self.project, self.trial)
                else:
                    figures = self.take_in(graph, batch, stream)
        except torch.linalg.LinAlgError:
            raise DataError("the batch's values are too large beside the earlier ones to take in") from None
        state.follow(stream, graph.blocks)
        return figures

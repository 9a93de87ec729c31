"""Assumed density filtering."""

from functools import partial

import torch

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.sweep import Rule
from pyrotensor.engine.heuristics.momentum import climb
from pyrotensor.engine.heuristics.start import start
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.stream.batch import Batch
from pyrotensor.engine.stream.intake import Intake, tested
from pyrotensor.engine.stream.stream import Stream
from pyrotensor.errors import DataError, require_share, unknown, unsupported
from pyrotensor.poutine.cmm_messenger import ConditionalMoments
from pyrotensor.poutine.ep_messenger import ExpectationPropagation
from pyrotensor.poutine.sweep_messenger import SweepMessenger

INNER = ("ep", "cmm")


def check_options(inner: str = "ep", forget: float = 0.0) -> None:
    if inner not in INNER:
        raise unknown("inner method", inner, INNER)
    require_share("forget is the share of the old evidence that goes", forget)


class ADFMessenger(SweepMessenger):
    """Each run of the model is a new batch, for which the stream so far is the prior.

    Sweeps of `inner` find the batch's messages. Their product joins the stream, and they are forgotten.
    """

    method = "adf"

    def __init__(self, beliefs: Beliefs, inner: str = "ep", forget: float = 0.0) -> None:
        check_options(inner, forget)
        super().__init__(beliefs)
        self.inner, self.forget = inner, forget

    def sweep(self, graph: Graph) -> dict[str, float]:
        if not graph.entries:
            return {}
        state, batch = self.state, Batch(graph)
        stream = state.stream or Stream(state.seed, entries=state.entries)
        try:
            with stream.atomic():
                if not stream.evidence and not stream.filters and state.beliefs:
                    stream.adopt(graph, batch, state.beliefs)  # go on from another method's fit
                is_tied = any(latent.is_tied for latent in graph.blocks.values())
                if graph.chains.keys() - stream.filters or (is_tied and not stream.evidence):
                    figures = self._open(graph, batch, stream)
                    state.follow(stream, graph.blocks)
                    return figures
                intake = Intake(graph, batch, stream, self.forget)
                figures = tested(batch, intake.beliefs)
                intake.start_new_rows()
                rule = partial(self._rule, batch)
                intake.keep(
                    intake.settle(rule, figures["log_predictive"], ConditionalMoments),
                    rule,
                    ConditionalMoments,
                )
        except torch.linalg.LinAlgError:
            raise DataError("the batch's values are too large beside the earlier ones to take in") from None
        state.follow(stream, graph.blocks)
        return figures

    def _open(self, graph: Graph, batch: Batch, stream: Stream) -> dict[str, float]:
        """A filter needs its dynamics, so the first batch is fitted whole, by `cmm`."""
        if stream.entries:
            raise unsupported(
                graph.chains.keys() - stream.filters, "it is a chain that the first batch did not have"
            )
        vague: dict[str, Belief] = {}
        for name in graph.sites:
            vague[name] = graph.prior(name, vague)
        beliefs = {name: stream.guess[name] for name in graph.points if name in stream.guess}
        start(graph, beliefs, stream.seed, ConditionalMoments)
        climb(graph, beliefs, ConditionalMoments())
        stream.adopt(graph, batch, beliefs)
        stream.entries, stream.batches = graph.entries, 1
        return tested(graph, vague)

    def _rule(self, batch: Batch, single: bool) -> Rule:
        """For one run of sweeps over a batch, which may be a `single` sweep."""
        if self.inner == "cmm":
            return ConditionalMoments()
        # On a stream, conditional moments would switch off much of a core with several axes while the
        # rows are still vague. Its numbers share their rows, which keeps its sites informative.
        return ExpectationPropagation(conditional=batch.sparse_cores(axes=1), keeps_tangent=single)

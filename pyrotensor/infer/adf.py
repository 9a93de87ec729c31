"""Assumed density filtering: one pass, batch by batch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from pyrotensor import poutine, settings
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.stream.batch import Batch
from pyrotensor.engine.stream.stream import Stream
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.errors import DataError, require_count
from pyrotensor.infer.method import Method, Past, Program, Step
from pyrotensor.poutine.adf_messenger import check_options

LARGEST_BATCH = 2**16  # entries, which bounds the memory of a long stream


@dataclass(frozen=True, kw_only=True)
class ADF(Method):
    """Takes in each entry once, `batch_size` at a time, in a random order unless `shuffle` is False.

    `inner` is "ep" or "cmm", the sweeps within a batch.
    """

    _name = "adf"
    _unit = "batch"
    _resumes = _shards = False
    _discounts = True
    batch_size: int | None = None
    inner: str = "ep"
    shuffle: bool = True

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            object.__setattr__(self, "batch_size", require_count("batch_size", self.batch_size))
        check_options(self.inner)
        if not isinstance(self.shuffle, bool):
            raise DataError(f"shuffle must be True or False, not {self.shuffle!r}")

    @staticmethod
    def _check(reader: ModelReader) -> object:
        graph = Graph(reader, IndexCache())
        for latent in graph.latents.values():
            latent.require("stream")
        return Batch(graph)

    def _length(self, program: Program, data: Any) -> int:
        return len(self._sizes(program, data, 0))

    def _sizes(self, program: Program, data: Any, seen: int) -> list[int]:
        """The more a stream knows, the less the entries of a batch say about each other.

        A function is replaced by its tangent once a batch, and larger batches make it learn less.
        """
        sizes: list[int] = []
        entries, least = len(data), self.batch_size or settings.BATCH_SIZE
        grows = entries > max(least, settings.LONG_STREAM - seen) and not (
            self.batch_size or _is_curved(program, data)
        )
        while entries > 0:
            sizes.append(
                min(
                    max(least, min(seen // settings.BATCH_SHARE, LARGEST_BATCH)) if grows else least,
                    entries,
                )
            )
            entries, seen = entries - sizes[-1], seen + sizes[-1]
        return sizes

    def _steps(self, program: Program, data: Any, beliefs: Beliefs, past: Past) -> Iterator[Step]:
        state = beliefs._state
        state.beliefs, state.stream = {}, Stream(state.seed, guess=state.beliefs, expected=len(data))
        for figures in self._batches(program, data._as_stream(program._units(data)), beliefs):
            yield Step(figures, converged=figures["entries"] == len(data))

    def _batches(
        self, program: Program, data: Any, beliefs: Beliefs, forget: float = 0.0
    ) -> Iterator[dict[str, float]]:
        """Each batch's error before it is taken in, in the user's units, and the stream's entries after."""
        stream, scale = beliefs._state.stream, program._value_scale(data)
        assert stream is not None
        order, sizes = torch.arange(len(data)), self._sizes(program, data, stream.entries)
        chained = stream.filters or any(belief.over_time for belief in beliefs._state.beliefs.values())
        chained = chained or (not stream.entries and len(sizes) > 1 and _has_chains(program, data))
        if chained and getattr(data, "times", None) is not None:
            # A chain filters on at no cost for its past only where the times are in order.
            order = data.times.argsort(stable=True).cpu()
        elif self.shuffle and len(sizes) > 1:
            order = torch.randperm(len(data), generator=stream.generator())
        for positions in order.split(sizes):
            poutine.adf(program.model, beliefs, inner=self.inner, forget=forget)(
                data._take(positions)._for_sweeps()
            )
            sums, forget = beliefs.diagnostics, 0.0
            count = sums["weight"]
            figures = {
                "size": float(len(positions)),
                "entries": float(stream.entries),
                "nll": math.log(scale) - sums["log_predictive"] / count,
            }
            if "squared_error" in sums:
                figures["rmse"] = scale * math.sqrt(sums["squared_error"] / count)
                figures["coverage"] = sums["covered"] / count
            yield figures


def _has_chains(program: Program, data: Any) -> bool:
    if getattr(data, "times", None) is None:
        return False
    return bool(Graph(read_model(program.model, data._take(torch.arange(1))), IndexCache()).timed)


def _is_curved(program: Program, data: Any) -> bool:
    return bool(read_model(program.model, data._take(torch.arange(1))).curved)

"""Assumed density filtering: one pass, batch by batch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from pyrotensor import poutine, settings
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.stream.batch import Batch
from pyrotensor.engine.stream.stream import Stream
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.errors import DataError, require_count
from pyrotensor.infer.method import Info, Method, Program
from pyrotensor.poutine.adf_messenger import check_options

LARGEST_BATCH = 2**16  # entries, which bounds the memory of a long stream
LARGEST_OPENING = 2**24  # numbers that its entries read, of each of which EP keeps a few copies


@dataclass
class Batches:
    """A pass over so many `entries`, and what gives the figures of each `further` batch."""

    beliefs: Beliefs
    further: Iterator[Info]
    entries: int


@dataclass(frozen=True, kw_only=True)
class ADF(Method):
    """Takes in each entry once, `batch_size` at a time, in a random order unless `shuffle` is False.

    `inner` is "ep" or "cmm", the sweeps within a batch. The first entries of a product of latents are
    the exception: they are taken in again as one batch, until they are enough to start from.
    """

    name, unit = "adf", "batch"
    linearises = has_cavities = True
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
    def check(reader: ModelReader) -> object:
        return Batch(Graph(reader, IndexCache()))

    def length(self, bound: Program, data: Any) -> int:
        return len(self._sizes(bound, data, 0))

    def _sizes(self, bound: Program, data: Any, seen: int) -> list[int]:
        """The more a stream knows, the less the entries of a batch say about each other.

        A function is replaced by its tangent once a batch, and larger batches make it learn less.
        """
        sizes: list[int] = []
        entries, least = len(data), self.batch_size or settings.BATCH_SIZE
        is_long = self.batch_size is None and entries > max(least, settings.LONG_STREAM - seen)
        most = LARGEST_BATCH if is_long and not _read_one(bound, data).curved else least
        first = _opening(bound, data) if self.batch_size is None and not seen and entries > least else 0
        while entries > 0:
            size = max(least, min(seen // settings.BATCH_SHARE, most) if seen else first)
            sizes.append(min(size, entries))
            entries, seen = entries - sizes[-1], seen + sizes[-1]
        return sizes

    def init(self, bound: Program, data: Any) -> Batches:
        state = bound.beliefs._state
        state.beliefs, state.stream = {}, Stream(state.seed, guess=state.beliefs, expected=len(data))
        return Batches(bound.beliefs, self.batches(bound, data), len(data))

    def step(self, state: Batches) -> tuple[Batches, Info]:
        figures = next(state.further)
        return state, figures | {"converged": figures["entries"] == state.entries}

    def result(self, state: Batches) -> Beliefs:
        return state.beliefs

    def batches(self, bound: Program, data: Any, forget: float = 0.0) -> Iterator[Info]:
        """Takes `data` into the stream. Each batch's error is from before it, in the user's units."""
        beliefs, stream, scale = bound.beliefs, bound.beliefs._state.stream, bound.scale
        assert stream is not None
        order, sizes = torch.arange(len(data)), self._sizes(bound, data, stream.entries)
        chained = stream.filters or any(belief.over_time for belief in beliefs._state.beliefs.values())
        chained = chained or (not stream.entries and len(sizes) > 1 and _has_chains(bound, data))
        if chained and data.times is not None:
            # A chain filters on at no cost for its past only where the times are in order.
            order = data.times.argsort(stable=True).cpu()
        elif self.shuffle and len(sizes) > 1:
            order = torch.randperm(len(data), generator=stream.generator())
        opening = _opening(bound, data) if not stream.entries and len(sizes) > 1 else 0
        started = sizes[0]  # the entries that the stream last started from

        def take_in(positions: Tensor, forget: float = 0.0) -> Info:
            handled = poutine.adf(bound.model, beliefs, inner=self.inner, forget=forget)
            handled(data._take(positions)._for_sweeps())
            return beliefs.diagnostics

        for positions, seen in zip(order.split(sizes), accumulate(sizes), strict=True):
            sums, forget = take_in(positions, forget), 0.0
            if started < min(2 * started, opening) <= seen:
                stream, started = stream.anew(), seen
                beliefs._state.follow(stream, {})
                take_in(order[:seen])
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


def _opening(bound: Program, data: Any) -> int:
    """How many of its first entries a stream starts from, in whole batches of the default size.

    An entry's message to one factor holds only while the others stay near where they were. Too few entries
    leave the factors at a saddle or in a false optimum, and their messages would hold them there for good.
    A network's start is dear, and gains little from more than one such batch.
    """
    graph = Graph(_read_one(bound, data), IndexCache())
    if not graph.is_multilinear:
        return min(settings.BATCH_SIZE, len(data))
    if not (factors := [graph.blocks[name] for name in graph.factors()]):
        return 0
    enough = settings.FEW_ENTRIES * sum(factor.rows * factor.d for factor in factors)
    most = min(LARGEST_BATCH, LARGEST_OPENING // sum(factor.d for factor in factors))
    return min(math.ceil(enough / settings.BATCH_SIZE) * settings.BATCH_SIZE, most, len(data))


def _has_chains(bound: Program, data: Any) -> bool:
    return data.times is not None and bool(Graph(_read_one(bound, data), IndexCache()).timed)


def _read_one(bound: Program, data: Any) -> ModelReader:
    """One entry is enough to show the model's structure."""
    return read_model(bound.model, data._take(torch.arange(1)))

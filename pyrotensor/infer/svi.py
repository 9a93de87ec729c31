"""Stochastic variational inference, on Pyro's ELBOs."""

import itertools
import math
import statistics
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.mixture import MixtureGraph, has_classes
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.errors import DataError, require_count
from pyrotensor.guide.local_draws import LocalDraws
from pyrotensor.guide.mean_field import belief_from, parameter_name
from pyrotensor.infer.gradients import AsTheWhole, averaged, part_ways
from pyrotensor.infer.method import Info, Method, Program
from pyrotensor.ops import shards

LOCAL = ("fresh", "enumerate")  # the marks of sites that belong to single entries


@dataclass
class Descent:
    """The guide's parameters are in Pyro's store, and `free` lists them without their constraints."""

    bound: Program
    data: Any
    elbo: Any
    free: list[Tensor]
    optimiser: torch.optim.Optimizer
    schedule: "_Schedule"
    batches: Iterator[Tensor | None]


@dataclass(frozen=True, kw_only=True)
class SVI(Method):
    """Adam on `elbo`, for `steps` or until it converges. A step sees `batch_size` entries.

    By default, `elbo` is `pyro.infer.Trace_ELBO()`, or `TraceEnum_ELBO` where there are hidden classes.
    """

    name, most = "svi", 20_000
    resumes = shards = follows_gradients = True
    steps: int | None = None
    batch_size: int | None = None
    elbo: Any = None

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.elbo is not None and not hasattr(self.elbo, "loss_and_grads"):
            raise DataError(
                f"elbo must be one of Pyro's, such as pyro.infer.TraceMeanField_ELBO(), not {self.elbo!r}"
            )

    @staticmethod
    def check(reader: ModelReader) -> object:
        if has_classes(reader):
            return MixtureGraph(reader)
        for latent in (latents := latents_of(reader)).values():
            latent.require("expectation")
        return latents

    def length(self, bound: Program, data: Any) -> int | None:
        return self.steps

    def init(self, bound: Program, data: Any) -> Descent:
        reader, store = read_model(bound.model, data), pyro.get_param_store()
        with shards.sharded(shards.active() and not reader.curved):  # a function starts on the first shard
            _guide_beliefs(bound, data)  # creates the parameters, or refuses the guide
        for name, belief in bound.beliefs._state.beliefs.items():
            for key, tensor in belief.guide_parameters().items():
                if (parameter := parameter_name(name, key, reader)) in store:
                    store[parameter] = tensor
        free = [value for _, value in store.named_parameters()]
        optimiser = torch.optim.Adam(free, betas=(0.9, 0.99), fused=True)
        schedule = _Schedule(shards.count(len(data)), self.steps)
        if shards.active():
            part_ways(free, data.values.device)
        for row in bound.past:
            schedule.record(row["elbo"])
        batches = _batches(len(data), self.batch_size or _batch_size(reader, data), data.values.device)
        return Descent(bound, data, _elbo(self.elbo, reader), free, optimiser, schedule, batches)

    def step(self, state: Descent) -> tuple[Descent, Info]:
        bound, batch = state.bound, next(state.batches)
        state.optimiser.zero_grad()
        with LocalDraws(), AsTheWhole() if shards.active() else nullcontext():
            elbo = -float(state.elbo.loss_and_grads(bound.model, bound.guide, state.data, batch))
        elbo = averaged(state.free, elbo) if shards.active() else elbo
        state.optimiser.param_groups[0]["lr"] = step_size = state.schedule.step_size()
        if math.isfinite(elbo):
            state.optimiser.step()
        return state, {"elbo": elbo, "step_size": step_size, "converged": state.schedule.record(elbo)}

    def result(self, state: Descent) -> Beliefs:
        state.bound.beliefs._state.beliefs = _guide_beliefs(state.bound, state.data)
        return state.bound.beliefs


class _Schedule:
    """Halves the step size whenever a window's mean ELBO beats the last one's by less than its noise."""

    def __init__(self, entries: int, steps: int | None) -> None:
        self.entries, self.steps = entries, steps
        self.elbos: list[float] = []
        self.plateaus = 0

    def step_size(self) -> float:
        size = settings.SVI_STEP / 2 ** min(self.plateaus, settings.SVI_HALVINGS + 2)
        if self.steps is None:
            return size
        fading = (
            settings.SVI_STEP * 2 * (1 - len(self.elbos) / self.steps)
        )  # the noise must be gone by the end
        return min(size, fading)

    def record(self, elbo: float) -> bool:
        self.elbos.append(elbo)
        window = settings.SVI_WINDOW
        if len(self.elbos) % window == 0 and len(self.elbos) > window:
            before, now = self.elbos[-2 * window : -window], self.elbos[-window:]
            if all(map(math.isfinite, before + now)):
                noise = statistics.stdev(now) * (2 / window) ** 0.5
                self.plateaus += (
                    statistics.fmean(now) - statistics.fmean(before)
                    < noise + settings.TOLERANCE * self.entries
                )
        return self.plateaus > settings.SVI_HALVINGS


def _elbo(given: Any, reader: ModelReader) -> Any:
    usual = pyro.infer.TraceEnum_ELBO(max_plate_nesting=1) if has_classes(reader) else pyro.infer.Trace_ELBO()
    return (given() if isinstance(given, type) else given) or usual


def _batch_size(reader: ModelReader, data: Any) -> int:
    """An entry of a function costs about as much as two rows of the guide, which each step draws in full."""
    rows, most = sum(data.size.values()), settings.SVI_BATCH
    return min(max(rows // 2, settings.SVI_FUNCTION_BATCH), most) if reader.curved else most


def _batches(count: int, size: int, device: torch.device) -> Iterator[Tensor | None]:
    """Positions of entries, each once an epoch. None is all of them."""
    if size >= count:
        return itertools.repeat(None)
    epochs = (torch.randperm(count, device=device) for _ in itertools.count())
    return (batch for order in epochs for batch in order[: count - count % size].split(size))


def _guide_beliefs(bound: Program, data: Any) -> dict[str, Any]:
    trace = pyro.poutine.util.prune_subsample_sites(pyro.poutine.trace(bound.guide).get_trace(data))
    beliefs: dict[str, Belief] = {}
    for name in trace.stochastic_nodes:
        if trace.nodes[name]["infer"].keys().isdisjoint(LOCAL):
            beliefs[name] = belief_from(name, trace.nodes[name]["fn"], beliefs)
    return beliefs

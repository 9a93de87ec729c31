"""Stochastic variational inference, on Pyro's ELBOs."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro.ops.jit import CompiledFunction
from torch import Tensor

from pyrotensor import settings
from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph.mixture import MixtureGraph, has_classes
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.errors import DataError, require_count
from pyrotensor.guide.given import GivenGuide
from pyrotensor.guide.local_draws import LocalDraws
from pyrotensor.guide.mean_field import parameter_name
from pyrotensor.guide.reading import beliefs_of, has_independent_sites
from pyrotensor.infer.drawn import keep_draws
from pyrotensor.infer.gradients import AsTheWhole, averaged, part_ways
from pyrotensor.infer.method import Info, Method, Program
from pyrotensor.ops import shards


@dataclass
class Descent:
    """The guide's parameters are in Pyro's store, and `free` lists them without their constraints."""

    bound: Program
    data: Any
    guide: Callable[..., Any]
    loss_and_grads: Callable[[Tensor | None], float]  # of a batch
    free: list[Tensor]
    optimiser: torch.optim.Optimizer
    schedule: "_Schedule"
    batches: Iterator[Tensor | None]


@dataclass(frozen=True, kw_only=True)
class SVI(Method):
    """Adam on `elbo`, for `steps` or until it converges. A step sees `batch_size` entries.

    By default, `elbo` is `pyro.infer.Trace_ELBO()`.
    `guide` makes a guide from a model, as Pyro's autoguides do. The posterior then holds draws from that.
    """

    name, most = "svi", 20_000
    shards = follows_gradients = True
    steps: int | None = None
    batch_size: int | None = None
    elbo: Any = None
    guide: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.elbo is not None and not hasattr(self.elbo, "loss_and_grads"):
            raise DataError(
                f"elbo must be one of Pyro's, such as pyro.infer.TraceMeanField_ELBO(), not {self.elbo!r}"
            )
        if self.guide is not None and (isinstance(self.guide, torch.nn.Module) or not callable(self.guide)):
            raise DataError(
                "guide must be a class or a function that makes a guide from a model, such as "
                f"pyro.infer.autoguide.AutoNormal, not an object of the type {type(self.guide).__name__}"
            )

    @property
    def resumes(self) -> bool:  # type: ignore[override]
        """A checkpoint cannot hold the parameters of another guide."""
        return self.guide is None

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
            trace = pyro.poutine.trace(bound.guide).get_trace(data)  # creates the parameters
        for name, belief in bound.beliefs._state.beliefs.items():
            for key, tensor in belief.guide_parameters().items():
                if (parameter := parameter_name(name, key, reader)) in store:
                    store[parameter] = tensor
        guide: Callable[..., Any] = bound.guide
        if self.guide is not None:
            guide = GivenGuide(self.guide, bound.model, bound.guide, reader, data)
        elif has_independent_sites(trace):
            beliefs_of(trace)  # or refuses the guide
        free = [value for _, value in store.named_parameters()]
        optimiser = torch.optim.Adam(free, betas=(0.9, 0.99), fused=True)
        schedule = _Schedule(shards.count(len(data)), self.steps)
        if shards.active():
            part_ways(free, data.values.device)
        for row in bound.past:
            schedule.record(row["elbo"])
        elbo, size = _elbo(self.elbo), self.batch_size or _batch_size(reader, data)
        batches = _batches(len(data), size, data.values.device, _compiles(elbo))
        loss_and_grads = _on_batches(elbo, bound.model, guide, data)
        return Descent(bound, data, guide, loss_and_grads, free, optimiser, schedule, batches)

    def step(self, state: Descent) -> tuple[Descent, Info]:
        batch = next(state.batches)
        state.optimiser.zero_grad()
        with LocalDraws(), AsTheWhole() if shards.active() else nullcontext():
            elbo = -float(state.loss_and_grads(batch))
        elbo = averaged(state.free, elbo) if shards.active() else elbo
        state.optimiser.param_groups[0]["lr"] = step_size = state.schedule.step_size()
        if math.isfinite(elbo):
            state.optimiser.step()
        return state, {"elbo": elbo, "step_size": step_size, "converged": state.schedule.record(elbo)}

    def result(self, state: Descent) -> Beliefs:
        bound, trace = state.bound, pyro.poutine.trace(state.guide).get_trace(state.data)
        if self.guide is None and has_independent_sites(trace):
            bound.beliefs._state.beliefs = beliefs_of(trace)
        else:
            keep_draws(state.guide, state.data, read_model(bound.model, state.data), bound.beliefs._state)
        return bound.beliefs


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


def _elbo(given: Any) -> Any:
    """A copy, since one that compiles keeps the first model that it has seen."""
    if given is None or isinstance(given, type):
        return (given or pyro.infer.Trace_ELBO)()
    elbo = copy(given)
    vars(elbo).update(
        {name: None for name, part in vars(given).items() if isinstance(part, CompiledFunction)}
    )
    return elbo


def _compiles(elbo: Any) -> bool:
    return any(kind.__name__.startswith("Jit") for kind in type(elbo).__mro__)  # they have no common base


def _on_batches(
    elbo: Any, model: Callable[..., Any], guide: Callable[..., Any], data: Any
) -> Callable[[Tensor | None], float]:
    """Pyro compiles an ELBO once for each value of its keywords, which alone may be other than tensors."""
    pair = [lambda batch, program=program: program(data, batch) for program in (model, guide)]
    return lambda batch: elbo.loss_and_grads(*pair, batch=batch)


def _batch_size(reader: ModelReader, data: Any) -> int:
    """An entry of a function costs about as much as two rows of the guide, which each step draws in full."""
    rows, most = sum(data.size.values()), settings.SVI_BATCH
    return min(max(rows // 2, settings.SVI_FUNCTION_BATCH), most) if reader.curved else most


def _batches(count: int, size: int, device: torch.device, recur: bool) -> Iterator[Tensor | None]:
    """Positions of entries, each once an epoch. None is all. If they `recur`, each epoch has the same."""
    if size >= count:
        return itertools.repeat(None)
    if recur:
        return itertools.cycle(torch.randperm(count, device=device).tensor_split(-(-count // size)))
    epochs = (torch.randperm(count, device=device) for _ in itertools.count())
    return (batch for order in epochs for batch in order[: count - count % size].split(size))

"""Running a fitted model on other rows: the moments of its predictor, and draws of it."""

import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.labels import as_index, locate
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.likelihoods.base import Units
from pyrotensor.models import Decomposition
from pyrotensor.ops.predictor import Predictor
from pyrotensor.poutine.families import Belief
from pyrotensor.poutine.linear import IndexCache, Linear, as_sum
from pyrotensor.poutine.mean_field import prior_belief
from pyrotensor.poutine.reader import ModelReader
from pyrotensor.poutine.tracing import replay, sites_of
from pyrotensor.priors.base import mode_of

DRAWS = 512  # for the moments of a predictor that is not a sum of contractions


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that predictions depend on."""

    model: Decomposition
    labels: dict[Hashable, pd.Index]
    value: Hashable
    units: Units
    entries: int
    beliefs: dict[str, Belief]

    @classmethod
    def of(cls, model: Decomposition, data: Observations, beliefs: dict[str, Belief]) -> "Fitted":
        return cls(model, dict(data.labels), data._value_name, model._units(data), len(data), beliefs)

    @property
    def device(self) -> torch.device:
        return next(iter(self.beliefs.values())).mean.device


@contextmanager
def isolated(seed: int, device: torch.device) -> Iterator[None]:
    """A seeded random state and an empty parameter store, with the caller's own restored afterwards."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise DataError(f"seed must be a whole number from 0, not {seed!r}")
    cuda = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(cuda), pyro.get_param_store().scope(), pyro.validation_enabled(False):
        torch.default_generator.manual_seed(int(seed))
        for gpu in cuda:
            torch.cuda.default_generators[gpu.index].manual_seed(int(seed))
        with torch.enable_grad(), pyro.poutine.block():
            yield


class Query:
    """The fitted model's predictor at `rows`. A label that the fit never saw gets a new row, at its prior."""

    def __init__(self, fitted: Fitted, rows: Observations) -> None:
        self.fitted, self.rows = fitted, _relabel(rows, fitted.labels)._to(fitted.device)
        with ModelReader() as reader:
            self.predictor = fitted.model._biased_predictor(self.rows)
        self.latent, self.beliefs = reader.latent, dict(fitted.beliefs)
        self.new_rows: dict[str, Belief] = {}
        for name, site in self.latent.items():
            known = self.beliefs.get(name)
            if (
                known is None
                or known.mean.shape[1:] != site.shape[1:]
                or known.mean.shape[:1] > site.shape[:1]
            ):
                raise DataError(f"site {name!r} does not have the shape that it was fitted with")
            if known.mean.shape != site.shape:
                self.new_rows[name] = _map(
                    lambda t, n=len(known.mean): t[n:], prior_belief(site, self.beliefs)
                )
                self.beliefs[name] = _map(lambda *parts: torch.cat(parts), known, self.new_rows[name])

    def moments(self) -> tuple[Tensor, Tensor]:
        """The predictor's mean and variance: exact for a sum of contractions, and otherwise from draws."""
        if (linear := self._linear()) is not None:
            predictor = linear.predictor(self.beliefs)
            return predictor.mean(), predictor.variance()
        total, squares = 0.0, 0.0
        for seed in range(DRAWS // 16):
            with isolated(seed, self.fitted.device):
                draws = self.draw(16)[0]
            total, squares = total + draws.sum(0), squares + draws.square().sum(0)
        mean = torch.as_tensor(total) / DRAWS
        return mean, (squares / DRAWS - mean**2).clamp(min=0)

    def draw(self, count: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Joint draws of the predictor, (count, rows), and of every latent."""
        values = {
            name: belief.distribution().sample((count,)) for name, belief in self.fitted.beliefs.items()
        }
        for name, belief in self.new_rows.items():
            values[name] = torch.cat([values[name], belief.distribution().sample((count,))], dim=1)
        needed = {name: values[name] for name in sites_of(self.predictor)}
        return torch.vmap(lambda draw: replay(self.predictor, draw))(needed), values

    def draws_at_once(self) -> int:
        """How many draws fit in about 100 MB."""
        widest = max(site.blocks[1] for site in self.latent.values())
        numbers = len(self.rows) * widest + sum(belief.mean.numel() for belief in self.beliefs.values())
        return max(2**22 // numbers, 1)

    def collapsed(self) -> bool:
        """Whether the products of latents vary far less between entries than they are uncertain."""
        linear = self._linear()
        if linear is None or not linear.products():
            return False
        blocks = linear.predictor(self.beliefs).blocks
        products = Predictor(linear.products(), torch.zeros_like(linear.offset), blocks)
        return bool(products.mean().var(correction=0) < 0.01 * products.variance().mean())

    def _linear(self) -> Linear | None:
        parts = as_sum(self.predictor)
        try:
            return None if parts is None else Linear(parts, self.rows.values, self.latent, IndexCache())
        except UnsupportedError:
            return None


def starting_point(init: Fitted, reader: ModelReader, data: Observations) -> dict[str, Belief]:
    """An earlier fit's beliefs, for the sites that `reader` saw, with rows matched to `data` by label."""
    if list(init.labels) != list(data.modes):
        raise DataError(f"init was fitted on the modes {list(init.labels)}, not on {list(data.modes)}")
    priors: dict[str, Belief] = {}
    beliefs = {}
    for name, site in reader.latent.items():
        prior = priors[name] = prior_belief(site, priors)
        if name not in init.beliefs:
            continue
        belief, mode = _map(lambda t: t.to(data.values.device), init.beliefs[name]), mode_of(name, data)
        first = int(mode is not None)  # the labels may differ
        shapes = [[getattr(b, field.name).shape[first:] for field in fields(b)] for b in (belief, prior)]
        if type(belief) is not type(prior) or shapes[0] != shapes[1]:
            if "." in name:  # a prior's own site, where the prior has changed
                continue
            raise DataError(
                f"init's site {name!r} has the shape {tuple(belief.mean.shape)}, and not {tuple(site.shape)}"
            )
        if mode is not None:
            position = torch.tensor(locate(init.labels[mode], data.labels[mode]), device=data.values.device)
            source = torch.where(
                position < 0, torch.arange(len(position)).to(position) + len(belief.mean), position
            )
            belief = _map(lambda *parts, source=source: torch.cat(parts)[source], belief, prior)
        beliefs[name] = priors[name] = belief
    return beliefs


def _relabel(rows: Observations, known: Mapping[Hashable, pd.Index]) -> Observations:
    """`rows` indexed by the known labels, followed by any new ones."""
    index, labels = {}, {}
    for mode in known:
        used, local = rows.index[mode].unique(return_inverse=True)
        own = rows.labels[mode][used.cpu().numpy()]
        position = locate(known[mode], own).copy()
        new = position < 0
        if len(own) and new.all():
            examples = (
                f"{own[:1].tolist()[0]!r}, where the fit had labels such as {known[mode][:1].tolist()[0]!r}"
            )
            warnings.warn(
                f"no label in column {mode!r} is known, so each gets the prior: {examples}", stacklevel=2
            )
        position[new] = len(known[mode]) + np.arange(new.sum())
        labels[mode] = as_index([*known[mode], *own[new]]) if new.any() else known[mode]
        index[mode] = torch.tensor(position, device=local.device)[local]
    return replace(rows, modes=tuple(known), index=index, labels=labels)


def _map(function: Any, *beliefs: Belief) -> Belief:
    """The belief whose every tensor is `function` of the same tensor of each of `beliefs`."""
    return type(beliefs[0])(
        *(function(*(getattr(b, field.name) for b in beliefs)) for field in fields(beliefs[0]))
    )

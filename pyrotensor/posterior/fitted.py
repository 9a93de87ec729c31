"""What a fit leaves behind, and how another fit starts from it."""

from collections.abc import Hashable
from dataclasses import dataclass, fields, replace

import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.labels import locate
from pyrotensor.errors import DataError
from pyrotensor.infer import ADF
from pyrotensor.infer.method import Method
from pyrotensor.likelihoods.base import Units
from pyrotensor.models import Decomposition
from pyrotensor.posterior.opening import Opening
from pyrotensor.poutine.beliefs import State
from pyrotensor.poutine.families import Belief, map_tensors
from pyrotensor.poutine.mean_field import prior_belief
from pyrotensor.poutine.reader import ModelReader
from pyrotensor.poutine.stream import Stream
from pyrotensor.priors.base import mode_of


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that predictions and updates depend on.

    `empty` marks the labels that have had no entry, of those that the first fit was given. `stream` is
    what `adf` remembers, and `options` how it takes in a batch. Updates change `empty` and `stream` in place.
    """

    model: Decomposition
    labels: dict[Hashable, pd.Index]
    value: Hashable
    units: Units
    entries: int
    beliefs: dict[str, Belief]
    empty: dict[Hashable, Tensor]
    options: ADF
    stream: Stream | None
    opening: Opening | None

    @classmethod
    def of(cls, model: Decomposition, data: Observations, state: State, method: Method) -> "Fitted":
        return cls(
            model=model,
            labels=dict(data.labels),
            value=data._value_name,
            units=model._units(data),
            entries=len(data),
            beliefs=state.settled(),
            empty={m: data.index[m].cpu().bincount(minlength=size) == 0 for m, size in data.size.items()},
            options=method if isinstance(method, ADF) else ADF(),
            stream=state.stream,
            opening=Opening.of(data) if model.likelihood._standardises else None,
        )

    @property
    def device(self) -> torch.device:
        return next(iter(self.beliefs.values())).mean.device

    def copy(self) -> "Fitted":
        empty = {mode: own.clone() for mode, own in self.empty.items()}
        return replace(self, empty=empty, stream=self.stream and self.stream.copy())

    def mark_seen(self, data: Observations) -> None:
        for mode, empty in self.empty.items():
            index = data.index[mode].cpu()
            empty[index[index < len(empty)]] = False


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
        belief, mode = (
            map_tensors(lambda t: t.to(data.values.device), init.beliefs[name]),
            mode_of(name, data),
        )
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
            belief = map_tensors(lambda *parts, source=source: torch.cat(parts)[source], belief, prior)
        beliefs[name] = priors[name] = belief
    return beliefs

"""What a fit leaves behind, and how another fit starts from it."""

from collections.abc import Hashable
from dataclasses import dataclass, fields

import pandas as pd
import torch

from pyrotensor.data import Observations
from pyrotensor.data.labels import locate
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.base import Units
from pyrotensor.models import Decomposition
from pyrotensor.poutine.families import Belief, map_tensors
from pyrotensor.poutine.mean_field import prior_belief
from pyrotensor.poutine.reader import ModelReader
from pyrotensor.priors.base import mode_of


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

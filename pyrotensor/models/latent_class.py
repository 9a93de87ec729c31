"""Counts as draws from a mixture, in which the modes are independent given a hidden class."""

import math
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.replicates import counted
from pyrotensor.data.units import Units
from pyrotensor.distributions.chosen import Chosen
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.statements import Drawn, is_being_read
from pyrotensor.errors import DataError, require_positive
from pyrotensor.evaluation.splits import cross_validation
from pyrotensor.guide.base import Guide
from pyrotensor.guide.mixture import dirichlet_guide
from pyrotensor.models.base import Decomposition
from pyrotensor.models.joint import Joint
from pyrotensor.models.names import names_for_autoguides
from pyrotensor.models.simulation import Latents, cells_of
from pyrotensor.priors.base import factor_site

MAX_SHARES = 2**29  # cells or labels, times classes
Profiles = Mapping[Hashable, Tensor]  # each mode's, (classes, labels)


@contextmanager
def _events(data: Observations, batch: Tensor | None) -> Iterator[Observations]:
    """The plate of the cells that are not zero, each of which stands for as many events as its count."""
    cells = counted(data)
    rows = cells if batch is None else cells._take(batch)
    plate = pyro.plate("data", len(cells), subsample=batch, device=data.values.device)
    with plate, pyro.poutine.scale(scale=rows.values):
        yield rows


def cell_probabilities(weights: Tensor, profiles: Profiles, rows: Observations) -> Tensor:
    """The chance that an event falls in each row's cell, behind any axes of Pyro's particles."""
    joint = math.prod(
        (profile[..., rows.index[mode]] for mode, profile in profiles.items()), start=weights[..., None]
    )
    each = joint.sum(-2).clamp(min=torch.finfo(joint.dtype).tiny)
    return each.squeeze(-2) if each.dim() > 1 else each


@dataclass(frozen=True)
class LatentClass(Joint):
    """p(i, j, ...) = sum_r w[r] u_1[r, i] u_2[r, j] ..., and a cell's value is how often it was drawn.

    A cell that is absent has the count 0. Each class's profile of a mode has a Dirichlet prior that is as
    much as `concentration` events for each label. That of the weights w is uniform.
    """

    _form = "cp"

    _: KW_ONLY
    concentration: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("concentration", self.concentration)

    def model(self, data: Observations, batch: Tensor | None = None) -> None:
        """The Pyro model. Our handlers read each event's class, which is summed out for Pyro's own tools."""
        with names_for_autoguides():
            weights, profiles = self._sample_tables(data.size, data.values)
        with _events(data, batch) as rows:
            if not is_being_read():
                pyro.factor("events", cell_probabilities(weights, profiles, rows).log())
                return
            hidden = pyro.sample("class", dist.Categorical(weights))
            for mode, profile in profiles.items():
                pyro.sample(f"label_{mode}", Chosen(profile, hidden), obs=rows.index[mode])

    def simulate(self, rows: Any, seed: int = 0, **columns: Any) -> tuple[Observations, Latents]:
        """Poisson counts, and the latents. All cells together expect as many events as the rows have."""
        cells = cells_of(rows, **columns)
        with Isolated(seed, cells.values.device), Drawn() as drawn:
            shares = cell_probabilities(*self._sample_tables(cells.size, cells.values), cells)
            counts = torch.poisson(counted(cells).values.sum() * shares)
        return replace(cells, values=counts, _has_values=True), drawn.values

    def _sample_tables(self, sizes: Mapping[Hashable, int], like: Tensor) -> tuple[Tensor, Profiles]:
        weights, profiles = pyro.sample("core", dist.Dirichlet(like.new_ones(self.rank))), {}
        for mode, size in sizes.items():
            prior = dist.Dirichlet(self.concentration * like.new_ones(self.rank, size))
            profiles[mode] = pyro.sample(factor_site(mode), prior.to_event(1))
        return weights, profiles

    def _guide(self) -> Guide:
        """A Dirichlet for each table."""

        def statements(data: Observations, batch: Tensor | None) -> None:
            dirichlet_guide(self.model, data, ["core", *map(factor_site, data.modes)])

        return Guide(self.model, statements)

    def _prepared(self, data: Any) -> Observations:
        cells = counted(super()._prepared(data))
        if (shares := self.rank * max(len(cells), sum(cells.size.values()))) > MAX_SHARES:
            raise DataError(
                f"{self!r} would need {shares * 8 / 2**30:,.1f} GiB, and the limit is 4: lower the rank"
            )
        return cells

    def _folds(self, data: Any, folds: int, seed: int) -> list[tuple[Any, Any]]:
        return cross_validation(self._prepared(data), folds, seed, events=True)

    def _halves(self, data: Observations, seed: int, by: Hashable | None) -> tuple[Any, Any]:
        return data.split(0.5, seed, data._value_name if by is None else by)

    def _baselines(self) -> dict[str, Decomposition]:
        """Uniform, and independent."""
        return {"mean": LatentClass(1, concentration=1e12), "biases": LatentClass(1)}

    def _units(self, data: Observations) -> Units:
        """A cell's probability times this scale is its expected count."""
        return Units(0.0, float(data.values.sum()))

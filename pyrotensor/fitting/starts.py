"""What `init=` can be: an earlier posterior, the factors' arrays, or "random"."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.engine.graph.mixture import has_classes
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.fitting.factors import Factor, factor_means, read_factor, require_core
from pyrotensor.fitting.placing import around, at_random
from pyrotensor.fitting.restart import starting_point
from pyrotensor.models import Decomposition
from pyrotensor.ops.operands import hashed
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.coupled import CoupledPosterior
from pyrotensor.posterior.ensemble import EnsemblePosterior

Init = Posterior | str | Mapping[Hashable, Any] | list[Any] | tuple[Any, ...] | None


class Start:
    """That of no `init`, which leaves it to the method."""

    def beliefs(self, model: Decomposition, reader: ModelReader, data: Observations) -> dict[str, Belief]:
        """The first ones of some of the sites that `reader` saw."""
        return {}

    def of_members(self, count: int) -> list["Start"]:
        """One for each member of an ensemble."""
        return [self] * count

    def of_tables(self, tables: Mapping[str, Any]) -> dict[str, "Start"]:
        """One for each of some coupled tables."""
        return dict.fromkeys(tables, self)

    def digest(self) -> Any:
        """What tells it from other starts, in a checkpoint."""
        return None


class Random(Start):
    def beliefs(self, model: Decomposition, reader: ModelReader, data: Observations) -> dict[str, Belief]:
        if model._takes_frames:
            raise UnsupportedError("a density takes no init: it starts from its own least-squares fit")
        return at_random(reader)

    def digest(self) -> str:
        return "random"


@dataclass(frozen=True)
class Earlier(Start):
    posterior: Posterior

    def beliefs(self, model: Decomposition, reader: ModelReader, data: Observations) -> dict[str, Belief]:
        return starting_point(model, self.posterior._as_start(), reader, data)

    def of_members(self, count: int) -> list[Start]:
        if not isinstance(self.posterior, EnsemblePosterior) or len(self.posterior.members) != count:
            raise DataError(f"init must be an earlier posterior of an ensemble of {count}")
        return list(map(Earlier, self.posterior.members))

    def of_tables(self, tables: Mapping[str, Any]) -> dict[str, Start]:
        if not isinstance(self.posterior, CoupledPosterior):
            raise DataError(
                f"init must be an earlier posterior of these tables, not of {self.posterior.model!r}"
            )
        return {name: Earlier(table) for name, table, _ in self.posterior._each(tables)}

    def digest(self) -> int | None:
        fits = self.posterior._contents().fits.values()
        means = [belief.mean for fit, _ in fits for belief in fit.beliefs.values()]
        return sum(map(_digest, means)) if means else None


@dataclass(frozen=True)
class Given(Start):
    """`factors` are by mode, or else one for each mode in turn. `core` is TensorLy's core or weights."""

    factors: Mapping[Hashable, Factor] | list[Factor]
    core: Any = None

    def beliefs(self, model: Decomposition, reader: ModelReader, data: Observations) -> dict[str, Belief]:
        if model._takes_frames or has_classes(reader):
            raise UnsupportedError(f"{model!r} cannot start from arrays")
        means = factor_means(self.factors, reader, data)
        require_core(self.core, self.factors)
        return around(means, reader, by_column=model._form is not None)

    def of_tables(self, tables: Mapping[str, Any]) -> dict[str, Start]:
        """Each takes the arrays of its own modes."""
        modes = list(dict.fromkeys(mode for data in tables.values() for mode in data.modes))
        if not isinstance(self.factors, Mapping) or not self.factors.keys() <= set(modes):
            raise DataError(f"for several tables, init's arrays must be in a dict by mode, from {modes}")
        for mode, factor in self.factors.items():
            if factor.labels is None and sum(mode in data.modes for data in tables.values()) > 1:
                raise DataError(f"the tables' labels of {mode!r} are joined, so init needs a frame by label")
        own = {
            name: {mode: factor for mode, factor in self.factors.items() if mode in data.modes}
            for name, data in tables.items()
        }
        return {name: Given(factors) for name, factors in own.items() if factors}

    def digest(self) -> list[Any]:
        pairs = self.factors.items() if isinstance(self.factors, Mapping) else enumerate(self.factors)
        return [
            [str(mode), _digest(x.rows), x.labels is None or list(map(str, x.labels))] for mode, x in pairs
        ]


def start_of(init: Init) -> Start:
    if init is None:
        return Start()
    if isinstance(init, Posterior):
        return Earlier(init)
    if isinstance(init, str):
        if init != "random":
            raise DataError(f"the one word that init takes is 'random', not {init!r}")
        return Random()
    core, factors = init if _is_pair(init) else (None, init)
    if isinstance(factors, Mapping) and factors:
        return Given({mode: read_factor(factor, repr(mode)) for mode, factor in factors.items()})
    if isinstance(factors, list | tuple) and factors:
        return Given([read_factor(factor, str(k)) for k, factor in enumerate(factors)], core)
    raise DataError(
        "init must be an earlier posterior, 'random', or the factors' arrays in a list or in a dict by mode, "
        f"not {'an empty ' * isinstance(init, Mapping | list | tuple)}{type(init).__name__}"
    )


def _is_pair(init: Any) -> bool:
    """TensorLy's decompositions unpack into their weights or core, and a list of factors."""
    if not isinstance(init, list | tuple):
        return not isinstance(init, pd.DataFrame) and hasattr(init, "factors") and len(init) == 2
    has_list = len(init) == 2 and isinstance(init[1], list | tuple)
    return has_list and all(getattr(factor, "ndim", 0) == 2 for factor in init[1])


def _digest(numbers: Tensor) -> int:
    return int(hashed([numbers.contiguous().view(torch.int64)]).sum())

"""A likelihood for each variable of a table."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.frames.labels import as_index, locate
from pyrotensor.data.kinds.kind import grouped
from pyrotensor.data.kinds.reading import with_its_kinds
from pyrotensor.data.units import Units
from pyrotensor.distributions.switched import Groups, Switched
from pyrotensor.distributions.warped import Warped
from pyrotensor.engine.latents.belief import Known
from pyrotensor.engine.tracing.statements import Prefixed
from pyrotensor.errors import DataError, unknown
from pyrotensor.likelihoods.base import Gaussians, Likelihood
from pyrotensor.likelihoods.grouped import Grouped
from pyrotensor.likelihoods.noisy import NOISE
from pyrotensor.likelihoods.observing import distribution_of, given, in_units
from pyrotensor.likelihoods.predictive import OverPredictor, Predictive
from pyrotensor.likelihoods.repeats import of_entries
from pyrotensor.likelihoods.variables import own_entries, own_values, with_variables
from pyrotensor.likelihoods.warped import kinds_of, parameters_of, predictive_of, warped


@dataclass(frozen=True)
class Mixed(Likelihood):
    """Each label of the mode `by` is a variable, with its own kind of value, units and noise.

    `parts` gives some of them a likelihood, by label. The others' kinds are read from their values: real,
    positive, bounded, count, yes/no, ordered or unordered. Each of those is a function of a hidden Gaussian.
    """

    by: Hashable
    parts: Mapping[Hashable, Likelihood] | None = field(default=None, metadata={"room": "likelihoods"})

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.parts, Mapping | None):
            raise DataError(f"parts must be a dict from label to likelihood, not {self.parts!r}")
        for label, part in self._parts.items():
            if not isinstance(part, Likelihood) or part.takes_words:
                raise DataError(
                    f"the part of {label!r} must be a likelihood such as Gaussian(), not {part!r}"
                )
            for name, model in part.further_predictors.items():
                if model != self.further_predictors[name]:
                    raise DataError(
                        f"the parts of Mixed share one {name}, and so must give the same model of it"
                    )

    def distribution(self, predictor: Tensor, data: Entries | None = None, **others: Tensor) -> Any:
        if data is None:
            raise DataError("Mixed needs the units of a fit, which hold the kinds of its variables")
        (shape, share), left = settings.VARIABLE_NOISE, data.units._rows(data)[:, 2].nan_to_num(1.0)
        precision = pyro.sample(NOISE, dist.Gamma(shape, shape * share * left).to_event(1))
        if not (own := list(self._own(data))):
            return warped(predictor, of_entries(precision.rsqrt(), data), data)
        rest = data._take(rows := self._rest(data, own))
        parts = {rows: warped(predictor[..., rows], of_entries(precision.rsqrt(), rest), rest)}
        for prefix, part, rows, entries in own:
            predictors = [
                f[..., rows] for f in [predictor, *map(others.__getitem__, part.further_predictors)]
            ]
            with Prefixed(prefix):
                fn = distribution_of(part, predictors, entries)
            parts[rows] = in_units(fn, entries) if part.standardises else fn
        parts = {rows: fn for rows, fn in parts.items() if len(rows)} or parts
        return Switched(list(parts.values()), Groups(list(parts)))

    def predictive(self, predictors: Gaussians, beliefs: Known, data: Entries) -> Predictive:
        parameters, (mean, variance) = parameters_of(beliefs), predictors[0]
        fn = given(self, [f for f, _ in predictors], parameters, data)
        if not isinstance(fn, Switched):
            return predictive_of(fn, variance)

        def of(rows: Tensor, part: Any) -> Predictive:
            if isinstance(part, Warped):
                return predictive_of(part, variance[rows])
            some, others = data._take(rows), [(f[rows], doubt[rows]) for f, doubt in predictors[1:]]
            return OverPredictor(
                lambda *f: given(self, f, parameters, some).parts[0], mean[rows], variance[rows], others
            )

        return Grouped(list(map(of, fn.groups.rows, fn.parts)), fn.groups)

    @property
    def further_predictors(self) -> dict[str, Any]:
        return {name: x for part in self._parts.values() for name, x in part.further_predictors.items()}

    @property
    def takes_exposure(self) -> bool:
        return any(part.takes_exposure for part in self._parts.values())

    @property
    def takes_words(self) -> bool:
        return True

    @property
    def takes_means(self) -> bool:
        return True

    @property
    def has_units(self) -> bool:
        return True

    @property
    def nll_of(self) -> str:
        return f"a density or a probability, as suits each {self.by}"

    def prepare(self, data: Observations) -> Observations:
        """Any part of the result has the kinds that the whole table shows."""
        if self.by not in data.modes:
            raise unknown("mode", self.by, data.modes)
        for label, place in zip(self._parts, self._places(data), strict=True):
            if place < 0:
                raise unknown(f"label of {self.by!r}", label, data.labels[self.by])
        return with_its_kinds(data, self.by)

    def read_values(self, data: Observations) -> Tensor:
        """It refuses only what a part that was named does."""
        values = data.values
        if isinstance(data, Entries) and self._parts:
            for kind, rows in grouped(kinds_of(data.units, data), data.index[self.by]):
                if kind and kind.is_given:
                    bad = ~kind.allows(values[rows]) | ~kind.point(values[rows]).isfinite()
                    data._take(rows).refuse(bad, f"is not a value of a variable that is {kind}")
            for _, part, rows, entries in self._own(data):
                with torch.no_grad():
                    values = values.index_put((rows,), own_values(part, entries))
        return values

    def units_of(self, data: Observations, centre: bool) -> Units:
        if self.by not in data.modes:
            raise unknown("mode", self.by, data.modes)
        return self.units_with(replace(super().units_of(data, centre=True), by=self.by), data)

    def units_with(self, units: Units, data: Observations) -> Units:
        parts = dict(zip(self._places(data), self._parts.values(), strict=True))
        return with_variables(units, data, {k: part for k, part in parts.items() if k >= 0})

    def describe(self, beliefs: Known, data: Entries) -> list[str]:
        parts, alike = dict(zip(self._places(data), self._parts.values(), strict=True)), defaultdict(list)
        for k, (label, kind) in enumerate(zip(data.labels[self.by], kinds_of(data.units, data), strict=True)):
            alike[str(kind or parts.get(k)) if kind or k in parts else "no values"].append(str(label))
        return [f"{', '.join(labels)}: {kind}" for kind, labels in alike.items()]

    @property
    def _parts(self) -> Mapping[Hashable, Likelihood]:
        return self.parts or {}

    def _places(self, data: Observations) -> list[int]:
        """Those of the parts' labels, or -1."""
        return locate(data.labels[self.by], as_index(self._parts)).tolist() if self._parts else []

    def _own(self, data: Entries) -> Iterator[tuple[str, Likelihood, Tensor, Entries]]:
        """The parts that are no functions of a hidden Gaussian: their sites' prefix, and their entries."""
        for k, (place, part) in enumerate(zip(self._places(data), self._parts.values(), strict=True)):
            if place in data.units.parts:
                rows = (data.index[self.by] == place).nonzero()[:, 0]
                yield _prefix(k), part, rows, own_entries(part, data._take(rows), data.units.parts[place])

    @staticmethod
    def _rest(data: Entries, own: Sequence[Any]) -> Tensor:
        is_left = torch.ones_like(data.values, dtype=torch.bool)
        return is_left.index_fill_(0, torch.cat([rows for _, _, rows, _ in own]), 0).nonzero()[:, 0]


def _prefix(number: int) -> str:
    return f"part_{number}/"

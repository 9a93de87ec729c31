"""Gaussian processes over time, whose kernels add and multiply."""

import datetime as dt
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.time import timing
from pyrotensor.data.time.clock import Clock
from pyrotensor.distributions.chain import KernelChain
from pyrotensor.engine.tracing.varying import Varying
from pyrotensor.errors import DataError, require_positive
from pyrotensor.ops.statespace.kernels import Form, state_size
from pyrotensor.ops.statespace.knots import Knots
from pyrotensor.priors.base import OverTime, bias_site, mode_of

MAX_STATES = 2**27  # numbers in all the covariance matrices of one chain's states
SERIES = "series"


class Scales(NamedTuple):
    """The `clock` of a chain, and a time that is halfway, in ratio, between its knots' gap and its span."""

    clock: Clock
    typical: float


@dataclass(frozen=True)
class Kernel(OverTime, abstract=True):
    """Each number follows a Gaussian process in time, with mean 0. Kernels add and multiply."""

    def __add__(self, other: object) -> "Kernel":
        return Sum._of(self, other)

    def __mul__(self, other: object) -> "Kernel":
        return Product._of(self, other)

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Varying:
        mode, (knots, rows) = mode_of(name, data), self._knots(name, data)
        table = self._chain(name, knots, shape if mode is None else shape[1:], timing.clock_of(data), data)
        return Varying(name, table, None if mode is None else data.index[mode], rows)

    def _chain(
        self,
        name: str,
        knots: Knots,
        block: tuple[int, ...],
        clock: Clock,
        data: Observations,
        of_labels: bool = False,
    ) -> Tensor:
        """A learned std is the site `<name>.std` or, in the k-th of several kernels, `<name>.<k>.std`."""
        scales = Scales(clock, clock.span * ((int(knots.trajectory[-1]) + 1) / len(knots)) ** 0.5)
        form, atoms, parameters = self._form(clock, has_level=True), list(self._atoms(is_scaled=True)), []
        _check_size(name, len(knots), math.prod(block) * state_size(form))
        usual_std = 0.2 if name in (SERIES, bias_site(mode_of(name, data))) else 1.0
        for k, (atom, is_scaled) in enumerate(atoms):
            if data._compact_format and data._clock is None and not of_labels:
                atom._require_durations(clock)
            site, std = f"{name}.{k}" if len(atoms) > 1 else name, atom.std or (None if is_scaled else 1.0)
            lengthscale = length_of("lengthscale", atom.lengthscale, clock)
            parameters.append(
                _given_or_learned(f"{site}.lengthscale", lengthscale, atom._usual(scales), 2.0, data)
            )
            parameters.append(_given_or_learned(f"{site}.std", std, usual_std, 1.0, data))
        return pyro.sample(name, KernelChain(knots, block, form, parameters, of_labels))

    def _form(self, clock: Clock, has_level: bool) -> Form:
        """Unless it `has_level`, another summand can take the mean over time."""
        raise NotImplementedError

    def _atoms(self, is_scaled: bool) -> Iterator[tuple["Atom", bool]]:
        """The kernels that it is made of, and whether each needs a std of its own."""
        raise NotImplementedError

    @property
    def _summands(self) -> tuple["Kernel", ...]:
        return (self,)

    def _knots(self, name: str, data: Observations) -> tuple[Knots, Tensor]:
        mode = mode_of(name, data)
        return timing.knots_of(data, data.modes if name == SERIES else () if mode is None else (mode,), self)

    def _moments(self, belief: Any, name: str, data: Observations) -> tuple[Tensor, Tensor]:
        knots, rows = self._knots(name, data)
        there = belief.on(knots)
        return there.mean[rows], there.variance[rows]


@dataclass(frozen=True)
class Atom(Kernel, abstract=True):
    """A kernel with the fields `lengthscale` and `std`, which are learned where they are None."""

    if TYPE_CHECKING:  # fields of each subclass, in its own order
        lengthscale: Any = field(init=False)
        std: Any = field(init=False)

    _is_cyclic: ClassVar[bool] = False
    _durations: ClassVar[tuple[str, ...]] = ("lengthscale",)  # the fields that are in the times' units

    def __post_init__(self) -> None:
        for name in self._durations:
            object.__setattr__(self, name, as_length(name, getattr(self, name)))
        super().__post_init__()
        for name in ("lengthscale", "std"):
            if name not in self._durations and getattr(self, name) is not None:
                require_positive(name, getattr(self, name))

    def _require_durations(self, clock: Clock) -> None:
        """Beside times such as 202312, a number would be meant in months or days, and taken for seconds."""
        for name in self._durations:
            if not isinstance(length := getattr(self, name), pd.Timedelta | None):
                raise DataError(
                    f"the numbers in column {clock.name!r} spell dates, so give the {name} {length!r} as a "
                    "duration, such as '7 days' or '365.25 days'"
                )

    def _usual(self, scales: Scales) -> float:
        """The median of its lengthscale's prior."""
        raise NotImplementedError

    def _atoms(self, is_scaled: bool) -> Iterator[tuple["Atom", bool]]:
        yield self, is_scaled


@dataclass(frozen=True)
class Joined(Kernel, abstract=True):
    parts: tuple[Kernel, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (
            isinstance(self.parts, tuple) and self.parts and all(isinstance(p, Kernel) for p in self.parts)
        ):
            raise DataError(
                f"only kernels add and multiply, as in Trend() + Periodic(24), not {self.parts!r}"
            )

    @classmethod
    def _of(cls, *kernels: Any) -> Kernel:
        return cls(tuple(part for own in kernels for part in (own.parts if type(own) is cls else [own])))


class Sum(Joined):
    """What `+` makes of kernels."""

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def _form(self, clock: Clock, has_level: bool) -> Form:
        cyclic = all(atom._is_cyclic for atom, _ in self._atoms(True))
        return "sum", *(
            part._form(clock, has_level and cyclic and not k) for k, part in enumerate(self.parts)
        )

    def _atoms(self, is_scaled: bool) -> Iterator[tuple[Atom, bool]]:
        for part in self.parts:
            yield from part._atoms(True)

    @property
    def _summands(self) -> tuple[Kernel, ...]:
        return self.parts


class Product(Joined):
    """What `*` makes of kernels. One std is enough for it."""

    def __repr__(self) -> str:
        return " * ".join(f"({part!r})" if len(part._summands) > 1 else repr(part) for part in self.parts)

    def _form(self, clock: Clock, has_level: bool) -> Form:
        return "product", *(part._form(clock, has_level) for part in self.parts)

    def _atoms(self, is_scaled: bool) -> Iterator[tuple[Atom, bool]]:
        has_one = any(len(part._summands) > 1 or getattr(part, "std", None) for part in self.parts)
        for k, part in enumerate(self.parts):
            yield from part._atoms(is_scaled and not has_one and not k)


def as_length(name: str, value: Any) -> Any:
    """A positive number, or a `Timedelta` from any way of writing one. None stays."""
    if isinstance(value, str) and not value.strip()[-1:].isalpha():
        raise DataError(f"{name} {value!r} is text with no unit; write a number, or '7 days'")
    if isinstance(value, str | dt.timedelta | np.timedelta64):
        try:
            value = pd.Timedelta(value)
        except ValueError:
            raise DataError(f"{name} {value!r} is no duration, such as '7 days'") from None
    if value is not None:
        require_positive(name, value.total_seconds() if isinstance(value, pd.Timedelta) else value)
    return value


def length_of(name: str, value: Any, clock: Clock) -> Any:
    """In the clock's own units."""
    if not isinstance(value, pd.Timedelta):
        return value
    if clock.kind == "numbers":
        raise DataError(f"the times in column {clock.name!r} are numbers, so the {name} cannot be a duration")
    return value.total_seconds()


def _given_or_learned(name: str, given: Any, median: float, spread: float, data: Observations) -> Tensor:
    if given is not None:
        return data.values.new_tensor(given)
    return pyro.sample(name, dist.LogNormal(data.values.new_tensor(median).log(), spread))


def _check_size(name: str, knots: int, state: int) -> None:
    if knots * state**2 > MAX_STATES:
        raise DataError(
            f"site {name!r} has a state of {state:,} numbers at each of {knots:,} times, whose covariance "
            f"would need {knots * state**2 * 8 / 2**30:,.1f} GiB. The limit is {MAX_STATES * 8 // 2**30} "
            "GiB: lower the rank, nu or the harmonics, or round the times"
        )

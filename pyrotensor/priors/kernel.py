"""Gaussian processes over time, whose kernels add and multiply."""

import datetime as dt
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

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


class Kernel(OverTime, abstract=True):
    """Each number follows a Gaussian process in time, with mean 0. Kernels add and multiply.

    A subclass defines `form`. It may have the fields `lengthscale` and `std`, which are otherwise learned.
    """

    lengthscale: Any = None  # this is no dataclass, so each subclass chooses its fields and their order
    std: Any = None
    is_cyclic: ClassVar[bool] = False
    """Whether it averages to 0 over a long time, so that it cannot take the values' level."""
    joins: ClassVar[bool] = True
    """Whether it can be added to others, and multiplied by them."""
    durations: ClassVar[tuple[str, ...]] = ("lengthscale",)
    """The fields that are in the times' units, and may be given as durations."""

    def __post_init__(self) -> None:
        for name in (name for name in self.durations if getattr(self, name) is not None):
            object.__setattr__(self, name, as_length(name, getattr(self, name)))
        super().__post_init__()
        for name, value in (("lengthscale", self.lengthscale), ("std", self.std)):
            if name not in self.durations and value is not None:
                require_positive(name, value)

    def __add__(self, other: object) -> "Kernel":
        return Sum.of(self, other)

    def __mul__(self, other: object) -> "Kernel":
        return Product.of(self, other)

    def form(self, clock: Clock, has_level: bool) -> Form:
        """The Markov chain that it is, such as ("matern", nu) or ("linear", drift, diffusion).

        Unless it `has_level`, another summand can take the mean over time.
        """
        raise NotImplementedError(f"{type(self).__name__} must define form(clock, has_level)")

    def usual_lengthscale(self, span: float, gap: float) -> float:
        """The median of a learned lengthscale's prior, for times of that `span` and usual `gap`."""
        return (span * gap) ** 0.5

    def usual_std(self, std: float) -> float:
        """The median of a learned std's prior, for a curve that strays by about that `std`."""
        return std

    def atoms(self, is_scaled: bool = True) -> Iterator[tuple["Kernel", bool]]:
        """The kernels that it is made of, and whether each needs a std of its own."""
        yield self, is_scaled

    def scales(self, name: str, modes: tuple[Hashable, ...], data: Observations) -> list[Tensor]:
        """For each of the `modes` of its trajectories, what multiplies the parameters at each label."""
        return []

    @property
    def summands(self) -> tuple["Kernel", ...]:
        """The kernels that it is the sum of."""
        return (self,)

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Varying:
        mode, (knots, rows) = mode_of(name, data), self._knots(name, data)
        block = shape if mode is None else shape[1:]
        scales = self.scales(name, _modes_of(name, data), data)
        table = sample_chain(self, name, knots, block, timing.clock_of(data), data, scales=scales)
        return Varying(name, table, None if mode is None else data.index[mode], rows)

    def moments_at(self, belief: Any, name: str, data: Observations) -> tuple[Tensor, Tensor]:
        knots, rows = self._knots(name, data)
        there = belief.on(knots)
        return there.mean[rows], there.variance[rows]

    def _knots(self, name: str, data: Observations) -> tuple[Knots, Tensor]:
        return timing.knots_of(data, _modes_of(name, data), self)


def _modes_of(name: str, data: Observations) -> tuple[Hashable, ...]:
    """Those whose labels tell a site's trajectories apart."""
    mode = mode_of(name, data)
    return data.modes if name == SERIES else () if mode is None else (mode,)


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
        for part in (part for part in self.parts if not part.joins):
            raise DataError(f"{type(part).__name__} goes around a whole kernel, and is no part of one")

    @classmethod
    def of(cls, *kernels: Any) -> Kernel:
        groups = (kernel.parts if type(kernel) is cls else [kernel] for kernel in kernels)
        return cls(tuple(part for group in groups for part in group))


class Sum(Joined):
    """What `+` makes of kernels."""

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def form(self, clock: Clock, has_level: bool) -> Form:
        cyclic = all(atom.is_cyclic for atom, _ in self.atoms())
        return "sum", *(part.form(clock, has_level and cyclic and not k) for k, part in enumerate(self.parts))

    def atoms(self, is_scaled: bool = True) -> Iterator[tuple[Kernel, bool]]:
        for part in self.parts:
            yield from part.atoms()

    @property
    def summands(self) -> tuple[Kernel, ...]:
        return self.parts


class Product(Joined):
    """What `*` makes of kernels. One std is enough for it."""

    def __repr__(self) -> str:
        return " * ".join(f"({part!r})" if len(part.summands) > 1 else repr(part) for part in self.parts)

    def form(self, clock: Clock, has_level: bool) -> Form:
        return "product", *(part.form(clock, has_level) for part in self.parts)

    def atoms(self, is_scaled: bool = True) -> Iterator[tuple[Kernel, bool]]:
        has_one = any(len(part.summands) > 1 or part.std for part in self.parts)
        for k, part in enumerate(self.parts):
            yield from part.atoms(is_scaled and not has_one and not k)


def sample_chain(
    kernel: Kernel,
    name: str,
    knots: Knots,
    block: tuple[int, ...],
    clock: Clock,
    data: Observations,
    of_labels: bool = False,
    scales: Sequence[Tensor] = (),
) -> Tensor:
    """A learned std is the site `<name>.std` or, in the k-th of several kernels, `<name>.<k>.std`."""
    gap = clock.span * (int(knots.trajectory[-1]) + 1) / len(knots)
    form, atoms, parameters = kernel.form(clock, has_level=True), list(kernel.atoms()), []
    _check_size(name, len(knots), math.prod(block) * state_size(form))
    usual_std = 0.2 if name in (SERIES, bias_site(mode_of(name, data))) else 1.0
    for k, (atom, is_scaled) in enumerate(atoms):
        site, std = f"{name}.{k}" if len(atoms) > 1 else name, atom.std or (None if is_scaled else 1.0)
        given = length_of("lengthscale", atom.lengthscale, clock)
        usual = atom.usual_lengthscale(clock.span, gap if is_scaled else clock.span)  # a factor is slow
        parameters.append(_given_or_learned(f"{site}.lengthscale", given, usual, 2.0, data))
        parameters.append(_given_or_learned(f"{site}.std", std, atom.usual_std(usual_std), 1.0, data))
    return pyro.sample(name, KernelChain(knots, block, form, parameters, of_labels, scales=tuple(scales)))


def require_durations(kernel: Kernel, column: object) -> None:
    """Beside times such as 202312, a number would be meant in months or days, and taken for seconds."""
    for atom, _ in kernel.atoms():
        for name in atom.durations:
            if not isinstance(length := getattr(atom, name), pd.Timedelta | None):
                raise DataError(
                    f"the numbers in column {column!r} spell dates, so give the {name} {length!r} as a "
                    "duration, such as '7 days' or '365.25 days'"
                )


def as_length(name: str, value: Any) -> Any:
    """A positive number, or a `Timedelta` from any way of writing one."""
    if isinstance(value, str) and not value.strip()[-1:].isalpha():
        raise DataError(f"{name} {value!r} is text with no unit; write a number, or '7 days'")
    if isinstance(value, str | dt.timedelta | np.timedelta64):
        try:
            value = pd.Timedelta(value)
        except ValueError:
            raise DataError(f"{name} {value!r} is no duration, such as '7 days'") from None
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

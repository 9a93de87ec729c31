"""The base class of priors, and the names of the sites that have a row for each label."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.declarative import Declarative
from pyrotensor.errors import DataError


@dataclass(frozen=True)
class Prior(Declarative, abstract=True):
    """A subclass is a frozen dataclass that defines `sample`."""

    _room = "priors"

    def sample(self, name: str, shape: tuple[int, ...], data: Observations) -> Any:
        """A tensor of `shape`, drawn by `pyro.sample(name, ...)`. Sites of its own are named `name.*`."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(name, shape, data)")

    @property
    def for_offsets(self) -> "Prior | None":
        """What a mode's offsets should follow if its rows follow this, unless the usual will do."""
        return None

    @property
    def interpolates(self) -> bool:
        """Whether the other labels of a mode say more of a new one than that it is one of them."""
        return False

    def moments_at(self, belief: Any, name: str, data: Observations) -> tuple[Tensor, Tensor] | None:
        """If it varies with time: the mean and the variance of the block that each entry reads."""
        return None


@dataclass(frozen=True)
class OverTime(Prior, abstract=True):
    """A tensor that varies with time. `sample` returns a `Varying`, and it has `moments_at`."""


def factor_site(mode: Hashable) -> str:
    return f"factor_{mode}"


def bias_site(mode: Hashable) -> str:
    return f"bias_{mode}"


def scales_site(name: str, mode: Hashable) -> str:
    return f"{name}.scales_{mode}"


def part_prefix(name: str) -> str:
    return f"{name}/"


def weights_site(layer: int) -> str:
    return f"weights_{layer}"


def mode_of(name: str, data: Observations) -> Hashable | None:
    """The mode whose labels are the rows of a site. None for a site such as the core."""
    return next((mode for mode in data.modes if name in (factor_site(mode), bias_site(mode))), None)


def repeat(value: Tensor, drawn_shape: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
    """Broadcast a draw of `drawn_shape` to `shape`, behind any batch axes that Pyro has put in front."""
    batch = value.shape[: value.dim() - len(drawn_shape)]
    for _ in shape[len(drawn_shape) :]:
        value = value.unsqueeze(len(batch))
    return value.expand(*batch, *shape)


def require_prior(name: str, value: object) -> None:
    if not isinstance(value, Prior):
        raise DataError(f"{name} must be a prior, such as pt.priors.Gaussian(), not {value!r}")

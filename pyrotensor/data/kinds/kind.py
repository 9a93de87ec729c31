"""What a variable can be, as a function of a hidden real number."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, kw_only=True)
class Kind:
    """A value is `value(x)` of a hidden x. Each that has a probability stands for an interval of those.

    One that `is_given` was named by the user, and refuses other values. One that was read is only a guess.
    """

    is_given: bool = False
    words: tuple[str, ...] = ()  # if any, the value of each is its position here

    @property
    def ends(self) -> tuple[float, float]:
        """The least value and the greatest."""
        raise NotImplementedError

    @property
    def atoms(self) -> Sequence[float]:
        """The values that have a probability, beside the whole numbers if it `is_discrete`."""
        raise NotImplementedError

    @property
    def is_discrete(self) -> bool:
        """Whether all its values are whole numbers."""
        raise NotImplementedError

    @property
    def listed(self) -> dict[float, float | str]:
        """Its few values, rising, each with its name. It is empty if they are many."""
        return {}

    @property
    def rises(self) -> bool:
        """Whether the value rises with x, as all do but unordered categories."""
        return True

    def nearest(self, values: Tensor) -> Tensor:
        """Each value if it is possible, and otherwise the closest that is."""
        raise NotImplementedError

    def value(self, hidden: Tensor) -> Tensor:
        raise NotImplementedError

    def interval(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Between which x lies, for possible values. The two are equal where a value has a density."""
        raise NotImplementedError

    def point(self, values: Tensor) -> Tensor:
        """A typical x in that interval."""
        raise NotImplementedError

    def log_slope(self, values: Tensor) -> Tensor:
        """That of x in the value, where that has a density."""
        return torch.zeros_like(values)

    def moments(self, loc: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of the value, if x ~ N(`loc`, `scale`^2)."""
        raise NotImplementedError

    def counted(self, values: Tensor) -> "Kind":
        """With whatever it learns from how often each value comes."""
        return self

    def widened(self, values: Tensor) -> "Kind":
        """A like one that allows these values too."""
        raise NotImplementedError

    def matched(self, before: "Kind", offset: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the std of x under which the usual values are those of a narrower kind's."""
        return offset, unit

    def allows(self, values: Tensor) -> Tensor:
        return self.nearest(values) == values


class Kinds(NamedTuple):
    """What is known `of` some labels of a `mode`."""

    mode: Hashable
    of: Mapping[Hashable, Kind]


def grouped(keys: Sequence[Key], index: Tensor) -> Iterator[tuple[Key, Tensor]]:
    """Each distinct one of `keys` that `index` picks, with the positions at which it does."""
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    picked = index.new_tensor([numbers[key] for key in keys])[index]
    parts = picked.argsort(stable=True).split(picked.bincount(minlength=len(numbers)).tolist())
    return ((key, rows) for key, rows in zip(numbers, parts, strict=True) if len(rows))

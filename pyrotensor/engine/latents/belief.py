"""What every family of approximate posteriors answers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from torch import Tensor

from pyrotensor.engine.tracing.reader import Site
from pyrotensor.errors import DataError
from pyrotensor.ops.moments import Block
from pyrotensor.ops.operands import Index

FAMILIES: dict[str, type["Belief"]] = {}  # by the name that a saved file gives each


@dataclass(frozen=True, eq=False)
class Belief:
    """The approximate posterior of one latent site, in float64.

    A subclass is a frozen dataclass. Its `family` and the names of its fields are its keys in a saved file.
    """

    family: ClassVar[str]
    over_time: ClassVar[bool] = False  # its rows are knots in time, and not labels

    if TYPE_CHECKING:  # a field in some families, and a property in others

        @property
        def mean(self) -> Tensor: ...

    def __init_subclass__(cls) -> None:
        FAMILIES.setdefault(cls.family, cls)

    @property
    def variance(self) -> Tensor:
        raise NotImplementedError

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        """The same, as a Pyro distribution."""
        raise NotImplementedError

    def guide_parameters(self) -> dict[str, Tensor]:
        """The parameters at which the guide equals this belief."""
        raise NotImplementedError

    @property
    def typical(self) -> Tensor:
        """The one value that stands for the latent where nothing averages over it."""
        return self.mean

    def block(self, index: Index | None, block_dims: int) -> Block:
        """The first two moments, which are all that a contraction's own depend on."""
        d = self.mean.shape[self.mean.dim() - block_dims :].numel()
        return Block(self.mean.reshape(-1, d), self.variance.reshape(-1, d).diag_embed(), index)

    def at_mean(self, mean: Tensor) -> Self:
        """The same about another mean, in a family that has its mean as a field."""
        return replace(self, mean=mean)  # type: ignore[call-arg]

    def drawn(self, value: Tensor) -> "Belief":
        """A sampler's present value. With no variance, an average over it is a conditional."""
        raise NotImplementedError

    @property
    def stored(self) -> Tensor:
        """What a sampler keeps of this state of its chain, and `drawn` takes back."""
        return self.mean

    def rounded(self) -> "Belief":
        """Nearly the same, in fewer digits, for which a file needs less room."""
        return self

    def map(self, function: Callable[..., Tensor], *others: "Belief") -> Self:
        """The belief whose every tensor is `function` of that tensor in this belief and in `others`."""
        names = [field.name for field in fields(self) if isinstance(getattr(self, field.name), Tensor)]
        changed: Any = {name: function(*map(attrgetter(name), (self, *others))) for name in names}
        return replace(self, **changed)

    def where(self, rows: Tensor, other: "Belief") -> Self:
        """This belief in the `rows` of a mask, and the `other` elsewhere."""
        return self.map(lambda own, rest: own.where(rows.view(-1, *[1] * (own.dim() - 1)), rest), other)

    def take(self, rows: Any) -> Self:
        return self.map(itemgetter(rows))

    def extended(self, new: "Belief") -> Self:
        """These rows, and then the `new` ones."""
        return self.map(lambda *parts: torch.cat(parts), new)

    def fits(self, site: Site) -> bool:
        """Whether `at` needs no further rows for this run of the model."""
        return self.mean.shape == site.shape

    def at(self, site: Site) -> "Belief":
        """The belief of the numbers that this run of the model samples."""
        return self

    def sample_at(self, site: Site, count: int) -> Tensor:
        """Joint draws of those numbers."""
        return self.distribution().sample((count,))

    def draws_at(self, site: Site, draws: Tensor, joint: bool) -> Tensor:
        """A sampler's `draws`, at the times of this run. Unless `joint`, no time depends on another."""
        return draws

    def relabelled(self, prior: "Belief", sources: Sequence[Tensor]) -> "Belief":
        """For other labels. `sources` has each one's row, among these rows and then those of `prior`."""
        return self.extended(prior).take(sources[0]) if sources else self

    def noise(self, count: int, shared: bool, paired: bool = False) -> Tensor:
        """The random numbers of `count` draws of some rows. They may be `shared`, and in opposite pairs."""
        if not shared:
            return self.distribution().sample((count,))
        first = self.take(slice(1))
        return first.distribution().sample((count,)) / first.mean * self.mean

    def from_noise(self, noise: Tensor) -> Tensor:
        return noise

    def mirrored(self, value: Tensor) -> Tensor:
        """An equally likely draw, on the other side of the mean where there is one."""
        return value


Known = Mapping[str, Belief]  # each latent's present belief


class Draw(dict[str, Tensor]):
    """A sampler's present value of each latent."""

    def flat(self) -> Tensor:
        """All their numbers, in this order."""
        return torch.cat([value.reshape(-1) for value in self.values()])


def typical_values(beliefs: Known, names: Iterable[str]) -> dict[Any, Tensor]:
    return {name: beliefs[name].typical for name in names}


def rounded(beliefs: Known) -> dict[str, Belief]:
    return {name: belief.rounded() for name, belief in beliefs.items()}


def other_shape(name: str, shape: torch.Size, held: torch.Size) -> DataError:
    return DataError(
        f"site {name!r} has the shape {tuple(shape)}, but these beliefs hold {tuple(held)}; "
        "start a new pt.Beliefs()"
    )

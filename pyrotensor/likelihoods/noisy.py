"""What the likelihoods of real values share: noise whose precision is known or learned."""

from typing import ClassVar

from torch import Tensor

from pyrotensor.data.entries import Entries
from pyrotensor.engine.latents.belief import Known
from pyrotensor.likelihoods.base import Likelihood
from pyrotensor.priors.gamma import Gamma, given_or_sampled, require_gamma_or_number

NOISE = "noise_precision"


class WithNoise(Likelihood, abstract=True):
    """A subclass has the field `precision`, which is a Gamma prior or a number, on the standardised scale."""

    precision: Gamma | float  # this is no dataclass, so each subclass puts it where it likes
    noise_name: ClassVar[str] = "std"  # what one over the root of the precision is called

    def __post_init__(self) -> None:
        super().__post_init__()
        require_gamma_or_number("precision", self.precision)

    def noise_scale(self, like: Tensor) -> Tensor:
        return given_or_sampled(NOISE, self.precision, like).rsqrt()

    @property
    def has_units(self) -> bool:
        return True

    @property
    def learns_scale(self) -> bool:
        return isinstance(self.precision, Gamma)

    def describe(self, beliefs: Known, data: Entries) -> list[str]:
        if NOISE not in beliefs:
            return []
        noise, units = beliefs[NOISE].mean.rsqrt(), data.units
        noise = noise if units.groups is None else noise / units.groups[0] ** 0.5
        if units.table is None:
            return [f"noise {self.noise_name}: {units.scale * noise:.4g}"]
        each = zip(data.labels[units.by], units.table[:, 1].to(noise) * noise, strict=True)
        return [f"noise {self.noise_name}: {', '.join(f'{label} {std:.4g}' for label, std in each)}"]

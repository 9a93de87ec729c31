"""What the likelihoods of real values share: noise whose precision is known or learned."""

from collections.abc import Hashable
from dataclasses import replace
from typing import ClassVar

from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.repeats import Repeats
from pyrotensor.data.units import Units
from pyrotensor.engine.latents.belief import Known
from pyrotensor.errors import unknown
from pyrotensor.likelihoods.base import Likelihood
from pyrotensor.likelihoods.repeats import REPEAT, of_entries
from pyrotensor.priors.gamma import Gamma, given_or_sampled, require_gamma_or_number

NOISE = "noise_precision"


class WithNoise(Likelihood, abstract=True):
    """A subclass has the field `precision`, which is a Gamma prior or a number, on the standardised scale."""

    precision: Gamma | float  # this is no dataclass, so each subclass puts it where it likes
    noise_name: ClassVar[str] = "std"  # what one over the root of the precision is called

    def __post_init__(self) -> None:
        super().__post_init__()
        require_gamma_or_number("precision", self.precision)

    def noise_scale(self, like: Tensor, data: Entries | None = None) -> Tensor:
        """One for all, or with `data` whose units go by the labels of a mode, that of each entry's label."""
        if data is None or data.units.by is None or not isinstance(self.precision, Gamma):
            return given_or_sampled(NOISE, self.precision, like).rsqrt()
        return of_entries(self.precision.sample(NOISE, (data.size[data.units.by],), data).rsqrt(), data)

    def units_by(self, by: Hashable, data: Observations) -> Units:
        """An offset and a scale for each label of a mode."""
        if by not in data.modes:
            raise unknown("mode", by, data.modes)
        return replace(Likelihood.units_of(self, data, centre=True), by=by).extended(data)

    @property
    def has_units(self) -> bool:
        return True

    @property
    def learns_scale(self) -> bool:
        return isinstance(self.precision, Gamma)

    @property
    def takes_means(self) -> bool:
        return True

    @property
    def repeat_rate(self) -> float:
        prior = self.precision
        return prior.rate / prior.shape if isinstance(prior, Gamma) else super().repeat_rate

    def describe(self, beliefs: Known, data: Entries) -> list[str]:
        if NOISE not in beliefs:
            return []
        units, noise, name = data.units, beliefs[NOISE].mean.reciprocal(), self.noise_name
        repeats, parts = units.repeats or Repeats(), {}
        if repeats.has_effects:
            parts[f"{name} of the cells' effects"] = noise
            noise = noise + repeats.typical / repeats.single / beliefs[REPEAT].mean
        elif (multiple := repeats.multiple(data)) is not None:
            noise = noise * multiple
        lines = []
        for what, variance in ({f"noise {name}": noise} | parts).items():
            if units.table is None:
                lines.append(f"{what}: {units.scale * variance.sqrt():.4g}")
            else:
                each = zip(data.labels[units.by], units.table[:, 1].to(noise) * variance.sqrt(), strict=True)
                lines.append(f"{what}: {', '.join(f'{label} {std:.4g}' for label, std in each)}")
        return lines

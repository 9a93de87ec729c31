"""What the likelihoods share whose values are functions of a hidden Gaussian, as their kinds say."""

from typing import cast

import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.kinds.kind import Kind
from pyrotensor.data.kinds.measured import Measured
from pyrotensor.data.units import Units
from pyrotensor.distributions.warped import Warp, Warped
from pyrotensor.engine.latents.belief import Known, typical_values
from pyrotensor.engine.latents.precision import PrecisionBelief
from pyrotensor.likelihoods.hidden import Hidden
from pyrotensor.likelihoods.noisy import NOISE


def warped(predictor: Tensor, scale: Tensor, data: Entries) -> Warped:
    """Each entry's kind is that of its label in the units' `by`. One that has had no value is real."""
    units, zeros = data.units, torch.zeros_like(data.values)
    offset, unit = (zeros + each for each in units.of(data))
    index = zeros.long() if units.by is None else data.index[units.by]
    kinds = [kind or Measured() for kind in kinds_of(units, data)]
    return Warped(dist.Normal(predictor, scale), Warp(kinds, index, offset, unit))


def kinds_of(units: Units, data: Observations) -> list[Kind | None]:
    """One for each label, be it new."""
    count = 1 if units.by is None else data.size[units.by]
    return [*units.kinds, *[None] * (count - len(units.kinds))]


def parameters_of(beliefs: Known) -> dict[str, Tensor]:
    """Their typical values, but for the noise's precision one over the expected variance."""
    parameters = typical_values(beliefs, beliefs)
    if NOISE in beliefs:
        parameters[NOISE] = cast(PrecisionBelief, beliefs[NOISE]).inverse_mean.reciprocal()
    return parameters


def predictive_of(fn: Warped, variance: Tensor) -> Hidden:
    """`fn` is at the mean of a predictor that has this `variance`."""
    return Hidden(fn.warp, fn.base.loc, variance, fn.base.scale.square())

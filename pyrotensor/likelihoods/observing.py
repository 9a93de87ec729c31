"""What a model and its predictions do with any likelihood. It uses only the hooks of the base class."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from inspect import signature
from typing import TYPE_CHECKING, Any

import pyro
import torch
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.data.entries import Entries
from pyrotensor.data.units import Units, standardised
from pyrotensor.distributions.rescaled import Rescaled
from pyrotensor.distributions.stacked import moments_of
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.record import Traced
from pyrotensor.engine.tracing.statements import OnDevice, is_being_read
from pyrotensor.errors import DataError
from pyrotensor.likelihoods.repeats import for_means, with_scale

if TYPE_CHECKING:
    from pyrotensor.likelihoods.base import Likelihood


@cache
def arguments_of(function: Callable[..., Any]) -> Mapping[str, Any]:
    return signature(function).parameters


def distribution_of(likelihood: "Likelihood", predictors: Sequence[Tensor], data: Entries) -> Any:
    """Its `distribution`, called with whatever that asks for, and with the noise of each entry's weight."""
    named: dict[str, Any] = dict(zip(likelihood.further_predictors, predictors[1:], strict=True))
    asked = arguments_of(type(likelihood).distribution)
    named |= {n: x for n, x in (("exposure", data.exposures), ("data", data)) if n in asked and x is not None}
    with OnDevice(data.values):
        fn = likelihood.distribution(predictors[0], **named)
        return for_means(fn, data, likelihood.repeat_rate) if likelihood.takes_means else fn


def variance_over_scale(likelihood: "Likelihood", data: Entries) -> float:
    """The variance of its noise where that has the `scale` 1, at a draw of any other parameters."""
    one = replace(data._take([0]), units=replace(data.units, repeats=None))
    with Isolated(0, data.values.device), pyro.poutine.block():
        fn = distribution_of(likelihood, [0 * one.values], one)
        return float(moments_of(fn)[1] / with_scale(fn).scale.square())


def in_units(fn: Any, data: Entries) -> Any:
    """A distribution of standardised values, as one of the user's."""
    return Rescaled(fn, *(torch.as_tensor(x, dtype=torch.float64) for x in data.units.of(data)))


def outer_units(likelihood: "Likelihood", units: Units) -> Units:
    """Those between a user's values and the distribution's."""
    return units if likelihood.standardises else Units()


def checked_values(likelihood: "Likelihood", data: Entries, support: Any) -> tuple[Tensor, Tensor]:
    """In the user's units, and as the distribution takes them. One outside its `support` is refused."""
    if data.exposures is not None and not likelihood.takes_exposure:
        raise DataError(
            f"the likelihood {likelihood!r} takes no exposure, and the data have one in column "
            f"{data._exposure_name!r}: use a likelihood of counts, or make that column the weight"
        )
    read = likelihood.read_values(data)
    values = standardised(read, *outer_units(likelihood, data.units).of(data))
    if support is constraints.boolean:
        no = -1 if (values == -1).sum() > (values == 0).sum() else 0
        data.refuse((values != 1) & (values != no), "is not a yes/no value; use 0/1, -1/1 or booleans")
        return (values.clamp(min=0),) * 2
    if not isinstance(possible := support.check(values), Traced):
        levels = getattr(support, "levels", None)
        listed = "" if levels is None else f": its levels are {', '.join(f'{level:g}' for level in levels)}"
        data.refuse(~possible, f"is not a value that the likelihood {likelihood!r} allows{listed}")
    return read, values


def sample_values(likelihood: "Likelihood", fn: Any, data: Entries, observed: bool) -> Tensor:
    """The site `y` in the user's units, where `fn` is the likelihood's own distribution."""
    values = checked_values(likelihood, data, fn.support)[0] if observed else None
    if values is None and is_being_read():  # or it would be taken for a latent
        values = data.values
    return sample_entries(in_units(fn, data) if likelihood.standardises else fn, data, values)


def sample_entries(fn: Any, data: Entries, values: Tensor | None) -> Tensor:
    """The site `y` in the plate `data`. A minibatch is scaled to the whole."""
    whole, batch = data.whole or (data, None)
    weighted = nullcontext() if (power := data.power) is None else pyro.poutine.scale(scale=power)
    with pyro.plate("data", len(whole), subsample=batch, device=data.values.device), weighted:
        return pyro.sample("y", fn, obs=values)


def given(
    likelihood: "Likelihood", predictors: Sequence[Tensor], parameters: Mapping[str, Tensor], data: Entries
) -> Any:
    """The distribution of a new value, with fixed `parameters`."""
    with pyro.poutine.block(), pyro.condition(data=parameters):
        return distribution_of(likelihood, predictors, data)

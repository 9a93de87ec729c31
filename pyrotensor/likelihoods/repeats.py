"""The noise of a mean of several values."""

from typing import Any

import pyro
import pyro.distributions as dist
from torch import Tensor

from pyrotensor.data.entries import Entries

REPEAT = "repeat_precision"


def with_scale(fn: Any) -> Any:
    """The distribution, in or under `fn`, whose `scale` is the noise's, if there is one."""
    while fn is not None and "scale" not in vars(fn):
        fn = getattr(fn, "base", None)
    return fn


def for_means(fn: Any, data: Entries, rate: float) -> Any:
    """`fn` is changed in place, to be that of each entry's mean of values. See `Repeats`.

    Before the scatter within the cells, the values' precision has an exponential prior with this `rate`.
    """
    repeats = data.units.repeats
    if repeats is None or (noise := with_scale(fn)) is None:
        return fn
    if repeats.has_effects:
        scatter = of_entries(_repeat_precision(data, rate), data) * repeats.sizes(data)
        noise.scale = (noise.scale.square() + scatter.reciprocal()).sqrt()
    elif (multiple := repeats.multiple(data)) is not None:
        noise.scale = noise.scale * multiple.sqrt()
    return fn


def of_entries(numbers: Tensor, data: Entries) -> Tensor:
    """One number for all entries, or one for each label of the units' `by`, as each entry reads them."""
    if data.units.by is None:
        return numbers
    each = numbers[..., data.index[data.units.by]]
    return each.squeeze(-2) if each.dim() > 1 else each


def _repeat_precision(data: Entries, rate: float) -> Tensor:
    repeats, by = data.units.repeats, data.units.by
    assert repeats is not None
    shape = () if by is None else (data.size[by],)
    new = (0.0,) * (data.size[by] - len(repeats.freedom)) if shape else ()
    freedom, squares = (
        data.values.new_tensor(each + new).reshape(shape) for each in (repeats.freedom, repeats.squares)
    )
    return pyro.sample(REPEAT, dist.Gamma(1 + freedom / 2, rate + squares / 2).to_event(len(shape)))

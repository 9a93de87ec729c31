"""The values that a distribution draws, where the support that it states is wider or has no bijection."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import MixtureSameFamily, TransformedDistribution, VonMises, constraints

from pyrotensor.distributions.bounds import ends_of, is_range


def drawn_support(fn: Any) -> Any:
    """That of one number, or of the numbers that constrain each other.

    A transformed distribution states the range of its last transform, so a mirrored Exponential would have
    a density on all numbers, which rises without end. A von Mises states every turn of the circle.
    """
    support = stated_support(fn)
    if not is_range(support):
        return support
    if isinstance(fn, VonMises):
        return constraints.interval(-math.pi, math.pi)
    if isinstance(fn, MixtureSameFamily) and not fn.event_shape:
        lower, upper = map(torch.atleast_1d, ends_of(drawn_support(fn.component_distribution)))
        return _between(lower.amin(-1), upper.amax(-1))
    if type(fn).support is TransformedDistribution.support and _maps_ends(fn):
        return _between(*_image(fn))
    lower, upper = ends_of(support)
    return _between(lower, upper) if hasattr(support, "upper_bound") and upper.isinf().all() else support


def stated_support(fn: Any) -> Any:
    """Without the wrappers that only gather numbers into events."""
    support = fn.support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def _maps_ends(fn: Any) -> bool:
    """A bijection of single numbers is monotone, so it carries ends to ends."""
    are_monotone = all(each.bijective and not each.domain.event_dim for each in fn.transforms)
    return are_monotone and is_range(stated_support(fn.base_dist))


def _image(fn: Any) -> tuple[Tensor, Tensor]:
    """Where a transform has no value at an end, such as an infinite one, its own range stands."""
    lower, upper = ends_of(drawn_support(fn.base_dist))
    for transform in fn.transforms:
        (least, most), ends = ends_of(transform.codomain), (transform(lower), transform(upper))
        lower, upper = torch.minimum(*ends).fmax(least).double(), torch.maximum(*ends).fmin(most).double()
    return lower, upper


def _between(lower: Tensor, upper: Tensor) -> Any:
    if upper.isinf().all():
        return constraints.real if lower.isinf().all() else constraints.greater_than_eq(lower)
    return constraints.less_than(upper) if lower.isinf().all() else constraints.interval(lower, upper)

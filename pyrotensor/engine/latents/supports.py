"""The values that a site can take, and whether they depend on a latent."""

from collections.abc import Set
from typing import Any

import torch
from pyro.distributions import Delta, Empirical
from torch.distributions import MixtureSameFamily, TransformedDistribution

from pyrotensor.distributions.bounds import Bounds, ends_of
from pyrotensor.distributions.rebuilding import with_tensors
from pyrotensor.distributions.supports import drawn_support, stated_support
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.engine.tracing.record import sites_of
from pyrotensor.errors import unsupported

PROBES = (0.3, 0.6)  # stand-ins for a parameter that depends on a latent, which nearly any may be


def fixed_support(site: Site) -> Any:
    """That of its distribution, or None if that moves with a latent."""
    if not site.parents or not _may_move(site.base):
        return drawn_support(site.base)
    first, second = (drawn_support(probed(site, number)) for number in PROBES)
    return first if all(map(torch.equal, ends_of(first), ends_of(second))) else None


def probed(site: Site, number: float = PROBES[0]) -> Any:
    """Its distribution in float64, with `number` in each parameter that depends on a latent."""
    number_of = site.like.new_tensor(number).expand
    tensors = (number_of(each.shape) if sites_of(each) else each.detach() for each in site.tensors)
    return with_tensors(site.base, (each.double() if each.is_floating_point() else each for each in tensors))


def moving_bounds(site: Site, operands: Set[str]) -> dict[str, str]:
    """What the latents lack that an observed site depends on, if its bounds move with any of them.

    The likelihood is then 0 on part of any belief. It has no expected log and no gradient there, and a chain
    that starts there stays. Its integral is sound, if it states the bounds and only predictors move them.
    """
    if not (site.parents and _may_move(site.base)) or stated_support(site.base).is_discrete:
        return {}
    if fixed_support(site) is not None:
        return {}
    movers = sites_of(list(vars(stated_support(site.base)).values()))
    lacking = [
        "expectation",
        "conditional",
        "gradient",
        *["messages"] * (not movers or not movers <= operands),
    ]
    return dict.fromkeys(lacking, f"it is read by {site.name!r}, whose bounds depend on a latent")


def require_density(site: Site, bounds: Bounds) -> None:
    """Of a prior on single numbers, which is then integrated in float64."""
    what = f"its prior, a {type(site.base).__name__},"
    if isinstance(site.base, Delta | Empirical):
        raise unsupported(site.name, f"{what} has no density; use a constant or a continuous distribution")
    try:
        probed(site).log_prob(bounds(site.like))
    except NotImplementedError:
        raise unsupported(site.name, f"{what} has no log_prob") from None
    except RuntimeError as error:
        if "Double" not in str(error):
            raise
        remedy = "call torch.set_default_dtype(torch.float64) first"
        raise unsupported(site.name, f"{what} mixes float32 into its log_prob; {remedy}") from None


def _may_move(fn: Any) -> bool:
    has_parts = isinstance(fn, TransformedDistribution | MixtureSameFamily)
    return has_parts or bool(sites_of(list(vars(stated_support(fn)).values())))

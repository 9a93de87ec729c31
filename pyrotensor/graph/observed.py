"""Splitting an observed site into a sum of contractions, and a likelihood of that sum."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.errors import DataError
from pyrotensor.graph.likelihood import AnyNoise, GaussianNoise
from pyrotensor.graph.predictor import EFFECTS, IndexCache, Linear, Sum, as_sum
from pyrotensor.latents.precision import Precision, is_precision
from pyrotensor.tracing.reader import Site
from pyrotensor.tracing.record import Node, Traced, ancestors, node_of, sites_of, unsupported


@dataclass(frozen=True, eq=False)
class Observed:
    name: str
    linear: Linear
    noise: GaussianNoise | AnyNoise


def read_observed(site: Site, latent: Mapping[str, Site], cache: IndexCache) -> Observed | None:
    """None if the site depends on no latent, and so says nothing."""
    fn, weight = _unmask(site)
    if isinstance(site.value, Traced) or isinstance(fn, dist.Unit):
        if involved := sites_of([site.value, getattr(fn, "log_factor", None)]):
            raise unsupported({site.name, *involved}, "a factor or an observed value depends on a latent")
        return None
    y = site.value.detach()
    y = y.to(torch.get_default_dtype()) if not y.is_floating_point() else y
    if fn.event_shape or len(shape := torch.broadcast_shapes(y.shape, fn.batch_shape, weight.shape)) > 1:
        if not sites_of(fn.log_prob(y)):
            return None
        raise unsupported(
            {site.name, *sites_of(fn.log_prob(y))}, f"{site.name!r} is not one number for each entry"
        )
    y, weight = y.expand(shape).reshape(-1), weight.to(y.device)
    y = y if (weight > 0).all() else torch.where(weight > 0, y, 0.0)
    parts: Sum | None
    if type(fn).__name__ == "Normal" and (parts := as_sum(fn.loc)) is not None:
        precision = Precision(fn)
        if precision.is_conjugate(latent) and (parts[0] or precision.parents):
            _check_values(site, fn, y, weight)
            return Observed(
                site.name, Linear(parts, y, latent, cache), GaussianNoise(y.double(), weight, precision)
            )
    log_prob = node_of(fn.log_prob(y))
    if not isinstance(log_prob, Node):
        if log_prob[(weight > 0).expand_as(y)].isnan().any():
            raise unsupported(
                site.name, "its log density is NaN, as if a predictor had been copied out of torch"
            )
        return None
    _check_values(site, fn, y, weight)
    predictor, parts, parents = _find_predictor(site.name, log_prob, latent)
    rule = fn if hasattr(fn, "tilt") else None
    if rule is not None and weight.numel() == 1 and weight == 1 and (own := as_sum(fn.predictor)) is not None:
        predictor, parts = node_of(fn.predictor), own
    else:
        rule = None
    noise = AnyNoise(y.double(), weight, log_prob, predictor, parents, rule)
    linear = Linear(parts, y, latent, cache)
    if rule is None:
        _check_entrywise(site.name, noise, latent)
    return Observed(site.name, linear, noise)


def _unmask(site: Site) -> tuple[Any, Tensor]:
    """The scalar distribution inside any wrappers, and the power that scales and masks raise it to."""
    if site.subsampled or sites_of([site.scale, site.mask]):
        raise unsupported(site.name, "its plate is subsampled, or its scale or mask depends on a latent")
    fn, weight = site.fn, torch.as_tensor(site.scale, dtype=torch.float64).detach()
    masks = [site.mask]
    while isinstance(fn, torch.distributions.Independent | dist.MaskedDistribution):
        masks.append(getattr(fn, "_mask", None))
        fn = fn.base_dist
    for mask in masks:
        weight = weight if mask is None else weight * mask
    return fn, weight


def _check_values(site: Site, fn: Any, y: Tensor, weight: Tensor) -> None:
    possible = fn.support.check(y)
    bad = ~(y.isfinite() if isinstance(possible, Traced) else possible & y.isfinite()) & (weight > 0)
    if bad.any():
        entry = int(bad.nonzero()[0])
        raise DataError(
            f"site {site.name!r}, entry {entry}: {y[entry]:g} is not a value of {type(fn).__name__}"
        )


def _find_predictor(
    name: str, log_prob: Node, latent: Mapping[str, Site]
) -> tuple[Node | None, Sum, frozenset[str]]:
    """The first sum of contractions that all Gaussian latents pass through, and the other parents."""
    sums: list[tuple[Node | None, Sum]]
    sums = [(node, parts) for node in ancestors(log_prob) if (parts := as_sum(node)) is not None]
    stray: frozenset[str] = log_prob.sites
    for node, parts in sums or [(None, ({}, 0.0))]:
        others = [other for other in ancestors(log_prob, cut=node) if other is not node]
        parents = sites_of([other for other in others if other.op == "sample"])
        around = frozenset(p for p in parents if not is_precision(latent[p]) or hasattr(latent[p].base, "df"))
        if not around and all(other.op not in EFFECTS for other in others):
            return node, parts, parents
        stray = min(stray, around or stray, key=len)
    raise unsupported(
        stray, f"used in {name!r} other than through one sum of pt.contract and pt.entrywise terms"
    )


def _check_entrywise(name: str, noise: AnyNoise, latent: Mapping[str, Site]) -> None:
    """Refuse a density in which an entry sees another entry's f, as it does after `f - f.mean()`."""
    y = noise.y
    log_density = noise.log_density({p: y.new_ones(latent[p].shape) for p in noise.parents})
    generator = torch.Generator().manual_seed(0)
    f, other = torch.rand(2, len(y), generator=generator, dtype=y.dtype, device="cpu").to(y.device)
    before, position = log_density(f), torch.arange(len(y), device=y.device)
    for half in (position % 2 == 0, position < len(y) // 2, f < 0.5):
        for kept in (half, ~half):
            after = log_density(torch.where(kept, f, other))
            if after.shape != y.shape or not torch.allclose(
                after[kept], before[kept], 1e-12, 1e-12, equal_nan=True
            ):
                raise unsupported(
                    {name, *noise.log_prob.sites}, "an entry's density uses other entries' predictors"
                )

"""Splitting an observed site into its predictors, which are sums of contractions, and their likelihood."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import biject_to, constraints

from pyrotensor.distributions.interval import IntervalNormal
from pyrotensor.distributions.pieces import pieces_of
from pyrotensor.distributions.zeros import Zeros
from pyrotensor.engine.graph.any_likelihood import AnyLikelihood
from pyrotensor.engine.graph.gaussian_noise import GaussianNoise
from pyrotensor.engine.graph.hidden_noise import HiddenNoise
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.graph.predictor import IndexCache, LinearPredictor
from pyrotensor.engine.graph.ruled_likelihood import RuledLikelihood
from pyrotensor.engine.graph.summed_noise import SummedNoise
from pyrotensor.engine.graph.variance_sum import VarianceSum
from pyrotensor.engine.graph.varying_noise import Location, Scale
from pyrotensor.engine.graph.zero_noise import NoiseWithZeros
from pyrotensor.engine.latents.gaussian_precision import GaussianPrecision
from pyrotensor.engine.latents.precision import is_precision
from pyrotensor.engine.tracing.effects import EFFECTS
from pyrotensor.engine.tracing.reader import ModelReader, Site
from pyrotensor.engine.tracing.record import Node, Traced, ancestors, node_of, sites_of, unbroadcast
from pyrotensor.engine.tracing.sums import Sum, as_sum, predictors_in
from pyrotensor.errors import DataError, UnsupportedError, unsupported
from pyrotensor.ops.operands import broadcast_shapes
from pyrotensor.ops.random import uniform_like


def all_links(reader: ModelReader, cache: IndexCache) -> list[Link]:
    """Those of each observed site. A site of absent cells has none, and joins that of the entries."""
    absent = {
        "".join(site.name.rpartition("/")[:2]) + site.fn.absent.beside: site.fn.absent
        for site in reader.observed.values()
        if isinstance(site.fn, Zeros)
    }
    sites = [site for site in reader.observed.values() if not isinstance(site.fn, Zeros)]
    links = [link for site in sites for link in _read_links(site, reader.latent, cache)]
    for k, link in enumerate(links):
        if link.site in absent:
            noise = NoiseWithZeros(**vars(link.likelihood), absent=absent[link.site])
            links[k] = replace(link, likelihood=noise)
    return links


def _read_links(site: Site, latent: Mapping[str, Site], cache: IndexCache) -> list[Link]:
    """One for each predictor. A site that depends on no latent says nothing, and has none."""
    fn, weight = site.unmasked()
    if isinstance(site.value, Traced) or isinstance(fn, dist.Unit):
        if involved := sites_of([site.value, fn.log_factor if isinstance(fn, dist.Unit) else None]):
            raise unsupported({site.name, *involved}, "a factor or an observed value depends on a latent")
        return []
    y = site.value.detach()
    y = y.to(torch.get_default_dtype()) if not y.is_floating_point() else y
    if fn.event_shape or len(shape := broadcast_shapes(y.shape, fn.batch_shape, weight.shape)) > 1:
        if involved := sites_of(fn.log_prob(y)):
            raise unsupported({site.name, *involved}, f"{site.name!r} is not one number for each entry")
        return []
    y, weight = y.expand(shape).reshape(-1), weight.to(y.device)
    y = y if (weight > 0).all() else torch.where(weight > 0, y, 0.0)
    if not hasattr(fn, "pieces"):
        return _links(site, site.name, fn, y, weight, latent, cache)
    check_values(site, fn, y, weight)
    return [
        replace(link, constant=constant, is_whole=False)
        for k, (piece, value, mask, constant) in enumerate(pieces_of(fn, y))
        for link in _links(site, f"{site.name}\0{k}", piece, value, weight * mask, latent, cache)
    ]


def _links(
    site: Site, name: str, fn: Any, y: Tensor, weight: Tensor, latent: Mapping[str, Site], cache: IndexCache
) -> list[Link]:
    """Those of one likelihood, by the quickest rules that it allows."""
    is_normal = type(fn).__name__ == "Normal"
    if is_normal and (parts := as_sum(fn.loc)) is not None:
        parents = sites_of(fn.scale)
        in_scale = any(node.op in EFFECTS for node in ancestors(fn.scale))
        if not in_scale and (parts[0] or parents):
            check_values(site, fn, y, weight)
            _check_parameters(site.name, parents, latent, bool(parts[0]))
            linear, precision = LinearPredictor(parts, y, latent, cache), GaussianPrecision(fn, latent)
            given = y.double(), weight, parents, precision, linear.offsets(), linear.offset
            variance = None if precision.is_conjugate else VarianceSum.of(precision, latent, len(y))
            return [Link(name, linear, SummedNoise(*given, variance) if variance else GaussianNoise(*given))]
    log_prob, possible = fn.log_prob(y), fn.support.check(y)
    log_prob = node_of(torch.where(possible, log_prob, -math.inf) if sites_of(possible) else log_prob)
    if not isinstance(log_prob, Node):
        if log_prob[(weight > 0).expand_as(y)].isnan().any():
            raise unsupported(
                site.name, "its log density is NaN, as if a predictor had been copied out of torch"
            )
        return []
    check_values(site, fn, y, weight)
    sums: dict[Any, Sum] = predictors_in(log_prob)
    parents = sites_of([node for node in ancestors(log_prob, sums.__contains__) if node.op == "sample"])
    _check_parameters(site.name, parents, latent, bool(sums))
    linears = {
        node: LinearPredictor(parts, y, latent, cache) for node, parts in (sums or {None: ({}, 0.0)}).items()
    }
    links, main = [], _sum_in(fn.loc if is_normal else getattr(fn, "predictor", None), sums)
    if is_normal and main is not None and main in ancestors(fn.scale):
        main = None
    for position, (node, linear) in enumerate(linears.items()):
        others = {other: linears[other] for other in linears if other is not node}
        arguments = y.double(), weight, parents, log_prob, node, others
        factor: AnyLikelihood
        if is_normal and main is not None:
            factor = Location(*arguments, fn.scale) if node is main else Scale(*arguments, main)
        elif main is not None and len(sums) == 1 and isinstance(fn, IntervalNormal):
            factor = HiddenNoise(*arguments, fn, GaussianPrecision(fn.base, latent))
        elif main is not None and len(sums) == 1 and (hasattr(fn, "tilt") or hasattr(fn, "augment")):
            factor = RuledLikelihood(*arguments, fn)
        else:
            factor = AnyLikelihood(*arguments)
        links.append(
            Link(
                f"{name}\0{position}",
                linear,
                factor,
                not position,
                is_yes_no=fn.support is constraints.boolean,
                is_count=fn.support is constraints.nonnegative_integer,
            )
        )
    _check_predictors(site.name, factor, linears, latent)
    return links


def _sum_in(value: Any, sums: Mapping[Any, Sum]) -> Node | None:
    """The one of `sums` that `value` is."""
    return next((node for node in sums if unbroadcast(node) is unbroadcast(value)), None)


def check_values(site: Site, fn: Any, y: Tensor, weight: Tensor) -> None:
    possible = fn.support.check(y)
    if y.sum().isfinite() and (isinstance(possible, Traced) or possible.all()):
        return
    bad = ~(y.isfinite() if isinstance(possible, Traced) else possible & y.isfinite()) & (weight > 0)
    if bad.any():
        entry = int(bad.flatten().nonzero()[0])
        raise DataError(
            f"site {site.name!r}, entry {entry}: {y.flatten()[entry]:g} is not a value of {type(fn).__name__}"
        )


def _check_parameters(
    name: str, parents: frozenset[str], latent: Mapping[str, Site], predicted: bool
) -> None:
    """A parameter is a precision or, beside a predictor, a short vector. Anything else belongs in one."""
    for site in (latent[parent] for parent in sorted(parents)):
        short = predicted and site.is_short
        if site.base.event_shape[1:] or not (short or is_precision(site)):
            raise outside_predictor(site.name, name)


def outside_predictor(latent: str, child: str) -> UnsupportedError:
    return unsupported(latent, f"it is neither in a predictor of {child!r} nor a parameter that has a rule")


def _check_predictors(
    name: str, likelihood: AnyLikelihood, linears: Mapping[Any, LinearPredictor], latent: Mapping[str, Site]
) -> None:
    """Refuse what would be fitted wrongly in silence, which the density shows at some arbitrary values."""
    everything, y = {name, *likelihood.log_prob.sites}, likelihood.y
    read = Counter(operand for linear in linears.values() for operand in linear.indexes)
    for shared, count in read.items():
        if count > 1:
            raise unsupported(shared, f"it is in two predictors of {name!r}")
    users = (node for node in ancestors(likelihood.log_prob) if not linears.keys().isdisjoint(node.inputs))
    line = next((node.line for node in users), None)
    parameters = {parent: _arbitrary(latent[parent]) for parent in likelihood.parents}

    def log_density(predictors: Tensor) -> Tensor:
        return likelihood.at(parameters | dict(zip(linears, predictors, strict=True)))

    f, other = uniform_like(y.expand(2, len(linears), -1), torch.Generator().manual_seed(0))
    before, position = log_density(f), torch.arange(len(y), device=y.device)
    for half in (position % 2 == 0, position < len(y) // 2, f[0] < 0.5):
        for kept in (half, ~half):
            after = log_density(torch.where(kept, f, other))
            if after.shape != y.shape or not torch.allclose(after[kept], before[kept], 1e-12, 1e-12, True):
                raise unsupported(everything, "an entry's density uses other entries' predictors", line)
    alone = [log_density(f * unit[:, None]) for unit in torch.eye(len(f)).to(f)] if len(f) > 1 else []
    if sum(torch.equal(density, log_density(0 * f)) for density in alone) > 1:
        raise unsupported(
            everything, "its predictors multiply each other, which one pt.contract must do", line
        )


def _arbitrary(site: Site) -> Tensor:
    """A value in a parameter's support, whose numbers differ."""
    transform = biject_to(site.base.support)
    shape = transform.inverse_shape(site.shape)
    return transform(torch.linspace(-1, 1, shape.numel()).to(site.like).reshape(shape))

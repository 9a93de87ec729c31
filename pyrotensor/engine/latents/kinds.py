"""The one place that decides which kind of latent a site is."""

from pyrotensor.distributions import SpikeAndSlab
from pyrotensor.distributions.autoregression import Autoregression
from pyrotensor.distributions.bounds import Bounds
from pyrotensor.distributions.chain import KernelChain
from pyrotensor.engine.latents.autoregressive import AutoregressiveRows
from pyrotensor.engine.latents.base import Latent
from pyrotensor.engine.latents.chain import Chain
from pyrotensor.engine.latents.coefficients import Coefficients, RegressedBlocks
from pyrotensor.engine.latents.gaussian import GaussianBlocks, is_gaussian
from pyrotensor.engine.latents.gaussian_belief import RealBlocks
from pyrotensor.engine.latents.parameter import VECTORS, Parameters
from pyrotensor.engine.latents.point import Point
from pyrotensor.engine.latents.precision import Precisions, is_precision
from pyrotensor.engine.latents.sparse import SparseBlocks
from pyrotensor.engine.latents.supports import fixed_support, moving_bounds, require_density
from pyrotensor.engine.latents.tilted import TiltedBlocks
from pyrotensor.engine.tracing.effects import EFFECTS
from pyrotensor.engine.tracing.reader import ModelReader, Site
from pyrotensor.engine.tracing.record import ancestors, sites_of
from pyrotensor.errors import unsupported


def latents_of(reader: ModelReader) -> dict[str, Latent]:
    """Each latent site's kind, in the model's order. That depends on its prior, and on what reads it."""
    beside = ancestors([site.tensors for site in reader.observed.values()], lambda node: node.op in EFFECTS)
    read = sites_of([node for node in beside if node.op == "sample"])
    # A table is no parameter of a likelihood.
    unconjugate = {name for name in read if len(reader.latent[name].shape) < 2}
    latents = {}
    for name, site in reversed(reader.latent.items()):  # children come first
        latent = latents[name] = _kind(site, reader, name in unconjugate)
        unconjugate |= {parent for parent in latent.parents if not latent.is_conjugate_to(parent)}
    for site in reader.observed.values():
        if lacks := moving_bounds(site, reader.operands):
            for name in site.parents & latents.keys():
                latents[name].lacks = {**lacks, **latents[name].lacks}
    return dict(reversed(latents.items()))


def _kind(site: Site, reader: ModelReader, unconjugate: bool) -> Latent:
    fn, in_predictor = site.base, site.name in reader.operands
    if site.is_point:
        return Point(site)
    if isinstance(fn, KernelChain):
        return Chain(site)
    if isinstance(fn, Autoregression):
        return AutoregressiveRows(site)
    if isinstance(fn, SpikeAndSlab):
        return SparseBlocks(site)
    if site.is_regressor:
        return Coefficients(site, reader.latent)
    if is_gaussian(site) and (in_predictor or not unconjugate):
        return (GaussianBlocks if site.regression is None else RegressedBlocks)(site, reader.latent)
    if is_precision(site) and not (unconjugate if fn.event_shape else in_predictor):
        return Precisions(site)
    support = support_of(site)
    if not in_predictor and support is not None:
        return Parameters(site, support)
    if isinstance(support, Bounds) and not fn.event_shape:
        return TiltedBlocks(site, support)
    if isinstance(support, Bounds) and not any(support.sides):
        return RealBlocks(site)
    raise unsupported(
        site.name, f"its prior is a {type(fn).__name__}; sample continuous numbers, and transform them"
    )


def support_of(site: Site) -> Bounds | str | None:
    """The numbers' bounds, or the name of the constraint that ties them together."""
    if (support := fixed_support(site)) is None:
        raise unsupported(site.name, "the bounds of its prior depend on another latent")
    named = (name for name, known in VECTORS.items() if issubclass(type(known), type(support)))
    if (bounds := Bounds.of(support, site.like)) and not site.base.event_shape:
        require_density(site, bounds)
    return bounds or next(named, None)

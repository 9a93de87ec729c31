"""A guide derived from a model's sites, in the families of the handlers' beliefs."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import pyro
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.distributions import SpikeAndSlab
from pyrotensor.distributions.block_normal import BlockNormal
from pyrotensor.distributions.row_normal import RowNormal
from pyrotensor.distributions.smoothed_chain import SmoothedChain
from pyrotensor.distributions.wishart import Wishart
from pyrotensor.errors import UnsupportedError
from pyrotensor.guide.start import initial_beliefs
from pyrotensor.latents.chain import chain_at
from pyrotensor.latents.families import (
    Belief,
    ChainBelief,
    DirichletBelief,
    GaussianBelief,
    PointBelief,
    PrecisionBelief,
    SparseBelief,
    map_tensors,
)
from pyrotensor.latents.kinds import family
from pyrotensor.ops.gaussian import Message, invert, matvec
from pyrotensor.tracing.reader import ModelReader, Site
from pyrotensor.tracing.statements import fresh_noise

_READ: WeakKeyDictionary[Any, tuple[Any, ModelReader]] = WeakKeyDictionary()


def mean_field(model: Callable[[Any], None], data: Any, batch: Tensor | None) -> None:
    """Sample each latent of `model(data)` from its own distribution, whose parameters are `name.*`."""
    if data not in _READ or _READ[data][0] != model:
        with pyro.poutine.block(), ModelReader() as reader:
            model(data)
        _READ[data] = model, reader
    reader = _READ[data][1]
    first: dict[str, Belief] = {}
    points: dict[str, Tensor] = {}

    def initial(site: Site, key: str) -> Tensor:
        if not first:
            first.update(initial_beliefs(model, data, reader))
        return parameters(first[site.name])[key]

    for name, site in reader.latent.items():

        def param(key: str, constraint: Any = constraints.real, site: Site = site) -> Tensor:
            return pyro.param(f"{site.name}.{key}", partial(initial, site, key), constraint=constraint)

        fn = _distribution(site, param, points)
        pyro.sample(name, fn.to_event(len(site.shape) - fn.event_dim))
    for name in sorted(reader.fresh):
        fresh_noise(name, data.values if batch is None else data.values[batch])


def parameters(belief: Belief) -> dict[str, Tensor]:
    """The guide's parameters at which it equals a belief."""
    if isinstance(belief, DirichletBelief):
        return {"concentration": belief.concentration.clamp(min=0.01)}
    if isinstance(belief, PointBelief):
        return {"loc": belief.mean.clone()}
    if isinstance(belief, PrecisionBelief):
        if not belief.is_matrix:
            return {"loc": belief.mean.clone(), "concentration": belief.shape.clone()}
        return {"loc_tril": torch.linalg.cholesky(belief.mean), "concentration": belief.shape.clone()}
    if isinstance(belief, SparseBelief):
        probability = belief.probability.clamp(0.01, 0.99)  # from where a gradient can still move it
        loc = belief.mean / belief.probability.clamp(min=0.01)
        std = (
            (belief.variance / probability - (1 - probability) * loc**2).maximum(belief.variance / 10).sqrt()
        )
        return {"logits": probability.logit(), "loc": loc, "std": std}
    loc, matrix = belief.mean, belief.covariance
    if isinstance(belief, ChainBelief):  # its sites, as observations `loc` with a precision of full rank
        diagonal = belief.site_precision.diagonal(dim1=1, dim2=2)
        floor = 0.01 * diagonal.mean(1, keepdim=True) + 1e-6 / belief.kernel[2] ** 2
        matrix = belief.site_precision + floor.expand_as(diagonal).diag_embed()
        loc = matvec(invert(matrix), belief.site_shift + floor * belief.block().mean)
    root = torch.linalg.cholesky(matrix)
    scale = root.diagonal(dim1=-2, dim2=-1)
    mixing = (root / scale[..., None]).tril(-1) * root.shape[-1] ** 0.5
    return {"loc": loc.clone(), "scale": scale.clone(), "mixing": mixing}


def belief_from(name: str, fn: Any) -> Belief:
    """A guide's distribution as a belief."""
    while isinstance(fn, torch.distributions.Independent):
        fn = fn.base_dist
    if isinstance(fn, _SparseGuide):
        return fn.belief()
    if isinstance(fn, SmoothedChain):
        return map_tensors(Tensor.detach, ChainBelief.of(fn))
    if isinstance(fn, torch.distributions.Dirichlet):
        return DirichletBelief(_copy(fn.concentration))
    if isinstance(fn, dist.Delta):
        return PointBelief(_copy(fn.v))
    if isinstance(fn, torch.distributions.Wishart):
        return PrecisionBelief(_copy(fn.df) / 2, invert(_copy(fn.covariance_matrix)) / 2)
    if isinstance(fn, torch.distributions.Gamma):
        return PrecisionBelief(_copy(fn.concentration), _copy(fn.rate))
    if isinstance(fn, torch.distributions.Normal):
        return GaussianBelief(_copy(fn.mean), _copy(fn.variance)[..., None, None])
    if isinstance(fn, torch.distributions.MultivariateNormal | BlockNormal):
        return GaussianBelief(_copy(fn.mean), _copy(fn.covariance_matrix))
    raise UnsupportedError(f"site {name!r}: a posterior cannot hold the guide's {type(fn).__name__}")


def _distribution(site: Site, param: Callable[..., Tensor], points: dict[str, Tensor]) -> Any:
    kind = family(site)
    if kind == "point" and site.base.support is constraints.real:
        return dist.Delta(param("loc"))
    if kind == "point":
        value = points[site.name] = param("loc", constraints.positive)
        return dist.Delta(value, -value.log())
    if kind == "positive":
        concentration = param("concentration", constraints.positive)
        return dist.Gamma(concentration, concentration / param("loc", constraints.positive))
    if kind == "matrix":
        df = 2 * param("concentration", constraints.greater_than((site.shape[-1] - 1) / 2))
        return Wishart(
            df, scale_tril=param("loc_tril", constraints.lower_cholesky) / df.sqrt()[..., None, None]
        )
    if kind == "sparse":
        return _SparseGuide(site, param("logits"), param("loc"), param("std", constraints.positive))
    loc, scale = param("loc"), param("scale", constraints.positive)
    if site.block_dims == 0 and kind != "chain":
        return dist.Normal(loc, scale[..., 0])
    # Relative to `scale` and to the block's size, a step in `mixing` means the same for every block.
    d = site.blocks[1]
    below = scale.new_full((d, d), d**-0.5).tril(-1)
    root = scale[..., None] * torch.addcmul(torch.eye(d).to(scale), param("mixing"), below)
    if kind == "chain":
        precision = root @ root.mT
        return SmoothedChain(chain_at(site, points), Message(precision, matvec(precision, loc)))
    flat = RowNormal(loc.reshape(scale.shape), scale_tril=root)
    return flat if site.block_dims == 1 else BlockNormal(flat, site.shape[-site.block_dims :])


class _SparseGuide(SpikeAndSlab):
    """Each number has its own selector and slab."""

    def __init__(self, site: Site, logits: Tensor, loc: Tensor, std: Tensor) -> None:
        super().__init__(std=std, loc=loc, logits=logits)
        self.site = site

    def belief(self) -> SparseBelief:
        """Its sites are the moments without the evidence, which is the slab divided by its prior."""
        prior, batch = self.site.base, self.site.shape[: len(self.site.shape) - self.site.block_dims]
        mean, variance = _copy(self.mean), _copy(self.variance).clamp(min=1e-12)
        precision = _copy(self.std**-2 - prior.std**-2).clamp(min=0)
        shift = _copy(self.loc / self.std**2 - prior.loc / prior.std**2)
        own = (1 / variance - precision).maximum(_copy(prior.std) ** -2 / 100)
        covariance = variance.reshape(*batch, -1).diag_embed()
        return SparseBelief(mean, covariance, _copy(self.probability), own, mean * (own + precision) - shift)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to(torch.float64, copy=True)

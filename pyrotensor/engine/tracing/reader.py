"""The handler that reads a model: it samples nothing, and keeps every site with its record."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, cast

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pyrotensor.distributions.chain import KernelChain
from pyrotensor.distributions.rebuilding import tensors_of, with_tensors
from pyrotensor.engine.tracing import effects
from pyrotensor.engine.tracing.isolation import exclusive
from pyrotensor.engine.tracing.lines import Line, running_line
from pyrotensor.engine.tracing.record import (
    InDouble,
    Node,
    Traced,
    ancestors,
    replay,
    reshaped_site,
    sites_of,
    trace,
    trace_latent,
)
from pyrotensor.engine.tracing.varying import as_pairs
from pyrotensor.errors import DataError, unsupported

MAX_BLOCK = 4096  # numbers in one Gaussian block
MOST_JOINT = 128  # numbers in a function's shared operands, above which each is independent
MAX_COVARIANCE = 2**29  # numbers in all the covariance matrices of one site
MOST_PARAMETERS = 64  # numbers in a vector that a likelihood reads beside its predictor


@dataclass(eq=False)
class Site:
    """One `pyro.sample` statement. The last `block_dims` axes of a latent share a covariance matrix."""

    name: str
    fn: Any
    value: Tensor
    scale: Any
    mask: Any
    subsampled: bool
    block_dims: int = 0
    is_point: bool = False  # its belief is one value, as a lengthscale's is
    is_confounded: bool = False  # it may say the same as the offsets do
    regression: Node | None = None  # the record of the `regress` that moves its prior
    is_regressor: bool = False  # it holds the coefficients of one
    line: Line | None = None  # of the user's program

    @cached_property
    def shape(self) -> torch.Size:
        return self.value.shape

    @cached_property
    def like(self) -> Tensor:
        """Zeros of its shape, in float64 and on its device."""
        return torch.zeros((), dtype=torch.float64, device=self.value.device).expand(self.shape)

    @property
    def base(self) -> Any:
        """The distribution without its `to_event` and `expand` wrappers."""
        fn = self.fn
        while isinstance(fn, torch.distributions.Independent | dist.torch_distribution.ExpandedDistribution):
            fn = fn.base_dist
        return fn

    @cached_property
    def tensors(self) -> list[Tensor]:
        """The distribution's parameters."""
        return tensors_of(self.base)

    @cached_property
    def parents(self) -> frozenset[str]:
        """The latents that the distribution depends on."""
        return sites_of(self.tensors)

    def at(self, values: Mapping[str, Tensor]) -> Any:
        """`base` in float64, with its parents at `values`."""
        return with_tensors(self.base, replay(self.tensors, values))

    @property
    def is_short(self) -> bool:
        """Whether a likelihood may read it as a parameter."""
        return len(self.shape) < 2 and self.shape.numel() <= MOST_PARAMETERS

    def unmasked(self) -> tuple[Any, Tensor]:
        """The distribution inside any wrappers, and the power that scales and masks raise it to."""
        if self.subsampled or sites_of([self.scale, self.mask]):
            raise unsupported(self.name, "its plate is subsampled, or its scale or mask depends on a latent")
        fn, weight = self.fn, torch.as_tensor(self.scale, dtype=torch.float64).detach()
        weight = weight if self.mask is None else weight * self.mask
        while isinstance(fn, torch.distributions.Independent | dist.MaskedDistribution):
            if isinstance(fn, dist.MaskedDistribution):
                weight = weight * fn._mask
            elif weight.dim():
                weight = weight[(..., *[None] * fn.reinterpreted_batch_ndims)]
            fn = fn.base_dist
        return fn, weight

    @property
    def blocks(self) -> tuple[int, int]:
        """The number of blocks, and the numbers in each."""
        split = len(self.shape) - self.block_dims
        return self.shape[:split].numel(), self.shape[split:].numel()


class ModelReader(Messenger):
    """Fills `latent` and `observed` with the sites of one run of a model."""

    def __enter__(self) -> "ModelReader":
        self.latent: dict[str, Site] = {}
        self.observed: dict[str, Site] = {}
        self.fresh: set[str] = set()  # sites of `fresh_noise`, which have no belief
        self.operands: set[str] = set()  # latents that go into an effect as they are
        self.curved: set[str] = set()  # latents that `entrywise` depends on
        self.dtypes: set[torch.dtype] = set()
        self.additive: set[str] = set()  # latents that are the only one in a contraction
        self._held = ExitStack()
        self._held.enter_context(exclusive())  # which validates nothing, since the values are placeholders
        super().__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        with self._held:
            super().__exit__(*exception)

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        if site_is_subsample(msg) or msg["infer"].get("_deterministic"):
            return
        name, fn = msg["name"], msg["fn"]
        if msg["value"] is not None and isinstance(fn, dist.MaskedDistribution) and fn._mask is False:
            return  # as `poutine.reparam` leaves the site that it has replaced
        if name in self.latent or name in self.observed:
            raise DataError(f"the model has two sites named {name!r}")
        sites = self.latent if msg["value"] is None else self.observed
        if msg["value"] is None:
            msg["value"], msg["done"] = trace_latent(name, _placeholder(fn)), True
            if msg["infer"].get("fresh"):
                self.fresh.add(name)
                return
        plates = msg["cond_indep_stack"]
        subsampled = any(plate.full_size not in (None, plate.size) for plate in plates)
        site = Site(name, fn, torch.as_tensor(msg["value"]), msg["scale"], msg["mask"], subsampled)
        site.is_point, site.is_confounded = (bool(msg["infer"].get(key)) for key in ("point", "confounded"))
        sites[name], site.line = site, running_line()
        self.dtypes.add(site.value.dtype)
        if sites is self.latent and any(other.is_regressor for other in sites.values()):
            site.regression = next((node for node in ancestors(site.tensors) if node.op == "regress"), None)
        if isinstance(site.base, torch.distributions.MultivariateNormal):
            for vector in {name, *sites_of(site.base.loc)} & self.latent.keys():
                self._group(vector, 1)
        if isinstance(site.base, KernelChain) and name in self.latent:
            self._group(name, site.base.event_dim - 1)
            for parent in site.parents:
                self.latent[parent].is_point = True

    def contraction(self, equation: str, *operands: Any) -> Traced:
        """That of `pt.contract`, after the model has run."""
        self._pyro_contract(message := dict[str, Any](type="contract", args=(equation, *operands)))
        return cast(Traced, message["value"])

    def _pyro_contract(self, msg: dict[str, Any]) -> None:
        equation, *operands = msg["args"]
        entry = equation[-1]
        if not sites_of(operands) or not re.fullmatch(r"[a-zA-Z,]*->[a-zA-Z]", equation):
            return
        pairs = as_pairs(operands)
        count = subscript_sizes(equation, pairs)[entry]
        for table, index in pairs:
            if (name := reshaped_site(table)) is not None:
                shape = self.latent[name].shape
                self._group(name, len(shape) if index is None else row_dims(shape, len(table)))
        if len(involved := sites_of(operands)) == 1:
            self.additive |= involved
        self._stand_in(msg, effects.evaluate, count)

    def _pyro_entrywise(self, msg: dict[str, Any]) -> None:
        function, *operands = msg["args"]
        pairs = as_pairs(operands)
        count = effects.entry_count(pairs)
        one = effects.one_number(InDouble.call(function, *(_one_entry(*pair) for pair in pairs)))
        if hidden := sites_of(one):
            raise unsupported(min(hidden), "a function in pt.entrywise must get it as an operand")
        named = [(name, index) for table, index in pairs if (name := reshaped_site(table)) in self.latent]
        sites = [(self.latent[name], index) for name, index in named if not self.latent[name].is_point]
        shared = [site for site, index in sites if index is None and not site.block_dims]
        too_many = sum(site.shape.numel() for site in shared) > MOST_JOINT
        for site, index in sites:
            if not (too_many and site in shared):
                self._group(site.name, len(site.shape) - (index is not None))
        if involved := sites_of(operands):
            self.curved |= involved
            if any(table.dtype == torch.float32 for table, _ in pairs):
                msg["args"] = partial(InDouble.call, function), *operands
            self._stand_in(msg, effects.apply, count)

    def _pyro_regress(self, msg: dict[str, Any]) -> None:
        loc, _, coefficients = msg["args"]
        if (name := reshaped_site(coefficients)) is not None:
            self._group(name, 1)
            self.latent[name].is_regressor = True
            placeholder = torch.ones((), dtype=loc.dtype, device=loc.device).expand(loc.shape)
            msg["value"] = trace(placeholder, "regress", effects.add_regression, msg["args"], {})
            msg["done"] = True

    def _stand_in(self, msg: dict[str, Any], function: Any, count: int) -> None:
        tables = [table for table, _ in as_pairs(msg["args"][1:])]
        self.operands |= {name for name in map(reshaped_site, tables) if name is not None}
        dtype = reduce(torch.promote_types, [table.dtype for table in tables])
        self.dtypes.add(dtype)
        # NaN, so that a value which escapes the record cannot pass for data.
        placeholder = torch.full((), math.nan, dtype=dtype, device=tables[0].device).expand(count)
        msg["value"], msg["done"] = trace(placeholder, msg["type"], function, msg["args"], {}), True

    def _group(self, name: str, block_dims: int) -> None:
        site = self.latent[name]
        site.block_dims = min(max(site.block_dims, block_dims), len(site.shape))
        check_size(name, *site.blocks)


def read_model(model: Callable[..., Any], *arguments: Any) -> ModelReader:
    """One run of `model`, which no other handler sees."""
    with exclusive(), pyro.poutine.block(), ModelReader() as reader:
        model(*arguments)
    return reader


def subscript_sizes(equation: str, pairs: list[Any]) -> dict[str, int]:
    """The size of each subscript of a contraction of (table, index or None) pairs."""
    inputs, output = equation.split("->")
    sizes: dict[str, int] = {}
    if len(inputs.split(",")) != len(pairs) or output not in inputs:
        raise DataError(f"contract({equation!r}) does not match its {len(pairs)} operands")
    for position, (axes, (table, index)) in enumerate(zip(inputs.split(","), pairs, strict=True)):
        shape = tuple(table.shape) if index is None else (*torch.as_tensor(index).shape, *table.shape[1:])
        known = tuple(map(sizes.setdefault, axes, shape))
        if len(shape) != len(axes) or known != shape:
            raise DataError(
                f"contract({equation!r}): operand {position} has the shape {shape}, which does not fit"
            )
    return sizes


def row_dims(shape: torch.Size, rows: int) -> int:
    """The axes of a row, where a latent of that `shape` is read as a table of so many `rows`."""
    leading = next((k for k in range(1, len(shape) + 1) if shape[:k].numel() == rows), 1)
    return len(shape) - leading


def check_size(name: str, rows: int, d: int) -> None:
    """Refuse a site whose covariance matrices are too large to hold, before they are allocated."""
    if d > MAX_BLOCK or rows * d * d > MAX_COVARIANCE:
        raise DataError(
            f"site {name!r} has {rows:,} block(s) of {d:,} numbers, whose covariance would need "
            f"{rows * d * d * 8 / 2**30:,.1f} GiB. The limits are {MAX_BLOCK:,} numbers a block and "
            f"{MAX_COVARIANCE * 8 // 2**30} GiB a site: lower the rank"
        )


def _one_entry(table: Tensor, index: Tensor | None) -> Tensor:
    return torch.ones(table.shape[index is not None :], dtype=table.dtype, device=table.device)


def _placeholder(fn: Any) -> Tensor:
    """A value of the right shape and type that any code after the site can compute with."""
    base = fn
    while hasattr(base, "base_dist"):
        base = base.base_dist
    like = next((own for own in tensors_of(base) if own.dtype is not torch.bool), torch.ones(()))
    one = torch.ones((), dtype=like.dtype, device=like.device)
    if isinstance(base, torch.distributions.Categorical):
        return torch.zeros((), dtype=torch.long, device=like.device).expand(fn.shape())
    if isinstance(base, torch.distributions.Wishart):
        return one.expand(fn.shape()[-1]).diag().expand(fn.shape())
    return one.expand(fn.shape())

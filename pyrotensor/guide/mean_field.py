"""A guide derived from a model's sites, in the families of the handlers' beliefs."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import pyro
import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.engine.tracing.statements import fresh_noise, is_predicting
from pyrotensor.guide.base import Guide
from pyrotensor.guide.sites import declare_plates, sample_as
from pyrotensor.guide.start import initial_beliefs


class AutoMeanField(Guide):
    """Samples each latent of `model(data)` from its own distribution, whose parameters are `name.*`.

    That is a full Gaussian for each block, and a Gamma or a Wishart for each precision. `as_table` gives the
    entries of data that are no table themselves.
    """

    def __init__(self, model: Callable[..., Any], as_table: Callable[[Any], Any] = lambda data: data) -> None:
        super().__init__(model)
        self._as_table, self._data = as_table, None

    def statements(self, data: Any, batch: Tensor | None) -> None:
        if data is not self._data:
            self._setup_prototype(data)
        first = cache(partial(self._start, data))

        def param(name: str, key: str, constraint: Any = constraints.real) -> Tensor:
            stored = parameter_name(name, key, self._reader)
            return pyro.param(stored, lambda: first()[name].guide_parameters()[key], constraint=constraint)

        values, sites = dict[str, Tensor](), [self.prototype_trace.nodes[name] for name in self._latents]
        declare_plates(sites)
        for (name, latent), site in zip(self._latents.items(), sites, strict=True):
            # While torch compiles, a shape is made of tensors, and a placeholder's would be placeholders.
            with torch._C.DisableTorchFunctionSubclass() if torch.jit.is_tracing() else nullcontext():
                fn = latent.guide(partial(param, name), values)
            values[name] = sample_as(site, fn)
        for name in sorted(self._reader.fresh):
            entries = self._as_table(data).values
            fresh_noise(name, entries if batch is None else entries[batch])

    def _setup_prototype(self, data: Any) -> None:
        """The values in the prototype are placeholders."""
        traced = pyro.poutine.trace(pyro.poutine.mask(self.model, False) if is_predicting() else self.model)
        with torch.no_grad():
            self._reader = read_model(traced, data)
        self._latents, self.prototype_trace = latents_of(self._reader), traced.trace
        self._data = data

    def _start(self, data: Any) -> dict[str, Belief]:
        """From a reading of its own, since one for predictions has no values."""
        with torch.enable_grad():
            return initial_beliefs(self.model, self._as_table(data), read_model(self.model, data))


def parameter_name(site: str, key: str, reader: ModelReader) -> str:
    """`site.key`, with as many underscores after it as it takes to be no site's name."""
    name = f"{site}.{key}"
    while name in reader.latent or name in reader.observed:
        name += "_"
    return name

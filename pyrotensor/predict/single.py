"""What one fit of a predictor says about some rows."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.distributions.stacked import moments_of
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.engine.tracing.statements import Drawn, is_being_read
from pyrotensor.guide.sites import at_draws, declare_plates, particles, sample_as
from pyrotensor.likelihoods.observing import checked_values, distribution_of, sample_values
from pyrotensor.likelihoods.predictive import Predictive
from pyrotensor.ops.coupling import coupled
from pyrotensor.predict.combined import Affine
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.innovations import loadings_at
from pyrotensor.predict.predictions import Predictions
from pyrotensor.predict.query import Query
from pyrotensor.predict.sources import Source, source_of


class FitPredictions(Predictions):
    """Those of its `source`, which are on the likelihood's scale, in the user's units."""

    rows: Entries

    def __init__(
        self, fitted: Fitted, rows: Observations, warn: bool = True, source: Callable[..., Source] = source_of
    ) -> None:
        self.fitted, self.query = fitted, Query(fitted, rows, warn)
        self.rows, self.source = self.query.rows, source(self.query)
        units = fitted.outer_units.of(self.rows)
        self.offset, self.scale = (
            torch.as_tensor(x, dtype=torch.float64, device=fitted.device) for x in units
        )

    @property
    def support(self) -> Any:
        return self.query.support

    @property
    def at_once(self) -> int:
        return self.source.at_once

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self.source.means()
        return self._in_units(mean), (self.scale * variance.sqrt()).cpu().numpy()

    def chunks(self, size: int | None = None) -> Iterator[tuple[slice, Predictive]]:
        for chunk, predictive in self.source.predictives(size):
            if self.fitted.model.likelihood.standardises:
                offset, scale = (x[chunk] if x.dim() else x for x in (self.offset, self.scale))
                predictive = Affine(predictive, offset, scale)
            yield chunk, predictive

    def values(self) -> Tensor:
        return checked_values(self.fitted.model.likelihood, self.rows, self.support)[0]

    def standardised_values(self) -> Tensor:
        return checked_values(self.fitted.model.likelihood, self.rows, self.support)[1]

    def draws(self, count: int, noisy: bool, seed: int) -> np.ndarray:
        (drawn,) = self._under_draws([_sample if noisy else _mean], count, seed, in_order=False)
        return self._in_units(drawn)

    def joint(self, count: int, noisy: bool, seed: int) -> np.ndarray:
        draws, loadings = self.draws(count, noisy, seed), loadings_at(self.fitted, self.rows)
        if self.rows.times is None:
            return draws
        return coupled(draws, loadings, self.rows.times.cpu().numpy(), np.random.default_rng(seed))

    def upper(self, reach: float) -> np.ndarray:
        return self._in_units(self.source.upper(reach))

    def by_chain(self) -> np.ndarray:
        return self._in_units(self.source.by_chain())

    def model(self, is_observed: bool) -> Tensor:
        model, rows = self.fitted.model, self.rows
        with model._for_pyro(rows):
            with Drawn() as drawn:
                predictors = self.query.selected(model._predictors(rows))
            if not is_being_read():
                predictors = self.source.predictors_at(predictors, drawn.values)
            fn = distribution_of(model.likelihood, predictors, rows)
        return sample_values(model.likelihood, fn, rows, is_observed)

    def guide(self) -> None:
        sites, fns, count = self._sites, self._distributions, particles().numel()
        with pyro.poutine.block():
            draws = self.source.latents(count) if sites.keys() - fns.keys() else {}
        declare_plates(sites.values())
        for name, site in sites.items():
            sample_as(site, fns[name] if name in fns else at_draws(site, draws[name]))

    @cached_property
    def _sites(self) -> dict[str, Any]:
        """The latents, as a trace of the `model` has them."""
        reader = read_model(traced := pyro.poutine.trace(self.model), False)
        return {name: traced.trace.nodes[name] for name in [*reader.latent, *sorted(reader.fresh)]}

    @cached_property
    def _distributions(self) -> dict[str, Any]:
        return self.source.distributions()

    def under_draws(self, count: int, valued: bool, seed: int) -> list[np.ndarray]:
        """Each row's mean, a new value, and if `valued` the log likelihood of its own: each (draws, rows)."""
        values = self.standardised_values() if valued else None
        wanted = [_mean, _sample, *[lambda fn: fn.log_prob(values)] * valued]
        mean, new, *logs = self._under_draws(wanted, count, seed, in_order=True)
        return [*map(self._in_units, (mean, new)), *((x - self.scale.log().to(x)).numpy() for x in logs)]

    def _under_draws(
        self, wanted: list[Callable[[Any], Tensor]], count: int, seed: int, in_order: bool
    ) -> Tensor:
        found, start = torch.empty(len(wanted), count, len(self.rows), dtype=torch.float64, device="cpu"), 0
        with Isolated(seed, self.fitted.device):
            for size, fn in self.source.draws(count, in_order):
                for table, function in zip(found, wanted, strict=True):
                    table[start : start + size] = function(fn).cpu()
                start += size
        return found

    def _in_units(self, table: Tensor) -> np.ndarray:
        return (self.offset.to(table) + self.scale.to(table) * table).cpu().numpy()


def _mean(fn: Any) -> Tensor:
    return moments_of(fn)[0]


def _sample(fn: Any) -> Tensor:
    return fn.sample()

"""A fitted density of some columns, in the user's units."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from statistics import NormalDist
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data.frames import columns
from pyrotensor.data.samples import read_points, rescaled
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.errors import DataError, require_count, require_draws, unknown
from pyrotensor.models import Density
from pyrotensor.ops.density.basis import BASES
from pyrotensor.ops.density.expansion import Expansion
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.predictions import check_level
from pyrotensor.priors.base import factor_site

DRAWS = 200  # of the coefficients, for a band
CHUNK = 2**13  # rows held at once


class MeanAndCovariance(NamedTuple):
    mean: pd.Series
    covariance: pd.DataFrame


class Marginal:
    """The density of `columns`, with any others integrated out. Rows are a frame that has those columns."""

    def __init__(self, fitted: Fitted, names: Sequence[Hashable]) -> None:
        self.columns, self._fit = list(names), fitted
        self._kept = [list(fitted.labels).index(name) for name in names]
        self._bounds = cast(Tensor, fitted.units.table)[self._kept].to(fitted.device)
        self._beliefs = [fitted.beliefs[factor_site(name)] for name in fitted.labels]

    @property
    def bounds(self) -> pd.DataFrame:
        """Each column's `low` and `high`."""
        return pd.DataFrame(self._bounds.cpu().numpy(), self.columns, ["low", "high"], copy=True)

    @property
    def negative_mass(self) -> float:
        """How much of the expansion lies below zero, which `pdf` cuts off."""
        return self._expansion.negative_mass

    def pdf(self, rows: pd.DataFrame) -> pd.Series:
        """The density at each row. It is nowhere negative, and integrates to 1."""
        return np.exp(self.log_prob(rows)).rename("pdf")

    def log_prob(self, rows: pd.DataFrame) -> pd.Series:
        pdf = torch.cat([self._expansion.pdf(points) for points in self._chunks(rows)])
        return pd.Series((pdf.log() - self._log_volume).cpu().numpy(), rows.index, name="log_prob")

    def score(self, rows: pd.DataFrame) -> dict[str, float]:
        """The rows' `log_likelihood`, and `nll` for one row."""
        logs = self.log_prob(rows)
        return {"log_likelihood": float(logs.sum()), "nll": -float(logs.mean())}

    def predict(self, rows: pd.DataFrame, level: float = 0.9) -> pd.DataFrame:
        """`pdf` as the `mean`, its uncertainty `mean_std`, and a band of `level` from `lower` to `upper`."""
        reach, mean = NormalDist().inv_cdf((1 + check_level(level)) / 2), self.pdf(rows).to_numpy()
        with Isolated(0, self._fit.device):
            factors = torch.stack([belief.distribution().sample((DRAWS,)) for belief in self._beliefs], dim=1)
        draws, parts = list(map(self._expanded, factors)), []
        for design in map(self._expansion.design, self._chunks(rows)):
            values = torch.stack([draw.terms(design).sum(1) for draw in draws])
            parts.append((values - values.mean(0)).square().mean(0).sqrt())
        # A marginal's noise lies between its own typical density and the joint's, which the model assumes.
        share: Tensor | float = 1.0
        if len(self._kept) < len(self._beliefs):
            share = self._expansion.typical / Marginal(self._fit, list(self._fit.labels))._expansion.typical
        std = ((share**0.25 * torch.cat(parts)).log() - self._log_volume).exp().cpu().numpy()
        band = {"lower": (mean - reach * std).clip(min=0), "upper": mean + reach * std}
        return pd.DataFrame({"mean": mean, **band, "mean_std": std}, rows.index)

    def marginal(self, names: Any) -> "Marginal":
        """The density of one column, or of a list of them."""
        is_one = isinstance(names, Hashable) and (names in self.columns or not isinstance(names, tuple))
        names = [names] if is_one else list(names)
        for name in names:
            if name not in self.columns:
                raise unknown("column", name, self.columns)
        if not names or len(set(names)) < len(names):
            raise DataError(f"a marginal needs one or more distinct columns, not {names}")
        return Marginal(self._fit, names)

    def moments(self) -> MeanAndCovariance:
        """The `mean` and the `covariance` of `pdf`."""
        (mean, covariance), half = self._expansion.moments(), self._bounds.diff()[:, 0] / 2
        return MeanAndCovariance(
            pd.Series(self._in_units(mean), self.columns),
            pd.DataFrame((covariance * half.outer(half)).cpu().numpy(), self.columns, self.columns),
        )

    def sample(self, draws: int, seed: int = 0) -> pd.DataFrame:
        """New rows, from `pdf`."""
        require_draws(draws := require_count("draws", draws), len(self.columns))
        with Isolated(seed, self._fit.device):
            points = self._expansion.sample(draws, torch.default_generator)
        return pd.DataFrame(self._in_units(points), columns=self.columns)

    def __repr__(self) -> str:
        return f"Marginal of {self.columns} under {self._fit.model!r}"

    @cached_property
    def _expansion(self) -> Expansion:
        return self._expanded(torch.stack([belief.mean for belief in self._beliefs]))

    @property
    def _log_volume(self) -> Tensor:
        return self._bounds.diff().log().sum()

    def _expanded(self, factors: Tensor) -> Expansion:
        return Expansion.normalised(BASES[cast(Density, self._fit.model).basis], factors).marginal(self._kept)

    def _in_units(self, points: Tensor) -> np.ndarray:
        return self._bounds[:, 0].lerp(self._bounds[:, 1], (points + 1) / 2).cpu().numpy()

    def _chunks(self, rows: pd.DataFrame) -> Iterator[Tensor]:
        points = read_points(rows, self.columns)
        for name, missing in zip(self.columns, np.isnan(points).T, strict=True):
            columns.refuse(rows[name], missing, "the value is missing; marginal() leaves a column out")
        return iter(rescaled(torch.from_numpy(points).to(self._bounds), self._bounds).split(CHUNK))

"""A density as a sum of products of basis expansions."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, cast

import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.data.memo import memoised
from pyrotensor.data.samples import Samples, read_samples
from pyrotensor.errors import DataError, UnsupportedError, require_count, unknown
from pyrotensor.evaluation.splits import cross_validation
from pyrotensor.guide.base import Guide
from pyrotensor.models.base import Decomposition
from pyrotensor.models.joint import Joint
from pyrotensor.models.names import names_for_autoguides
from pyrotensor.ops.density import coefficients
from pyrotensor.ops.density.basis import BASES
from pyrotensor.ops.gaussian import matvec
from pyrotensor.priors.base import factor_site

MAX_SIZE, MAX_DESIGN = 256, 2**28  # basis functions a column, and their values at all the samples
_LAST: list[Any] = []  # the model and the frame that the programs were last called with, and its samples


@dataclass(frozen=True)
class Density(Joint):
    """p(x, y, ...) = sum C[i, j, ...] psi_i(x) psi_j(y) ..., where C has a CP decomposition of `rank`.

    Each column has `size` functions psi of a `basis`: "legendre", "cosine" or "hermite". `bounds` is one
    (low, high) pair or a dict of them by column. Those left out are taken from the data.
    """

    _takes_frames = True

    _: KW_ONLY
    basis: str = "legendre"
    size: int = 12
    bounds: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.basis not in list(BASES):
            raise unknown("basis", self.basis, BASES)
        if require_count("size", self.size) > MAX_SIZE:
            raise DataError(f"size is at most {MAX_SIZE}, not {self.size}")
        for pair in self.bounds.values() if isinstance(self.bounds, Mapping) else [self.bounds]:
            numbers = (
                isinstance(pair, tuple) and len(pair) == 2 and all(isinstance(x, int | float) for x in pair)
            )
            if pair is not None and not (numbers and -math.inf < pair[0] < pair[1] < math.inf):
                raise DataError(f"bounds are a finite (low, high), or a dict of them by column, not {pair!r}")

    def model(self, data: Any, batch: Tensor | None = None) -> None:
        """The Pyro model. It has no likelihood: a factor scores |C - the mean of psi x psi ...|^2."""
        columns, design, pilot = self._piloted(data)
        draws = []
        for name, precisions in zip(columns, pilot.precisions, strict=True):
            std = precisions.rsqrt()[:, None].expand(-1, self.rank)
            with names_for_autoguides():
                draws.append(pyro.sample(factor_site(name), dist.Normal(0.0, std).to_event(2)))
        factors = torch.stack(draws, dim=-3)
        inner = coefficients.expansion(design if batch is None else design[:, batch], factors).mean(-1)
        pyro.factor("error", -pilot.weight * (coefficients.squared_norm(factors) - 2 * inner) / 2)

    def simulate(self, rows: Any, seed: int = 0, **columns: Any) -> Any:
        """It is refused: the prior's expansions can be negative, and so are no densities to draw from."""
        raise UnsupportedError(f"{self!r} has no likelihood to simulate from; a fit of it has sample")

    def _guide(self) -> Guide:
        return Guide(self.model, self._sample_rows)

    def _sample_rows(self, data: Any, batch: Tensor | None) -> None:
        """The guide: a Gaussian for each basis function's row, in the units of the pilot's own."""
        columns, _, pilot = self._piloted(data)
        roots = torch.linalg.cholesky(pilot.covariances)
        for name, origin, root in zip(map(factor_site, columns), pilot.factors, roots, strict=True):
            step = pyro.param(f"{name}.step", torch.zeros_like(origin))
            spread = pyro.param(f"{name}.spread", torch.ones_like(origin[0]), constraint=constraints.positive)
            rows = dist.MultivariateNormal(origin + matvec(root, step) / 4, scale_tril=root * spread)
            pyro.sample(name, rows.to_event(1))

    def _prepared(self, data: Any) -> Samples:
        if isinstance(data, Samples):
            return data
        if isinstance(data, pd.DataFrame) and data.size * max(self.size, self.rank) > MAX_DESIGN:
            raise DataError(
                f"{data.size:,} values would need over 2 GiB in {self!r}: take a sample of the rows"
            )
        samples = read_samples(data, self.bounds, self.size)
        if len(samples) < self.rank:
            raise DataError(f"the table has {len(samples)} row(s), which is fewer than the rank")
        return samples

    def _piloted(self, data: Any) -> tuple[tuple[Hashable, ...], Tensor, coefficients.Fit]:
        """The columns, the basis at the samples, and a least-squares fit that sets the model's scales."""
        if not isinstance(data, Samples):
            if not (_LAST and _LAST[0] == self and _LAST[1].equals(data)):
                samples = self._prepared(data)
                _LAST[:] = self, data.copy(), samples
            data = _LAST[2]
        return _pilot(data, self.basis, self.size, self.rank)

    def _folds(self, data: Any, folds: int, seed: int) -> list[tuple[Any, Any]]:
        self._prepared(data)
        return cross_validation(data, folds, seed)

    def _baselines(self) -> dict[str, Decomposition]:
        """Uniform, and independent."""
        return {"mean": Density(1, size=1, bounds=self.bounds), "biases": replace(self, rank=1)}

    def _covering(self, train: Any, test: Any) -> Decomposition:
        """A density is 0 beyond its bounds, so those cover the held-out rows too."""
        samples = self._prepared(pd.concat([train, test]))
        pairs = cast(Tensor, samples.units.table).tolist()
        return replace(self, bounds=dict(zip(samples.modes, pairs, strict=True)))


@memoised
def _pilot(data: Samples, basis: str, size: int, rank: int) -> tuple[Any, Tensor, coefficients.Fit]:
    """The columns, each basis function at each sample, and the least-squares fit."""
    design = BASES[basis](data.points.T, size)
    return data.modes, design, coefficients.least_squares(data.points, design, rank)

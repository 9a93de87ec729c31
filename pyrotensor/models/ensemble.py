"""Several models of one table, whose posteriors are mixed."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyrotensor.data import Observations
from pyrotensor.data.time.clock import Clock
from pyrotensor.errors import DataError, require_positive, require_seed
from pyrotensor.likelihoods import Likelihood
from pyrotensor.likelihoods.base import PART
from pyrotensor.models.base import Decomposition
from pyrotensor.models.joint import require_predictor
from pyrotensor.models.model import Model
from pyrotensor.models.simulation import Latents


@dataclass(frozen=True)
class Ensemble(Model):
    """Each of `models` is fitted apart, from a seed of its own, and a prediction is a mixture of theirs.

    `weights` are scaled to sum to 1. With None, they are found on rows that are first held out.
    `spread` stretches each member's distribution of real values about its mean.
    """

    models: Sequence[Decomposition] = field(metadata=PART)
    weights: Sequence[float] | None = None
    spread: float = 1.0

    def __post_init__(self) -> None:
        if self.weights is not None and hasattr(self.weights, "tolist"):
            object.__setattr__(self, "weights", self.weights.tolist())
        super().__post_init__()
        if not isinstance(self.models, tuple) or not self.models:
            raise DataError("Ensemble takes a list of decompositions, such as [pt.CP(5), pt.Tucker(3)]")
        for model in self.models:
            require_predictor("a member", model)
        require_positive("spread", self.spread)
        if (weights := self.weights) is not None and not (
            isinstance(weights, tuple)
            and len(weights) == len(self.models)
            and all(isinstance(weight, int | float) and 0 <= weight < float("inf") for weight in weights)
            and any(weights)
        ):
            raise DataError(
                f"weights must be {len(self.models)} numbers from 0 up, not all 0; got {weights!r}"
            )

    @property
    def likelihood(self) -> Likelihood:
        """The first member's."""
        return self.models[0].likelihood

    def simulate(self, rows: Any, seed: int = 0, **columns: Any) -> tuple[Observations, Latents]:
        """That of one member, which is drawn by the weights. Its latents' names begin with its number."""
        weights = np.array(self.weights or [1] * len(self.models))
        k = np.random.default_rng(require_seed(seed)).choice(len(weights), p=weights / weights.sum())
        data, latents = self.models[k].simulate(rows, seed, **columns)
        return data, {f"{k}/{name}": value for name, value in latents.items()}

    @property
    def _programs(self) -> dict[str, Any]:
        return {f"{k}/": model.model for k, model in enumerate(self.models)}

    def _prepared(self, data: Any) -> Observations:
        for model in self.models:
            data = model._prepared(data)
        return data

    def _folds(self, data: Any, folds: int, seed: int) -> list[tuple[Any, Any]]:
        return self.models[0]._folds(data, folds, seed)

    def _baselines(self) -> dict[str, Decomposition]:
        return self.models[0]._baselines()

    def _periods(self, clock: Clock) -> list[float]:
        return [period for model in self.models for period in model._periods(clock)]

    @property
    def _nll_of(self) -> Hashable:
        return self.likelihood.nll_of

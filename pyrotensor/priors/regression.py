"""Regressions on side information, and the prior that lets useless columns cost nothing."""

from collections.abc import Hashable
from copy import copy
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import constraints

from pyrotensor.data import Observations
from pyrotensor.data.entries import as_entries
from pyrotensor.data.side.side import Side
from pyrotensor.engine.tracing.effects import contract, regress
from pyrotensor.engine.tracing.reader import check_size
from pyrotensor.ops.operands import broadcast_shapes
from pyrotensor.priors.base import Prior, repeat
from pyrotensor.priors.gamma import Gamma

COVARIATES = "covariates"
SHARED, PER_COLUMN = Gamma(0.5, 0.05), Gamma(0.5, 0.5)


def category_site(column: Hashable) -> str:
    return f"{COVARIATES}_{column}"


def features_site(site: str) -> str:
    return f"{site}.features"


def is_regression_site(name: str) -> bool:
    return name.rpartition("/")[2].startswith(COVARIATES) or ".features" in name


def sample_coefficients(name: str, shape: tuple[int, ...], data: Observations, **infer: Any) -> Tensor:
    """A row for each column. Its precision is one that all share, times its own: a Cauchy of learned scale.

    Many useless columns make that scale small, and the heavy tails leave the useful ones as they are.
    """
    row_shape = (shape[0], *[1] * len(shape[1:]))
    shared = repeat(SHARED.sample(f"{name}.precision", (), data), (), row_shape)
    std = (shared * PER_COLUMN.sample(f"{name}.irrelevance", row_shape, data)).rsqrt()
    prior = dist.Normal(0.0, repeat(std, row_shape, shape))
    return pyro.sample(name, prior.to_event(len(shape)), infer=infer)


def covariate_effects(side: Side, data: Observations, centred: bool) -> Tensor | float:
    """What the covariates add to each entry's predictor. A category has an offset for each level."""
    if side.covariates is None:
        return 0.0
    numbers, categories = side.encoded(data, centred)
    f: Tensor | float = 0.0
    for column, levels in side.covariates.levels.items():
        codes, size = categories.get(column, (None, len(levels)))
        name = category_site(column)
        std = repeat(SHARED.sample(f"{name}.precision", (), data).rsqrt(), (), (size,))
        offsets = pyro.sample(name, dist.Normal(0.0, std).to_event(1), infer={"confounded": True})
        f = f if codes is None else f + contract("n->n", (offsets, codes))
    if numbers.shape[1]:
        check_size(COVARIATES, 1, numbers.shape[1])
        coefficients = sample_coefficients(COVARIATES, numbers.shape[1:], data, confounded=True)
        f = f + contract("nd,d->n", numbers, coefficients)
    return f


def sample_rows(prior: Prior, name: str, mode: Hashable, shape: tuple[int, ...], data: Observations) -> Any:
    """`prior.sample`, with each label's prior moved by a linear function of its features, if it has any."""
    if (fitted := as_entries(data).units.side.features.get(mode)) is None:
        return prior.sample(name, shape, data)
    with _Informed(name, fitted.design(data.labels[mode], data.values.device), data):
        return prior.sample(name, shape, data)


class _Informed(Messenger):
    """Adds X B to the `loc` of one site's prior. A prior that has none, or has bounds, stays as it is."""

    def __init__(self, name: str, design: Any, data: Observations) -> None:
        super().__init__()
        self.name, self.design, self.data = name, design, data

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        if msg["name"] == self.name and _can_move(fn := msg["fn"]):
            rows, columns = self.design.shape
            shape = columns, fn.event_shape.numel() // rows
            coefficients = sample_coefficients(features_site(self.name), shape, self.data)
            batch = broadcast_shapes(fn.batch_shape, coefficients.shape[:-2])
            msg["fn"] = self._moved(fn if batch == fn.batch_shape else fn.expand(batch), coefficients)

    def _moved(self, fn: Any, coefficients: Tensor) -> Any:
        moved = copy(fn)
        if isinstance(fn, torch.distributions.Independent):
            moved.base_dist = self._moved(fn.base_dist, coefficients)
        else:
            moved.loc = regress(fn.loc.expand(fn.shape()), self.design, coefficients)
        return moved


def _can_move(fn: Any) -> bool:
    while isinstance(fn, torch.distributions.Independent):
        fn = fn.base_dist
    return "loc" in vars(fn) and fn.support in (constraints.real, constraints.real_vector)

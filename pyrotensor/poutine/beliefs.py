"""What the handlers keep from one call to the next."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pyrotensor.ops.sites import Sites
from pyrotensor.poutine.families import Belief
from pyrotensor.poutine.linear import IndexCache
from pyrotensor.poutine.momentum import Momentum


@dataclass
class State:
    """The handlers' working memory. `sites` is keyed by an observed site and a latent."""

    seed: int = 0
    beliefs: dict[str, Belief] = field(default_factory=dict)
    sites: dict[tuple[str, str], Sites] = field(default_factory=dict)
    surrogates: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)
    indexes: IndexCache = field(default_factory=IndexCache)
    momentum: Momentum = field(default_factory=Momentum)
    diagnostics: dict[str, float] = field(default_factory=dict)
    sweeps: int = 0
    dtype: torch.dtype = torch.float64


class Beliefs(Mapping[str, Any]):
    """A mapping from each latent site's name to its approximate posterior, a Pyro distribution.

    It starts empty. The first sweep draws the start from `seed`, and warms up products of latents.
    A table of rows is a `MultivariateNormal` with one batch element for each row.
    """

    def __init__(self, seed: int = 0) -> None:
        self._state = State(seed)

    @property
    def diagnostics(self) -> dict[str, float]:
        """The last sweep's figures: `elbo` under `cmm`, `log_loo` under `ep`."""
        return dict(self._state.diagnostics)

    def __getitem__(self, name: str) -> Any:
        return self._state.beliefs[name].distribution(self._state.dtype)

    def __contains__(self, name: object) -> bool:
        return name in self._state.beliefs

    def __iter__(self) -> Iterator[str]:
        return iter(self._state.beliefs)

    def __len__(self) -> int:
        return len(self._state.beliefs)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name!r}: {tuple(b.mean.shape)}" for name, b in self._state.beliefs.items())
        return f"Beliefs({{{shapes}}})"

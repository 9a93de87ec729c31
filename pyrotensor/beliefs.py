"""What the handlers keep from one call to the next."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrotensor.graph.predictor import IndexCache
from pyrotensor.heuristics.momentum import Momentum
from pyrotensor.latents.base import BlockPrior
from pyrotensor.latents.chain import Climb
from pyrotensor.latents.families import Belief
from pyrotensor.ops.classes import Ascent
from pyrotensor.ops.random import Random
from pyrotensor.ops.sites import Sites
from pyrotensor.stream.stream import Stream


@dataclass(frozen=True, eq=False)
class Sampled:
    """Each latent's `draws`, (chains, draws, ...), and the `summary` that has their moments once aligned.

    A draw of a mixture's table is the concentration of its conditional.
    """

    draws: dict[str, Tensor]
    summary: dict[str, Belief]


@dataclass
class State:
    """The handlers' working memory. `sites` is keyed by an observed site and a latent.

    While there is a `stream`, `beliefs` is filled in from it only when `settled` is called. `guess`
    is where a stream should start.
    """

    seed: int = 0
    beliefs: dict[str, Belief] = field(default_factory=dict)
    sites: dict[tuple[str, str], Sites] = field(default_factory=dict)
    surrogates: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)
    undone: dict[str, Tensor] = field(default_factory=dict)
    indexes: IndexCache = field(default_factory=IndexCache)
    momentum: Momentum = field(default_factory=Momentum)
    ascent: Ascent | None = None
    climb: Climb = field(default_factory=Climb)
    diagnostics: dict[str, float] = field(default_factory=dict)
    sweeps: int = 0
    late: bool = False  # the entries are a small share of a stream
    entries: int = 0
    dtype: torch.dtype = torch.float64
    stream: Stream | None = None
    priors: Mapping[str, BlockPrior] | None = None  # of the stream's last batch, until it is settled
    guess: dict[str, Belief] = field(default_factory=dict)
    sampled: Sampled | None = None
    _random: dict[int, Random] = field(default_factory=dict)

    def random(self, device: torch.device, source: int = 0) -> Random:
        """A sampler's random numbers. Those for a shard's own entries need a `source` of their own."""
        if source not in self._random:
            self._random[source] = Random(
                int(np.random.SeedSequence([self.seed, source]).generate_state(1)[0]), device
            )
        return self._random[source]

    def follow(self, stream: Stream, priors: Mapping[str, BlockPrior]) -> None:
        self.stream, self.priors = stream, priors
        self.beliefs, self.sites, self.surrogates, self.undone, self.momentum = {}, {}, {}, {}, Momentum()

    def settled(self) -> dict[str, Belief]:
        if self.stream is not None and self.priors is not None:
            self.beliefs, self.priors = self.stream.settle(self.priors), None
        return self.beliefs


class Beliefs(Mapping[str, Any]):
    """A mapping from each latent site's name to its approximate posterior, a Pyro distribution.

    It starts empty. The first sweep draws the start from `seed`, and warms up products of latents.
    A table of rows is a `MultivariateNormal` with one batch element for each row.
    """

    def __init__(self, seed: int = 0) -> None:
        self._state = State(seed)

    @property
    def diagnostics(self) -> dict[str, float]:
        """The last sweep's `elbo` under `cmm`, `log_loo` under `ep`, `log_likelihood` under `gibbs`.

        Under `adf`, the last batch's `log_predictive` and `squared_error`, from before it was taken in.
        """
        return dict(self._state.diagnostics)

    def __getitem__(self, name: str) -> Any:
        return self._state.settled()[name].distribution(self._state.dtype)

    def __contains__(self, name: object) -> bool:
        return name in self._state.settled()

    def __iter__(self) -> Iterator[str]:
        return iter(self._state.settled())

    def __len__(self) -> int:
        return len(self._state.settled())

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name!r}: {tuple(b.mean.shape)}" for name, b in self._state.settled().items())
        return f"Beliefs({{{shapes}}})"

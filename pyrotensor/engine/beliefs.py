"""What the handlers keep from one call to the next."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.joint.methods import Kept
from pyrotensor.engine.latents.base import Blocks
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.stream.stream import Stream
from pyrotensor.ops.predictor import Moments


@dataclass(frozen=True, eq=False)
class Sampled:
    """Each latent's `draws`, (chains, draws, ...), and the `summary` that has their moments once aligned.

    The summary is of the chains `pooled`, which share the best one's optimum, or with None of all.
    A draw of a mixture's table is the concentration of its conditional.
    """

    draws: dict[str, Tensor]
    summary: dict[str, Belief]
    pooled: Sequence[int] | None = None

    @property
    def shape(self) -> torch.Size:
        """(chains, draws)."""
        return next(iter(self.draws.values())).shape[:2]

    def flat(self) -> dict[str, Tensor]:
        """With the chains end to end, (chains * draws, ...)."""
        return {name: table.flatten(0, 1) for name, table in self.draws.items()}

    def holding(self, flat: Mapping[str, Tensor]) -> "Sampled":
        """With other draws, which are as `flat` gives them."""
        return replace(self, draws={name: table.unflatten(0, self.shape) for name, table in flat.items()})

    def to(self, device: torch.device) -> "Sampled":
        return replace(self, draws={name: table.to(device) for name, table in self.draws.items()})


@dataclass
class State:
    """While there is a `stream`, `beliefs` is filled in from it only when `settled` is called."""

    seed: int = 0
    beliefs: dict[str, Belief] = field(default_factory=dict)
    stream: Stream | None = None
    sampled: Sampled | None = None
    cavity: Moments | None = None  # the predictor's moments without each entry, if a sweep had them
    diagnostics: dict[str, float] = field(default_factory=dict)
    sweeps: int = 0
    entries: int = 0
    dtype: torch.dtype = torch.float64
    indexes: IndexCache = field(default_factory=IndexCache)
    owner: tuple[type, type] | None = None  # of the next two: the last sweep's kinds of handler and graph
    rule: Any = None  # with EP's sites or a sampler's generators
    sweeper: Any = None  # the heuristics around that rule, or what sweeps a mixture
    joint: Kept | None = None  # if the last sweep was of one joint Gaussian, and not of a graph
    _unsettled: Mapping[str, Blocks] | None = None

    def follow(self, stream: Stream, blocks: Mapping[str, Blocks]) -> None:
        self.stream, self._unsettled, self.beliefs = stream, blocks, {}

    def settled(self) -> dict[str, Belief]:
        if self.stream is not None and self._unsettled is not None:
            self.beliefs, self._unsettled = self.stream.settle(self._unsettled), None
        return self.beliefs


class Beliefs(Mapping[str, Any]):
    """A mapping from each latent site's name to its approximate posterior, a Pyro distribution.

    It starts empty. The first sweep draws the start from `seed`, and warms up products of latents.
    A table of rows is a `MultivariateNormal` with one batch element for each row.
    """

    def __init__(self, seed: int = 0) -> None:
        self._state = State(seed)

    @staticmethod
    def _of(state: State) -> "Beliefs":
        beliefs = Beliefs()
        beliefs._state = state
        return beliefs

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

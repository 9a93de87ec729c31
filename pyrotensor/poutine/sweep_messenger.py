"""What the handlers share: read the model while it runs, then update the beliefs once."""

from collections.abc import Callable, Iterator
from functools import partial, reduce, wraps
from typing import Any, ClassVar

import torch

from pyrotensor.engine.beliefs import Beliefs, Kept
from pyrotensor.engine.graph import support
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.mixture import MixtureGraph, has_classes
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.graph.sweep import Rule
from pyrotensor.engine.heuristics.start import start
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.tracing.isolation import exclusive, unvalidated
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.engine.tracing.record import replay, sites_of
from pyrotensor.errors import UnsupportedError


class SweepMessenger(ModelReader):
    """Each run of the model is one `sweep`, which a subclass defines. It may define `sweep_mixture` too."""

    method: ClassVar[str]
    takes_mixtures: ClassVar[bool] = False

    def __init__(self, beliefs: Beliefs) -> None:
        if not isinstance(beliefs, Beliefs):
            raise TypeError(f"a handler keeps its result in a pt.Beliefs(), not in {type(beliefs).__name__}")
        super().__init__()
        self.state = beliefs._state

    @classmethod
    def graph_of(cls, reader: ModelReader, indexes: IndexCache) -> Graph:
        """The factor graph of a run. What this handler cannot interpret is refused here."""
        return Graph(reader, indexes)

    def sweep(self, graph: Graph) -> dict[str, float]:
        """Update every belief once, and return the diagnostics."""
        raise NotImplementedError

    def sweep_mixture(self, graph: MixtureGraph) -> dict[str, float]:
        raise NotImplementedError

    @classmethod
    def interpret(cls, reader: ModelReader, indexes: IndexCache) -> Callable[[Any], dict[str, float]]:
        """What this handler does with a run, as a function of the handler."""
        if cls.takes_mixtures and has_classes(reader):
            return partial(cls.sweep_mixture, graph=MixtureGraph(reader))
        return partial(cls.sweep, graph=cls.graph_of(reader, indexes))

    def kept(self, kind: Callable[[], Kept]) -> Kept:
        return self.state.kept(self.method, kind)

    def started(self, graph: Graph, trial: Callable[[], Rule]) -> dict[str, Belief]:
        """The beliefs, with a start for each latent that has none. The run holds all the data."""
        state = self.state
        beliefs, state.stream, state.entries = state.settled(), None, graph.entries
        start(graph, beliefs, state.seed, trial)
        return beliefs

    def __call__(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn` under this handler. What it returns is computed at the beliefs' new means."""

        @wraps(fn, updated=())
        def swept(*args: Any, **kwargs: Any) -> Any:
            with self:
                result = fn(*args, **kwargs)
            return replay(result, {name: self.state.settled()[name].mean for name in sites_of(result)})

        return swept

    def sweeps(self, fn: Callable[..., Any], *args: Any) -> Iterator[dict[str, float]]:
        """Each sweep's diagnostics, without end. The data stay the same, so `fn` runs only once."""
        self.state.indexes.may_change = False
        with self:
            fn(*args)
        while True:
            yield self.state.diagnostics
            self._advance()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)
        if isinstance(error, UnsupportedError):
            raise support.refused_by_all(error) from error
        if error is None:
            self.state.indexes.next_run()
            self._advance(first=True)
            self.state.dtype = reduce(torch.promote_types, self.dtypes, torch.float32)

    def _advance(self, first: bool = False) -> None:
        with exclusive(), unvalidated(), torch.no_grad():
            try:
                if first:
                    self._step = self.interpret(self, self.state.indexes)
                self.state.diagnostics = self._step(self)
            except UnsupportedError as error:
                raise support.explained(error, self.method, self) from None
        self.state.sweeps += 1

"""What the handlers share: read the model while it runs, then update the beliefs once."""

from collections.abc import Callable, Iterator
from functools import reduce, wraps
from typing import Any

import torch

from pyrotensor.beliefs import Beliefs, State
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.mixture import no_classes
from pyrotensor.heuristics.start import start
from pyrotensor.tracing.reader import ModelReader
from pyrotensor.tracing.record import replay, sites_of


class SweepMessenger(ModelReader):
    """Each run of the model is one `update`. A subclass defines that, or the `sweep` within it."""

    def __init__(self, beliefs: Beliefs) -> None:
        if not isinstance(beliefs, Beliefs):
            raise TypeError(f"a handler keeps its result in a pt.Beliefs(), not in {type(beliefs).__name__}")
        super().__init__()
        self.state = beliefs._state

    def sweep(self, graph: Graph, state: State) -> dict[str, float]:
        """Update every belief once, and return the diagnostics."""
        raise NotImplementedError

    def read(self) -> Any:
        """The graph of the run that has just ended."""
        no_classes(self, type(self).__name__.removesuffix("Messenger").lower())
        self.state.indexes.next_run()
        return Graph(self, self.state.indexes)

    def update(self, graph: Any, state: State) -> dict[str, float]:
        """The run holds all the data, so the beliefs are only where the sweep starts."""
        state.settled()
        state.stream, state.entries = None, graph.entries
        start(graph, state)
        return self.sweep(graph, state)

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

    def __exit__(self, *exception: Any) -> None:
        try:
            if exception[0] is None:
                self.graph = self.read()
        finally:
            super().__exit__(*exception)
        if exception[0] is None:
            self._advance()
            self.state.dtype = reduce(torch.promote_types, self.dtypes, torch.float32)

    def _advance(self) -> None:
        with torch.no_grad():
            self.state.diagnostics = self.update(self.graph, self.state)
        self.state.sweeps += 1

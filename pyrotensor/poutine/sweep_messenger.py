"""What the handlers share: read the model while it runs, then update the beliefs once."""

from collections.abc import Callable, Iterator
from functools import reduce, wraps
from typing import Any, ClassVar, Self

import torch

from pyrotensor.engine.beliefs import Beliefs
from pyrotensor.engine.graph import support
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.mixture import ClassAscent, MixtureGraph, has_classes
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.graph.sweep import Rule, Sweeper
from pyrotensor.engine.joint.methods import JointMethod
from pyrotensor.engine.joint.model import JointModel
from pyrotensor.engine.joint.roles import NotJoint
from pyrotensor.engine.starts.start import start
from pyrotensor.engine.tracing.isolation import exclusive
from pyrotensor.engine.tracing.lowering import lower
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.engine.tracing.record import replay, sites_of
from pyrotensor.errors import UnsupportedError


class SweepMessenger(ModelReader):
    """Each run of the model is one sweep. A subclass gives its `rule`, which it may have `wrapped`.

    `method` names it in errors, and `score` in the diagnostics. Sweeps of `trial` choose among starts.
    """

    method: ClassVar[str]
    score: ClassVar[str]
    trial: ClassVar[type[Rule]]
    takes_mixtures: ClassVar[bool] = False
    repeats = False  # it sweeps one graph again and again
    joint: JointMethod | None = None

    def __init__(self, beliefs: Beliefs) -> None:
        if not isinstance(beliefs, Beliefs):
            raise TypeError(f"a handler keeps its result in a pt.Beliefs(), not in {type(beliefs).__name__}")
        super().__init__()
        self.state = beliefs._state

    def jointly(self, method: JointMethod) -> Self:
        """This handler, with a `method` for the models that are linear given a few hyperparameters."""
        self.joint = method
        return self

    @classmethod
    def graph_of(cls, reader: ModelReader, indexes: IndexCache) -> Graph:
        """The factor graph of a run. What this handler cannot interpret is refused here."""
        return Graph(reader, indexes)

    def rule(self, graph: Graph) -> Rule:
        """The method itself. It lasts until another handler sweeps the same beliefs."""
        raise NotImplementedError

    def wrapped(self, rule: Rule) -> Sweeper:
        """The rule, with any heuristics around it."""
        return rule

    def mixture_rule(self, graph: MixtureGraph) -> ClassAscent:
        """What takes the place of both, if this handler `takes_mixtures`."""
        raise NotImplementedError

    @classmethod
    def interpret(cls, reader: ModelReader, indexes: IndexCache) -> Graph | MixtureGraph:
        if cls.takes_mixtures and has_classes(reader):
            return MixtureGraph(reader)
        return cls.graph_of(reader, indexes)

    def carried(self, graph: Graph) -> tuple[Any, Sweeper]:
        """The rule and the sweeper of the last sweep, or new ones if that was another handler's."""
        state = self.state
        if state.sweeper is None:
            state.rule = self.rule(graph)
            state.sweeper = self.wrapped(state.rule)
        return state.rule, state.sweeper

    def sweep(self, graph: Graph) -> dict[str, float]:
        """Start each latent that has no belief, update every belief once, and return the diagnostics."""
        state, (_, sweeper) = self.state, self.carried(graph)
        beliefs, state.stream, state.entries = state.settled(), None, graph.entries
        start(graph, beliefs, state.seed, self.trial)
        return {self.score: sweeper.sweep(graph, beliefs)}

    def sweep_mixture(self, graph: MixtureGraph) -> dict[str, float]:
        state = self.state
        state.sweeper = state.sweeper or self.mixture_rule(graph)
        return {self.score: state.sweeper.sweep(graph, state.beliefs)}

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
        self.state.indexes.may_change, self.repeats = False, True
        with self:
            fn(*args)
        while True:
            yield self.state.diagnostics
            self._advance()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)
        if isinstance(error, UnsupportedError):
            raise support.refused_by_all(error, self) from error
        if error is None:
            self.state.indexes.next_run()
            self._advance(first=True)
            self.state.dtype = reduce(torch.promote_types, self.dtypes, torch.float32)

    def _joint_model(self) -> JointModel | None:
        """Beliefs that a graph began stay with it."""
        state, kept = self.state, self.state.joint
        if self.joint is None or (kept is None and (state.beliefs or state.stream)):
            return None
        try:
            model = JointModel(self, kept.fit.model.features if kept and self.joint.accumulates else None)
        except NotJoint:
            return None
        return model if self.joint.takes(model) else None

    def _step(self) -> dict[str, float]:
        state, graph = self.state, self._graph
        if isinstance(graph, JointModel) and self.joint:
            state.joint = self.joint.step(graph, state.joint, state.seed)
            state.beliefs, state.stream = dict(state.joint.beliefs), None
            return state.joint.diagnostics
        state.joint = None
        if isinstance(graph, MixtureGraph):
            return self.sweep_mixture(graph)
        graph.is_repeated = self.repeats and not any(link.linear.twins for link in graph.links)
        return self.sweep(graph)

    def _read(self) -> Any:
        if (model := self._joint_model()) is not None:
            return model
        if not has_classes(self):
            lower(self)
        return self.interpret(self, self.state.indexes)

    def _advance(self, first: bool = False) -> None:
        state = self.state
        with exclusive(), torch.no_grad():
            try:
                if first:
                    self._graph = self._read()
                if state.owner != (owner := (type(self), type(self._graph))):
                    state.owner, state.rule, state.sweeper = owner, None, None
                state.diagnostics = self._step()
            except UnsupportedError as error:
                raise support.explained(error, self.method, self) from None
        state.sweeps += 1

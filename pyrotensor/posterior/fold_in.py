"""Learning new labels, with all else frozen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.ledger import Page
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.isolation import isolated
from pyrotensor.posterior.query import new_rows, relabel
from pyrotensor.poutine.beliefs import State
from pyrotensor.poutine.cmm_messenger import cmm_sweep
from pyrotensor.poutine.families import Belief, GaussianBelief, map_tensors, stacked
from pyrotensor.poutine.graph import Graph, Moments
from pyrotensor.poutine.linear import IndexCache
from pyrotensor.poutine.narrowed import Batch
from pyrotensor.poutine.reader import ModelReader
from pyrotensor.priors.base import mode_of

SWEEPS = 100  # at most
TOLERANCE = 1e-6  # nats an entry


class _Frozen(Batch):
    """A batch in which only the rows marked in `free` move."""

    free: dict[str, Tensor]

    def combine(self, name: str, beliefs: Mapping[str, Belief], messages: list[Message]) -> GaussianBelief:
        old = beliefs[name]
        assert isinstance(old, GaussianBelief)
        if name not in self.free:
            return old
        free, new = self.free[name], super().combine(name, beliefs, messages)
        return map_tensors(lambda a, b: a.index_put((free,), b[free]), old, new)

    def update_parents(
        self, beliefs: dict[str, Belief], moments: Moments, children: Sequence[str] | None = None
    ) -> None:
        pass


def fold_in(fitted: Fitted, rows: Observations) -> Fitted:
    """A copy that has learned the labels with no entry so far, by sweeps of `cmm` over `rows`."""
    data = replace(relabel(rows, fitted.labels), _units=fitted.units)._to(fitted.device)
    fitted = replace(fitted.copy(), labels=dict(data.labels), opening=None)
    with isolated(0, fitted.device), torch.no_grad():
        with ModelReader() as reader:
            fitted.model.model(data)
        beliefs = dict(fitted.beliefs)
        beliefs |= {n: stacked(beliefs[n], new) for n, new in new_rows(reader.latent, beliefs).items()}
        batch = _Frozen(Graph(reader, IndexCache()))
        batch.free = {name: _is_new(name, own, fitted, data) for name, own in batch.rows.items()}
        learned = _sweeps(batch, beliefs)
    for name, own in batch.rows.items():
        free = batch.free[name]
        beliefs[name] = map_tensors(
            lambda a, b, own=own, free=free: a.index_put((own[free],), b[free]), beliefs[name], learned[name]
        )
        if fitted.stream is not None:
            ledger, evidence = fitted.stream.ledgers[name], batch.evidence[name]
            ledger.resize(len(beliefs[name].mean))
            page = Page.of(evidence, fitted.stream.clock)
            ledger.write(own[free], page.take(free.nonzero()[:, 0]))
            ledger.mark()
    fitted.mark_seen(data)
    return replace(fitted, beliefs=beliefs)


def _is_new(name: str, rows: Tensor, fitted: Fitted, data: Observations) -> Tensor:
    new = rows >= len(fitted.beliefs[name].mean)
    if (mode := mode_of(name, data)) is not None:
        new |= torch.isin(rows, fitted.empty[mode].nonzero()[:, 0].to(rows))
    return new


def _sweeps(batch: _Frozen, beliefs: Mapping[str, Belief]) -> dict[str, Belief]:
    """The beliefs of the batch's rows."""
    state, score = State(beliefs=dict(beliefs)), -torch.inf
    for name, rows in batch.rows.items():
        state.beliefs[name] = map_tensors(lambda part, rows=rows: part[rows], beliefs[name])
    for sweep in range(SWEEPS):
        state.sweeps = sweep
        last, score = score, cmm_sweep(batch, state.beliefs, state)
        if abs(score - last) < TOLERANCE * batch.entries:
            break
    return state.beliefs

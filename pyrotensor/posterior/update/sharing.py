"""Passing what one of several coupled tables has learned of the shared rows on to the others."""

from collections.abc import Hashable
from dataclasses import replace

import torch

from pyrotensor.models.coupled import is_shared
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.query import Query


def agree(first: Fitted, second: Fitted) -> bool:
    """Whether they hold the same rows of the modes that they share."""
    shared = _shared(first, second)
    return all(torch.equal(first.beliefs[name].mean, second.beliefs[name].mean) for name in shared)


def caught_up(fitted: Fitted, ahead: Fitted) -> Fitted:
    """`fitted` with the shared rows and labels of a table that is `ahead`.

    Its draws and its stream were of the earlier rows, so its next update goes on from its beliefs.
    """
    if not (modes := [mode for mode in fitted.labels if mode in ahead.labels]):
        return fitted
    fitted = replace(fitted, sampled=None, stream=None, linearises=fitted.linearised)
    for mode in modes:
        fitted = _with_labels(fitted, ahead, mode)
    shared = {name: ahead.beliefs[name] for name in _shared(fitted, ahead)}
    return replace(fitted, beliefs=fitted.beliefs | shared)


def _shared(first: Fitted, second: Fitted) -> list[str]:
    modes = tuple(mode for mode in first.labels if mode in second.labels)
    return [name for name in first.beliefs if is_shared(name, modes)]


def _with_labels(fitted: Fitted, ahead: Fitted, mode: Hashable) -> Fitted:
    """A new label's other rows, such as its bias, are at their priors."""
    fitted = replace(fitted, empty=fitted.empty | {mode: ahead.empty[mode].clone()})
    if not len(new := ahead.labels[mode][len(fitted.labels[mode]) :]):
        return fitted
    cells = {other: labels[fitted.seen_labels(other)[:1]] for other, labels in fitted.labels.items()}
    cells[mode] = new
    features = {name: encoded.features for name, encoded in ahead.units.side.features.items() if name == mode}
    query = Query(fitted, replace(fitted.grid(cells, fitted.latest), _features=features), warn=False)
    beliefs = fitted.beliefs | {name: query.known.beliefs[name] for name in query.known.new}
    labels = fitted.labels | {mode: ahead.labels[mode]}
    return replace(fitted, beliefs=beliefs, labels=labels, units=query.rows.units)

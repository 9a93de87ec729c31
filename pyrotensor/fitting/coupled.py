"""A fit of several tables, which ends in an ordinary posterior for each."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pyrotensor.data.tables import Tables
from pyrotensor.engine.beliefs import Beliefs, State
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.fitting.restart import starting_point
from pyrotensor.fitting.warnings import unfinished
from pyrotensor.infer.choice import best_method
from pyrotensor.infer.mcmc.mixing import PROBED, verdict
from pyrotensor.infer.method import Method, as_frame, run
from pyrotensor.models.coupled import Coupled, joint_name
from pyrotensor.posterior.coupled_posterior import CoupledPosterior
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.history import History
from pyrotensor.posterior.posterior import Posterior
from pyrotensor.posterior.read.components import explained

Read = Callable[[Any, Any], tuple[ModelReader, bool]]  # a model's sites, and whether it reads the times


def fit_tables(
    model: Coupled,
    tables: Tables,
    method: Method | None,
    read: Read,
    seed: int,
    init: CoupledPosterior | None,
    progress: bool | None,
    began: float,
) -> tuple[CoupledPosterior, list[str]]:
    """The posterior, and what to warn of."""
    readers = {name: read(model._member(name), data) for name, data in tables.each.items()}
    joint, beliefs = read_model(model.model, tables), Beliefs(seed)
    options, named = method or best_method(joint), partial(joint_name, shared=tables.shared)
    for name, data in tables.each.items() if init is not None else ():
        start = starting_point(init[name]._fitted, model._member(name), readers[name][0], data)  # type: ignore[index]
        beliefs._state.beliefs |= {named(site, name): belief for site, belief in start.items()}
    rows, converged = run(options, model, tables, beliefs, progress, [], lambda *_: None, began)
    fits = {}
    for name, data in tables.each.items():
        blank = Fitted.of(model._member(name), data, options, readers[name][1])
        blank = replace(
            blank, empty={mode: tables.empty(mode) for mode in data.modes}, opening=None, recipe=None
        )
        fits[name] = blank.at(
            _own(beliefs._state, {site: named(site, name) for site in readers[name][0].latent})
        )
    history = History(options._name, converged, len(rows), as_frame(rows, options))
    if beliefs._state.sampled is not None:
        probed = [
            Posterior(fits[name], history)._by_chain(data._spread(PROBED))
            for name, data in tables.each.items()
        ]
        figures, converged = verdict(np.concatenate(probed, -1))
        history = History(
            options._name, converged, len(rows), as_frame([*rows[:-1], rows[-1] | figures], options)
        )
    each, found = {name: Posterior(fit, history.copy()) for name, fit in _in_one_order(fits).items()}, []
    for name, data in tables.each.items():
        each[name]._check(data, None, thorough=False)
        found += [f"table {name!r}: {message}" for message in each[name]._warnings(data, readers[name][0])]
    first = next(iter(each))
    found += [] if converged else [unfinished(each[first], tables.each[first], is_default=False)]
    return CoupledPosterior(model, each, history), found


def _own(state: State, names: dict[str, str]) -> State:
    """One table's part, under the `names` that its own model gives the sites."""

    def own(parts: dict[str, Any]) -> dict[str, Any]:
        return {site: parts[joint] for site, joint in names.items()}

    sampled = state.sampled and replace(
        state.sampled, draws=own(state.sampled.draws), summary=own(state.sampled.summary)
    )
    return State(beliefs=own(state.settled()), sampled=sampled)


def _in_one_order(fits: dict[str, Fitted]) -> dict[str, Fitted]:
    """The components of the CPs go by the sum of their shares in all tables."""
    ranks = {name: fit.model.rank for name, fit in fits.items() if fit.model._form == "cp"}
    for rank in set(ranks.values()):
        alike = {name: replace(fits[name], order=tuple(range(rank))) for name in ranks if ranks[name] == rank}
        order = np.argsort(-sum(explained(fit).abs().to_numpy() for fit in alike.values()), kind="stable")
        fits = fits | {name: replace(fit, order=tuple(order.tolist())) for name, fit in alike.items()}
    return fits

"""Fitting a young stream's first rows again."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyrotensor.data.entries import Entries
from pyrotensor.data.units import Units
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.evaluation.check import Check
from pyrotensor.infer import METHODS
from pyrotensor.infer.default import Choice, default_method
from pyrotensor.infer.mcmc.mixing import PROBED, verdict
from pyrotensor.models.bound import bind
from pyrotensor.models.pooling import pooled_later
from pyrotensor.posterior.findings import Finding, diagnosis, far_apart
from pyrotensor.posterior.selection import with_side_settled
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.held_out import measured, silent_fit
from pyrotensor.predict.left_out import estimated
from pyrotensor.predict.query import Query
from pyrotensor.predict.single import FitPredictions


class Fresh(NamedTuple):
    """A fit that an update has made afresh."""

    fitted: Fitted
    converged: bool
    warnings: list[Finding]


def afresh(last: Fitted, kept: Entries, units: Units | None = None) -> Fresh:
    """A fit of the `kept` entries by the method and the seed of `last`, in their own `units` by default."""
    model, seed, rows = last.model, last.seed, kept.observations
    has_chains = any(belief.over_time for belief in last.beliefs.values())
    clock = None if has_chains else kept.clock  # bins and splines keep their first span
    with Isolated(seed, last.device):
        given = replace(units, repeats=None) if units else model._units(rows)
        data, reader = bind(model, Entries.of(rows, given, clock), keeps_units=units is not None)
        is_named = last.options is not None and not last.is_default
        method, reason = Choice(last.options, "") if last.options and is_named else default_method(reader)
        # A stream's small batches would only fill a history, which a fresh fit does not keep.
        quick = replace(last.updates, batch_size=None) if method == last.updates else method
        fitted, converged = silent_fit(model, quick, data, seed)
        found: list[Finding] = []
        if method.has_chains:
            figures, converged = verdict(FitPredictions(fitted, data._spread(PROBED), warn=False).by_chain())
            found = far_apart(figures["r_hat"])
        fitted = with_side_settled(fitted, data)
        check = estimated(fitted, data)
        if check.is_rough and (
            last.lost or is_named or check.may_be_doubted
        ):  # or is weighed against the stream
            check = measured(model, quick, data)
        same = {name: getattr(last, name) for name in ("weight", "exposure", "updates", "is_default", "seen")}
        fitted = replace(fitted, check=check, reason=reason, options=method, **same)
        collapsed = Query(fitted, data._spread(2000), warn=False).collapsed()
    return Fresh(fitted, converged, found + diagnosis(fitted, data, reader, collapsed))


def best_guess(stream: Fitted, kept: Entries) -> Check:
    """A stream's running figures lag behind it, and an estimate on few entries can blow up. So the lower."""
    return min(stream.check, estimated(stream, pooled_later(stream.model, kept)), key=lambda check: check.nll)


def checked(fitted: Fitted) -> Check:
    """The fit's own check, or in place of a rough one a measurement, if it has kept the entries."""
    method = fitted.options or (fitted.kind() if fitted.method in METHODS else None)
    if not fitted.check.is_rough or fitted.lost or fitted.first_rows is None or method is None:
        return fitted.check
    nothing = replace(fitted.one_cell()._take(np.arange(0)), labels=fitted.labels, _value_name=fitted.value)
    return measured(fitted.model, method, pooled_later(fitted.model, fitted.first_rows.before(nothing)))

"""A way out of a poor optimum, for a young stream that was loaded without its first entries.

The entries since are fitted afresh, and that fit is taken only if it predicts them surely better than the
stream does. What they cannot show, such as earlier times and absent labels, comes from the stream.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.data.first_rows import FirstRows, Lost
from pyrotensor.data.time.timing import knots_of
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.tracing.record import sites_of
from pyrotensor.models.pooling import pooled_later
from pyrotensor.ops.statespace.knots import merged
from pyrotensor.posterior.update.refit import Fresh, afresh, best_guess
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.forecast import chains_in_time
from pyrotensor.predict.left_out import estimated
from pyrotensor.predict.query import Query
from pyrotensor.predict.single import FitPredictions
from pyrotensor.priors.kernel import SERIES

PROBES = 64  # cells, at which a label's predictions are matched
WIDEST = 0.5  # of a row's variance. A mean that moved and was no surer would push its prior without end


def recovered(stream: Fitted, kept: Entries, lost: Lost) -> Fresh | None:
    """`kept` are the entries that the `stream` has taken in since it `lost` the others."""
    units = stream.units if lost.shows_units or stream.units.by is not None else None
    data = kept if stream.clock is None else _after_stand_ins(stream, kept, lost)
    fresh = afresh(stream, data, units)
    fitted = replace(fresh.fitted, sampled=None, stream=None)
    check = estimated(fitted, pooled_later(fitted.model, replace(kept, units=fitted.units)))
    if stream.clock is None:  # its own check may come from trials, which flatter it less
        check = max(check, fitted.check, key=lambda option: option.nll)
    if not check.is_surely_below(best_guess(stream, kept).nll):
        return None
    seen = {mode: torch.from_numpy(stream.seen_labels(mode)) for mode in fitted.labels}
    absent = fitted.empty
    empty = {mode: marks.index_fill(0, seen[mode], False) for mode, marks in absent.items()}
    fitted = replace(
        fitted, empty=empty, entries=fitted.entries + stream.rows - fitted.rows, series=stream.series
    )
    for mode, labels in seen.items():
        fitted = _matching(fitted, stream, kept._spread(PROBES), mode, labels, absent[mode][labels])
    return fresh._replace(fitted=fitted)


def _after_stand_ins(stream: Fitted, kept: Entries, lost: Lost) -> Entries:
    """`kept`, after a draw of what the stream predicts at the earlier times."""
    assert stream.clock is not None
    cells, times = _earlier_cells(stream, kept, lost)
    if not len(times):
        return kept
    rows = replace(
        kept._take(torch.arange(len(times)) % len(kept)),  # for their covariates and exposures
        index=dict(zip(kept.modes, cells, strict=True)),
        times=times,
        _time_column=stream.clock.show(times.cpu()),
    )
    values = times.new_tensor(FitPredictions(stream, rows, warn=False).draws(1, True, stream.seed)[0])
    drawn = FirstRows(cells, values, times, 0, rows.weights, rows.exposures, rows._covariates)
    return drawn.before(replace(kept, units=stream.units))


def _earlier_cells(stream: Fitted, kept: Entries, lost: Lost) -> tuple[Tensor, Tensor]:
    """Their labels, (modes, cells), and their times. Only a `series` knows which they really were."""
    chains, rng, like = chains_in_time(stream), np.random.default_rng(stream.seed), kept.values
    if SERIES in chains:
        knots = chains[SERIES].knots
        every, since = merged(knots, knots_of(kept, kept.modes, SERIES)[0])[1]
        knots = knots[~torch.isin(every, since)]
        return knots.labels.T, knots.times
    cells = np.stack([rng.choice(stream.seen_labels(mode), lost.entries) for mode in kept.modes])
    if chains:
        times = next(iter(chains.values())).times.cpu().numpy()
        times = np.resize(rng.permutation(times[times <= lost.latest]), lost.entries)
    else:
        times = rng.uniform(stream.seen[0], lost.latest, lost.entries)
    return torch.from_numpy(cells).to(like.device), like.new_tensor(times)


def _matching(
    fitted: Fitted, stream: Fitted, probes: Observations, mode: Hashable, labels: Tensor, absent: Tensor
) -> Fitted:
    """With the rows moved, by ridge regression, to predict as the stream does wherever that is the surer.

    The stream's doubt is its own variance, and the square of what it misses of the `probes`' own labels.
    """
    count, labels = len(probes), labels.to(fitted.device)
    rows, index = probes._take(torch.arange(count).repeat(len(labels) + 1)), labels.repeat_interleave(count)
    rows = replace(rows, index=rows.index | {mode: torch.cat([index, probes.index[mode]])})
    query, old = Query(fitted, rows, warn=False), Query(stream, rows, warn=False)
    tables = {
        name: cast(GaussianBelief, fitted.beliefs[name])
        for name in sorted(sites_of(query.predictors[0]))
        if fitted.modes_of(name) == (mode,) and not fitted.beliefs[name].over_time
    }
    if not tables:
        return fitted
    (offset, scale), (old_offset, old_scale) = fitted.units.of(query.rows), stream.units.of(old.rows)
    mean, variance = old.moments()[0]
    gaps = ((old_offset + old_scale * mean - offset) / scale - query.means()[0]).view(-1, count)
    doubt = (variance * (old_scale / scale) ** 2).view(-1, count)[:-1].mean(1) + gaps[-1].square().mean()
    slopes = {name: query.slopes(name)[:count] for name in tables}
    design = torch.cat(list(slopes.values()), 1)
    pulls = torch.cat([belief.covariance[labels] @ slopes[name].T for name, belief in tables.items()], 1)
    fit_doubt = (pulls * design.T).sum(1).mean(1).clamp(min=1e-300)
    ridge = fit_doubt[:, None, None] * torch.eye(design.shape[1]).to(design)
    steps = torch.linalg.solve(pulls @ design + ridge, pulls @ gaps[:-1, :, None])[..., 0]
    share = (doubt + (gaps[:-1] - steps @ design.T).square().mean(1)) / fit_doubt
    chosen, moved = (share < 1) | absent.to(share.device), {}
    widths = [slope.shape[1] for slope in slopes.values()]
    for (name, table), step in zip(tables.items(), steps.split(widths, 1), strict=True):
        new = table.take(labels[chosen]).shifted(step[chosen])
        new = replace(new, covariance=share[chosen, None, None].clamp(max=WIDEST) * new.covariance)
        moved[name] = table.map(lambda whole, part: whole.index_copy(0, labels[chosen], part), new)
    return replace(fitted, beliefs=fitted.beliefs | moved)

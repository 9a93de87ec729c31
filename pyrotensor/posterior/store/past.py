"""The past of a fit's processes in time, of which forecasts and updates need only the last state."""

from dataclasses import replace
from typing import cast

from pyrotensor.data.time.clock import Clock
from pyrotensor.distributions.chain import KernelChain
from pyrotensor.engine.latents.chain import ChainBelief
from pyrotensor.errors import DataError
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.predict.query import Query


def chains_in_time(fitted: Fitted) -> dict[str, ChainBelief]:
    """By site. A chain over a mode's labels is none of them."""
    if fitted.clock is None:
        return {}
    return {
        name: cast(ChainBelief, fitted.beliefs[name])
        for name, site in Query.of_one_cell(fitted).sites.items()
        if isinstance(site.base, KernelChain) and not site.base.of_labels
    }


def present_clock(fitted: Fitted) -> Clock:
    """With the step that all its times show, those of its updates too, where a chain has kept them."""
    clock, chains = cast(Clock, fitted.clock), chains_in_time(fitted).values()
    whole = [chain.times for chain in chains if chain.origin_times is None]
    if not whole or any(
        getattr(site.base, "in_time", False) for site in Query.of_one_cell(fitted).sites.values()
    ):
        return clock  # a table with a row for each step must keep its steps
    times = whole[0].unique().cpu().numpy()
    read = Clock.of(clock.show(times[:1]), times)
    return replace(clock, gap=read.gap, calendar=read.calendar)


def to_be_saved(fitted: Fitted, keep_rows: bool, past: bool) -> Fitted:
    """Without the `past`, a sampler's draws go too, since each holds a whole curve."""
    if keep_rows and not past:
        raise DataError("the rows are the past, so keep_rows=True cannot go with past=False")
    fitted = fitted if keep_rows else fitted.without_rows()
    if past or not (chains := chains_in_time(fitted)):
        return fitted
    ends = {name: chain.from_its_ends() for name, chain in chains.items()}
    fitted = replace(fitted, clock=present_clock(fitted), seen=(fitted.seen[1], fitted.seen[1]))
    return replace(fitted, beliefs=fitted.beliefs | ends, sampled=None, lost=None)

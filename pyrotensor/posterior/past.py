"""The past of a fit's processes in time, of which forecasts and updates need only the last state."""

from dataclasses import replace
from typing import cast

from pyrotensor.distributions.chain import KernelChain
from pyrotensor.errors import DataError
from pyrotensor.latents.chain import ChainBelief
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


def to_be_saved(fitted: Fitted, keep_rows: bool, past: bool) -> Fitted:
    """Without the `past`, a sampler's draws go too, since each holds a whole curve."""
    if keep_rows and not past:
        raise DataError("the rows are the past, so keep_rows=True cannot go with past=False")
    fitted = fitted if keep_rows else fitted.without_rows()
    if past or not (chains := chains_in_time(fitted)):
        return fitted
    ends = {name: chain.from_its_ends() for name, chain in chains.items()}
    return replace(fitted, beliefs=fitted.beliefs | ends, sampled=None, lost=None)

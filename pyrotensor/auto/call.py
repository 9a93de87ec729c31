"""The call `pt.auto`: its arguments, its progress bar, and what Ctrl-C does."""

import warnings
from collections.abc import Hashable

from tqdm.auto import tqdm

from pyrotensor.auto.candidates import suggested
from pyrotensor.auto.effort import EFFORTS
from pyrotensor.auto.search import Search
from pyrotensor.data import Observations
from pyrotensor.data.traits import Traits
from pyrotensor.engine.tracing.isolation import long_turn
from pyrotensor.errors import require_seed, unknown
from pyrotensor.likelihoods import Likelihood
from pyrotensor.models.base import require_observations
from pyrotensor.posterior.ensemble import EnsemblePosterior
from pyrotensor.posterior.findings import INTERRUPTED, one_class, warn


@long_turn()
def auto(
    data: Observations,
    *,
    effort: str = "normal",
    by: Hashable | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> EnsemblePosterior:
    """Choose models for `data`, fit them, and return their mixture, with its `leaderboard` and its `best`.

    `effort` is "quick", "normal" or "thorough". `by` says how the posterior will be used, as in `split`: a
    mode for labels that it has not seen, the time column for forecasts, or None for cells at random.
    Ctrl-C ends the search, and returns the best so far.
    """
    require_observations(data)
    if len(data.modes) > 1 and not data._zeros and (data.values == 1).all():
        if data._has_values:
            warn(one_class(data, yes_no=False), stacklevel=3)
        else:  # the rows are events
            data = data.with_zeros()
    return searched(data, suggested(Traits(data)), effort, by, seed, progress)


def searched(
    data: Observations,
    likelihoods: list[Likelihood],
    effort: str,
    by: Hashable | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> EnsemblePosterior:
    """`auto`, among these `likelihoods`."""
    if not isinstance(effort, str) or effort not in EFFORTS:
        raise unknown("effort", effort, EFFORTS)
    hidden, budget = None if progress is None else not progress, EFFORTS[effort].budget(len(data))
    shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with tqdm(total=budget, desc="auto", disable=hidden, leave=False, bar_format=shape) as bar:
        search = Search(data, likelihoods, EFFORTS[effort], by, require_seed(seed), bar)
        with warnings.catch_warnings(action="ignore"):
            try:
                search.explore()
                search.finish()
            except KeyboardInterrupt:
                if not search.rivals():
                    raise
                search.warned.append(INTERRUPTED)
            search.catch_up()
    warn(search.warned, stacklevel=4)
    return search.result()

"""The forecasts that any model over time has to beat: the last value, and the value a season before."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyrotensor.data.frames.labels import locate
from pyrotensor.data.observations import Observations
from pyrotensor.data.time.clock import SEASONS
from pyrotensor.data.time.timing import clock_of
from pyrotensor.evaluation.scores import errors

MOST_LAGS = 400


def naive_means(train: Observations, test: Observations, periods: Sequence[float]) -> pd.DataFrame:
    """A column for each. The season is the one of `periods` that does best within `train`."""
    past, future = _table(train, train), _table(test, train)
    last = future["series"].map(past.groupby("series")["y"].last()).fillna(past["y"].mean()).to_numpy()
    seasonal = _a_season_before(past, future, _season(past, train, periods))
    return pd.DataFrame({"last value": last, "seasonal naive": np.where(np.isnan(seasonal), last, seasonal)})


def distinct(means: pd.DataFrame) -> pd.DataFrame:
    """Without the seasonal one, where there is no season."""
    return means.iloc[:, :1] if means.iloc[:, 0].equals(means.iloc[:, 1]) else means


def naive_scores(
    train: Observations, test: Observations, periods: Sequence[float]
) -> dict[str, dict[str, float]]:
    """The `rmse` and the `mae` of each."""
    values, weights = test.values.cpu().numpy(), test._weights_or_ones().cpu().numpy()
    means = naive_means(train, test, periods)
    return {str(name): errors(values, mean.to_numpy(), weights) for name, mean in means.items()}


def _table(data: Observations, like: Observations) -> pd.DataFrame:
    """With each entry's series as one number, and its time in steps. `like`'s own are sorted by time."""
    clock, series = clock_of(like), np.zeros(len(data), np.uint64)
    for mode in like.modes:
        position = locate(like.labels[mode], data.labels[mode])[data.index[mode].cpu().numpy()]
        series = series * np.uint64(like.size[mode] + 1) + (position + 1).astype(np.uint64)
    steps = clock.steps(data._required_times("a forecast").cpu().numpy())
    table = pd.DataFrame({"series": series, "step": steps, "y": data.values.cpu().numpy()})
    return table.sort_values("step", kind="stable") if data is like else table


def _season(past: pd.DataFrame, train: Observations, periods: Sequence[float]) -> int:
    """In steps. With no `periods`, those are a day, a week and a year for dates, and any number otherwise."""
    clock, reach = clock_of(train), int(past["step"].max())
    if not periods and clock.kind != "numbers":
        periods = SEASONS
    lags = [round(clock.steps_in(period)) for period in periods] or range(2, min(reach // 2, MOST_LAGS) + 1)
    known = past.groupby(["series", "step"])["y"].mean()
    some = past.iloc[:: len(past) // 2000 + 1]

    def error(lag: int) -> float:
        earlier = known.reindex(pd.MultiIndex.from_arrays([some["series"], some["step"] - lag])).to_numpy()
        return float(np.nan_to_num(pd.Series((some["y"].to_numpy() - earlier) ** 2).mean(), nan=np.inf))

    return min((lag for lag in lags if 1 < lag <= reach), key=error, default=1)


def _a_season_before(past: pd.DataFrame, future: pd.DataFrame, lag: int) -> np.ndarray:
    """The series' latest value at the same point of the season, or NaN."""
    latest = past.groupby(["series", past["step"] % lag])["y"].last()
    return latest.reindex(pd.MultiIndex.from_arrays([future["series"], future["step"] % lag])).to_numpy()

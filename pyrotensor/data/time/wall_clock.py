"""Between instants, in seconds since 1970, and what the clocks of a time zone show then."""

import numpy as np
import pandas as pd


def microseconds(seconds: np.ndarray) -> np.ndarray:
    return (1e6 * np.asarray(seconds, dtype=float)).round().astype(np.int64)


def on_the_wall(seconds: np.ndarray, zone: str | None) -> np.ndarray:
    """In whole microseconds."""
    instants = pd.DatetimeIndex(microseconds(seconds).astype("datetime64[us]"), tz="UTC")
    return instants.tz_convert(zone).tz_localize(None).to_numpy().astype(np.int64)


def off_the_wall(shown: np.ndarray, zone: str | None) -> np.ndarray:
    """A time that the clocks skip moves forward. One that they repeat is its first."""
    instants = pd.DatetimeIndex(shown.astype("datetime64[us]")).tz_localize(
        zone or "UTC", ambiguous=np.ones(len(shown), dtype=bool), nonexistent="shift_forward"
    )
    return instants.tz_convert(None).to_numpy().astype(np.int64) / 1e6

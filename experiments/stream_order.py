"""Does a stream survive small batches, a poor first batch and rows in time order?

The running error is that on each batch before it is taken in, over the stream's second half. The running
mean predicts a batch by the mean of all earlier values.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from report import error_of_the_mean, publish

import pyrotensor as pt
from pyrotensor.zoo import BASS, POST


def stream(model: pt.Decomposition, like: pt.Observations, rows: pd.DataFrame, first: int, size: int) -> Any:
    """`rows` in their own order: a batch of `first`, and then batches of `size`."""
    opening = pt.Observations.from_frame(rows[:first], like.modes, rows.columns[-1])
    posterior = pt.fit(model, opening, pt.infer.ADF(batch_size=max(size, first), shuffle=False))
    for start in range(first, len(rows), size):
        posterior.update(rows[start : start + size])
    return posterior


def running_errors(posterior: pt.Posterior, values: np.ndarray) -> dict[str, float]:
    late = posterior.history.query("entries > @values.size / 2 and entries > size")
    seen = np.repeat(late["entries"] - late["size"], late["size"]).to_numpy(dtype=int)
    misses = values[-len(seen) :] - values.cumsum()[seen - 1] / seen
    return {
        "running RMSE": float(np.average(late["rmse"] ** 2, weights=late["size"]) ** 0.5),
        "the running mean's": float(np.mean(misses**2) ** 0.5),
    }


def cases() -> Iterator[tuple[str, str, pd.DataFrame, int, int, list[pt.Decomposition]]]:
    both = [POST(5), BASS(5)]
    alog = pt.datasets.load("alog")[0].to_frame().sample(frac=1, random_state=0)
    for size in (1, 10, 100, 1000, 10_000):
        yield "alog", f"batches of {size:,}", alog, size, size, both
    yield "alog", "one row, then batches of 500", alog, 1, 500, both
    zeros = alog.index[alog["value"] == 0][:500]
    yield (
        "alog",
        "500 zeros, then batches of 500",
        pd.concat([alog.loc[zeros], alog.drop(zeros)]),
        500,
        500,
        both,
    )
    ratings = pt.datasets.load("movielens")[0].to_frame().sort_values("time", kind="stable")
    for size in (100, 4096):
        yield (
            "movielens",
            f"time order, batches of {size:,}",
            ratings,
            size,
            size,
            [*both, POST(5, bias=True)],
        )


def rows() -> Iterator[dict[str, Any]]:
    for name, case, frame, first, size, models in cases():
        train, test = pt.datasets.load(name)
        for model in models:
            posterior = stream(model, train, frame, first, size)
            yield {
                "data": name,
                "stream": case,
                "model": repr(model).replace("rank=", ""),
                "test RMSE": posterior.score(test)["rmse"],
                "the mean's": error_of_the_mean(train, test),
                **running_errors(posterior, frame.iloc[:, -1].to_numpy()),
            }


if __name__ == "__main__":
    warnings.simplefilter("ignore", pt.FitWarning)  # a first batch alone shows no factors
    publish("stream_order.py", rows(), keys=3)

"""Does the cost of a batch depend on the batch alone? POST(5), on three modes and batches of 1,000."""

import time
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from report import peak_gigabytes, publish

import pyrotensor as pt

MODES = ["a", "b", "c"]
TIMED = 100  # batches


def batches(labels: int, size: int, seed: int) -> Iterator[pd.DataFrame]:
    """An endless stream from one tensor of rank 3."""
    factors, rng = np.random.default_rng(0).normal(1, 0.5, (3, labels, 3)), np.random.default_rng(seed)
    while True:
        index = rng.integers(labels, size=(3, size))
        y = np.prod([own[i] for own, i in zip(factors, index, strict=True)], 0).sum(1)
        yield pd.DataFrame(dict(zip(MODES, index, strict=True)) | {"y": y + 0.3 * rng.normal(size=size)})


def started(labels: int, entries: int) -> pt.Posterior:
    return pt.fit(pt.zoo.POST(5), pt.Observations.from_frame(next(batches(labels, entries, 0)), MODES, "y"))


def times() -> Iterator[dict[str, str]]:
    """The streams take turns, so that they share the machine's noise. Rare slow batches count."""
    cases = [(10_000, 200_000), (10_000, 2_000_000), (100_000, 200_000), (100_000, 2_000_000)]
    streams = [(started(labels, entries), batches(labels, 1000, 1)) for labels, entries in cases]
    seconds = np.zeros((TIMED + 1, len(cases)))
    for turn in range(TIMED + 1):
        for k, (posterior, source) in enumerate(streams):
            rows, began = next(source), time.perf_counter()
            posterior.update(rows)
            seconds[turn, k] = time.perf_counter() - began
    means = seconds[1:].mean(0)  # the first update builds the table of labels
    for (labels, entries), mean in zip(cases, means, strict=True):
        yield {
            "labels a mode": f"{labels:,}",
            "entries seen": f"{entries:,}",
            "ms a batch": f"{1000 * mean:.1f}",
            "ratio": f"{mean / means[0]:.2f}",
        }


def memory() -> Iterator[dict[str, str]]:
    posterior, source = started(10_000, 100_000), batches(10_000, 100_000, 1)
    for step in range(2, 101):
        posterior.update(next(source))
        if step in (10, 30, 100):
            yield {"entries seen": f"{step * 100_000:,}", "peak GB": f"{peak_gigabytes():.3f}"}


if __name__ == "__main__":
    warnings.simplefilter("ignore", pt.FitWarning)
    publish("stream_cost.py memory", memory(), keys=0)
    publish("stream_cost.py times", times(), keys=0)

"""Seeded, planted tables, drawn over shape, order, sparsity, skew, noise, main effects and rank."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

import pyrotensor as pt

HELD_OUT = 1000  # cells


class Table(NamedTuple):
    """`test` has each held-out cell's expected value, in the column "truth"."""

    train: pt.Observations
    test: pd.DataFrame
    rank: int  # to fit, which may be above the true one


def planted(seed: int, values: str = "real", most: int = 5000) -> Table:
    """`values` is "real", "outliers", "uneven", "yes/no" or "counts". There are at `most` so many entries."""
    rng = np.random.default_rng(seed)
    shape, rank = rng.integers(8, 60, size=rng.choice([2, 3, 3, 4])), int(rng.integers(1, 5))
    wanted = int(math.exp(rng.uniform(math.log(4), math.log(30))) * rank * shape.sum())
    count, skew = min(wanted, most) + HELD_OUT, rng.choice([0.0, 0.7])
    shares = [np.arange(1, size + 1) ** -skew for size in shape]
    cells = [rng.choice(len(own), count, p=own / own.sum()) for own in shares]
    centre, effects, noise = (
        rng.choice([0.0, 0.0, 1.0]),
        rng.choice([0.0, 0.5, 2.0]),
        rng.choice([0.1, 0.3, 0.7]),
    )
    f = math.prod(rng.normal(centre, 1, (n, rank))[i] for n, i in zip(shape, cells, strict=True)).sum(1)
    f = f / f.std() + effects * sum(rng.normal(size=n)[i] for n, i in zip(shape, cells, strict=True))
    truth = {"yes/no": ndtr(2 * f / f.std()), "counts": np.exp(2 + (f / f.std()).clip(-4, 4))}.get(values, f)
    y = {
        "real": lambda: rng.normal(f, noise),
        "outliers": lambda: f + noise * rng.standard_t(2.5, count),
        "uneven": lambda: rng.normal(f, noise * np.exp(rng.normal(0, 0.7, shape[0])[cells[0]])),
        "yes/no": lambda: rng.random(count) < truth,
        "counts": lambda: rng.poisson(truth),
    }[values]()
    frame = pd.DataFrame(dict(enumerate(cells)) | {"y": y, "truth": truth})
    train = pt.Observations.from_frame(frame[HELD_OUT:], list(range(len(shape))), "y")
    return Table(train, frame[:HELD_OUT], rank + int(rng.choice([0, 0, 3])))


def with_offsets(table: Table, std: float) -> Table:
    """With a further offset for each label of the first mode."""
    offsets, train = np.random.default_rng(0).normal(0, std, 60), table.train.to_frame()
    train["y"] += offsets[train[0]]
    test = table.test.assign(truth=table.test["truth"] + offsets[table.test[0]])
    return Table(pt.Observations.from_frame(train, table.train.modes, "y"), test, table.rank)


def bent(seed: int, values: str = "real", entries: int = 3000) -> Table:
    """cos(u + v + w), which no CP of a low rank is close to."""
    rng = np.random.default_rng(seed)
    cells = rng.integers(size := int(rng.integers(12, 40)), size=(3, entries + HELD_OUT))
    f = np.cos(sum(rng.uniform(-1, 1.6, size)[own] for own in cells))
    truth, y = (f, rng.normal(f, 0.2)) if values == "real" else (ndtr(3 * f), rng.normal(3 * f) > 0)
    frame = pd.DataFrame(dict(enumerate(cells)) | {"y": y, "truth": truth})
    return Table(pt.Observations.from_frame(frame[HELD_OUT:], [0, 1, 2], "y"), frame[:HELD_OUT], 2)


def in_time(seed: int, cycles: float, drift: float = 0.0) -> Table:
    """A 2 x 2 core that goes through so many cycles, and main effects that `drift`."""
    rng = np.random.default_rng(seed)
    (i, j), t = rng.integers(20, size=(2, 1200 + HELD_OUT)), rng.integers(200, size=1200 + HELD_OUT) / 200
    core = np.sin(2 * np.pi * cycles * t + rng.uniform(0, 6, (2, 2, 1)))
    f = np.einsum("na,abn,nb->n", rng.normal(size=(20, 2))[i], core, rng.normal(size=(20, 2))[j])
    f = f + drift * rng.normal(size=20)[i] * t
    frame = pd.DataFrame({0: i, 1: j, "t": t, "y": rng.normal(f, 0.3), "truth": f})
    return Table(pt.Observations.from_frame(frame[HELD_OUT:], [0, 1], "y", "t"), frame[:HELD_OUT], 2)


def steep(seed: int) -> Table:
    """A bump in the distance between two labels' rows, whose tangents hold for a short way only."""
    rng = np.random.default_rng(seed)
    (i, j), (u, v) = rng.integers(25, size=(2, 1500 + HELD_OUT)), rng.normal(0, 0.7, (2, 25, 2))
    f = 4 * np.exp(-((u[i] - v[j]) ** 2).sum(1))
    frame = pd.DataFrame({0: i, 1: j, "y": rng.normal(f, 0.2), "truth": f})
    return Table(pt.Observations.from_frame(frame[HELD_OUT:], [0, 1], "y"), frame[:HELD_OUT], 2)


def rippling(seed: int) -> Table:
    """Four series, each a slow trend with a short cycle on it."""
    rng = np.random.default_rng(seed)
    (i, j), t = rng.integers(2, size=(2, 1500 + HELD_OUT)), rng.random(1500 + HELD_OUT)
    f = 3 * rng.normal(size=(2, 2))[i, j] * t + np.sin(2 * np.pi * 40 * t + rng.uniform(0, 6, (2, 2))[i, j])
    frame = pd.DataFrame({0: i, 1: j, "t": t, "y": rng.normal(f, 0.5), "truth": f})
    return Table(pt.Observations.from_frame(frame[HELD_OUT:], [0, 1], "y", "t"), frame[:HELD_OUT], 1)


def product(seed: int) -> Table:
    """A matrix of rank 1 with only a few labels, each of which has many entries."""
    rng = np.random.default_rng(seed)
    (i, j), (u, v) = rng.integers(6, size=(2, 250 + HELD_OUT)), rng.normal(size=(2, 6))
    frame = pd.DataFrame({0: i, 1: j, "y": rng.normal(u[i] * v[j], 0.2), "truth": u[i] * v[j]})
    return Table(pt.Observations.from_frame(frame[HELD_OUT:], [0, 1], "y"), frame[:HELD_OUT], 1)

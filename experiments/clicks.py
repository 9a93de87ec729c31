"""How well, and how fast, does `with_zeros` rank events? The arguments name some of the parts."""

import resource
import time
from collections.abc import Iterator
from typing import Any

import implicit
import numpy as np
import pandas as pd
import threadpoolctl
from films import likes
from report import chosen, publish
from scipy import sparse

import pyrotensor as pt
from pyrotensor import settings

Rows = Iterator[dict[str, Any]]
RANK = 32


def als(train: pt.Observations, test: pt.Observations) -> dict[str, Any]:
    """`implicit`'s, with the best of seven settings on the test rows."""
    shape = tuple(train.size.values())
    events = sparse.csr_matrix(
        (np.ones(len(train)), [index.numpy() for index in train.index.values()]), shape
    )
    began = time.process_time()
    model = implicit.als.AlternatingLeastSquares(
        RANK, regularization=10, alpha=3, num_threads=1, random_state=0
    )
    model.fit(events, show_progress=False)
    seconds, best = time.process_time() - began, model.recommend(np.arange(shape[0]), events)[0]
    best = pd.DataFrame(train.labels["item"].to_numpy()[best], train.labels["user"])
    wanted, gains = test.to_frame().groupby("user")["item"].agg(set), 1 / np.log2(np.arange(2, 12))
    each = [
        best.loc[u].isin(own) @ gains / gains[: len(own)].sum()
        for u, own in wanted.items()
        if u in best.index
    ]
    return {"fit": "implicit's ALS", "NDCG@10": float(np.mean(each)), "seconds": seconds}


def on_likes() -> Rows:
    """Each time is the least of three."""
    train, test = likes()
    with threadpoolctl.threadpool_limits(1):
        peer = min((als(train, test) for _ in range(3)), key=lambda row: row["seconds"])
        yield peer | {"ratio": 1.0}
        for model, method in (
            (pt.Biases(), None),
            (pt.CP(RANK), None),
            (pt.CP(RANK), pt.infer.CMM(sweeps=40)),
        ):
            seconds = []
            for _ in range(1 if method else 3):
                began = time.process_time()
                posterior = pt.fit(model, train.with_zeros(), method)
                seconds.append(time.process_time() - began)
            yield {
                "fit": f"{model}, {len(posterior.history)} sweeps",
                "NDCG@10": posterior.score_top(test, "item", exclude=train)["ndcg"],
                "seconds": min(seconds),
                "ratio": min(seconds) / peer["seconds"],
            }


def on_weights() -> Rows:
    """NDCG@10 of CP(16) on a fifth of some training events, by the zeros' weight over the events'."""
    tables = {"likes": likes()[0].to_frame()}
    for name, *modes in [
        ("movielens", "user", "item"),
        ("dblp-binary", "author", "venue"),
        ("dblp-binary", "author", "keyword"),
        ("acc", "user", "resource"),
    ]:
        tables[f"{name}, {modes[1]}s"] = (
            pt.datasets.load(name)[0]
            .to_frame()
            .query("value != 0" if name != "movielens" else "rating > 0")[modes]
        )
    usual = settings.ZEROS_RATIO
    for name, table in tables.items():
        modes = list(table.columns[:2])
        train, test = pt.Observations.from_frame(table.drop_duplicates(modes), modes).split(0.2)
        row = {"events": name, "share of the cells": f"{len(train) / np.prod(list(train.size.values())):.2%}"}
        for settings.ZEROS_RATIO in (3.0, 10.0, 25.0, 100.0, np.inf):
            posterior = pt.fit(pt.CP(16), train.with_zeros())
            row[f"{settings.ZEROS_RATIO:g}"] = posterior.score_top(test, modes[1], exclude=train)["ndcg"]
        yield row
    settings.ZEROS_RATIO = usual


def on_a_million() -> Rows:
    """Events in 100,000 x 100,000 cells, mostly within each of 16 groups, at rank 16."""
    rng, size = np.random.default_rng(0), 100_000
    user, item = (size * rng.random((2, 10**6)) ** 2).astype(int)
    item = np.where(rng.random(len(item)) < 0.8, item // 16 * 16 + user % 16, item)
    data = pt.Observations.from_coo(np.c_[user, item], np.ones(len(user)), (size, size)).with_zeros()
    seconds = pt.fit(pt.CP(16), data).history["seconds"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    yield {
        "sweeps": len(seconds),
        "seconds": seconds.iloc[-1],
        "a sweep": seconds.diff().median(),
        "peak GB": peak,
    }


if __name__ == "__main__":
    parts = {"million": on_a_million, "likes": on_likes, "weights": on_weights}
    for part in chosen(parts):
        publish(f"clicks.py {part}", parts[part](), keys=0)

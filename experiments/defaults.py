"""Which method should a model get by default? Three folds of each set's training rows."""

from collections.abc import Iterator
from typing import Any

from report import chosen, load, publish

import pyrotensor as pt

METHODS = ["cmm", "ep", pt.infer.Gibbs(warmup=100, draws=200)]
SETS = {
    "flights": [pt.CP(5)],
    "alog": [pt.CP(5), pt.CP(10), pt.Tucker(3)],
    "movielens": [pt.CP(10)],
    "dblp-temporal": [pt.CP(5)],
}


def rows(name: str) -> Iterator[dict[str, Any]]:
    data = load(name)[0]
    table = pt.compare(
        {f"{type(own).__name__}({own.rank})": own for own in SETS[name]}, data, METHODS, folds=3
    )
    means = table.groupby(["model", "method"], sort=False).mean(numeric_only=True)
    trivial = {own: means.loc[own, "rmse"].item() for own in ("mean", "biases")}
    for model, each in means.drop(list(trivial)).groupby("model", sort=False):
        cells = {
            method: f"{own.rmse:.3f}, {own.nll:.3f}, {own.seconds:.1f} s"
            for (_, method), own in each.iterrows()
        }
        yield {"data": name, "model": model, **cells, **trivial}


if __name__ == "__main__":
    publish("defaults.py", (row for name in chosen(SETS) for row in rows(name)), keys=2)

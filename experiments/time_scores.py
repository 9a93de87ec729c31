"""BCTT and its baselines beside the BCTT paper's table: the mean of five folds, with the defaults.

Arguments choose data sets, models and ranks, as in `movielens BCTT CTCP 3`, and `fold0` keeps to one fold.
With none it runs for hours.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import pandas as pd
from report import chosen, publish

import pyrotensor as pt
from pyrotensor.models import Biases
from pyrotensor.zoo import BCTT, CTCP, CTGP, DDTCP, DDTGP, DDTTD, DTGP

MODELS = {
    "BCTT": BCTT,
    "BCTT+bias": lambda rank: BCTT(rank, bias=True),
    "CTCP": CTCP,
    "CTGP": CTGP,
    "DTGP": DTGP,
    "DDTGP": DDTGP,
    "DDTCP": DDTCP,
    "DDTTD": DDTTD,
}
# Fang, Narayan, Kirby and Zhe, ICML 2022, at ranks 3 and 7.
PAPER_RMSE = {
    "movielens": {
        "BCTT": (0.922, 0.895),
        "CTCP": (1.113, 1.165),
        "CTGP": (0.949, 0.965),
        "DTGP": (0.963, 0.949),
        "DDTGP": (0.957, 0.948),
        "DDTCP": (1.022, 1.141),
        "DDTTD": (1.059, 0.944),
    },
    "dblp-temporal": {
        "BCTT": (0.214, 0.202),
        "CTCP": (0.240, 0.263),
        "CTGP": (0.227, 0.227),
        "DTGP": (0.227, 0.225),
        "DDTGP": (0.225, 0.220),
        "DDTCP": (0.245, 0.282),
        "DDTTD": (0.232, 0.312),
    },
}
PAPER_MAE = {"movielens": {"BCTT": (0.698, 0.679)}, "dblp-temporal": {"BCTT": (0.084, 0.080)}}


def scored(model: pt.Decomposition | None, train: pt.Observations, test: pt.Observations) -> dict[str, float]:
    if model is None:
        misses = test.values - train.values.mean()
        return {"rmse": float(misses.square().mean().sqrt()), "mae": float(misses.abs().mean()), "seconds": 0}
    posterior = pt.fit(model, train)
    score = posterior.score(test) | {"seconds": posterior.history["seconds"].iloc[-1]}
    print(f"{model!r}, {posterior.method}: {score['rmse']:.3f} in {score['seconds']:.0f} s", file=sys.stderr)
    return score


def rows(data: str) -> Iterator[dict[str, Any]]:
    folds = [pt.datasets.load(data, fold) for fold in range(1 if "fold0" in sys.argv else 5)]
    runs = [("the mean", "", None), ("biases", "", Biases())]
    runs += [(name, rank, MODELS[name](rank)) for name in chosen(MODELS) for rank in chosen((3, 7))]
    for name, rank, model in runs:
        mean = pd.DataFrame(scored(model, *fold) for fold in folds).mean()
        rmse, mae = (table[data].get(name, ("", ""))[rank == 7] for table in (PAPER_RMSE, PAPER_MAE))
        yield {
            "data": data,
            "model": name,
            "rank": rank,
            "RMSE": mean["rmse"],
            "the paper's": rmse,
            "MAE": mean["mae"],
            "the paper's MAE": mae,
            "seconds a fold": round(mean["seconds"]),
        }


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* ignores the data's times")
    publish("time_scores.py", (row for data in chosen(PAPER_RMSE) for row in rows(data)), keys=3)

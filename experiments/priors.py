"""How large the tables are that the default priors give."""

from functools import partial
from typing import Any

import pandas as pd
from report import Row, publish

import pyrotensor as pt

TABLES = {
    "`Biases()`": (pt.Biases(), (20, 6, 5)),
    "`CP(2)`": (pt.CP(2), (20, 15)),
    "`CP(3)`": (pt.CP(3), (20, 6, 5)),
    "`CP(30)`": (pt.CP(30), (6, 6, 5, 4)),
    "`Tucker(3)`": (pt.Tucker(3), (20, 6, 5)),
    "`Neural(3)`": (pt.Neural(3), (20, 6, 5)),
}


def size(model: pt.Decomposition, shape: tuple[int, ...], seed: int) -> dict[str, Any]:
    return {"std": float(model.simulate(shape, seed)[0].values.std())}


def quantiles(sizes: pd.DataFrame) -> dict[str, str]:
    shares = {"a tenth are below": 0.1, "median": 0.5, "a tenth are above": 0.9}
    return {name: f"{sizes['std'].quantile(share):.1f}" for name, share in shares.items()}


if __name__ == "__main__":
    rows = [
        Row(
            {"model": name, "shape": " x ".join(map(str, shape))},
            partial(size, model, shape),
            quantiles,
            range(200),
        )
        for name, (model, shape) in TABLES.items()
    ]
    publish("priors.py", rows)

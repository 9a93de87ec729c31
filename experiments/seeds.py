"""Does any seed collapse to the biases on alog?"""

from report import publish

import pyrotensor as pt
from pyrotensor.models import Biases

if __name__ == "__main__":
    train, test = pt.datasets.load("alog")
    biases = pt.fit(Biases(), train).score(test)["rmse"]
    errors = {
        rank: [pt.fit(pt.CP(rank), train, seed=seed).score(test)["rmse"] for seed in range(10)]
        for rank in (5, 10)
    }
    rows = (
        {"model": f"CP({rank})", "best seed": min(own), "worst seed": max(own), "biases": biases}
        for rank, own in errors.items()
    )
    publish("seeds.py", rows)

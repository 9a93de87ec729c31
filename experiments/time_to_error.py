"""How soon does each method reach a test RMSE of 0.91 on alog, with CP(5)?

Each gets a growing budget of sweeps or steps until a fit is good enough. That fit's time counts.
"""

import statistics
import time
import warnings

from report import print_table

import pyrotensor as pt

TARGET = 0.91
LADDERS = {
    "cmm": [pt.infer.CMM(sweeps=round(1.25**k)) for k in range(4, 22)],
    "ep": [pt.infer.EP(sweeps=round(1.25**k)) for k in range(4, 22)],
    "svi": [pt.infer.SVI(steps=round(1.25**k)) for k in range(22, 38)],
}


def seconds_to_target(method: str, seed: int, train: pt.Observations, test: pt.Observations) -> float:
    for options in LADDERS[method]:
        began = time.perf_counter()
        posterior = pt.fit(pt.CP(5), train, options, seed=seed)
        seconds = time.perf_counter() - began
        if posterior.score(test)["rmse"] <= TARGET:
            return seconds
    return float("inf")


if __name__ == "__main__":
    warnings.simplefilter("ignore", pt.FitWarning)  # the fits are cut short on purpose
    parts = pt.datasets.load("alog")
    seconds = {m: statistics.median(seconds_to_target(m, seed, *parts) for seed in range(3)) for m in LADDERS}
    print_table(
        {"method": m, "seconds": f"{own:.2f}", "times sooner than svi": f"{seconds['svi'] / own:.1f}"}
        for m, own in seconds.items()
    )

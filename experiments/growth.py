"""Time and memory at ten times the entries, the labels and the times. The arguments name some methods."""

import time
from typing import Any

import numpy as np
import pandas as pd
from report import chosen, in_a_process, peak_gigabytes, publish

import pyrotensor as pt
from pyrotensor.infer import ADF, CMM, EP, NUTS, SVI, Gibbs

ENTRIES, LABELS, TIMES = 50_000, 500, 300
METHODS = {
    "cmm": CMM(sweeps=5),
    "ep": EP(sweeps=5),
    "gibbs": Gibbs(chains=1, warmup=0, draws=5),
    "adf": ADF(),
    "svi": SVI(steps=5),
    "nuts": NUTS(chains=1, warmup=0, draws=1),
}


def table(entries: int, labels: int, times: int) -> pt.Observations:
    rng = np.random.default_rng(0)
    (i, j), (u, v), t = (
        rng.integers(labels, size=(2, entries)),
        rng.normal(size=(2, labels)),
        np.arange(entries) % times,
    )
    y = np.sin(6 * t / times) * u[i] * v[j] + 0.3 * rng.normal(size=entries)
    return pt.Observations.from_frame(pd.DataFrame({"i": i, "j": j, "t": t, "y": y}), ["i", "j"], "y", "t")


def costs(method: Any) -> list[tuple[float, float]]:
    """The seconds and the gigabytes of a short fit: at the plain size, and with each of the three grown."""
    model, found = pt.CP(3, core=pt.priors.Matern()), []
    start = pt.fit(model, table(ENTRIES, LABELS, TIMES), CMM(sweeps=2))  # which also loads the compiled loops
    pt.fit(model, table(5000, 50, 30), method, init=start)
    for grown in ((1, 1, 1), (1, 10, 1), (1, 1, 10), (10, 1, 1)):
        data = table(*np.multiply((ENTRIES, LABELS, TIMES), grown))
        start = pt.fit(model, data, CMM(sweeps=1)) if method._name in ("gibbs", "nuts") else None
        before, began = peak_gigabytes(restart=True), time.process_time()
        pt.fit(model, data, method, init=start)
        found.append((time.process_time() - began, peak_gigabytes() - before))
    return found


def row(name: str) -> dict[str, Any]:
    (seconds, gigabytes), *grown = in_a_process(costs, METHODS[name])
    cells = (f"{own / seconds:.1f}, {1000 * held:.0f} MB" for own, held in grown)
    return {"method": name, "seconds, memory": f"{seconds:.1f} s, {1000 * gigabytes:.0f} MB"} | dict(
        zip(("ten times the labels", "the times", "the entries"), cells, strict=True)
    )


if __name__ == "__main__":
    publish("growth.py", map(row, chosen(METHODS)))

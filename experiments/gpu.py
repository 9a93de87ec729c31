"""How much faster is a GPU than the same machine's processor, on a synthetic tensor? It needs CUDA."""

import time
import warnings
from typing import Any

import torch
from report import publish, synthetic

import pyrotensor as pt
from pyrotensor.infer import ADF, CMM, EP, SVI, Gibbs

RUNS = [
    (pt.CP(10), CMM(sweeps=6), 10**6),
    (pt.CP(10), CMM(sweeps=6), 10**7),
    (pt.CP(10), Gibbs(chains=1, warmup=0, draws=6), 10**6),
    (pt.CP(10), Gibbs(chains=1, warmup=0, draws=6), 10**7),
    (pt.CP(10), EP(sweeps=4), 10**6),
    (pt.CP(10), ADF(), 10**6),
    (pt.CP(10), SVI(steps=20), 10**6),
    (pt.Tucker(5), CMM(sweeps=6), 10**6),
]


def row(model: pt.Decomposition, method: Any, entries: int) -> dict[str, Any]:
    data, steps, wholes = synthetic(entries), {}, {}
    for device in ("cpu", "cuda"):
        pt.fit(model, data._spread(20_000), method, device=device)  # loads the compiled loops, or CUDA's
        began = time.perf_counter()
        steps[device] = pt.fit(model, data, method, device=device).history["seconds"].diff().median()
        wholes[device] = time.perf_counter() - began
    return {
        "model": f"{type(model).__name__}({model.rank})",
        "method": method._name,
        "entries": f"{entries:,}",
        "seconds a step, CPU": steps["cpu"],
        "GPU": steps["cuda"],
        "times faster": f"{steps['cpu'] / steps['cuda']:.1f}",
        "the whole short fit": f"{wholes['cpu'] / wholes['cuda']:.1f}",
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", pt.FitWarning)  # the fits are cut short on purpose
    torch.set_num_threads(2)
    if torch.cuda.is_available():
        print(torch.cuda.get_device_name(), "beside two threads\n")
        publish("gpu.py", (row(*run) for run in RUNS), keys=3)
    else:
        print("There is no GPU, so nothing is measured.")

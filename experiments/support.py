"""Which model, prior and likelihood runs under which method? It tries each, and writes docs/support.md."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pyrotensor as pt
from pyrotensor import likelihoods, priors

PAGE = Path(__file__).parents[1] / "docs" / "support.md"
METHODS = {
    "cmm": pt.infer.CMM(sweeps=1),
    "ep": pt.infer.EP(sweeps=1),
    "adf": pt.infer.ADF(),
    "svi": pt.infer.SVI(steps=2),
    "gibbs": pt.infer.Gibbs(warmup=0, draws=2, chains=1),
    "nuts": pt.infer.NUTS(warmup=0, draws=1, chains=1),
    "em": pt.infer.EM(sweeps=1, restarts=1),
}
PLAIN: dict[str, Any] = {"factors": priors.Gaussian(), "bias": False}
ROWS = {
    "`CP`": pt.CP(2),
    "`Tucker`": pt.Tucker(2, **PLAIN),
    "`Neural`": pt.Neural(1, widths=(3,), **PLAIN),
    "`NeuralKernel`": pt.NeuralKernel(1, network=None, inducing=3, **PLAIN),
    "`LatentClass`": pt.LatentClass(2),
    "`Density`": pt.Density(1, size=3),
    **{
        f"prior `{type(prior).__name__}`": pt.CP(2, factors=prior, bias=False)
        for prior in (
            priors.Gaussian(),
            priors.Hierarchical(),
            priors.ARD(),
            priors.SpikeAndSlab(),
            priors.Autoregressive(),
        )
    },
    "prior `Matern`": pt.CP(2, core=priors.Matern(), **PLAIN),
    "prior `Spline`": pt.CP(2, core=priors.Spline(2), **PLAIN),
    "`series=`": pt.CP(1, series=priors.Matern(), **PLAIN),
    "`time_bins=`": pt.CP(2, time_bins=3, **PLAIN),
    **{
        f"likelihood `{own!r}`": pt.CP(2, likelihood=own, **PLAIN)
        for own in (
            likelihoods.Gaussian(),
            likelihoods.Gaussian(by="item"),
            likelihoods.Probit(),
            likelihoods.Poisson(),
            likelihoods.NegativeBinomial(),
            likelihoods.StudentT(),
        )
    },
}
INTRODUCTION = """# What runs under what

`experiments/support.py` writes this page by trying each cell, and a test fits, predicts, saves and loads each
one that is marked. A prior or a likelihood is tried in a `CP`. A model runs under a method if its parts do.
Any other pair raises `pt.UnsupportedError`, which names the site and the methods that can fit it.
"""


def table() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    user, item = rng.integers(4, size=(2, 40))
    return pd.DataFrame({"user": user, "item": item, "t": rng.integers(5, size=40), "y": (user + item) % 2})


def attempt(model: pt.Decomposition, method: str, **options: Any) -> Any:
    """A very short fit, or None if the method refuses the model."""
    data = (
        table()
        if isinstance(model, pt.Density)
        else pt.Observations.from_frame(table(), ["user", "item"], "y", "t")
    )
    try:
        with warnings.catch_warnings(action="ignore", category=pt.FitWarning):
            return pt.fit(model, data, METHODS[method], **options)
    except pt.UnsupportedError:
        return None


def line(name: str, supported: list[bool]) -> str:
    return f"| {name} | {' | '.join('yes' if own else '-' for own in supported)} |"


if __name__ == "__main__":
    lines = [line(name, [attempt(model, own) is not None for own in METHODS]) for name, model in ROWS.items()]
    PAGE.write_text(
        "\n".join(
            [INTRODUCTION, f"| | {' | '.join(METHODS)} |", "|---" * (len(METHODS) + 1) + "|", *lines, ""]
        )
    )
    print(PAGE.read_text())

"""Test error against time, beside each peer. Scoring is off the clock, but for SMURFF's own."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import peers
from matplotlib.figure import Figure
from peers import Curve
from report import ROOT, Row
from scores import is_yes_no
from tables import benchmark
from timer import history

import pyrotensor as pt
from pyrotensor.infer import CMM, EP, Gibbs

HAND = "SVI by hand"
TOOLS = ["SMURFF", "cmm", "ep", "gibbs", "myFM", "pyttb", HAND]
PATIENCE = 10.0  # seconds for myFM and pyttb, unless SMURFF takes less
METHODS = {"cmm": lambda n: CMM(sweeps=n), "ep": lambda n: EP(sweeps=n)}
METHODS["gibbs"] = lambda n: Gibbs(chains=1, warmup=n // 3, draws=n - n // 3)
RANKS = {"alog": 10, "movielens": 10, "dblp-binary": 10, "acc": 8}
SWEEPS = {
    "alog": {"cmm": 60, "ep": 40, "gibbs": 300, HAND: 1500},
    "movielens": {"cmm": 30, "ep": 20, "gibbs": 300},
    "dblp-binary": {"ep": 12, "gibbs": 100},
    "acc": {"cmm": 70, "gibbs": 80, HAND: 2500},
}
MEASURED: dict[str, dict[str, Curve]] = {}  # the picture is drawn once it has every set


def model_for(name: str) -> pt.CP:
    return (
        pt.CP(RANKS[name], likelihood=pt.likelihoods.Probit())
        if name == "dblp-binary"
        else pt.CP(RANKS[name])
    )


def curves_of(name: str, seed: int) -> dict[str, Curve]:
    (train, test, *_), rank, model = benchmark(name), RANKS[name], model_for(name)
    curves = {"SMURFF": list(peers.smurff_steps(train, test, rank, (100, 200), seed=seed))}
    for tool, sweeps in SWEEPS[name].items():
        if tool == HAND:
            curves[tool] = peers.svi_curve(train, test, rank, sweeps, seed)
            continue
        pt.fit(model, train, METHODS[tool](2))  # loads the compiled loops, which a process does once
        rows = history(model, train, METHODS[tool](sweeps), seed=seed, validation=test)
        curves[tool] = list(rows.filter(regex="seconds|validation").dropna().itertuples(index=False))
    given = train, test, rank, min(curves["SMURFF"][-1][0], PATIENCE), seed
    return curves | {"myFM": peers.myfm_curve(*given), "pyttb": peers.pyttb_curve(*given)}


def draw() -> None:
    figure = Figure(figsize=(3.6 * len(RANKS), 3.4), layout="constrained")
    for axes, (name, curves) in zip(figure.subplots(1, len(RANKS)), MEASURED.items(), strict=True):
        for tool, curve in curves.items():
            axes.plot(
                *np.transpose(curve),
                "-" if tool in METHODS else "--",
                label=tool,
                color=f"C{TOOLS.index(tool)}",
            )
        least, yes_no = (
            min(own for curve in curves.values() for _, own in curve),
            is_yes_no(benchmark(name).test),
        )
        axes.set(xscale="log", xlabel="seconds", ylabel="test AUC" if yes_no else "test RMSE", title=name)
        axes.set_ylim((0.8, 0.98) if yes_no else (0.98 * least, 1.5 * least))
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside right center")
    figure.savefig(ROOT / "docs" / "figures" / "curves.png", dpi=120)


def arrivals(name: str, seed: int) -> dict[str, Any]:
    """When each tool first has the error with which SMURFF ends."""
    MEASURED[name] = curves = curves_of(name, seed)
    if len(MEASURED) == len(RANKS):
        draw()
    (whole, target), sign = curves["SMURFF"][-1], -1 if is_yes_no(benchmark(name).test) else 1
    found = {
        tool: next((spent for spent, own in curve if sign * own <= sign * target), math.inf)
        for tool, curve in curves.items()
    }
    return found | {"SMURFF": whole, "error": target}


def cells(found: pd.DataFrame) -> dict[str, str]:
    median = found.median()
    times = {tool: f"{median[tool]:.1f}".replace("inf", "-") if tool in median else "" for tool in TOOLS}
    ratio = median.filter(METHODS).min() / median["SMURFF"]
    return {"SMURFF's error": f"{median['error']:.3f}", **times, "our best over SMURFF's": f"{ratio:.2f}"}


STUDY = [Row({"data": name}, partial(arrivals, name), cells) for name in RANKS]

"""Test error against time, beside each peer, at one and at two threads.

Arguments name the sets and the numbers of threads, and `once` takes one run in place of the median of three.
A time is that at which a curve first reaches a target. Scoring is off the clock, but for SMURFF's own.
"""

import math
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from by_hand import svi_curve
from matplotlib import pyplot
from peers import myfm_curve, pyttb_curve, smurff_steps
from report import ROOT, Curve, chosen, error_of_the_mean, is_yes_no, publish
from threadpoolctl import threadpool_limits

import pyrotensor as pt

RANKS = {"alog": 10, "movielens": 10, "dblp-binary": 10, "acc": 8}
HAND_STEPS = {"alog": 1500, "acc": 2500}
NEAR = 1.01  # the hand-written SVI has arrived when it is within this ratio of its own best
OURS = ["cmm", "ep", "gibbs"]
SWEEPS = {
    "alog": {"cmm": 60, "ep": 40, "gibbs": 300},
    "movielens": {"cmm": 30, "ep": 20, "gibbs": 300},
    "dblp-binary": {"ep": 12, "gibbs": 100},
    "acc": {"cmm": 70, "gibbs": 80},
}
PATIENCE = 10.0  # seconds for myFM and pyttb, unless SMURFF takes less


def options(method: str, sweeps: int) -> Any:
    if method == "gibbs":
        return pt.infer.Gibbs(chains=1, warmup=sweeps // 3, draws=sweeps - sweeps // 3)
    return (pt.infer.CMM if method == "cmm" else pt.infer.EP)(sweeps=sweeps)


def our_curve(model: Any, method: Any, train: pt.Observations, test: pt.Observations, seed: int) -> Curve:
    history = pt.fit(model, train, method, seed=seed, validation=test).history
    return list(history.filter(regex="seconds|validation").dropna().itertuples(index=False, name=None))


def curves_of(name: str, threads: int) -> dict[str, list[Curve]]:
    (train, test), rank = pt.datasets.load(name), RANKS[name]
    model = pt.CP(rank, likelihood=pt.likelihoods.Probit()) if is_yes_no(train) else pt.CP(rank)
    ours = {method: options(method, sweeps) for method, sweeps in SWEEPS[name].items()}
    for method in ours:  # loads the compiled loops, which a process does once
        pt.fit(model, train._spread(70_000), options(method, 2))

    def runs(curve: Callable[..., Any]) -> list[Curve]:
        return [list(curve(seed=seed)) for seed in range(1 if "once" in sys.argv else 3)]

    curves = {"SMURFF": runs(partial(smurff_steps, train, test, rank, (100, 200), threads))}
    budget = min(curves["SMURFF"][0][-1][0], PATIENCE)
    curves |= {own: runs(partial(our_curve, model, method, train, test)) for own, method in ours.items()}
    curves["myFM"] = runs(partial(myfm_curve, train, test, rank, budget))
    curves["pyttb"] = runs(partial(pyttb_curve, train, test, rank, budget))
    if name in HAND_STEPS:
        curves["SVI by hand"] = runs(partial(svi_curve, train, test, rank, HAND_STEPS[name]))
    return curves


def seconds_to(target: float, curves: list[Curve], sign: int) -> float:
    return statistics.median(
        next((s for s, own in curve if sign * own <= sign * target), math.inf) for curve in curves
    )


def draw(axes: Any, curves: dict[str, list[Curve]], name: str) -> None:
    for label, runs in curves.items():
        seconds, errors = np.median([run[: min(map(len, runs))] for run in runs], axis=0).T
        axes.plot(
            seconds, errors, "-" if label in OURS else "--", label=label, color=f"C{NAMES.index(label)}"
        )
    train, test = pt.datasets.load(name)
    least = min(own for runs in curves.values() for _, own in runs[0])
    limits = (
        (0.8, 0.98) if is_yes_no(train) else (0.98 * least, min(1.6 * least, error_of_the_mean(train, test)))
    )
    axes.set(
        xscale="log",
        xlabel="seconds",
        ylabel="test AUC" if is_yes_no(train) else "test RMSE",
        ylim=limits,
        title=name,
    )


def rows(threads: int) -> Iterator[dict[str, Any]]:
    names = chosen(RANKS)
    figure, panels = pyplot.subplots(
        1, len(names), figsize=(3.6 * len(names), 3.4), layout="constrained", squeeze=False
    )
    for name, axes in zip(names, panels[0], strict=True):
        curves, sign = curves_of(name, threads), -1 if name == "dblp-binary" else 1
        whole, target = np.median([run[-1] for run in curves["SMURFF"]], axis=0)
        times = {own: seconds_to(target, runs, sign) for own, runs in curves.items()}
        best = min((own for own in OURS if own in times), key=times.__getitem__)
        row = {"data": name, "threads": threads, "SMURFF's error": target, "its seconds": f"{whole:.1f}"}
        row |= {own: f"{times[own]:.2f}".replace("inf", "-") if own in times else "" for own in NAMES[1:-1]}
        row |= {"our best / SMURFF": times[best] / whole, "by hand": "", "times sooner": ""}
        if hand := curves.get("SVI by hand"):
            reached = NEAR * statistics.median(min(own for _, own in run) for run in hand)
            theirs, *mine = (
                seconds_to(reached, curves[own], 1) for own in ["SVI by hand", *OURS] if own in curves
            )
            row |= {
                "by hand": f"{reached:.3f} in {theirs:.1f} s",
                "times sooner": f"{theirs / min(mine):.1f}",
            }
        draw(axes, curves, name)
        yield row
    lines = {line.get_label(): line for axes in panels[0] for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside right center")
    figure.savefig(ROOT / "docs" / "figures" / f"bench-{threads}.png", dpi=120)


NAMES = ["SMURFF", *OURS, "myFM", "pyttb", "SVI by hand"]

if __name__ == "__main__":
    warnings.simplefilter("ignore", pt.FitWarning)  # the fits are cut short on purpose
    for threads in chosen([1, 2]):
        torch.set_num_threads(threads)
        with threadpool_limits(threads):
            publish("bench.py", rows(threads), keys=2)

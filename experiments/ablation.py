"""What does each constant of pyrotensor/settings.py gain? Each is switched off in turn. Arguments name some.

A constant is tried on the cases of its groups that read it. The error is the RMSE against the truth on a
planted table, and on a benchmark the RMSE, or one less the AUC or the NDCG, on a fifth of the
training rows. For classes and for the noise of a stream it is the perplexity.
"""

import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from parts import Distances, Heavy, Pointed
from planted import Planted, varied
from report import Row, publish
from scores import error, error_from_truth, scores_of
from tables import TABLES

import pyrotensor as pt
from pyrotensor import likelihoods, priors, settings
from pyrotensor.infer import ADF, CMM, NUTS, SVI, Gibbs
from pyrotensor.zoo import BASS, BCTT, POND, POST, SBDT

NEVER = 10**12
PROBIT, POISSON = likelihoods.Probit(), likelihoods.Poisson()
USUAL = {name: value for name, value in vars(settings).items() if name.isupper()}
Case = Callable[[], float]


def on_table(recipe: Planted, seed: int, model: pt.Decomposition, method: Any = None) -> Case:
    return lambda: error_from_truth(pt.fit(model, (table := recipe(seed)).train, method), table)


def ordinary(
    seed: int,
    kind: Any = pt.CP,
    method: Any = None,
    values: str = "Gaussian",
    most: int = 5000,
    **options: Any,
) -> Case:
    recipe, rank, _ = varied(np.random.default_rng(seed), most)
    recipe = replace(recipe, values=values, effects=min(recipe.effects, 2.0), level=None)
    return on_table(recipe, seed, kind(rank, **options), method)


def unsearched(case: Case) -> Case:
    """From least squares, as a CP starts that is too large for the search."""
    return patch("pyrotensor.engine.starts.start.is_searchable", lambda *_: False)(case)


def surprise(seed: int, labels: int, model: pt.Decomposition, method: Any) -> Case:
    """The perplexity of a planted table's test rows, as a multiple of the truth's. It shows a wrong noise."""

    def perplexity() -> float:
        table = Planted((labels, labels, 20), 60 * labels, noise=0.1, factors="shifted")(seed)
        nll = pt.fit(model, table.train, method).score(table.test)["nll"]
        return math.exp(nll + table.test["log density"].mean())

    return perplexity


def short_columns(seed: int) -> Case:
    """The perplexity of a planted table of many variables, each of which has about a dozen values."""

    def perplexity() -> float:
        rng = np.random.default_rng(seed)
        noise = rng.normal(size=(60, 80)) * rng.uniform(0.3, 1, 80)
        table = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 80)) + noise
        train, test = pt.Observations.from_dense(table, ["row", "variable"]).split(0.8)
        return math.exp(pt.fit(pt.CP(3, likelihood=likelihoods.Mixed("variable")), train).score(test)["nll"])

    return perplexity


def on_benchmark(name: str, model: pt.Decomposition, method: Any = None, seed: int = 0) -> Case:
    def case() -> float:
        table = TABLES[name](0)
        train, test = table.train.split(seed=seed)
        posterior = pt.fit(model, train.with_zeros() if table.ranked else train, method)
        scores = scores_of(posterior, table._replace(train=train, test=test))
        return 1 - error(scores) if scores.keys() & {"auc", "ndcg"} else error(scores)

    return case


def extra_components(seed: int, method: str) -> Case:
    """One more than the number of components that are selected beyond the two that were planted."""
    model, recipe = pt.CP(6, core=priors.SpikeAndSlab()), Planted((15, 15, 15), 2000, noise=0.2)
    return lambda: 1.0 + abs(pt.fit(model, recipe(seed).train, method).core().selected.sum() - 2)


def in_time(cycles: float, drift: float = 0.0) -> Planted:
    """A 2 x 2 core that goes through so many cycles, and main effects that `drift`."""

    def signal(rows: list[np.ndarray], t: np.ndarray) -> np.ndarray:
        core = np.sin(math.tau * cycles * t + np.array([[0, 2], [5, 1]])[..., None])
        return np.einsum("na,abn,nb->n", rows[0][:, :2], core, rows[1][:, :2]) + drift * rows[0][:, 2] * t

    return Planted((20, 20), 1200, 3, times=200, signal=signal)


def ripples(rows: list[np.ndarray], t: np.ndarray) -> np.ndarray:
    return 3 * rows[0][:, 0] * t + np.sin(math.tau * 40 * t + 3 * rows[0][:, 1])


BENT = Planted((25, 25, 25), 3000, 1, noise=0.2, signal=lambda rows, _: np.cos(0.9 + 0.75 * sum(rows)[:, 0]))
STEEP = Planted(
    (25, 25), 1500, noise=0.2, signal=lambda rows, _: 4 * np.exp(-((rows[0] - rows[1]) ** 2).sum(1) / 2)
)
RIPPLING = Planted((4,), 1500, noise=0.5, times=2000, signal=ripples)


def classes(seed: int, events: int = 3000, labels: int = 15, method: Any = None) -> Case:
    """The perplexity of planted events, as a multiple of the truth's."""

    def perplexity() -> float:
        torch.manual_seed(seed)
        hidden, profiles = (
            torch.randint(8, (events,)),
            dist.Dirichlet(torch.full((3, 8, labels), 0.2)).sample(),
        )
        cells = torch.stack(
            [torch.multinomial(table, events, True)[hidden, torch.arange(events)] for table in profiles], 1
        )
        data = pt.Observations.from_coo(cells, torch.ones(events))
        truth = profiles[torch.arange(3), :, cells].prod(1).mean(1).log().mean()
        return math.exp(pt.fit(pt.LatentClass(8), data, method).score(data)["nll"] + truth)

    return perplexity


def collinear(seed: int) -> Case:
    """A regression on 20 columns that are nearly the same, with a sparse prior."""

    def model(x: torch.Tensor, y: torch.Tensor) -> None:
        w = pyro.sample("w", pt.distributions.SpikeAndSlab(0.2).expand([20]).to_event(1))
        pyro.sample("y", dist.Normal(pt.contract("nd,d->n", x, w), 0.5).to_event(1), obs=y)

    def error() -> float:
        torch.manual_seed(seed)
        x, beliefs = torch.randn(540, 1) + 0.3 * torch.randn(540, 20), pt.Beliefs()
        f = x[:, :3].sum(1)
        y = f[:40] + 0.5 * torch.randn(40)
        for _ in range(30):
            pt.poutine.ep(model, beliefs)(x[:40], y)
        return float((x[40:] @ beliefs["w"].mean - f[40:]).square().mean().sqrt())

    return error


SMALL, ONE_CHAIN = ADF(batch_size=500), Gibbs(warmup=25, draws=75, chains=1)
TINY_NETWORK = pt.Neural(1, widths=(8,), activation="tanh", factors=priors.Gaussian(), bias=False)
GROUPS: dict[str, list[Case]] = {
    "variables": [short_columns(seed) for seed in range(4)],
    "only batches": [
        ordinary(seed, method="adf", values=type(likelihood).__name__, most=4000, likelihood=likelihood)
        for likelihood in (POISSON, PROBIT)
        for seed in range(4)
    ],
    "races": [
        *(
            on_table(Planted((40, 30, 20), entries, 3), seed, pt.CP(3))
            for entries in (600, 800)
            for seed in (0, 1)
        ),
        *(ordinary(seed) for seed in range(6)),
    ],
    "single chains": [
        on_table(Planted((40, 30, 20), 800, 3), seed, pt.CP(3), ONE_CHAIN) for seed in range(6)
    ],
    "hurdles": [on_benchmark("alog", pt.CP(10, likelihood=likelihoods.Hurdle()), ONE_CHAIN)],
    "sampled counts": [ordinary(seed, values="Poisson", most=1500, likelihood=POISSON) for seed in range(8)],
    "least squares": [
        *(unsearched(ordinary(seed, method="cmm")) for seed in range(10)),
        *(unsearched(ordinary(seed, method="cmm", values="StudentT")) for seed in (10, 11)),
        *(ordinary(seed, pt.Tucker, "cmm", most=3000) for seed in range(6)),
        on_benchmark("alog", pt.CP(5), "cmm"),
    ],
    "ep": [
        ordinary(seed, method="ep", values=values, most=2000, factors=factors, likelihood=likelihood)
        for seed in (20, 21, 22)
        for values, factors, likelihood in (
            ("StudentT", Heavy(), Pointed()),
            ("Poisson", priors.Gaussian(), POISSON),
        )
    ],
    "offsets": [on_table(Planted((40, 30, 20), 2000, effects=std), 0, pt.CP(2)) for std in (20, 100)],
    "other priors": [
        *(collinear(seed) for seed in range(3)),
        *(ordinary(seed, method=CMM(sweeps=20), most=2000, factors=Heavy()) for seed in (30, 31)),
        *(ordinary(seed, BASS, method, most=2000) for seed in (32, 33) for method in ("cmm", SMALL)),
        on_benchmark("alog", BASS(5)),
    ],
    "other likelihoods": [
        ordinary(20, method="cmm", values="Probit", most=2000, likelihood=PROBIT),
        *(
            ordinary(seed, pt.CP, method, "StudentT", 2000, likelihood=Pointed())
            for seed in range(21, 25)
            for method in ("cmm", ADF(inner="cmm", batch_size=500))
        ),
        *(ordinary(seed, pt.CP, "cmm", "Poisson", 2000, likelihood=POISSON) for seed in range(21, 25)),
        on_benchmark("alog", pt.CP(5, likelihood=Pointed()), CMM(sweeps=15)),
    ],
    "ranks": [extra_components(seed, method) for seed in range(2) for method in ("cmm", "ep")],
    "choice": [on_benchmark("movielens", pt.CP(20)), on_benchmark("dblp-temporal", BCTT(3))],
    "samplers": [ordinary(seed, method=Gibbs(warmup=50, draws=100), most=3000) for seed in range(4)],
    "clicks": [on_benchmark(name, pt.CP(16)) for name in ("likes", "keywords")],
    "streams": [
        *(ordinary(seed, POST, SMALL) for seed in range(4)),
        *(ordinary(seed, pt.CP, ADF()) for seed in (4, 5)),
        ordinary(6, POST, SMALL, factors=priors.Gaussian()),
        ordinary(7, POST, SMALL, "Probit", likelihood=PROBIT),
        *(
            on_benchmark("alog", model)
            for model in (POST(5), POST(5, bias=True), POST(5, factors=priors.Gaussian()))
        ),
    ],
    "sparse streams": [
        on_benchmark(name, POST(5, bias=bias), seed=seed)
        for name, seed in (("alog", 1), ("alog", 2), ("movielens", 0), ("dblp-temporal", 0), ("acc", 0))
        for bias in (False, True)
    ],
    "noise of streams": [surprise(seed, labels, POST(2), SMALL) for seed in range(3) for labels in (30, 300)],
    "long streams": [
        on_benchmark("acc", POST(8)),
        on_table(Planted((2000, 500, 100), 3_000_000, 5), 0, POST(5)),
    ],
    "large fits": [on_benchmark("acc", pt.CP(8), CMM(sweeps=3))],
    "networks": [on_table(BENT, seed, pt.Neural(2, widths=(20, 20)), CMM(sweeps=15)) for seed in (0, 1)],
    "small networks": [
        on_table(Planted((6, 6), 250, 1, noise=0.2), seed, TINY_NETWORK, CMM(sweeps=8)) for seed in range(6)
    ],
    "network streams": [
        on_table(BENT, 2, SBDT(2), SMALL),
        on_table(replace(BENT, values="Probit"), 3, SBDT(2, likelihood=PROBIT), SMALL),
        on_benchmark("alog", SBDT(8)),
    ],
    "large network streams": [
        on_benchmark("acc", SBDT(8)),
        on_benchmark("dblp-binary", SBDT(8, likelihood=PROBIT)),
    ],
    "steep functions": [
        on_table(STEEP, seed, Distances(2), method) for seed in (0, 1) for method in ("cmm", SMALL)
    ],
    "cycles": [on_table(RIPPLING, seed, pt.Biases(series=priors.Matern())) for seed in range(2)],
    "time": [
        *(on_table(in_time(cycles), seed, BCTT(2)) for seed, cycles in enumerate((1, 4, 10) * 3)),
        on_table(in_time(0.3, drift=3.0), 3, BCTT(2, bias=True)),
    ],
    "drift": [on_benchmark("movielens", BCTT(3, bias=True))],
    "classes": [classes(seed) for seed in range(16)],
    "large classes": [classes(16, 400_000, 100, CMM(sweeps=5))],
    "svi": [ordinary(seed, method=SVI(steps=150), most=2000) for seed in (0, 1)],
    "svi to the end": [
        *(ordinary(seed, method="svi", most=1500, factors=priors.Gaussian(), bias=False) for seed in (2, 3)),
        surprise(0, 30, pt.CP(2), "svi"),
    ],
    "large svi": [on_benchmark("movielens", pt.CP(3), SVI(steps=40))],
    "processes": [on_table(BENT, 4, POND(2, inducing=30), SVI(steps=100))],
    "large processes": [on_table(replace(BENT, entries=60_000), 5, POND(2, inducing=30), SVI(steps=200))],
    "nuts": [ordinary(seed, method=NUTS(warmup=15, draws=10, chains=1), most=500) for seed in (0, 2)],
}

# Each constant's value when it is off, or for a size the plainer choice, and the groups that it is tried on.
OFF: dict[str, tuple[Any, str]] = {
    "STARTS": (1, "least squares"),
    "START_AGREEMENT": (0, "least squares"),
    "WARM_SWEEPS": (1, "least squares"),
    "WARM_CONFIDENCE": (1, "least squares"),
    "SPECTRAL_ITERATIONS": (1, "least squares"),
    "SPECTRAL_SAMPLE": (NEVER, "large fits"),
    "SPECTRAL_CLIP": (NEVER, "least squares"),
    "MOMENTUM_LAG": (NEVER, "least squares"),
    "TOLERANCE": (0.01, "least squares"),
    "SURROGATE_STEP": (1.0, "other likelihoods"),
    "SWING": (NEVER, "ep"),
    "PRUNE_EVERY": (NEVER, "ranks"),
    "SMALL_TABLE": (0, "least squares"),
    "SEARCH_BUDGET": (0, "races"),
    "LED_RACE": (1.0, "sampled counts"),
    "HIDING": (0, "races"),
    "STAGE": (12, "races"),
    "STAGES": (1, "races"),
    "COOLING": (0, "races, hurdles"),
    "REDRAWS": (0, "races"),
    "INTERPOLATING": (NEVER, "races"),
    "RACERS": (1, "single chains"),
    "SEARCH_OVERRELAXATION": (0.0, "races"),
    "OVERRELAXATION": (0.0, "races"),
    "FARTHEST_DRAW": (NEVER, "sampled counts"),
    "SAMPLED_WORK": (0, "races"),
    "WIDEST_UNIT": (NEVER, "offsets"),
    "VARIABLE_NOISE": ((1.0, 0.01), "variables"),
    "FEW_ENTRIES": (0, "choice"),
    "ROUNDING": (0.0, "samplers"),
    "ZEROS_RATIO": (NEVER, "clicks"),
    "ROW_STEP": ((-0.01, 0.01), "streams, sparse streams, noise of streams"),
    "MEAN_STEP": ((0.0, 0.0), "streams, sparse streams, noise of streams"),
    "ROW_PRECISION": (1.0, "streams, sparse streams, noise of streams"),
    "BIAS_PRECISION": (1.0, "streams, sparse streams"),
    "FIRST_NOISE_PRECISION": (1.0, "sparse streams, svi, nuts"),
    "NOISE_FADING": (0, "noise of streams"),
    "RICH_BATCH": (NEVER, "streams"),
    "BATCH_TOLERANCE": (0.0, "streams"),
    "BATCH_SIZE": (NEVER, "streams"),
    "REVISITS": (0, "only batches"),
    "LONG_STREAM": (NEVER, "long streams"),
    "BATCH_SHARE": (1, "long streams"),
    "RICH_ENTRIES": (0, "choice, network streams"),
    "DESCENT_STEPS": (0, "networks, steep functions, processes"),
    "DESCENT_BUDGET": (NEVER, "large processes"),
    "TANGENT_MISS": (NEVER, "networks, small networks, steep functions"),
    "NEWTON_ITERATIONS": (20, "network streams"),
    "WEIGHT_STEP": (0.01, "network streams"),
    "LINKED_WEIGHT_STEP": (0.9, "network streams, large network streams"),
    "NETWORK_NOISE_PRECISION": (10.0, "network streams"),
    "NETWORK_SWEEPS": (NEVER, "network streams, large network streams"),
    "HELD_BIAS_VARIANCE": (1.0, "time, drift"),
    "KERNEL_STEP": (10.0, "time, cycles, drift"),
    "KERNEL_STEP_GROWTH": (1.0, "time, cycles, drift"),
    "MIXTURE_STARTS": (1, "classes"),
    "MIXTURE_BUDGET": (NEVER, "large classes"),
    "MIXTURE_FIRST_STEPS": (1, "classes"),
    "GUIDE_WIDTH": (1.0, "svi"),
    "SVI_STEP": (0.001, "svi to the end"),
    "SVI_WINDOW": (10, "svi to the end"),
    "SVI_HALVINGS": (0, "svi to the end"),
    "SVI_BATCH": (NEVER, "large svi"),
    "POINT_STEP": (0.0, "processes"),
    "LOCAL_DRAWS": (1, "processes"),
    "FUNCTION_SAMPLE": (NEVER, "large processes"),
    "SVI_FUNCTION_BATCH": (2**15, "large processes"),
    "NUTS_DEPTH": (10, "nuts"),
}


def look_up(values: dict[str, Any], read: set[str], name: str) -> Any:
    if name not in values:
        raise AttributeError(name)
    read.add(name)
    return values[name]


def run(case: Case, changed: dict[str, Any]) -> tuple[float, float, set[str]]:
    """The error, the processor's seconds, and the constants that were read."""
    read: set[str] = set()
    vars(settings)["__getattr__"] = partial(look_up, USUAL | changed, read)
    for name in USUAL:
        vars(settings).pop(name, None)
    began = time.process_time()
    try:
        found = case()
    except (pt.DataError, torch.linalg.LinAlgError):
        found = math.inf
    return found if found >= 0 else math.inf, time.process_time() - began, read


@cache
def usual(case: Case) -> tuple[float, float, set[str]]:
    """The second run, since the first may load data and compile loops."""
    run(case, {})
    return run(case, {})


def switched_off(name: str, _: int) -> dict[str, str]:
    value, groups = OFF[name]
    cases = [case for group in groups.split(", ") for case in GROUPS[group] if name in usual(case)[2]]
    before, after = list(map(usual, cases)), list(map(partial(run, changed={name: value}), cases))
    ratios = [new[0] / old[0] for old, new in zip(before, after, strict=True)]
    errors = {"error": statistics.geometric_mean(ratios), "at best": min(ratios), "at worst": max(ratios)}
    return {
        "off": "no limit" if value == NEVER else str(value),
        "cases": str(len(cases)),
        **{title: f"{ratio:.2f}" for title, ratio in errors.items()},
        "time": f"{sum(new[1] for new in after) / sum(old[1] for old in before):.1f}",
    }


def cells(found: pd.DataFrame) -> dict[str, str]:
    return found.iloc[0].to_dict()


if __name__ == "__main__":
    torch.set_num_threads(1)
    names = sys.argv[1:] or [name for name in USUAL if name in OFF]
    publish(
        "ablation.py", [Row({"constant": f"`{name}`"}, partial(switched_off, name), cells) for name in names]
    )

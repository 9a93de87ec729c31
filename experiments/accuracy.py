"""The studies of docs/results.md, in that page's order."""

import math
from functools import cache, partial
from typing import Any

import battery
import numpy as np
import peers
import sbc
from planted import Planted, betas
from protocols import auto, from_the_default, rolling, stream, with_zeros
from scores import (
    BASELINES,
    COVERAGE,
    ERROR,
    MAE,
    NLL,
    RMSE,
    SECONDS,
    Column,
    Grid,
    Run,
    error,
    scores_of,
    study,
)
from tables import BENCHMARKS, Table, benchmark, films, traffic, validation

from pyrotensor import CP, Biases, Density, LatentClass, Mean, Tucker
from pyrotensor.infer import ADF, CMM, Gibbs
from pyrotensor.likelihoods import Gaussian, Hurdle, Ordinal, Poisson, Probit
from pyrotensor.priors import Matern, Smooth, VectorAutoregressive
from pyrotensor.zoo import BASS, BCTT, BTMF, POND, POST, SBDT

YES_NO, BY_PLACE = {"likelihood": Probit()}, {"likelihood": Gaussian(by="place")}
RECIPE = {"the recipe": CP(20, core=Matern(0.5), series=Matern(0.5), **BY_PLACE)}
CANDIDATES = {"cmm": "cmm", "ep": "ep", "gibbs": Gibbs(warmup=100, draws=200)}
LOADS = {"never loaded": 0, "loaded once": 1, "loaded for each batch": math.inf}
EXACT = from_the_default(Gibbs(warmup=100, draws=500))

BEST_PEER = Column("the best peer", lambda run: peers.BEST[run.name])
BEST_MEMBER = Column("the best member", lambda run: error(scores_of(run.result.best, run.table)))
R_HAT = Column("R-hat", lambda run: run.result.history.iloc[-1].get("r_hat"), ".2f")
TOTAL = Column(
    "total",
    lambda run: run.result.predict(run.table.test)["mean"].sum() / run.table.test["truth"].sum(),
    ".2f",
    span=True,
)


def gaps(name: str, modes: list[str]) -> dict[str, Any]:
    return {f"{name}, {how}": partial(traffic, name, how, modes) for how in ("at random", "whole days")}


def adf(first: int, size: int, order: str | None = None) -> Any:
    return stream(first, size, method=ADF(batch_size=size, shuffle=False), order=order)


def counts(shape: tuple[int, int], entries: int) -> dict[str, Planted]:
    name = f"{entries:,} of {shape[0]:,} x {shape[1]:,}"
    return {name: Planted(shape, entries, 2, "Poisson", level=1.0, spread=1.0, held_out=20_000)}


def std_ratios(run: Run) -> str:
    """The median of `mean_std` over the sampler's, with the 5% and 95% points."""
    ratios = run.result.predict(run.table.test)["mean_std"] / sampled_stds(run.name, run.model)
    return "{1:.2f} ({0:.2f} to {2:.2f})".format(*np.quantile(ratios, [0.05, 0.5, 0.95]))


@cache
def sampled_stds(name: str, model: Any) -> Any:
    table: Table = UNCERTAIN[name](0)
    return EXACT(model, table, 0).predict(table.test)["mean_std"]


UNCERTAIN = {
    "planted, 100 entries a label": Planted((40, 40, 40), 4000, factors="shifted"),
    "planted, 10 entries a label": Planted((40, 40, 40), 400, factors="shifted"),
}

STUDIES = {
    "auto": study(
        Grid([*BENCHMARKS, "cold-films", "likes"], [auto]),
        columns=[BEST_PEER, ERROR._replace(title="`auto`"), NLL, COVERAGE, BEST_MEMBER, SECONDS],
    ),
    "auto-quick": study(
        Grid(
            ["il2", "serology", "personality", "crises", "weather", "weighted flights"],
            [partial(auto, effort="quick")],
        ),
        columns=[
            BASELINES[0],
            Column("LightGBM", lambda run: error(peers.boosting(run.table))),
            ERROR._replace(title="`auto`"),
            COVERAGE,
            SECONDS,
        ],
    ),
    "models": study(
        Grid(["alog"], [CP(10)], ["gibbs", "cmm"]),
        Grid(["alog"], [CP(5)], ["cmm", "ep", "svi"]),
        Grid(["alog"], [Tucker(5)], ["cmm"]),
        Grid(["movielens"], [CP(10)], ["gibbs", "cmm", "ep"]),
        Grid(["acc"], [CP(8)], ["gibbs", "cmm"]),
        Grid(["dblp-binary"], [CP(10, **YES_NO)], ["gibbs", "ep"]),
        columns=[ERROR, COVERAGE, R_HAT, SECONDS],
    ),
    "baselines": study(
        Grid(["alog", "movielens", "dblp-temporal", "beijing", "acc", "dblp-binary"], [Mean()]),
        columns=BASELINES,
    ),
    "seeds": study(Grid(["alog"], [CP(5), CP(10)]), columns=[RMSE._replace(span=True)], seeds=10),
    "methods": study(
        *(
            Grid({name: partial(validation, name)}, [model], CANDIDATES)
            for name, model in [
                ("flights", CP(5)),
                ("alog", CP(10)),
                ("movielens", CP(10)),
                ("dblp-temporal", CP(5)),
            ]
        ),
        columns=[RMSE, NLL],
        wide=True,
    ),
    "likelihoods": study(
        Grid(["alog"], [CP(10), CP(10, likelihood=Hurdle())]),
        Grid(["movielens"], [CP(10, likelihood=Ordinal())]),
        Grid(["hangzhou"], [CP(10), CP(10, likelihood=Gaussian(noise=Biases()))]),
        columns=[RMSE, NLL, SECONDS],
    ),
    "totals": study(
        Grid(counts((200, 150), 2100), [CP(10, likelihood=Poisson())], [None, "cmm", "ep", "adf"]),
        Grid(counts((3000, 2500), 33_000), [CP(10, likelihood=Poisson())], [None, "cmm"]),
        Grid(
            counts((200, 150), 8000),
            [CP(10, likelihood=Poisson())],
            {
                "adf, in four batches": ADF(batch_size=2000),
                "the default, and an update": stream(6000, 2000),
            },
        ),
        columns=[TOTAL, NLL],
        seeds=3,
    ),
    "battery": battery.STUDY,
    "uncertainty": study(
        Grid(
            UNCERTAIN,
            [CP(2)],
            {"the default": None} | {name: from_the_default(name) for name in ("cmm", "ep", "svi", "adf")},
        ),
        columns=[Column("std ratio", std_ratios)],
        wide=True,
    ),
    "sbc": sbc.STUDY,
    "gaps": study(
        Grid(gaps("birmingham", ["place", "slot"]) | gaps("hangzhou", ["place", "slot"]), RECIPE),
        Grid(
            gaps("birmingham", ["place"]),
            {"`BTMF(20)`": BTMF(20, core=VectorAutoregressive([1, 2, 18]), **BY_PLACE)},
        ),
        Grid(["us-temperature"], [CP(10, factors=Smooth())]),
        columns=[RMSE, COVERAGE, SECONDS],
    ),
    "rolling": study(
        Grid(
            {"hangzhou": partial(traffic, "hangzhou", "the last week", ["place", "slot", "weekday"])},
            [CP(20, bias=Matern(0.5), **BY_PLACE)],
            {"6 slots ahead": rolling(6), "2 slots ahead": rolling(2)},
        ),
        columns=[RMSE, COVERAGE, Column("the week before", lambda run: peers.week_before(run.table)["rmse"])],
    ),
    "beijing": study(
        Grid(["beijing"], {"linear interpolation": peers.interpolation}),
        Grid(["beijing"], [BCTT(5), BCTT(5, series=Matern())]),
        columns=[RMSE, COVERAGE],
    ),
    "bctt": study(
        Grid(
            {name: partial(benchmark, name) for name in ("movielens", "dblp-temporal")},
            [Mean(), Biases(), BCTT(3)],
        ),
        columns=[RMSE, MAE],
        seeds=5,
    ),
    "features": study(
        Grid(
            {
                f"{name}, {'with' if featured else 'no'} features": partial(
                    films, cold=cold, featured=featured
                )
                for name, cold in (("films", False), ("cold-films", True))
                for featured in (False, True)
            },
            [CP(10)],
        ),
        columns=[RMSE, COVERAGE],
    ),
    "clicks": study(
        Grid(["likes"], {"`implicit`'s ALS, rank 32": peers.als}),
        Grid(["likes"], [Biases(), CP(32)], {"the default": with_zeros}),
        Grid(["likes"], [CP(32)], {"40 sweeps": partial(with_zeros, method=CMM(sweeps=40))}),
        columns=[ERROR._replace(title="NDCG@10"), SECONDS._replace(format=".1f")],
    ),
    "streams": study(
        Grid(["alog", "movielens"], [POST(5), POST(5, bias=True), BASS(5)]),
        Grid(["acc"], [POST(8), BASS(5)]),
        Grid(["dblp-binary"], [POST(8, **YES_NO), BASS(5, **YES_NO)]),
        columns=[ERROR, COVERAGE],
    ),
    "batches": study(
        Grid(["alog"], [POST(5)], {f"batches of {size:,}": adf(size, size) for size in (100, 10_000)}),
        Grid(["alog"], [POST(5)], {"one row, then batches of 500": adf(1, 500)}),
        Grid(["movielens"], [POST(5)], {"batches of 100, in order of time": adf(100, 100, "time")}),
        columns=[RMSE],
    ),
    "reloads": study(
        Grid(
            {"planted": Planted((40, 30, 10), 4000, 3)},
            [CP(4)],
            {name: stream(200, 400, loads=loads) for name, loads in LOADS.items()},
        ),
        columns=[RMSE],
        seeds=10,
        wide=True,
    ),
    "nonlinear": study(
        Grid(["alog"], [SBDT(8), POND(10)]),
        Grid(["acc"], [SBDT(8)]),
        Grid(["dblp-binary"], [SBDT(8, **YES_NO), POND(10, **YES_NO)]),
        columns=[ERROR, COVERAGE, SECONDS],
    ),
    "classes": study(
        Grid(["flight counts"], [LatentClass(rank) for rank in (1, 10, 40)], ["cmm", "em"]),
        columns=[NLL],
        wide=True,
    ),
    "densities": study(
        *(
            Grid(
                tables,
                {
                    f"`Density({rank})`": Density(rank),
                    "`gaussian_kde`": peers.kde,
                    "10 Gaussians": peers.mixture,
                },
            )
            for tables, rank in (({"Beta mixture": partial(betas, 6)}, 3), (["weather columns"], 10))
        ),
        columns=[NLL._replace(format=".2f")],
    ),
}

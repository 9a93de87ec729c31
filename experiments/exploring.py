"""Which cells should a learner observe? The yes/no table is which busy authors have a paper at which venues.

Each round it picks one venue for every author, sees the answers, and takes them in. A fifth of the cells are
kept from it, to test on. The figures are means over the seeds. It saves the curves in out/.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from report import publish, save

import pyrotensor as pt

MODES = ["author", "venue"]
AUTHORS, VENUES, FIRST, ROUNDS, SEEDS = 200, 100, 4, 20, 3
PROBIT = pt.likelihoods.Probit()
MODELS = {"CP(5)": pt.CP(5, likelihood=PROBIT), "SBDT(5)": pt.zoo.SBDT(5, likelihood=PROBIT)}
RULES = {
    "random": None,
    "greedy": "mean",
    "upper bound": "upper",
    "Thompson": "thompson",
    "least certain": "mean",
}


def table() -> pd.DataFrame:
    pairs = pt.datasets.load("dblp-binary")[0].to_frame().query("value == 1")[MODES].drop_duplicates()
    busy = [
        pairs[mode].value_counts().index[:count] for mode, count in zip(MODES, (AUTHORS, VENUES), strict=True)
    ]
    cells = pd.MultiIndex.from_product(busy)
    return cells.to_frame(index=False).assign(hit=cells.isin(pd.MultiIndex.from_frame(pairs)))


def pick(
    posterior: pt.Posterior, rule: str, free: pd.DataFrame, taken: pd.DataFrame, seed: int
) -> pd.DataFrame:
    if rule == "random":
        return free.groupby("author").sample(1, random_state=seed)
    if rule == "least certain":
        return free.loc[posterior.predict(free)["mean_std"].groupby(free["author"]).idxmax()]
    authors = free[["author"]].drop_duplicates()
    top = posterior.top(authors, "venue", 1, by=RULES[rule], exclude=taken, seed=seed)
    return free.reset_index().merge(top[MODES]).set_index("index")


def rounds(cells: pd.DataFrame, name: str, seed: int) -> Iterator[dict[str, Any]]:
    test = cells.sample(frac=0.2, random_state=seed)
    first = cells.drop(test.index).groupby("author").sample(FIRST, random_state=seed)
    start = pt.fit(MODELS[name], pt.Observations.from_frame(first, MODES, "hit"), seed=seed)
    for rule in RULES:
        posterior, taken, hits = start.copy(), pd.concat([test, first]), 0
        for number in range(1, ROUNDS + 1):
            picked = pick(posterior, rule, cells.drop(taken.index), taken, seed * ROUNDS + number)
            posterior.update(picked)
            taken, hits = pd.concat([taken, picked]), hits + picked["hit"].sum()
            figures = {"share of yes": hits / (number * AUTHORS), "test AUC": posterior.score(test)["auc"]}
            yield {"model": name, "rule": rule, "round": number, **figures}


if __name__ == "__main__":
    warnings.simplefilter("ignore", pt.FitWarning)
    cells = table()
    runs = pd.DataFrame(row for name in MODELS for seed in range(SEEDS) for row in rounds(cells, name, seed))
    means = runs.groupby(["model", "rule", "round"], sort=False).mean()
    publish("exploring.py", means.xs(ROUNDS, level="round").reset_index().to_dict("records"), keys=2)
    figure, grid = plt.subplots(2, 2, figsize=(9, 6.5), sharex=True, sharey="row", layout="constrained")
    for row, column in zip(grid, means, strict=True):
        for axes, name in zip(row, MODELS, strict=True):
            means.loc[name, column].unstack("rule").plot(ax=axes, title=name, ylabel=column, legend=False)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=len(RULES))
    save(figure, "exploring")

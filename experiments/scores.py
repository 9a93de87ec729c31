"""The runner of scores: every model under every method on every table, with a row for each."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from report import Row
from tables import TABLES, Table

import pyrotensor as pt


class Grid(NamedTuple):
    """Each is a list, or a dict by the names to show.

    A table is a name in `TABLES`, or a function of a seed. A model may be a function of a table and a seed,
    and a method one of a model, a table and a seed. Either returns a posterior, or else a dict of scores.
    """

    tables: Any
    models: Any
    methods: Any = (None,)


@dataclass
class Run:
    name: str
    table: Table
    model: Any
    result: Any
    seconds: float

    @cached_property
    def scores(self) -> dict[str, float]:
        return self.result if isinstance(self.result, dict) else scores_of(self.result, self.table)


def scores_of(posterior: Any, table: Table) -> dict[str, float]:
    if table.ranked:
        return posterior.score_top(table.test, table.ranked, exclude=table.train)
    return posterior.score(table.test)


def error(scores: Mapping[str, float]) -> float | None:
    """The AUC for yes/no values, NDCG@10 for events, and otherwise the RMSE."""
    return next((scores[name] for name in ("auc", "ndcg", "rmse") if name in scores), None)


def is_yes_no(data: pt.Observations) -> bool:
    return bool((data.values.square() == data.values).all())


def baseline(kind: type, run: Run) -> float | None:
    likelihood = pt.likelihoods.Probit() if is_yes_no(run.table.train) else pt.likelihoods.Gaussian()
    return error(scores_of(pt.fit(kind(likelihood=likelihood), run.table.train), run.table))


def error_from_truth(posterior: Any, table: Table) -> float:
    return float(((posterior.predict(table.test)["mean"] - table.test["truth"]) ** 2).mean() ** 0.5)


class Column(NamedTuple):
    """`of` gives None where the cell is empty. Over several seeds a cell is the mean, or else the `span`."""

    title: str
    of: Callable[[Run], Any]
    format: str = ".3f"
    span: bool = False

    def cell(self, found: pd.Series) -> str:
        if found.isna().all() or isinstance(found.iloc[0], str):
            return found.fillna("").iloc[0]
        ends = [found.min(), found.max()] if self.span else [np.mean(found.to_numpy())]
        return " to ".join(format(each, self.format) for each in ends)


ERROR = Column("score", lambda run: error(run.scores))
RMSE = Column("RMSE", lambda run: run.scores.get("rmse"))
MAE = Column("MAE", lambda run: run.scores.get("mae"))
NLL = Column("nll", lambda run: run.scores.get("nll"))
COVERAGE = Column("coverage", lambda run: None if "auc" in run.scores else run.scores.get("coverage"), ".1%")
BASELINES = Column("the mean", partial(baseline, pt.Mean)), Column("biases", partial(baseline, pt.Biases))
SECONDS = Column("seconds", lambda run: run.seconds, ".0f")


def study(*grids: Grid, columns: Sequence[Column], seeds: int = 1, wide: bool = False) -> list[Row]:
    """If it is `wide`, the methods stand side by side, and a cell lists all of one method's columns."""
    rows = []
    for grid in grids:
        tables, models, methods = map(_named, grid)
        groups = [methods] if wide else [dict([method]) for method in methods.items()]
        for (name, table), (label, model), group in product(tables.items(), models.items(), groups):
            keys = {"data": name, "model": label} | ({} if wide else {"method": next(iter(group))})
            measure = partial(_measure, name, TABLES.get(table, table), model, group, columns)
            rows.append(Row(keys, measure, partial(_cells, group, columns, wide), range(seeds)))
    varying = [key for key in rows[0].keys if len({row.keys[key] for row in rows}) > 1]
    return [row._replace(keys={key: row.keys[key] for key in varying}) for row in rows]


def _named(things: Any) -> Mapping[str, Any]:
    def name(thing: Any) -> str:
        if thing is None or isinstance(thing, str):
            return thing or "the default"
        return f"`{thing!r}`".replace("rank=", "").replace("'", '"')

    return things if isinstance(things, Mapping) else {name(thing): thing for thing in things}


def _measure(
    name: str, make: Callable[[int], Table], model: Any, methods: Any, columns: Sequence[Column], seed: int
) -> dict[str, Any]:
    table, found = make(seed), {}
    for label, method in methods.items():
        began = time.process_time()
        if callable(method):
            result = method(model, table, seed)
        else:
            result = model(table, seed) if callable(model) else pt.fit(model, table.train, method, seed=seed)
        run = Run(name, table, model, result, time.process_time() - began)
        found |= {f"{label}: {column.title}": column.of(run) for column in columns}
    return found


def _cells(methods: Any, columns: Sequence[Column], wide: bool, frame: pd.DataFrame) -> dict[str, str]:
    cells = {m: {own.title: own.cell(frame[f"{m}: {own.title}"]) for own in columns} for m in methods}
    return {m: ", ".join(each.values()) for m, each in cells.items()} if wide else cells.popitem()[1]

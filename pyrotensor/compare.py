"""`pt.compare`: models and methods, scored on the same held-out rows."""

import time
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from pyrotensor.auto import auto
from pyrotensor.auto.candidates import suggested
from pyrotensor.data import Observations
from pyrotensor.data.answers import covering
from pyrotensor.data.time.timing import clock_of
from pyrotensor.data.traits import Traits
from pyrotensor.engine.tracing.isolation import long_turn
from pyrotensor.errors import DataError, FitWarning, UnsupportedError, require_count, require_seed, unknown
from pyrotensor.evaluation.imitation import folds_of
from pyrotensor.evaluation.layout import CELLS, Layout
from pyrotensor.evaluation.naive import naive_scores
from pyrotensor.evaluation.questions import questions_of
from pyrotensor.evaluation.splits import SINGLE, rolling
from pyrotensor.fit import fit
from pyrotensor.fitting.call import on_device
from pyrotensor.infer import Method, options_of
from pyrotensor.models import Biases
from pyrotensor.models.base import require_observations
from pyrotensor.models.model import Model, require_model
from pyrotensor.models.rows import Rows, read_target
from pyrotensor.posterior import Posterior


@long_turn()
def compare(
    models: Mapping[Hashable, Any],
    data: Any,
    methods: str | Method | Sequence[str | Method] | None = None,
    folds: int = 5,
    seed: int = 0,
    *,
    top: Hashable | None = None,
    horizon: int | None = None,
    target: Rows | None = None,
    device: Any = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """A row for each model, method and fold: `model`, `method`, `fold`, the fit's `seconds`, and the scores.

    `models` is a dict by name, and the baselines "mean" and "biases" are added. With no `methods`, each model
    has its default. `data` is cut at random into `folds`, where 1 holds out a fifth. It may instead be a
    pair (train, test). `note` says why a pair could not be fitted, or what its fit warned of.
    `top` names a mode, and adds the scores of ranking its labels. For data `with_zeros`, it is the last
    mode by default, and those are the only scores.
    With a `horizon`, each fold is a forecast of so many times, by rolling origin. Wherever time is held out,
    the "last value" and the "seasonal naive" are baselines too. Coupled models have a row for each `table`.
    With a `target`, which has rows that will be asked about, the folds imitate the commonest kind of those.
    The model "auto" is `pt.auto` at "quick", which is told of each fold's rows.
    """
    if not isinstance(models, Mapping) or not models:
        raise DataError(f"models must be a dict from names to decompositions, not {models!r}")
    searched = [name for name, model in models.items() if isinstance(model, str) and model == "auto"]
    models = {name: _stand_in(data) if name in searched else model for name, model in models.items()}
    for model in models.values():
        require_model(model)
    if len({type(model._baselines()["mean"]) for model in models.values()}) > 1:
        raise DataError(
            "a LatentClass, a Density or a Coupled scores other things, so compare it with its own kind"
        )
    first = next(iter(models.values()))
    baselines, named = first._baselines(), _named(methods)
    for name in baselines.keys() & models.keys():
        raise DataError(f"{name!r} is the name of a baseline, which is always added; give your model another")
    parts = _parts(first, data, folds, seed, horizon, target)
    runs: list[Any] = [(name, model, None, None) for name, model in baselines.items()]
    runs += [
        (name, model, *method)
        for name, model in models.items()
        for method in ([("auto", None)] if name in searched else named)
    ]
    rows, hidden = _naive(models, parts), None if progress is None else not progress
    with tqdm(total=len(runs) * len(parts), desc="compare", unit=" fits", disable=hidden, leave=False) as bar:
        for name, model, label, method in runs:
            for fold, (train, test) in enumerate(parts):
                scoring = partial(_by_table, train=train, test=test, top=top)
                fitting: Any = partial(fit, model._covering(train, test), train, method, device=device)
                if name in searched:
                    fitting = partial(auto, on_device(train, device), effort="quick", target=test)
                for row in _scored(
                    model, partial(fitting, seed=seed, progress=False), scoring, name in baselines
                ):
                    rows.append({"model": name, "fold": fold} | row | ({"method": label} if label else {}))
                bar.update()
    if len({model._nll_of for model in models.values()}) > 1:
        warnings.warn(
            "nll is that of a density under some of these likelihoods, and may be that of a probability "
            "under the others; between those, compare the other scores",
            stacklevel=3,
        )
    frame = pd.DataFrame(rows)
    keys = [key for key in ("model", "method", "fold", "table", "seconds") if key in frame]
    return frame[[*keys, *frame.columns.drop([*keys, "note"]), "note"]]


def _stand_in(data: Any) -> Model:
    """For `auto`, a model that reads the table as that does."""
    require_observations(table := data[0] if isinstance(data, tuple) and data else data)
    return Biases(likelihood=suggested(Traits(table))[0])


def _parts(
    first: Model, data: Any, folds: int, seed: int, horizon: int | None, target: Rows | None
) -> list[Any]:
    """The pairs (train, test)."""
    is_pair = isinstance(data, tuple) and len(data) == 2
    if target is not None:
        if is_pair or horizon is not None or not isinstance(data, Observations):
            raise DataError("target= says how to cut one table, so it goes with no horizon and no pair")
        data, count = first._prepared(data), require_count("folds", folds)
        if (question := questions_of(data, Layout.of(data), read_target(data, target))[0]).kind != CELLS:
            parts, variables = SINGLE if count == 1 else count, Traits(data).variables
            return [
                fold[:2] for fold in folds_of(question, data, parts, count, require_seed(seed), variables)
            ]
    if is_pair:
        return [(_with_answers(*data), data[1])]
    if horizon is None:
        return first._folds(data, folds, seed)
    return rolling(data if isinstance(data, Mapping) else first._prepared(data), folds, horizon)


def _scored(
    model: Model, fitting: Callable[[], Posterior], scoring: Callable[[Posterior], Any], baseline: bool
) -> list[dict[str, Any]]:
    """What a baseline cannot fit is a mistake in the data, and is raised."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        began = time.perf_counter()
        try:
            posterior = fitting()
            seconds, scores = time.perf_counter() - began, scoring(posterior)
        except (UnsupportedError, DataError) as error:
            if baseline:
                raise
            return [{"method": model._method or "default", "note": f"no scores: {error}"}]
    warned = [str(warning.message) for warning in caught if issubclass(warning.category, UserWarning)]
    note = "" if baseline else "; ".join(warned)
    return [{"method": posterior.method, "seconds": seconds, **figures, "note": note} for figures in scores]


def _naive(models: Mapping[Hashable, Model], parts: Sequence[Any]) -> list[dict[str, Any]]:
    """The rows of the naive forecasts, if all the held-out rows come later."""
    rows = []
    for fold, (train, test) in enumerate(parts):
        times = [part.times if isinstance(part, Observations) else None for part in (train, test)]
        if times[0] is None or times[1] is None or train._zeros or times[1].min() <= times[0].max():
            return []
        periods = [period for model in models.values() for period in model._periods(clock_of(train))]
        for name, scores in naive_scores(train, test, periods).items():
            rows.append({"model": name, "method": "none", "fold": fold, "seconds": 0.0, **scores, "note": ""})
    return sorted(rows, key=lambda row: row["model"])


def _with_answers(train: Any, test: Any) -> Any:
    if isinstance(train, Mapping) and isinstance(test, Mapping):
        return {name: _with_answers(table, test.get(name)) for name, table in train.items()}
    are_tables = isinstance(train, Observations) and isinstance(test, Observations)
    return covering(train, test) if are_tables else train


def _by_table(posterior: Posterior, train: Any, test: Any, top: Hashable | None) -> list[dict[str, Any]]:
    if not isinstance(train, Mapping):
        return [_scores(posterior, train, test, top)]
    modes = [mode for table in train.values() for mode in table.modes]
    if top is not None and top not in modes:
        raise unknown("mode", top, dict.fromkeys(modes))
    return [
        {"table": name, **_scores(table, train[name], rows, top if top in train[name].modes else None)}
        for name, table, rows in posterior._each(test)
    ]


def _scores(posterior: Posterior, train: Any, test: Any, top: Hashable | None) -> dict[str, float]:
    if isinstance(train, Observations) and train._zeros:
        return posterior.score_top(test, train.modes[-1] if top is None else top, exclude=train)
    if top is None:
        return posterior.score(test)
    events = train._take((train.values > 0).nonzero()[:, 0])
    return posterior.score(test) | posterior.score_top(test, top, exclude=events)


def _named(methods: Any) -> list[tuple[Any, Any]]:
    """Each method's name in the table, and its options. Two of one kind are told apart by those."""
    listed = [methods] if isinstance(methods, str | Method | None) else list(methods)
    options = list(dict.fromkeys(map(options_of, listed)))
    if not options:
        raise DataError("methods is empty; None gives each model its default")
    kinds = list(map(type, options))
    return [
        (option and (option.name if kinds.count(type(option)) == 1 else repr(option)), option)
        for option in options
    ]

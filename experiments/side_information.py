"""What do features, non-negative factors and coupled tables gain? The arguments name some of the parts."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from films import MODES, films, held_out
from report import chosen, publish
from tensorly.decomposition import non_negative_parafac
from tensorly.metrics import congruence_coefficient

import pyrotensor as pt

Rows = Iterator[dict[str, Any]]
SEEDS = range(5)


def on_films() -> Rows:
    ratings, features = films()
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(len(features), 50)), features.index)
    for name, frame in {
        "none": None,
        "year and genres": features,
        "and 50 of noise": features.join(noise),
    }.items():
        row: dict[str, Any] = {"features": name}
        for cold, title in ((False, "rows at random"), (True, "whole films")):
            train, test = held_out(ratings, cold)
            data = pt.Observations.from_frame(
                train, MODES, "rating", features=None if frame is None else {"movieId": frame}
            )
            score = pt.fit(pt.CP(10), data).score(test)
            row |= {title: score["rmse"], f"{title}: coverage": f"{score['coverage']:.1%}"}
        yield row


def on_non_negative() -> Rows:
    """Rank 4, 30 x 25 x 20, half hidden, with noise a tenth of the signal. TensorLy has five starts."""
    draws = {
        "uniform": lambda rng, n: rng.random((n, 4)),
        "exponential": lambda rng, n: rng.exponential(size=(n, 4)),
    }
    for kind, draw in draws.items():
        ours, theirs, seconds = [], [], np.zeros(2)
        for rng in map(np.random.default_rng, SEEDS):
            truth = [draw(rng, n) for n in (30, 25, 20)]
            signal = np.einsum("ir,jr,kr->ijk", *truth)
            y, seen = (
                signal + 0.1 * signal.std() * rng.normal(size=signal.shape),
                rng.random(signal.shape) < 0.5,
            )
            began, data = time.process_time(), pt.Observations.from_dense(np.where(seen, y, np.nan))
            posterior = pt.fit(pt.CP(4, factors=pt.priors.NonNegative(), bias=False), data)
            ours.append(pt.align(posterior, dict(zip(data.modes, truth, strict=True))).score)
            between, options = (
                time.process_time(),
                {"mask": seen, "init": "random", "n_iter_max": 2000, "tol": 1e-9},
            )
            fits = [non_negative_parafac(y * seen, 4, random_state=k, **options) for k in range(5)]
            best = min(fits, key=lambda fit: ((fit.to_tensor() - y)[seen] ** 2).sum())
            theirs.append(congruence_coefficient(truth, best.factors)[0])
            seconds += between - began, time.process_time() - between
        scores = {"ours": ours, "TensorLy's": theirs}
        yield (
            {"true factors": kind}
            | {n: f"{np.mean(s):.4f}, at least {min(s):.4f}" for n, s in scores.items()}
            | {"time": f"{seconds[0] / seconds[1]:.2f}"}
        )


def coupled_tables(seed: int, entries: int) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Ratings of two components and tags of those and a third, and the ratings of the users who only tag."""
    rng = np.random.default_rng(seed)
    users, tables = rng.normal(size=(150, 3)), []
    for mode, size, weights in (("item", 60, [1.0, 0.7, 0.0]), ("tag", 40, [0.6, 1.0, 1.0])):
        user, other = np.divmod(rng.permutation(150 * size)[:entries], size)
        f = (users[user] * weights * rng.normal(size=(size, 3))[other]).sum(1)
        tables.append(pd.DataFrame({"user": user, mode: other, "y": f + 0.3 * rng.normal(size=entries)}))
    return tables[0].query("user >= 50"), tables[1], tables[0].query("user < 50")


def on_coupled(method: Any = None) -> Rows:
    for entries, second in ((1500, "real"), (4000, "real"), (4000, "yes/no")):
        ratios, used = [], []
        for seed in SEEDS:
            ratings, tags, test = coupled_tables(seed, entries)
            likelihood = pt.likelihoods.Gaussian() if second == "real" else pt.likelihoods.Probit()
            tags = tags if second == "real" else tags.assign(y=tags["y"] > 0)
            a, b = (pt.Observations.from_frame(own, list(own)[:2], "y") for own in (ratings, tags))
            model = pt.Coupled({"ratings": pt.CP(6), "tags": pt.CP(6, likelihood=likelihood)})
            both = pt.fit(model, {"ratings": a, "tags": b}, method)
            ratios.append(
                both["ratings"].score(test)["rmse"] / pt.fit(pt.CP(6), a, "cmm").score(test)["rmse"]
            )
            used.append("{} and {}".format(*(both.explained() > 0.02).sum()))
        yield {
            "entries a table": entries,
            "tags": second,
            "RMSE over a lone fit's": f"{min(ratios):.2f} to {max(ratios):.2f}",
            "components above 2%": ", ".join(used),
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    parts = {"films": on_films, "non-negative": on_non_negative, "coupled": on_coupled}
    for part in chosen(parts):
        publish(f"side_information.py {part}", parts[part](), keys=0)

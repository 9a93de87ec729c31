"""`pt.auto` with no other arguments, beside the best peer. The arguments name some sets, and an effort."""

import sys
import time
from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch
from films import MODES, films, held_out, likes
from report import OUT, chosen, publish

import pyrotensor as pt

# Recorded on the same rows, at their best settings, and not run again here.
PEERS = {
    "alog": "LightGBM 0.762",
    "movielens": "myFM 0.833",
    "dblp-temporal": "LightGBM 0.205",
    "beijing": "published 0.237",
    "us-temperature": "LightGBM 1.447",
    "hangzhou": "BTMF 30.03",
    "cold-films": "LightGBM 0.919",
    "likes": "EASE 0.264",
    "dblp-binary": "SMURFF 0.956",
    "acc": "SMURFF 0.325",
}


def load(name: str) -> tuple[pt.Observations, Any, Any]:
    """The training data, the test rows, and `by`."""
    if name == "cold-films":
        ratings, features = films()
        train, test = held_out(ratings, cold=True)
        return (
            pt.Observations.from_frame(train, MODES, "rating", features={MODES[1]: features}),
            test,
            MODES[1],
        )
    return *(likes() if name == "likes" else pt.datasets.load(name)), None


def scores(posterior: pt.Posterior, name: str, train: pt.Observations, test: Any) -> dict[str, Any]:
    if name == "likes":
        return {"score": posterior.score_top(test, "item", exclude=train)["ndcg"], "nll": "", "coverage": ""}
    found = posterior.score(test)
    return {
        "score": found.get("auc", found["rmse"]),
        "nll": found["nll"],
        "coverage": "" if "auc" in found else f"{found['coverage']:.1%}",
    }


def rows(effort: str) -> Iterator[dict[str, Any]]:
    for name in chosen(PEERS):
        (train, test, by), began = load(name), time.process_time()
        posterior = pt.auto(train, effort=effort, by=by)
        seconds = round(time.process_time() - began)
        with pd.option_context("display.max_colwidth", None):
            (OUT / f"auto-{name}-{effort}.txt").write_text(posterior.leaderboard.round(4).to_string() + "\n")
        ours, best = (scores(own, name, train, test) for own in (posterior, posterior.best))
        yield {
            "data": name,
            "the best peer": PEERS[name],
            "RMSE, AUC or NDCG": ours["score"],
            "nll": ours["nll"],
            "coverage": ours["coverage"],
            "the best single model": best["score"],
            "its nll": best["nll"],
            "seconds": seconds,
        }


if __name__ == "__main__":
    torch.set_num_threads(1)
    OUT.mkdir(exist_ok=True)
    effort = next((word for word in sys.argv if word in ("quick", "thorough")), "normal")
    publish(f"auto_scores.py {effort}", rows(effort))

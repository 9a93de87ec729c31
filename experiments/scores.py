"""How accurate are the defaults, on fold 0 of each benchmark? Arguments name the sets to run."""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

from report import baselines, print_table

import pyrotensor as pt

PROBIT = pt.likelihoods.Probit()
RUNS = {
    "alog": [
        (pt.CP(10), "gibbs"),
        (pt.CP(10), "cmm"),
        (pt.CP(5), "cmm"),
        (pt.CP(5), "ep"),
        (pt.CP(5), "svi"),
        (pt.Tucker(5), "cmm"),
    ],
    "movielens": [(pt.CP(10), own) for own in ("gibbs", "cmm", "ep")],
    "acc": [(pt.CP(8), own) for own in ("gibbs", "cmm")],
    "dblp-binary": [(pt.CP(10, likelihood=PROBIT), own) for own in ("gibbs", "ep")],
}


def rows(name: str) -> Iterator[dict[str, Any]]:
    train, test = pt.datasets.load(name)
    likelihood = RUNS[name][0][0].likelihood
    metric = "auc" if likelihood == PROBIT else "rmse"
    trivial = baselines(train, test, likelihood)
    for model, method in RUNS[name]:
        posterior = pt.fit(model, train, method)
        score, history = posterior.score(test), posterior.history
        yield {
            "data": name,
            "model": f"{type(model).__name__}({model.rank})",
            "method": method,
            "RMSE or AUC": score[metric],
            **trivial,
            "coverage": "" if likelihood == PROBIT else f"{score['coverage']:.1%}",
            "sweeps or steps": len(history),
            "R-hat": f"{history['r_hat'].iloc[-1]:.2f}" if "r_hat" in history else "",
            "seconds": round(history["seconds"].iloc[-1]),
        }


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* ignores the data's times")
    print_table(row for name in sys.argv[1:] or RUNS for row in rows(name))

"""How accurate are the defaults, on fold 0 of each benchmark? Arguments name the sets to run."""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

from report import error_of_the_mean, print_table

import pyrotensor as pt
from pyrotensor.models import Biases

PROBIT = pt.likelihoods.Probit()
RUNS = {
    "alog": [
        (pt.CP(10), "cmm"),
        (pt.CP(5), "cmm"),
        (pt.CP(5), "ep"),
        (pt.CP(5), "svi"),
        (pt.Tucker(5), "cmm"),
    ],
    "movielens": [(pt.CP(10), "cmm"), (pt.CP(10), "ep")],
    "acc": [(pt.CP(8), "cmm")],
    "dblp-binary": [(pt.CP(10, likelihood=PROBIT), "ep")],
}


def rows(name: str) -> Iterator[dict[str, Any]]:
    train, test = pt.datasets.load(name)
    likelihood = RUNS[name][0][0].likelihood
    metric = "auc" if likelihood == PROBIT else "rmse"
    mean = 0.5 if likelihood == PROBIT else error_of_the_mean(train, test)
    biases = pt.fit(Biases(likelihood=likelihood), train).score(test)[metric]
    for model, method in RUNS[name]:
        posterior = pt.fit(model, train, method)
        score, history = posterior.score(test), posterior.history
        yield {
            "data": name,
            "model": f"{type(model).__name__}({model.rank})",
            "method": method,
            "RMSE or AUC": score[metric],
            "the mean": mean,
            "biases": biases,
            "coverage": "" if likelihood == PROBIT else f"{score['coverage']:.1%}",
            "sweeps or steps": len(history),
            "seconds": round(history["seconds"].iloc[-1]),
        }


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* ignores the data's times")
    print_table(row for name in sys.argv[1:] or RUNS for row in rows(name))

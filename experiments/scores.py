"""How accurate are the defaults, on fold 0 of each benchmark? Arguments name the sets to run."""

import warnings
from collections.abc import Iterator
from typing import Any

from report import baselines, chosen, publish

import pyrotensor as pt

PROBIT = pt.likelihoods.Probit()
RUNS = {
    "alog": [
        (pt.CP(10, likelihood=pt.likelihoods.Hurdle()), "gibbs"),
        (pt.CP(10), "gibbs"),
        (pt.CP(10), "cmm"),
        (pt.CP(5), "cmm"),
        (pt.CP(5), "ep"),
        (pt.CP(5), "svi"),
        (pt.Tucker(5), "cmm"),
    ],
    "movielens": [(pt.CP(10), own) for own in ("gibbs", "cmm", "ep")],
    "dblp-temporal": [(pt.zoo.BCTT(3), "ep")],
    "beijing": [(pt.zoo.BCTT(5, series=pt.priors.Matern()), "cmm")],
    "acc": [(pt.CP(8), own) for own in ("gibbs", "cmm")],
    "dblp-binary": [(pt.CP(10, likelihood=PROBIT), own) for own in ("gibbs", "ep")],
}


def rows(name: str) -> Iterator[dict[str, Any]]:
    train, test = pt.datasets.load(name)
    likelihood = RUNS[name][-1][0].likelihood
    metric = "auc" if likelihood == PROBIT else "rmse"
    trivial = baselines(train, test, likelihood)
    for model, method in RUNS[name]:
        posterior = pt.fit(model, train, method)
        score, history = posterior.score(test), posterior.history
        extras = ", series" * bool(model.series) + ", Hurdle" * (model.likelihood != likelihood)
        yield {
            "data": name,
            "model": f"{type(model).__name__}({model.rank}{extras})",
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
    warnings.filterwarnings("ignore", "gibbs has not converged")  # the table has its R-hat
    publish("scores.py", (row for name in chosen(RUNS) for row in rows(name)), keys=3)

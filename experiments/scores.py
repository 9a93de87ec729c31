"""How accurate are the defaults, on fold 0 of each benchmark? Arguments name the sets to run."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

from report import baselines, chosen, print_table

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
# Recorded on the same rows, at their best settings, and not run again here.
OTHERS = ["SMURFF", "myFM", "LightGBM", "the papers' best"]
RECORDED = {
    "alog": [0.822, 0.854, 0.762, "about 1.00"],
    "movielens": [0.838, 0.833, 0.879, 0.895],
    "dblp-temporal": [0.222, 0.209, 0.205, "0.202, five folds"],
    "beijing": [0.325, 0.375, 0.270, 0.237],
    "acc": [0.325, "", "", 0.342],
    "dblp-binary": [0.956, "", "", 0.88],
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


def best(table: list[dict[str, Any]], name: str) -> dict[str, Any]:
    pick = max if name == "dblp-binary" else min
    own = pick((row for row in table if row["data"] == name), key=lambda row: row["RMSE or AUC"])
    ours = {"our best": own["RMSE or AUC"], "by": f"{own['model']}, {own['method']}"}
    trivial = {key: own[key] for key in ("the mean", "biases")}
    return {"data": name, **trivial, **ours, **dict(zip(OTHERS, RECORDED[name], strict=True))}


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* ignores the data's times")
    warnings.filterwarnings("ignore", "gibbs has not converged")  # the table has its R-hat
    printed, kept = itertools.tee(row for name in chosen(RUNS) for row in rows(name))
    print_table(printed)
    print()
    table = list(kept)
    print_table(best(table, name) for name in chosen(RUNS))

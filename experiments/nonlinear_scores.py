"""How accurate are the nonlinear models on fold 0, with the defaults? Arguments choose sets and models.

It also saves the plots of SBDT's weights on acc, and of POND's candidates on dblp-binary, in out/.
"""

from collections.abc import Iterator
from typing import Any

from report import baselines, chosen, publish, save

import pyrotensor as pt
from pyrotensor.zoo import POND, SBDT

PROBIT = pt.likelihoods.Probit()
RUNS = {
    "alog": [SBDT(8), POND(10)],
    "acc": [SBDT(8)],
    "dblp-binary": [SBDT(8, likelihood=PROBIT), POND(10, likelihood=PROBIT)],
}


def rows(name: str) -> Iterator[dict[str, Any]]:
    train, test = pt.datasets.load(name)
    trivial = baselines(train, test, RUNS[name][0].likelihood)
    for model in (own for own in RUNS[name] if type(own).__name__ in chosen(["SBDT", "POND"])):
        posterior = pt.fit(model, train)
        score, layers = posterior.score(test), posterior.weights()
        sparse = isinstance(model, SBDT)
        on = sparse and sum(own.selected.sum() for own in layers) / sum(own.mean.size for own in layers)
        yield {
            "data": name,
            "model": f"{type(model).__name__}({model.rank})",
            "RMSE or AUC": score.get("auc", score["rmse"]),
            **trivial,
            "coverage": "" if "auc" in score else f"{score['coverage']:.1%}",
            "weights off": f"{1 - on:.0%}" if sparse else "",
            "seconds": round(posterior.history["seconds"].iloc[-1]),
        }
        if name == "acc":
            save(pt.plot.weights(posterior), "weights")
        elif name == "dblp-binary" and not sparse:
            row = train.to_frame().query("value == 1")[:1]
            save(pt.plot.candidates(posterior, row, "venue"), "candidates")


if __name__ == "__main__":
    publish("nonlinear_scores.py", (row for name in chosen(RUNS) for row in rows(name)), keys=2)

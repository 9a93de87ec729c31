"""How accurate is one pass over fold 0, with the defaults? Arguments name the sets to run.

It also saves the plots of alog's streams in out/.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

from report import baselines, publish, save

import pyrotensor as pt
from pyrotensor.zoo import BASS, POST

PROBIT = pt.likelihoods.Probit()
RUNS = {
    "alog": [POST(5), BASS(5)],
    "movielens": [POST(5)],
    "acc": [POST(8), BASS(5)],
    "dblp-binary": [POST(8, likelihood=PROBIT), BASS(5, likelihood=PROBIT)],
}


def rows(name: str) -> Iterator[dict[str, Any]]:
    train, test = pt.datasets.load(name)
    metric = "auc" if RUNS[name][0].likelihood == PROBIT else "rmse"
    trivial = baselines(train, test, RUNS[name][0].likelihood)
    for model in RUNS[name]:
        plain = pt.fit(model, train)
        biased = pt.fit(type(model)(model.rank, bias=True, likelihood=model.likelihood), train)
        variational = pt.fit(model, train, pt.infer.ADF(inner="cmm"))
        yield {
            "data": name,
            "model": f"{type(model).__name__}({model.rank})",
            "RMSE or AUC": plain.score(test)[metric],
            "`bias=True`": biased.score(test)[metric],
            '`inner="cmm"`': variational.score(test)[metric],
            **trivial,
            "selected": f"{plain.core().selected.mean():.0%}" if isinstance(model, BASS) else "",
            "seconds": round(plain.history["seconds"].iloc[-1]),
        }


def plots() -> None:
    train, _ = pt.datasets.load("alog")
    streams = {repr(model): pt.fit(model, train, pt.infer.ADF(batch_size=512)) for model in RUNS["alog"]}
    save(pt.plot.running_error(streams), "running_error")
    save(pt.plot.selection(streams["BASS(rank=5)"]), "selection")
    save(pt.plot.core_clusters(streams["BASS(rank=5)"]), "core_clusters")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* ignores the data's times")
    publish("stream_scores.py", (row for name in sys.argv[1:] or RUNS for row in rows(name)), keys=2)
    plots()

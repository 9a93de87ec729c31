"""Does BCTT with a process for each series beat interpolation on beijing, fold 0? It also saves plots."""

import warnings

import numpy as np
from report import baselines, publish, save

import pyrotensor as pt
from pyrotensor.zoo import BCTT

MATERN = pt.priors.Matern()
MODELS = {
    "BCTT(5)": BCTT(5),
    "BCTT(5, series=Matern())": BCTT(5, series=MATERN),
    'the same, with Gaussian(by="pollutant")': BCTT(
        5, series=MATERN, likelihood=pt.likelihoods.Gaussian(by="pollutant")
    ),
}


def error_of_interpolation(train: pt.Observations, test: pt.Observations) -> float:
    known, misses = train.to_frame().sort_values("time").groupby(list(train.modes)), []
    for labels, rows in test.to_frame().groupby(list(train.modes)):
        misses += [
            rows["value"] - np.interp(rows["time"], *known.get_group(labels)[["time", "value"]].T.values)
        ]
    return float(np.mean(np.concatenate(misses) ** 2) ** 0.5)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* ignores the data's times")
    train, test = pt.datasets.load("beijing")
    trivial = baselines(train, test, pt.likelihoods.Gaussian())
    trivial["linear interpolation"] = error_of_interpolation(train, test)
    posteriors = {name: pt.fit(model, train) for name, model in MODELS.items()}
    scores = {name: (own.score(test), own.history["seconds"].iloc[-1]) for name, own in posteriors.items()}
    publish(
        "time_series.py",
        [{"model": name, "RMSE": error, "coverage": "", "seconds": ""} for name, error in trivial.items()]
        + [
            {
                "model": name,
                "RMSE": score["rmse"],
                "coverage": f"{score['coverage']:.1%}",
                "seconds": round(seconds),
            }
            for name, (score, seconds) in scores.items()
        ],
    )
    posterior = posteriors["BCTT(5, series=Matern())"]
    save(pt.plot.core_over_time(posterior, elements=3), "core_over_time")
    save(pt.plot.core_structure(posterior), "core_structure")
    save(pt.plot.series(posterior, {"station": 0, "pollutant": 0}, train), "series")

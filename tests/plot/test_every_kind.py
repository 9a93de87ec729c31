"""Every plot on every kind of posterior: a figure, or an error that says why there is none."""

import inspect
import re

import numpy as np
import pytest
from matplotlib import pyplot

import pyrotensor as pt
from tests.helpers import MODES, beta_mixture, planted, quick_fit

FRAME = planted(entries=300).assign(t=np.arange(300) % 7, n=np.arange(300) % 3)
PLOTS = [name for name in pt.plot.__all__ if name != "graphical_model"]


def table(value="y", **columns):
    return pt.Observations.from_frame(FRAME, MODES, value, **columns)


def tables():
    return {"a": table(), "b": table("f")}


def updated(posterior):
    posterior.update(FRAME[:30])
    return posterior


MIXED = pt.Ensemble([pt.CP(1), pt.Biases(series=pt.priors.Matern())], [0.5, 0.5])
COUPLED = pt.Coupled({"a": pt.CP(1), "b": pt.CP(1)})
KINDS = {
    "biases": lambda: quick_fit(pt.Biases(), table()),
    "sparse": lambda: quick_fit(pt.zoo.BASS(2), table(), "adf"),
    "sampled": lambda: quick_fit(pt.CP(2), table(), pt.infer.Gibbs(warmup=2, draws=6)),
    "time": lambda: quick_fit(pt.CP(1, series=pt.priors.Matern()), table(time="t"), pt.infer.CMM(sweeps=2)),
    "network": lambda: quick_fit(pt.Neural(1), table(), pt.infer.CMM(sweeps=1)),
    "classes": lambda: quick_fit(pt.LatentClass(2), table("n")),
    "density": lambda: quick_fit(pt.Density(2), beta_mixture(200, 2)[0], pt.infer.SVI(steps=3)),
    "marginal": lambda: KINDS["density"]().marginal(["x0"]),
    "ensemble": lambda: quick_fit(MIXED, table(time="t"), validation=FRAME[:20]),
    "stream": lambda: updated(KINDS["ensemble"]()),
    "coupled": lambda: quick_fit(COUPLED, tables(), validation={"a": FRAME[:9], "b": FRAME[:9]}),
}


BARS = {"calibration", "coverage", "pit", "candidates"}
DRAWN = {
    "biases": BARS,
    "sparse": BARS | {"factors", "selection", "core_clusters", "running_error"},
    "sampled": BARS | {"factors", "explained", "against_sampler"},
    "time": BARS
    | {"factors", "explained", "components", "forecast", "series", "core_over_time", "core_structure"},
    "network": BARS | {"factors", "weights"},
    "classes": BARS | {"factors", "profiles"},
    "density": {"factors", "marginal"},
    "marginal": {"marginal"},
    "ensemble": BARS | {"forecast", "series", "error_over_time"},
    "stream": BARS | {"forecast", "series", "error_over_time", "running_error"},
    "coupled": {"explained", "error_over_time"},
}
# Why a plot may refuse a posterior that is of its own kind.
REASONS = {
    "against_sampler": "no chains|own chains",
    "coefficients": "has no covariates",
    "components": "does not vary with time",
    "core_clusters": "no site named 'core'|selects nothing",
    "core_over_time": "does not vary with time",
    "core_structure": "does not vary with time",
    "error_over_time": "needs fits that all had validation=",
    "explained": "reads the components of a CP",
    "factors": "has no factor for mode",
    "forecast": "does not vary with time",
    "reliability": "needs a likelihood of yes/no values",
    "running_error": "needs a posterior that has taken in batches",
    "selection": "no site named 'core'|selects nothing",
    "series": "does not vary with time",
    "weights": "has no network",
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_plot_draws_or_refuses(kind):
    posterior, row, drawn = KINDS[kind](), FRAME[:1], set()
    given = {"rows": FRAME[:40], "row": row, "mode": "item", "labels": row[MODES].iloc[0].to_dict()}
    given |= {"horizon": 2, "columns": ["x0"], "sampler": posterior}
    for name in PLOTS:
        _, *others = inspect.signature(plot := getattr(pt.plot, name)).parameters.values()
        try:
            figure = plot(
                posterior, **{own.name: given[own.name] for own in others if own.default is own.empty}
            )
        except (pt.DataError, pt.UnsupportedError) as error:
            is_other_kind = isinstance(error, pt.UnsupportedError) and re.search(
                r"^this plot draws|^the posterior of .* has no|posterior\.best\.|belongs to one table",
                str(error),
            )
            assert is_other_kind or re.search(REASONS[name], str(error)), (name, error)
        else:
            assert any(axes.has_data() for axes in figure.axes), name
            pyplot.close(figure)
            drawn.add(name)
    assert drawn == DRAWN[kind]


@pytest.mark.parametrize(
    ("model", "data", "sites"),
    [
        (MIXED, table(time="t"), {"0/factor_user", "1/series", "1/y"}),
        (COUPLED, tables(), {"factor_user", "b/y"}),
    ],
    ids=["ensemble", "coupled"],
)
def test_a_graph_has_the_sites_of_every_part(model, data, sites):
    figure = pt.plot.graphical_model(model, data)
    assert sites <= {text.get_text().partition("\n")[0] for text in figure.axes[0].texts}
    pyplot.close(figure)


def test_candidates_takes_a_dict_of_labels():
    figure = pt.plot.candidates(KINDS["biases"](), {"user": "user1", "day": "day0"}, "item")
    assert figure.axes[0].get_title() == "Each item, for user user1, day day0"
    pyplot.close(figure)

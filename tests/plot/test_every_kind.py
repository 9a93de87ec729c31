"""Every plot on every kind of posterior: a figure, or an error that says why there is none."""

import inspect

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import pyrotensor as pt
from tests.helpers import MODES, beta_mixture, planted, quick_fit

FRAME = planted(entries=300).assign(t=np.arange(300) % 7, n=np.arange(300) % 3)
PLOTS = [name for name in pt.plot.__all__ if name != "graphical_model"]


def table(value="y", **columns):
    return pt.Observations.from_frame(FRAME, MODES, value, **columns)


KINDS = {
    "biases": lambda: quick_fit(pt.Biases(), table()),
    "sparse": lambda: quick_fit(pt.zoo.BASS(2), table(), "adf"),
    "sampled": lambda: quick_fit(pt.CP(2), table(), pt.infer.Gibbs(warmup=2, draws=6)),
    "time": lambda: quick_fit(pt.CP(1, series=pt.priors.Matern()), table(time="t"), pt.infer.CMM(sweeps=2)),
    "network": lambda: quick_fit(pt.Neural(1), table(), pt.infer.CMM(sweeps=1)),
    "classes": lambda: quick_fit(pt.LatentClass(2), table("n")),
    "density": lambda: quick_fit(pt.Density(2), beta_mixture(200, 2)[0], pt.infer.SVI(steps=3)),
    "marginal": lambda: KINDS["density"]().marginal(["x0"]),
    "ensemble": lambda: quick_fit(pt.Ensemble([pt.CP(1), pt.Biases()], [0.5, 0.5]), table()),
    "coupled": lambda: quick_fit(pt.Coupled({"a": pt.CP(1), "b": pt.CP(1)}), {"a": table(), "b": table("f")}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_plot_draws_or_refuses(kind):
    posterior, row, drawn = KINDS[kind](), FRAME[:1], 0
    given = {"rows": FRAME[:40], "row": row, "mode": "item", "labels": row[MODES].iloc[0].to_dict()}
    given |= {"horizon": 2, "columns": ["x0"], "sampler": posterior}
    for name in PLOTS:
        _, *others = inspect.signature(plot := getattr(pt.plot, name)).parameters.values()
        try:
            figure = plot(
                posterior, **{own.name: given[own.name] for own in others if own.default is own.empty}
            )
        except (pt.DataError, pt.UnsupportedError) as error:
            assert len(str(error)) > 20, name
            assert (
                kind != "density"
                or name not in ("weights", "candidates")
                or isinstance(error, pt.UnsupportedError)
            )
        else:
            assert isinstance(figure, Figure), name
            pyplot.close(figure)
            drawn += 1
    assert drawn

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import pyrotensor as pt
from tests.helpers import MODES, planted, quick_fit

ROWS = planted(entries=2400)
TEST = ROWS[1200:]


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def fits():
    data = pt.Observations.from_frame(ROWS[:1200], MODES, "y")
    methods = {"$cmm_{": pt.infer.CMM(sweeps=8), "_gibbs": pt.infer.Gibbs(warmup=5, draws=40)}
    return {name: quick_fit(pt.CP(2), data, method, validation=TEST[:50]) for name, method in methods.items()}


def test_each_curve_ends_at_its_fits_time_and_error(fits):
    (axes,) = (figure := pt.plot.error_over_time(fits)).axes
    figure.draw_without_rendering()
    assert len(axes.get_legend().texts) == 2
    for line, own in zip(axes.lines, fits.values(), strict=True):
        assert_allclose(
            line.get_xydata()[-1], [own.history["seconds"].iloc[-1], own.score(TEST[:50])["rmse"]]
        )


def test_a_true_model_lies_on_the_diagonal(fits):
    yes_no = pt.CP(2, likelihood=pt.likelihoods.Probit())
    hits = quick_fit(yes_no, pt.Observations.from_frame(ROWS[:1200], MODES, "hit"), pt.infer.EP(sweeps=15))
    for posterior in (fits, hits):
        level, share = pt.plot.calibration(posterior, TEST).axes[0].lines[0].get_data()
        assert_allclose(share, level, atol=0.09)


def test_the_last_panel_sets_each_mean_std_against_the_samplers(fits):
    cmm, gibbs = fits.values()
    *panels, last = pt.plot.against_sampler(cmm, gibbs, TEST[:40]).axes
    assert_allclose(last.lines[0].get_data(), [own.predict(TEST[:40])["mean_std"] for own in (gibbs, cmm)])
    assert [np.trapezoid(*own.lines[0].get_data()[::-1]) for own in panels] == pytest.approx(
        [1] * 3, abs=0.03
    )


def test_a_factors_points_are_its_means(posterior):
    panels = pt.plot.factors(posterior, "item").axes
    assert_allclose([own.lines[1].get_xydata()[:, 0] for own in panels], posterior.factor("item").mean.T)
    assert len(pt.plot.factors(posterior, "item", labels=5).axes[0].get_yticks()) == 5


def test_the_graph_has_an_arrow_from_each_parent(data):
    (axes,) = pt.plot.graphical_model(pt.Tucker(2, bias=False), data).axes
    names = {own.get_position(): own.get_text().split("\n")[0] for own in axes.texts if own.get_text()}
    arrows = [(names[own.xyann], names[own.xy]) for own in axes.texts if not own.get_text()]
    assert len(names) == 12 and arrows.count(("factor_day", "factor_day")) == 2
    assert {parent for parent, child in arrows if child == "y"} == {
        "core",
        "noise_precision",
        *(f"factor_{m}" for m in MODES),
    }


def test_a_mistake_is_named(posterior, fits):
    for call, message in [
        (lambda: pt.plot.error_over_time(posterior), "validation="),
        (lambda: pt.plot.against_sampler(fits, posterior, TEST), "no chains"),
    ]:
        with pytest.raises(pt.DataError, match=message):
            call()
    for other, name in (({}, "dict"), (pt.CP(2), "CP")):
        with pytest.raises(pt.UnsupportedError, match=f"not {name}"):
            pt.plot.calibration(other, TEST)

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pyrotensor as pt
from tests.helpers import quick_fit, simulated

ODD = "_$\\nonsense{$"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def bass(frame):
    data = pt.Observations.from_frame(frame.rename(columns={"day": ODD}), ["user", ODD, "item"], "y")
    return quick_fit(pt.zoo.BASS(3), data, pt.infer.ADF(batch_size=400))


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png")  # a broken formula would raise
    return figure.axes[0]


def test_the_running_error_is_the_historys(bass):
    axes = drawn(pt.plot.running_error({ODD: bass}))
    assert_allclose(axes.lines[0].get_xydata(), bass.history[["entries", "rmse"]])
    assert len(axes.get_legend().get_texts()) == 1


def test_the_selection_shows_every_probability(bass):
    image = drawn(pt.plot.selection(bass)).images[0].get_array()
    assert_allclose(image.T.reshape(3, 3, 3), bass.core().probability)


def test_the_projection_keeps_the_most_variance_that_a_plane_can(bass):
    points = drawn(pt.plot.core_clusters(bass, "item")).collections[0].get_offsets()
    fibres = (bass.core().mean * bass.core().selected).reshape(9, 3)
    assert_allclose(points.var(0, ddof=1), np.linalg.eigvalsh(np.cov(fibres[fibres.any(1)].T))[:0:-1])


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (pt.plot.running_error, "by adf or update"),
        (pt.plot.selection, "SpikeAndSlab"),
        (pt.plot.core_over_time, "BCTT"),
    ],
)
def test_a_posterior_that_lacks_the_part_is_refused(posterior, plot, message):
    with pytest.raises(pt.DataError, match=message):
        plot(posterior)


@pytest.fixture(scope="module", params=["numbers", "datetimes"])
def timed(request):
    rows = simulated(400, size=6).round({"t": 2}).rename(columns={"t": ODD}).replace({"user": {0: ODD}})
    rows["y"] = (1 + rows["item"]) * (3 + rows[ODD]) + rows["y"] / 10  # a slow drift needs only one start
    if request.param == "datetimes":
        rows[ODD] = pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(
            (rows[ODD] * 5000).round(), "h"
        )
    data = pt.Observations.from_frame(rows, ["user", "item"], "y", ODD)
    return rows, quick_fit(pt.zoo.BCTT(2), data, pt.infer.CMM(sweeps=2))


def test_the_curves_and_the_panels_are_the_core(timed):
    rows, posterior = timed
    times = rows[ODD].drop_duplicates().sort_values()[::25]
    core = posterior.core(times).mean
    for line in drawn(pt.plot.core_over_time(posterior, times, elements=3)).lines:
        assert_allclose(line.get_ydata(), core[:, *map(int, line.get_label().split(","))])
    assert_allclose(drawn(pt.plot.core_structure(posterior, times)).images[0].get_array(), core[0].T)


def test_a_series_shows_its_own_rows_and_goes_on_past_them(timed):
    rows, posterior = timed
    axes = drawn(pt.plot.series(posterior, {"user": ODD, "item": 1}, rows))
    assert_allclose(axes.collections[1].get_offsets()[:, 1], rows.query("user == @ODD and item == 1")["y"])
    assert max(axes.lines[0].get_xdata()) > rows[ODD].max()
    with pytest.raises(pt.DataError, match="unknown label of 'item' 77"):
        pt.plot.series(posterior, {"user": ODD, "item": 77})


def test_the_candidates_are_the_predictions_with_the_best_named(bass):
    row = pd.DataFrame({"user": ["user1"], "item": "item2"})
    axes, top = drawn(pt.plot.candidates(bass, row, ODD, k=1)), bass.top(row, ODD, 6, by="upper")
    assert_allclose(axes.collections[0].get_offsets(), top[["mean", "mean_std"]])
    named = [text.get_text().split(": ")[1] for text in axes.figure.legends[0].get_texts()]
    assert named == [bass.top(row, ODD, 1)[ODD].item(), top[ODD].iloc[0]]


def test_the_weights_that_are_off_are_hidden(data):
    posterior = quick_fit(pt.zoo.SBDT(2, widths=(30,)), data, "adf")
    shown, layer = drawn(pt.plot.weights(posterior)).images[0].get_array(), posterior.weights()[0]
    assert 0 < layer.selected.mean() < 1
    assert_allclose(shown.filled(0), layer.mean * layer.selected)


def test_the_profiles_are_the_factors_and_a_large_mode_is_cut(frame):
    data = pt.Observations.from_frame(frame.rename(columns={"day": ODD}).replace("day1", ODD), [ODD, "user"])
    posterior = quick_fit(pt.LatentClass(2), data)
    figure = pt.plot.profiles(posterior, labels=6)
    assert_allclose(drawn(figure).images[0].get_array().T, posterior.factor(ODD).mean)
    assert figure.axes[1].get_title() == "user (6 of 14)"


def test_a_marginal_is_drawn_in_one_and_in_two_dimensions(frame):
    rows = frame[["f", "y"]].rename(columns={"f": ODD})
    posterior = quick_fit(pt.Density(2), rows, pt.infer.SVI(steps=2))
    x, heights = drawn(pt.plot.marginal(posterior, ODD, rows)).lines[0].get_data()
    assert_allclose(heights, posterior.marginal(ODD).pdf(pd.DataFrame({ODD: x})))
    assert drawn(pt.plot.marginal(posterior, ["y", ODD], rows)).get_xlabel() == "y"


def test_a_forecast_joins_its_history_but_not_across_a_long_gap():
    rows = pd.DataFrame({"shop": "a", "t": np.r_[0:10, 20:30.0]}).assign(y=lambda own: np.sin(own["t"]))
    data = pt.Observations.from_frame(rows, ["shop"], "y", "t")
    posterior = quick_fit(pt.Biases(series=pt.priors.Matern()), data, pt.infer.CMM(sweeps=2))
    (axes,) = pt.plot.forecast(posterior, {"shop": "a"}, 20, rows[::-1]).axes
    (history,) = (line for line in axes.lines if line.get_color() == "black")
    np.testing.assert_allclose(history.get_ydata(), np.insert(rows["y"], 10, np.nan))

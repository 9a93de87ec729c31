import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pyrotensor as pt
from tests.helpers import quick_fit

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
    ("plot", "message"), [(pt.plot.running_error, "by adf or update"), (pt.plot.selection, "SpikeAndSlab")]
)
def test_a_posterior_that_lacks_the_part_is_refused(posterior, plot, message):
    with pytest.raises(pt.DataError, match=message):
        plot(posterior)

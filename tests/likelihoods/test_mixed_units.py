import numpy as np
import pytest
from numpy.testing import assert_allclose

import pyrotensor as pt
from tests.helpers import MODES, planted, quick_fit

BY_DAY = pt.likelihoods.Gaussian(by="day")
ROWS = planted(entries=3000, noise=0.0)
DAY = ROWS["day"].str[3:].astype(int)
NOISE, OFFSET, SCALE = 0.1 * (1 + DAY), 1000.0 * DAY, 10.0 ** (DAY - 2)
ROWS["y"] += NOISE * np.random.default_rng(0).normal(size=len(ROWS))
MIXED = ROWS.assign(y=OFFSET + SCALE * ROWS["y"])


def fit(rows, method=None, **options):
    return quick_fit(
        pt.CP(3, likelihood=BY_DAY, **options), pt.Observations.from_frame(rows, MODES, "y"), method
    )


@pytest.mark.parametrize("bias", [True, False])
def test_each_labels_units_change_only_its_own_predictions_units(bias, tmp_path):
    fit(MIXED, bias=bias).save(tmp_path / "model")
    plain, mixed = fit(ROWS, bias=bias), pt.load(tmp_path / "model")
    expected, found = plain.predict(ROWS), mixed.predict(ROWS)
    assert_allclose((found["upper"] - OFFSET) / SCALE, expected["upper"], atol=1e-6)
    assert_allclose(found["std"] / SCALE, expected["std"], atol=1e-6)
    assert_allclose((mixed.sample(ROWS, 1)[0] - OFFSET) / SCALE, plain.sample(ROWS, 1)[0], atol=1e-5)
    assert mixed.score(MIXED)["nll"] == pytest.approx(plain.score(ROWS)["nll"] + np.log(SCALE).mean())


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize(
    "method", [pt.infer.CMM(sweeps=12), pt.infer.EP(sweeps=10), pt.infer.SVI(steps=130), "adf"], ids=repr
)
def test_each_label_has_its_own_noise(method):
    std = fit(MIXED, method).predict(ROWS)["std"] / SCALE
    assert_allclose((std / NOISE).groupby(DAY).mean()[1:], 1, atol=0.3)


@pytest.mark.parametrize("how", ["update", "fold_in"])
def test_a_new_label_brings_its_own_units(how):
    posterior, new = fit(MIXED[DAY < 5]), MIXED[DAY == 5]
    posterior = getattr(posterior, how)(new[:300]) or posterior
    score = posterior.score(new[300:])
    assert score["rmse"] < 1.4 * 0.6 * 1000 and 0.8 < score["coverage"] < 0.97


def test_a_misspelt_mode_is_refused():
    with pytest.raises(pt.DataError, match="unknown mode 'dya'"):
        pt.fit(
            pt.CP(1, likelihood=pt.likelihoods.Gaussian(by="dya")),
            pt.Observations.from_frame(ROWS, MODES, "y"),
        )


def test_a_new_labels_lone_first_value_near_zero_does_not_shrink_its_scale():
    posterior, new = fit(ROWS[DAY < 5]), ROWS[DAY == 5]
    for rows in (new[:1].assign(y=1e-4), new[1:300]):
        posterior.update(rows)
    assert posterior.score(new[300:])["rmse"] < 1.4 * 0.6


def test_a_fit_with_one_noise_is_a_start():
    data = pt.Observations.from_frame(ROWS, MODES, "y")
    posterior = quick_fit(pt.CP(3, likelihood=BY_DAY), data, init=quick_fit(pt.CP(3), data))
    assert posterior.score(ROWS)["rmse"] < 0.5


@pytest.mark.parametrize("bias", [True, False])
def test_the_default_gives_labels_their_own_units_where_one_cannot_serve(bias, tmp_path):
    rng, units = np.random.default_rng(0), np.array([1e6, 1e3, 1, 1, 1, 1e-2, 1, 10])
    table = (rng.normal(size=(100, 2)) @ rng.normal(size=(2, 8)) + rng.normal(5, 0.2, (100, 8))) * units
    train, test = pt.Observations.from_dense(table, ["row", "column"]).split(0.2)
    quick_fit(pt.CP(3 - bias, bias=bias), train, pt.infer.CMM(sweeps=30)).save(tmp_path / "model")
    posterior = pt.load(tmp_path / "model")
    scores = posterior.score(test, by="column")
    assert (scores["rmse"] < 0.7 * table.std(0)).all() and scores["coverage"].mean() > 0.75
    posterior.update({"row": range(100), "column": 8, "value": 1e-9 * table[:, 2]})
    assert posterior.predict({"row": 0, "column": 8})["std"].item() < 1e-9

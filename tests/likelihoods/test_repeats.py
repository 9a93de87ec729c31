"""Repeated cells and weights, where the noise is learned."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import scipy
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.infer import CMM, EP, NUTS, SVI, Gibbs
from pyrotensor.likelihoods import Censored, Gaussian, Hurdle, LogNormal, StudentT
from pyrotensor.models.biases import Mean
from pyrotensor.models.bound import bind
from tests.helpers import MODES, planted, quick_fit

RNG, BRIEF = np.random.default_rng(0), CMM(sweeps=3)
CELLS = planted(entries=600, signal=0.0, noise=0.5).drop_duplicates(MODES).reset_index(drop=True)
# Each cell has an effect of std 0.5, and its values scatter around that with the std 1.
ROWS = CELLS.loc[CELLS.index.repeat(RNG.choice([1, 2, 12], len(CELLS)))].reset_index(drop=True)
ROWS["y"] += RNG.normal(size=len(ROWS))
MEANS = ROWS.groupby(MODES, as_index=False).agg(y=("y", "mean"), w=("y", "size"))


@dataclass(frozen=True)
class Pointed(pt.likelihoods.Likelihood):
    standardises = True

    def distribution(self, predictor):
        return dist.Laplace(predictor, pyro.sample("size", dist.Gamma(predictor.new_ones(()), 0.01)).rsqrt())


def table(frame, modes=MODES, **columns):
    return pt.Observations.from_frame(frame, modes, "y", weight="w" if "w" in frame else None, **columns)


def predicted(frame, likelihood=None, rows=CELLS[:20]):
    return quick_fit(pt.Biases(likelihood=likelihood or Gaussian()), table(frame), BRIEF).predict(rows)


def entries(frame, model=None, **columns):
    return bind(model or pt.Biases(), table(frame, **columns))[0]


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    "likelihood",
    [
        Gaussian(),
        Gaussian(by="day"),
        Gaussian(noise=pt.Biases()),
        StudentT(),
        LogNormal(),
        Censored(lower=0.5),
        Hurdle(),
        Pointed(),
    ],
    ids=repr,
)
def test_copies_and_the_scale_of_the_weights_change_nothing(likelihood):
    frame = CELLS[:150].assign(y=np.exp(CELLS["y"]))
    frame["y"] *= (frame.index % 4 > 0) | (likelihood != Hurdle())
    plain = predicted(frame, likelihood)
    for same in (pd.concat([frame, frame[:15], frame[:15]]), frame.assign(w=1 / 150)):
        assert_frame_equal(predicted(same, likelihood), plain, rtol=1e-6)
    weights = 2 + np.arange(150) % 2
    small, large = (predicted(frame.assign(w=weights * scale), likelihood) for scale in (1e-3, 1e3))
    assert_frame_equal(small, large, rtol=1e-5)


def test_ratings_that_happen_to_agree_are_no_copies_unless_the_whole_table_is_repeated():
    ratings = ROWS.assign(y=ROWS["y"].round().clip(-1, 1))
    once, thrice = entries(ratings), entries(pd.concat([ratings] * 3))
    assert once.weights.sum() == thrice.weights.sum() == len(ratings)
    assert_allclose(once.values, ratings.groupby(MODES, sort=False)["y"].mean(), atol=1e-12)


def test_a_cell_becomes_its_weighted_mean_and_its_scatter_is_kept():
    frame = pd.DataFrame({"a": [0, 0, 1, 0], "b": 0, "y": [1.0, 5.0, 9.0, 2.0], "w": [1.0, 3.0, 2.0, 4.0]})
    pooled = entries(frame, modes=["a", "b"])
    repeats = pooled.units.repeats
    assert (pooled.values.tolist(), pooled.weights.tolist(), repeats.freedom) == ([3, 9], [8, 2], (2,))
    assert repeats.squares[0] * repeats.typical * pooled.units.scale**2 == pytest.approx(4 + 12 + 4)


@pytest.mark.parametrize(
    ("frame", "model", "columns", "count"),
    [
        (ROWS.assign(t=ROWS.index), pt.Biases(), {"time": "t"}, len(CELLS)),
        (ROWS.assign(t=ROWS.index), pt.Biases(time_bins=2), {"time": "t"}, len(ROWS)),
        (ROWS.assign(x=ROWS.index), pt.Biases(), {"covariates": ["x"]}, len(ROWS)),
        (ROWS.assign(t=0), pt.Biases(), {"modes": ["user"], "time": "t"}, len(ROWS)),
        (ROWS, pt.Biases(likelihood=Gaussian(1.0)), {}, len(ROWS)),
        (ROWS, pt.Biases(likelihood=StudentT()), {}, len(CELLS)),
        (
            ROWS.assign(y=ROWS["y"] + 30 * (ROWS.index % 50 == 0)),
            pt.Biases(likelihood=StudentT()),
            {},
            len(ROWS),
        ),
    ],
    ids=["unread times", "times", "covariates", "one mode", "known noise", "student", "outliers"],
)
def test_which_rows_are_pooled(frame, model, columns, count):
    pooled = entries(frame, model, **columns)
    repeats = pooled.units.repeats
    assert len(pooled) == count and bool(repeats and repeats.has_effects) == (count < len(ROWS))


def test_a_few_repeats_get_no_second_variance():
    pooled, reader = bind(pt.Biases(), table(pd.concat([CELLS, CELLS[:2].assign(y=0.0)])))
    assert len(pooled) == len(CELLS) and pooled.weights is None and "repeat_precision" not in reader.latent


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    "method",
    [
        CMM(sweeps=30),
        EP(sweeps=30),
        "adf",
        Gibbs(warmup=20, draws=80, chains=1),
        SVI(steps=300),
        NUTS(warmup=40, draws=60, chains=1),
    ],
    ids=lambda method: getattr(method, "name", method),
)
def test_both_variances_are_those_of_the_dense_model_of_the_rows(method):
    """The reference is the maximum of the rows' likelihood, with a block of covariance for each cell."""
    cells = [group.to_numpy() - ROWS["y"].mean() for _, group in ROWS.groupby(MODES)["y"]]
    blocks = {size: np.stack([each for each in cells if len(each) == size]) for size in (1, 2, 12)}

    def nll(logs):
        effect, scatter = np.exp(logs)
        normal = scipy.stats.multivariate_normal
        return -sum(normal(cov=effect + scatter * np.eye(n)).logpdf(y).sum() for n, y in blocks.items())

    effect, scatter = np.exp(scipy.optimize.minimize(nll, [0.0, 0.0]).x)
    posterior = quick_fit(Mean(), table(ROWS.assign(w=1.0)), method)
    found = posterior.predict(CELLS[:2].assign(w=[1, 1e9]))["std"] ** 2
    assert_allclose(found, [effect + scatter, effect], rtol=0.08)


@pytest.mark.parametrize(
    ("frame", "likelihood"),
    [
        *product([ROWS.assign(w=1.0), MEANS], [Gaussian(), StudentT(), Pointed()]),
        (ROWS.assign(w=1.0), Gaussian(by="day")),
    ],
)
def test_a_value_and_a_mean_of_many_have_their_own_spreads(frame, likelihood):
    posterior = quick_fit(pt.Biases(likelihood=likelihood), table(frame), CMM(sweeps=15))
    assert posterior.predict(CELLS[:60])["std"].mean() == pytest.approx(1.25**0.5, rel=0.15)
    assert posterior.predict(CELLS[:60].assign(w=100))["std"].mean() == pytest.approx(0.53, rel=0.2)


@pytest.mark.parametrize(("weights", "single"), [([1, 4], 1), ([2, 8], 1), ([4, 9], 6), ([0.1, 0.4], 0.2)])
def test_a_row_with_no_weight_is_one_value_where_the_weights_tell_of_that(weights, single):
    posterior = quick_fit(pt.Biases(), table(CELLS[:100].assign(w=weights * 50)), BRIEF)
    assert_frame_equal(posterior.predict(CELLS[:5]), posterior.predict(CELLS[:5].assign(w=single)))


@pytest.mark.filterwarnings("ignore:no label")
def test_a_pooled_fit_counts_its_rows_saves_updates_and_folds_in(tmp_path):
    model, new = pt.Biases(likelihood=Gaussian(by="day")), ROWS[:40].assign(day="new")
    posterior = quick_fit(model, table(ROWS), BRIEF)
    posterior.save(tmp_path / "fit")
    copied, plain = pt.load(tmp_path / "fit"), pt.load(tmp_path / "fit")
    assert_frame_equal(plain.predict(new), posterior.predict(new))
    assert_frame_equal(plain.fold_in(pd.concat([new] * 5)).predict(new), plain.fold_in(new).predict(new))
    copied.update(pd.concat([new] * 5))
    plain.update(new)
    assert_frame_equal(copied.predict(new), plain.predict(new))
    assert f"{len(ROWS):,} entries" in repr(posterior) and f"{len(ROWS) + 200:,} entries" in repr(copied)
    assert "cells' effects" in str(posterior.summary())


def test_a_young_stream_pools_its_kept_rows_afresh():
    rows = ROWS.sample(600, random_state=0)
    posterior = quick_fit(pt.Biases(), table(rows[:200]), BRIEF)
    posterior.update(rows[200:])
    assert_frame_equal(posterior.predict(CELLS[:20]), predicted(rows), rtol=1e-6)


def test_an_error_names_the_users_row():
    frame = ROWS.assign(y=np.exp(ROWS["y"]).mask(ROWS.index == ROWS.duplicated(MODES).idxmax(), -1.0))
    message = f"row {ROWS.duplicated(MODES).idxmax()}: -1"
    with pytest.raises(pt.DataError, match=message):
        pt.fit(pt.Biases(likelihood=LogNormal()), table(frame))


def test_the_intervals_hold_where_the_rank_is_too_low_for_the_replicates():
    cells = planted((30, 30), rank=4, entries=1500, noise=0.0).drop_duplicates(MODES[:2])
    train, test = pd.concat([cells[:330]] * 8), cells[330:]
    train, test = (rows.assign(y=rows["y"] + 0.2 * RNG.normal(size=len(rows))) for rows in (train, test))
    assert quick_fit(pt.CP(2), table(train, MODES[:2]), "cmm").score(test)["coverage"] > 0.84

"""What `auto` reads from a table, before it fits anything."""

import numpy as np
import pandas as pd
import pytest

import pyrotensor as pt
from pyrotensor.auto.candidates import suggested
from pyrotensor.data.side.pattern import with_pattern
from pyrotensor.data.time.periods import periods_of
from pyrotensor.data.traits import Traits
from pyrotensor.likelihoods import Gaussian, Hurdle, LogNormal, NegativeBinomial, Ordinal, Poisson, Probit
from tests.helpers import quick_fit

RNG = np.random.default_rng(0)
CELLS = pd.DataFrame({"a": RNG.integers(40, size=2000), "b": RNG.integers(4, size=2000)})
Z = RNG.normal(size=2000)


def traits(values):
    return Traits(pt.Observations.from_frame(CELLS.assign(y=values), ["a", "b"], "y"))


@pytest.mark.parametrize(
    ("values", "first"),
    [
        (Z, Gaussian()),
        (Z > 0, Probit()),
        (np.sign(Z), Probit()),
        (Z.clip(-2, 2).round() / 2, Ordinal()),
        (pd.cut(Z, [-9, 0, 1, 9], labels=["no", "some", "all"]), Ordinal()),
        (RNG.poisson(np.exp(1 + Z)), NegativeBinomial()),
        (1 + RNG.poisson(np.exp(1.5 * Z - 1)), Hurdle(Poisson())),
        (Z.clip(min=0), Hurdle()),
        (Z * 30.0 ** CELLS["b"], pt.likelihoods.Mixed("b")),
    ],
    ids=range(9),
)
def test_the_first_likelihood_suits_the_values(values, first):
    assert suggested(traits(values))[0] == first


def test_skew_and_coordinates_are_seen_only_where_they_are():
    assert LogNormal() in suggested(traits(np.exp(Z))) and LogNormal() not in suggested(traits(10 + Z))
    assert traits(Z + np.sin(CELLS["a"] / 5)).coordinates == ["a"]
    assert traits(Z + RNG.normal(size=40)[CELLS["a"]]).coordinates == []


@pytest.mark.parametrize(
    ("signal", "dated", "periods"),
    [
        (lambda t: np.sin(t * np.pi / 12) + np.cos(t * np.pi / 6) + t / 300, False, [24]),
        (lambda t: 2 * np.sin(t * np.pi / 12) + np.sin(t * np.pi / 84), True, ["1 day", "7 days"]),
        (lambda t: 0 * t, False, []),
        (lambda t: np.random.default_rng(1).normal(size=len(t)).cumsum() / 5, False, []),
    ],
)
def test_periods_are_found_among_gaps(signal, dated, periods):
    rng, t = np.random.default_rng(0), np.tile(np.arange(1000), 3)
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(t, "h") if dated else t
    rows = pd.DataFrame({"series": np.arange(3).repeat(1000), "t": time, "y": rng.normal(signal(t), 0.5)})
    data = pt.Observations.from_frame(rows.sample(frac=0.7, random_state=0), ["series"], "y", "t")
    assert periods_of(data) == [pd.Timedelta(period) if dated else period for period in periods]


def test_the_pattern_of_the_cells_informs_labels_with_few_entries():
    """An item is the better the more often it is rated, and no item has enough entries to show it alone."""
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 9, 400)
    item = np.arange(400).repeat(counts)
    rows = pd.DataFrame(
        {"user": rng.integers(30, size=len(item)), "item": item, "truth": np.log(counts[item])}
    )
    data = pt.Observations.from_frame(rows.assign(y=rng.normal(rows["truth"], 1)), ["user", "item"], "y")
    plain, informed = (
        (quick_fit(model, data, pt.infer.CMM(sweeps=15)).predict(rows)["mean"] - rows["truth"]).std()
        for model in (pt.Biases(), pt.Biases(pattern=3))
    )
    assert informed < 0.6 * plain
    assert len(with_pattern(data, 3)._features["item"].variables.columns) == 3


def test_a_short_season_is_found_though_its_second_harmonic_is_stronger_and_none_in_random_walks():
    t, rng = np.arange(48)[:, None], np.random.default_rng(0)
    walks = rng.normal(0, 0.2, (48, 4)).cumsum(0)
    season = 0.4 * np.sin(t * np.pi / 6 + np.arange(4)) + np.sin(t * np.pi / 3)
    for table, periods in ((walks + season, [12]), (walks, [])):
        rows = pd.DataFrame(table).rename_axis(index="t", columns="s").stack().reset_index(name="y")
        assert periods_of(pt.Observations.from_frame(rows, ["s"], "y", "t")) == periods

"""What a table's variables are taken for, and the algebra of each kind."""

import math
from functools import reduce

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import expit

import pyrotensor as pt
from pyrotensor.data.kinds.differences import mode_of_units
from pyrotensor.data.kinds.levelled import Levelled
from pyrotensor.data.kinds.measured import Measured
from pyrotensor.data.kinds.reading import read_kinds
from pyrotensor.data.traits import Traits
from pyrotensor.posterior.findings import _better_likelihood

pytestmark = pytest.mark.filterwarnings("ignore:left out")
RNG, INF = np.random.default_rng(0), math.inf
Z, T = RNG.normal(size=(200, 12)), np.arange(200)
KINDS = [
    Measured(),
    Measured(0.0),
    Measured(0.0, start=0.0),
    Measured(0.0, 3.0, start=-0.5),
    Measured(0.0, 100.0, start=-1.0, end=101.0),
    Measured(0.0, is_whole=True),
    Measured(0.0, is_whole=True, start=-0.5),
    Measured(0.0, 100.0, True, -1.0, 101.0),
    Levelled((1.0, 2.5, 7.0), (5, 20, 1)),
    Levelled((2.0, 0.0, 1.0), (3, 3, 9), ordered=False),
]


def table(columns, time=False):
    frame = pd.DataFrame(columns).rename_axis("row")
    return pt.Observations.from_wide(frame, *([None, "row"] if time else [["row"], None]), columns="variable")


def kinds_of(data):
    return dict(zip(data.labels["variable"], read_kinds(data, "variable"), strict=True))


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_the_moments_are_those_of_the_values(kind):
    loc, scale = torch.tensor([[-1.0, 0.3, 2.0, 2.5], [0.7, 0.2, 1.0, 0.4]]).double()
    z = torch.linspace(-9, 9, 200_001).double()[:, None]
    values, weights = kind.value(loc + scale * z), (-(z**2) / 2).softmax(0)
    mean = (weights * values).sum(0)
    found, variance = kind.moments(loc, scale)
    assert_allclose(found, mean, rtol=2e-3, atol=1e-4)
    assert_allclose(variance, (weights * (values - mean) ** 2).sum(0), rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_value_comes_from_within_its_interval(kind):
    hidden = torch.tensor(3 * Z[:, 0], requires_grad=True)
    values = kind.value(hidden)
    low, high = kind.interval(values)
    assert ((low - 1e-9 <= hidden) & (hidden <= high + 1e-9)).all() and kind.allows(values).all()
    assert ((low <= kind.point(values)) & (kind.point(values) <= high)).all()
    if (has_density := low == high).any():
        (slope,) = torch.autograd.grad(values.sum(), hidden)
        assert_allclose(kind.log_slope(values.detach())[has_density], -slope[has_density].log(), atol=1e-9)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_widened_kind_allows_the_old_values_and_the_new(kind):
    old, new = kind.value(torch.tensor(Z[:, 0])), torch.tensor([-3.25, 150.0]).double()
    wider, values = kind.widened(new), torch.cat([old, new])
    assert wider.allows(values).all() and wider.point(values).isfinite().all()


def test_a_few_values_borrow_what_the_other_variables_show():
    few = {"high": [97.0, 99.0], "low": [0.4], "rating": [1380.0, 1420.0, 1290.0]}
    columns = dict(enumerate(100 * expit(2 * Z.T))) | {name: pd.Series(x) for name, x in few.items()}
    kinds = kinds_of(table({str(name): pd.Series(column) for name, column in columns.items()}))
    assert kinds["high"] == kinds["low"] == kinds["0"] and kinds["high"].ends == (0, 100)
    assert kinds["rating"].ends == (0, INF) and not kinds["high"].is_discrete
    assert kinds_of(table({"a": pd.Series(Z[:, 0]), "b": pd.Series([0.5, 2.0])}))["b"] == Measured()


def test_a_series_has_a_top_only_if_it_is_not_on_its_way_past_it():
    columns = {
        "index": 60 + T / 5.2 + Z[:, 0] / 4,
        "adoption": 100 * expit((T - 100) / 25 + Z[:, 1] / 20),
        "steady": 80 + 5 * Z[:, 2],
        "branches": T // 25,
        "weekday": T % 7,
    }
    tops = {name: kind.ends[1] for name, kind in kinds_of(table(columns, time=True)).items()}
    assert tops == {"index": INF, "adoption": 100, "steady": 100, "branches": INF, "weekday": 6}


def test_small_numbers_and_rare_ones_have_no_top():
    columns = {
        "children": RNG.poisson(2, 200),
        "wage": np.exp(2 + Z[:, 0] / 2),
        "claims": 1.5 * T * (T > 196),
    }
    assert all(kind.ends == (0, INF) for kind in kinds_of(table(columns)).values())


def test_a_fold_has_the_kinds_of_the_whole_table():
    data = pt.likelihoods.Mixed("variable").prepare(
        table({"a": np.r_[-1, Z[1:, 0] ** 2], "b": T % 2 + (T == 0) * 5})
    )
    assert kinds_of(data._take(np.arange(2, 400))) == kinds_of(data)


PEAK = np.exp(-(((np.arange(60) - 25) / 8) ** 2))
ONE_UNIT = {
    "real": Z[:, :2] @ Z[:2] + RNG.normal(size=Z.shape) / 10,
    "ratings": (3.5 + Z + Z[0] / 2).round().clip(1, 5),
    "busy and quiet": RNG.poisson(np.exp(Z / 2 + np.linspace(-2, 6, 12))),
    "spectra": np.multiply.outer([1e-3, 1, 2, 3], np.outer(PEAK, PEAK[::3]))
    + RNG.normal(0, 1e-4, (4, 60, 20)),
}
SEVERAL = {
    "units": (Z * 10.0 ** np.arange(12), True),
    "a survey": (np.c_[Z[:, :8] > 0, (45 + 12 * Z[:, 8:]).round()], True),
    "answers": (np.c_[Z[:, :3] > 0, (3 + Z[:, 3:]).round().clip(1, 5)], False),
    "signs": (np.c_[Z[:, :6], np.exp(Z[:, 6:])], False),
    "ranges": (np.c_[100 * expit(Z[:, :11]), 1400 + 50 * Z[:, 11]], False),
}


@pytest.mark.parametrize("name", ONE_UNIT)
def test_values_of_one_kind_and_unit_have_no_variables(name):
    data = pt.Observations.from_dense(ONE_UNIT[name])
    assert Traits(data).variables is None and mode_of_units(data) is None


@pytest.mark.parametrize("name", SEVERAL)
def test_variables_are_found_and_are_no_table_with_extra_zeros(name):
    values, other_units = SEVERAL[name]
    traits = Traits(pt.Observations.from_dense(values, ["person", "question"]))
    assert traits.variables == "question" and not traits.has_many_zeros and not traits.is_counts
    assert mode_of_units(traits.data) == ("question" if other_units else None)
    assert _better_likelihood(traits)[1] == "Mixed(by='question')"


def test_shares_are_told_of_bounded():
    assert _better_likelihood(Traits(pt.Observations.from_dense(expit(2 * Z))))[1] == "Bounded(0, 1)"


@pytest.mark.parametrize("shape", [(100, 8), (20, 12, 8)])
@pytest.mark.parametrize("rank", [1, 2])
def test_a_label_has_other_units_only_if_its_noise_is_larger_too(shape, rank):
    rng = np.random.default_rng(0)
    factors, sizes = (
        [rng.uniform(0.5, 1.5, (n, rank)) * rng.choice([-1, 1], (n, rank)) for n in shape],
        [40] + [1] * 7,
    )
    signal = sum(reduce(np.multiply.outer, [factor[:, r] for factor in factors]) for r in range(rank))
    noise = np.where(rng.random(shape) < 0.2, np.nan, rng.normal(0, 0.1, shape))
    assert mode_of_units(pt.Observations.from_dense(sizes * signal + noise)) is None
    assert mode_of_units(pt.Observations.from_dense(sizes * (signal + noise))) == f"mode{len(shape) - 1}"

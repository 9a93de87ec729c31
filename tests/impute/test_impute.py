"""A filled table is the user's own in all but its gaps."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal

import pyrotensor as pt

pytestmark = pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")

ROWS, RNG = 80, np.random.default_rng(0)
TRAIT = RNG.normal(size=ROWS)
NUMBERS = pd.DataFrame(
    np.outer(TRAIT, [1, -2, 3, 1, 2]) + RNG.normal(5, 0.2, (ROWS, 5)), columns=list("abcde")
)
HIDDEN = np.arange(ROWS)[:, None] % 10 == np.arange(5)
GAPPED = NUMBERS.mask(HIDDEN)
MODEL = pt.CP(2, likelihood=pt.likelihoods.Gaussian(by="variable"))


def assert_only_filled(filled, table):
    assert not filled.isna().any().any()
    assert filled.dtypes.tolist() == table.dtypes.tolist()
    assert_frame_equal(filled[:0], table[:0])
    assert filled.index.equals(table.index)
    for (_, found), (_, given) in zip(filled.items(), table.items(), strict=True):
        known = given.notna().to_numpy()
        assert found[known].tolist() == given[known].tolist()


def test_the_gaps_get_the_planted_values_and_the_callers_table_stays():
    given = GAPPED.copy()
    filled = pt.impute(given, model=MODEL)
    assert_frame_equal(given, GAPPED)
    assert_only_filled(filled, GAPPED)
    assert (filled - NUMBERS).to_numpy()[HIDDEN].std() < 0.4


def typed():
    whole, dates = (
        (10 * TRAIT + 100).round(),
        pd.Timestamp("2020-04-05") + pd.to_timedelta((9 * TRAIT).round(), "D"),
    )
    columns = {
        "float32": pd.Series(TRAIT, dtype="float32"),
        "Float64": pd.Series(TRAIT, dtype="Float64"),
        "Int8": pd.Series(whole.clip(0, 127)).astype("Int8"),
        "arrow": pd.Series(whole).astype(pd.ArrowDtype(pa.int64())),
        "sparse": pd.Series(TRAIT, dtype="Sparse[float]"),
        "ints": pd.Series(whole.astype(int).tolist(), dtype=object),
        "decimals": pd.Series([Decimal(f"{x:.2f}") for x in TRAIT]),
        "prices": pd.Series([f"${x / 10:.2f}" for x in whole]),
        "dates": pd.Series(dates).dt.tz_localize("Australia/Sydney"),
        "days": pd.Series(dates.date),
        "spans": pd.Series(dates - dates[0]),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize("draws", [None, 2])
def test_each_type_of_quantity_is_filled_in_its_own_type(draws):
    whole = typed()
    table = whole.apply(
        lambda column: column.mask(np.arange(ROWS) % 11 == whole.columns.get_loc(column.name))
    )
    filled = pt.impute(table, model=MODEL, draws=draws)
    filled = filled if draws is None else filled[1]
    assert_only_filled(filled, table)
    assert set(map(type, filled["ints"])) == {int} and set(map(type, filled["days"])) == {dt.date}
    assert filled["prices"].str.fullmatch(r"\$\d+\.\d\d").all()
    assert (filled["dates"] - whole["dates"]).abs().max() <= pd.Timedelta("3 days")
    assert not filled["dates"].dt.hour.any()
    assert (filled["arrow"] - whole["arrow"]).abs().max() <= 3


def test_a_float_column_of_yes_and_no_gets_a_probability_and_draws_of_either():
    table = GAPPED.assign(a=(TRAIT > 0) * 1.0, b=TRAIT.round()).mask(HIDDEN)
    means = pt.impute(table, model=MODEL)["a"][HIDDEN[:, 0]]
    assert means.between(0, 1).all() and (means % 1).any()
    for copy in pt.impute(table, model=MODEL, draws=3):
        assert set(copy["a"]) == {0, 1} and not (copy["b"] % 1).any()


def test_any_index_and_any_headings_stay():
    expected = pt.impute(GAPPED, model=MODEL).to_numpy()
    pairs = pd.MultiIndex.from_arrays([np.arange(ROWS) // 2, ["x"] * ROWS])
    for index, columns in [(pairs, list("vvvvv")), (np.zeros(ROWS), pairs[::2][:5]), (None, ["", *"bcde"])]:
        table = pd.DataFrame(GAPPED.to_numpy(), index, columns)
        assert_only_filled(filled := pt.impute(table, model=MODEL), table)
        assert_allclose(filled, expected)


def test_what_cannot_be_learned_is_left_with_a_warning():
    notes = pd.Series([f"note {k}" for k in range(ROWS)]).mask(HIDDEN[:, 0])
    table = GAPPED.assign(
        id=[f"P{k}" for k in range(ROWS)], notes=notes, none=np.nan, same=GAPPED["a"] * 0 + 7
    )
    table.loc[7, list("abcde")] = np.nan
    with pytest.warns(UserWarning, match="is left as it is") as said:
        filled = pt.impute(table, model=MODEL)
    assert sorted(str(each.message).split("'")[1] for each in said if "left as" in str(each.message)) == [
        "none",
        "notes",
    ]
    assert_frame_equal(filled[["id", "notes", "none"]], table[["id", "notes", "none"]])
    assert (filled["same"] == 7).all()
    assert_allclose(filled.loc[7, list("abcde")].astype(float), NUMBERS.mean(), atol=0.5)


def test_a_table_with_no_gaps_comes_back_as_a_copy():
    for table in (NUMBERS, NUMBERS[:0]):
        assert_frame_equal(copy := pt.impute(table), table)
        assert copy is not table and len(pt.impute(table, draws=2)) == 2


def test_draws_differ_only_in_the_gaps_and_hold_the_truth_as_often_as_they_should():
    copies = pt.impute(GAPPED, model=MODEL, draws=100)
    drawn = np.stack(copies)
    assert_array_equal(drawn.std(0) > 1e-9, HIDDEN)
    lower, upper = np.quantile(drawn, [0.1, 0.9], axis=0)
    assert 0.65 < ((lower <= NUMBERS) & (upper >= NUMBERS)).to_numpy()[HIDDEN].mean() < 0.95
    assert_frame_equal(pt.impute(GAPPED, model=MODEL, draws=100)[3], copies[3])


def test_the_time_is_a_column_or_an_index_of_dates():
    days, model = pd.date_range("2024-01-01", periods=60), pt.Biases(series=pt.priors.Matern())
    curve = pd.Series(np.sin(np.arange(60) / 6), days.rename("day"), name="time")
    gapped = curve.mask(np.arange(60) % 7 == 3)
    assert_series_equal(filled := pt.impute(gapped, model=model), curve, atol=0.05)
    shuffled = gapped.reset_index().sample(frac=1, random_state=0)
    assert_allclose(pt.impute(shuffled, time="day", model=model)["time"].sort_index(), filled, atol=1e-4)


def test_a_model_that_ignores_time_takes_the_times_for_labels():
    table = GAPPED.assign(year=np.arange(ROWS) + 1900)
    assert_allclose(pt.impute(table, time="year", model=MODEL)[list("abcde")], pt.impute(GAPPED, model=MODEL))


def test_an_array_comes_back_as_its_own_kind():
    xarray = pytest.importorskip("xarray")
    whole = np.einsum("i,j,k->ijk", *(RNG.uniform(1, 2, size) for size in (6, 5, 4))).astype("float32")
    hidden = np.arange(120).reshape(6, 5, 4) % 7 == 0
    array = np.where(hidden, np.nan, whole)
    filled = pt.impute(array, model=pt.CP(2))
    assert filled.dtype == "float32" and np.isnan(array).sum() == hidden.sum()
    assert_array_equal(filled[~hidden], whole[~hidden])
    assert_allclose(filled, whole, rtol=0.1)
    assert torch.equal(pt.impute(torch.tensor(array), model=pt.CP(2)), torch.tensor(filled))
    labelled = xarray.DataArray(array, {"x": list("fedcba")}, ["x", "y", "z"], "v", {"unit": "m"})
    found = pt.impute(labelled, model=pt.CP(2))
    xarray.testing.assert_identical(found.where(~hidden), labelled)
    assert_allclose(found, whole, rtol=0.1)
    counts = pt.impute(np.ma.masked_array((10 * whole).astype(int), hidden), model=pt.CP(2))
    assert counts.dtype == int and not counts.mask.any() and abs(counts - 10 * whole).max() < 6


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (GAPPED, {"labels": ["name"]}, "unknown column 'name'"),
        (GAPPED, {"labels": "a"}, "column 'a', row 0: the label is missing"),
        (GAPPED, {"draws": 0}, "draws must be"),
        (GAPPED, {"model": "CP"}, "model must be"),
        (GAPPED, {"model": pt.Density(2)}, "one table's values"),
        (GAPPED.assign(e=np.inf), {}, "column 'e', row 0: the value is infinite"),
        (GAPPED * np.nan, {}, "no column that can be filled"),
        (GAPPED.to_numpy(), {"labels": ["a"]}, "columns of a DataFrame"),
        (GAPPED.to_numpy(), {"time": "day"}, "unknown axis"),
    ],
)
def test_a_mistake_is_named(table, options, message):
    with pytest.raises(pt.DataError, match=message):
        pt.impute(table, **options)


def worded():
    thirds = np.digitize(TRAIT, [-0.5, 0.5])
    columns = {
        "text": pd.Series(np.array(["NA", "zebra", "1"])[thirds]),
        "codes": pd.Categorical(np.array([30, 10, 20])[thirds], [10, 20, 30, 40]),
        "ordered": pd.Categorical.from_codes(thirds, ["low", "mid", "high"], ordered=True),
        "boolean": pd.array(TRAIT > 0, "boolean"),
        "objects": pd.Series((TRAIT < 0).tolist(), dtype=object),
        "arrow": pd.array(np.where(TRAIT > 0, "yes", "no"), pd.ArrowDtype(pa.string())),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize("draws", [None, 1])
def test_levels_are_filled_with_levels_and_mostly_the_right_ones(draws):
    whole, hidden = worded(), np.arange(ROWS)[:, None] % 6 == np.arange(6)
    table = pd.concat([whole.mask(hidden), NUMBERS], axis=1)
    filled = pt.impute(table, model=pt.CP(2), draws=draws)
    assert_only_filled(filled := filled if draws is None else filled[0], table)
    for k, (name, column) in enumerate(whole.items()):
        assert set(filled[name]) == set(column)
        assert (filled[name] == column)[hidden[:, k]].mean() > 0.6, name


@pytest.mark.long
def test_with_no_model_a_table_of_many_kinds_is_filled_with_possible_values():
    whole = worded().assign(income=np.exp(8 + 2 * TRAIT), share=1 / (1 + np.exp(-3 * TRAIT)), **NUMBERS)
    table = whole.mask(hidden := np.random.default_rng(1).random(whole.shape) < 0.15)
    assert_only_filled(filled := pt.impute(table), table)
    assert (filled["income"] > 0).all() and filled["share"].between(0, 1).all()
    assert (filled["text"] == whole["text"])[hidden[:, 0]].mean() > 0.6
    assert (filled["c"] - whole["c"])[hidden[:, -3]].std() < NUMBERS["c"].std() / 3


@pytest.mark.long
def test_whole_numbers_in_other_units_are_not_taken_for_counts_of_one_thing():
    rng, sizes = np.random.default_rng(0), {"grams": 3000, "pounds": 130, "years": 20, "visits": 0.8}
    whole = pd.DataFrame(
        {name: rng.poisson(size * rng.gamma(16, 1 / 16, 200)) for name, size in sizes.items()}
    )
    whole = whole.assign(smokes=rng.random(200) < 0.3, ill=rng.random(200) < 0.1).astype(float)
    hidden = rng.random(whole.shape) < 0.2
    for table in (whole.mask(hidden), whole.mask(hidden).to_numpy()):
        errors = ((pt.impute(table) - whole) / whole.std()).to_numpy()[hidden]
        assert np.sqrt(np.mean(errors**2)) < 1.2

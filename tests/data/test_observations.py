import numpy as np
import pandas as pd
import pytest
import torch

import pyrotensor as pt

MODES = ["user", "item"]
from_frame = pt.Observations.from_frame


@pytest.fixture
def table():
    columns = {"user": ["b", "a", "b", "c"], "item": [7, 7, 3, 3], "y": [1.0, 2.0, 3.0, 0.0]}
    return pd.DataFrame(columns | {"t": [4.0, 1.0, 2.0, 3.0]}, index=[10, 11, 12, 13])


def same(a, b):
    return torch.equal(a.values, b.values) and all(
        torch.equal(a.index[m], b.index[m]) and list(a.labels[m]) == list(b.labels[m]) for m in a.modes
    )


def test_a_frame_comes_back_as_it_went_in(table):
    data = from_frame(table, MODES, "y", "t")
    assert (data.modes, data.size, len(data)) == (("user", "item"), {"user": 3, "item": 2}, 4)
    assert list(data.labels["user"][data.index["user"].numpy()]) == list(table["user"])
    pd.testing.assert_frame_equal(data.to_frame(), table, check_like=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.astype({"y": int}),
        lambda t: t.convert_dtypes(),
        lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
        lambda t: t.astype(object),
        lambda t: t.astype("category"),
        lambda t: t.assign(user=pd.Categorical(t["user"], ["z", "c", "b", "a"])),
        lambda t: t.set_axis(["x"] * 4),
        lambda t: t.set_index(["t", "user"], drop=False),
    ],
)
def test_a_columns_type_and_the_row_index_change_nothing(table, change):
    changed = change(table)
    before = changed.copy(deep=True)
    assert same(from_frame(changed, MODES, "y"), from_frame(table, MODES, "y"))
    pd.testing.assert_frame_equal(changed, before)


def test_later_changes_to_the_frame_do_not_reach_the_observations(table):
    data = from_frame(table, MODES, "y")
    table.loc[10, "y"] = 99
    assert data.values[0] == 1


def test_a_row_with_no_value_is_left_out_and_counted_once(table):
    extra = pd.DataFrame({"user": ["new", None], "item": [9, 9], "y": [np.nan, np.nan]})
    with pytest.warns(UserWarning, match="2 row") as caught:
        data = from_frame(pd.concat([extra, table]), MODES, "y")
    assert len(caught) == 1
    assert same(data, from_frame(table, MODES, "y"))


@pytest.mark.parametrize(
    ("column", "cell", "problem"),
    [
        ("user", None, "label is missing"),
        ("user", " ", "label is missing"),
        ("t", None, "time is missing"),
        ("y", np.inf, "infinite"),
        ("y", "n/a?", "not a number"),
    ],
)
def test_a_bad_cell_is_named_by_column_and_row(table, column, cell, problem):
    table = table.astype(object)
    table.loc[[12, 13], column] = cell
    with pytest.raises(pt.DataError, match=f"column '{column}', row 12: .*{problem}"):
        from_frame(table, MODES, "y", "t")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["user", "itme"], "y"), "'itme'; choose from 'user', 'item', 'y', 't'"),
        ((["user"], "y"), "two or more"),
        (("user", "y"), "two or more"),
        ((MODES, "item"), "named twice"),
    ],
)
def test_bad_column_names_are_refused(table, arguments, message):
    with pytest.raises(pt.DataError, match=message):
        from_frame(table, *arguments)


def test_no_rows_are_refused(table):
    with pytest.raises(pt.DataError, match="no rows"):
        from_frame(table[:0], MODES, "y")


def test_with_no_value_each_row_is_an_event_and_a_repeated_cell_counts_twice(table):
    assert from_frame(pd.concat([table, table]), MODES).values.tolist() == [1.0] * 8


def test_large_ids_cost_nothing():
    data = from_frame(pd.DataFrame({"user": [10**15 + 1, 10**15], "item": [2**63 + 1, 0]}), MODES)
    assert list(data.labels["user"]) == [10**15, 10**15 + 1]
    assert list(data.labels["item"]) == [0, 2**63 + 1]


def test_datetimes_are_seconds_since_1970_in_any_zone(table):
    utc = pd.to_datetime(table["t"], unit="D", utc=True)
    for times in (utc, utc.dt.tz_convert("Asia/Tokyo"), utc.dt.tz_localize(None), utc.astype(str)):
        assert from_frame(table.assign(t=times), MODES, "y", "t").times.tolist() == list(table["t"] * 86400)


def test_a_dense_array_keeps_its_shape_its_zeros_and_its_labels():
    array = np.array([[1.0, np.nan, 0.0], [np.nan] * 3])
    data = pt.Observations.from_dense(array, MODES, labels=[["z", "a"], [5, 4, 3]])
    assert data.size == {"user": 2, "item": 3}
    assert data.to_frame().to_numpy().tolist() == [["z", 5, 1.0], ["z", 3, 0.0]]
    assert pt.Observations.from_dense(torch.ones(2, 2, 2)).modes == ("mode0", "mode1", "mode2")


def test_coordinates_keep_their_shape_and_stay_inside_it():
    data = pt.Observations.from_coo([[0, 4], [2, 1]], [1.5, 2.5], shape=(4, 5))
    assert (data.size, data.index["mode1"].tolist()) == ({"mode0": 4, "mode1": 5}, [4, 1])
    for indices in ([[0, 5]], [[-1, 0]], [[0.5, 0]]):
        with pytest.raises(pt.DataError, match="row 0"):
            pt.Observations.from_coo(indices, [1.0], shape=(4, 5))


def test_a_split_is_a_seeded_partition(data):
    train, test = data.split(test=0.25, seed=1)
    assert len(test) == len(data) // 4
    pd.testing.assert_frame_equal(
        pd.concat([train.to_frame(), test.to_frame()]).sort_index(), data.to_frame()
    )
    assert same(test, data.split(test=0.25, seed=1)[1])
    assert not same(test, data.split(test=0.25, seed=2)[1])


def test_a_split_by_a_mode_holds_out_whole_labels_and_by_time_the_end(data, table):
    train, test = (set(part.to_frame()["item"]) for part in data.split(0.25, by="item"))
    assert (len(train), len(test), train & test) == (9, 3, set())
    assert from_frame(table, MODES, "y", "t").split(0.5, by="t")[1].times.tolist() == [4.0, 3.0]
    with pytest.raises(pt.DataError, match="'user', 'item', 'day'"):
        data.split(by="itme")


@pytest.mark.parametrize("shape", [(3, 4), (10**6, 10**6, 10**6, 10**6)])
def test_negatives_are_distinct_absent_cells(shape):
    data = pt.Observations.from_coo([[k] * len(shape) for k in range(3)], [1, 1, 1], shape)
    cells = data.with_negatives(ratio=3).to_frame()
    assert cells.pop("value").tolist() == [1] * 3 + [0] * 9
    assert not cells.duplicated().any()


def test_more_negatives_than_absent_cells_are_refused(table):
    with pytest.raises(pt.DataError, match="only 2 cells are absent"):
        from_frame(table, MODES).with_negatives()

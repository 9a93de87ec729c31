"""Telling the kinds of question apart, and the folds that imitate each."""

import numpy as np
import pandas as pd
import pytest

import pyrotensor as pt
from pyrotensor.evaluation.imitation import folds_of
from pyrotensor.evaluation.layout import BLOCKS, CELLS, ENDS, FUTURE, KINDS, LABELS, PAIRS, Layout
from pyrotensor.evaluation.questions import questions_of
from pyrotensor.models.rows import read_target

RNG = np.random.default_rng(0)
PANEL = (
    pd.MultiIndex.from_product([range(12), range(60)], names=["s", "t"]).to_frame(index=False).assign(y=1.0)
)
CUBE = pd.MultiIndex.from_product([range(12), range(10), range(8)], names=list("abc")).to_frame(index=False)
CUBE = CUBE.assign(y=1.0)
GAPS = {
    CELLS: RNG.random(len(PANEL)) < 0.2,
    BLOCKS: PANEL.eval("s == 3 and 20 <= t < 28"),
    ENDS: PANEL.eval("s == 3 and t >= 55"),
    FUTURE: PANEL.eval("t >= 55"),
}


def panel(rows):
    return pt.Observations.from_frame(rows, ["s"], "y", "t")


def kinds_of(data, rows, layout=None):
    known = {mode: index.unique().numpy() for mode, index in data.index.items()}
    return [KINDS[k] for k in (layout or Layout.of(data)).kinds(read_target(data, rows), known)]


def asked(data, target=None):
    return questions_of(data, Layout.of(data), None if target is None else read_target(data, target))


def test_each_row_is_of_one_kind_which_a_saved_layout_and_further_rows_keep_right():
    data = panel(PANEL.query("not (s == 0 and t == 9 or s == 1 and 20 <= t < 28 or s == 2 and t > 50)"))
    rows = pd.DataFrame({"s": [0, 1, 2, 0, 99], "t": [9, 24, 55, 60, 5], "y": 1.0})
    layout = Layout.from_dict(Layout.of(data).to_dict())
    assert kinds_of(data, rows, layout) == [CELLS, BLOCKS, ENDS, FUTURE, LABELS]
    later = layout.including(read_target(data, pd.DataFrame({"s": [1, 1, 2, 3], "t": [22, 25, 59, 60]})))
    assert kinds_of(data, rows, later) == [CELLS, CELLS, BLOCKS, ENDS, LABELS]


@pytest.mark.parametrize("kind", GAPS)
def test_the_folds_hide_rows_of_the_kind_of_a_tables_gaps_or_of_a_target(kind):
    data, target = panel(PANEL[~GAPS[kind]]), PANEL[GAPS[kind]][["s", "t"]]
    assert [each.kind for each in asked(data)] == list(dict.fromkeys([kind, FUTURE]))
    (question,) = asked(data, target)
    folds = folds_of(question, data, 5, 4, 0)
    assert question.kind == kind and len(folds) == 4
    for train, test, groups in folds:
        hidden = test.to_frame()
        assert hidden.index.intersection(train.to_frame().index).empty and len(groups) == len(test)
        assert np.mean(np.array(kinds_of(train, hidden)) == kind) > 0.75
        if kind in (ENDS, FUTURE):
            assert hidden.groupby("s").size().max() == 5
    assert len({(row.s, row.t) for fold in folds for row in fold.test.to_frame().itertuples()}) > 50


@pytest.mark.parametrize("kind", [ENDS, FUTURE])
def test_no_row_is_held_out_twice_and_nested_modes_get_their_share(kind):
    rows = PANEL.assign(region=PANEL["s"] // 3)
    data = pt.Observations.from_frame(rows[~GAPS[kind]], ["region", "s"], "y", "t")
    hidden = pd.concat(fold.test.to_frame() for fold in folds_of(asked(data)[0], data, 5, 6, 0))
    assert hidden.index.is_unique and hidden["s"].nunique() >= 11


@pytest.mark.parametrize("spelt", [int, "{}-01-01".format])
def test_a_mode_of_years_has_ends_too(spelt):
    rows = PANEL.assign(t=(PANEL["t"] + 1960).map(spelt))
    data = pt.Observations.from_frame(rows[~GAPS[ENDS]], ["t", "s"], "y")
    ends, cells = asked(data)
    assert (ends.kind, cells.kind) == (ENDS, CELLS) and set(kinds_of(data, rows[GAPS[ENDS]])) == {ENDS}
    for _, test, groups in folds_of(ends, data, 5, 2, 0):
        assert set(test.to_frame()["t"]) == set(map(spelt, range(2015, 2020))) and set(
            np.bincount(groups)
        ) == {5}


def test_absent_pairs_are_a_question_where_chance_would_not_leave_them():
    is_absent = (RNG.random((12, 10)) < 0.3)[CUBE["a"], CUBE["b"]]
    data = pt.Observations.from_frame(CUBE[~is_absent], list("abc"), "y")
    pairs, cells = asked(data)
    assert (str(pairs), cells.kind) == ("new pairs of a and b", CELLS)
    assert set(kinds_of(data, CUBE[is_absent])) == {PAIRS}
    for train, test, _ in folds_of(pairs, data, 5, 2, 0):
        assert train.to_frame().merge(test.to_frame(), on=["a", "b"]).empty
    sparse = pt.Observations.from_frame(CUBE.sample(frac=0.15, random_state=0), list("abc"), "y")
    assert [each.kind for each in asked(sparse)] == [CELLS]


def test_a_target_of_new_labels_holds_out_labels_of_that_mode():
    data = pt.Observations.from_frame(CUBE.query("b < 8"), list("abc"), "y")
    assert list(map(str, asked(data, CUBE.query("b >= 8")))) == ["new labels of b"]


@pytest.mark.parametrize(
    ("target", "message"),
    [(PANEL[["s"]], "'t'"), (PANEL[:0], "at least one row"), (PANEL.assign(t="2024-01-01"), "are numbers")],
)
def test_a_bad_target_is_named(target, message):
    with pytest.raises(pt.DataError, match=message):
        pt.auto(panel(PANEL.assign(y=PANEL["t"])), target=target)


def test_compare_holds_out_what_the_target_is_like():
    rng = np.random.default_rng(0)
    rows = CUBE.assign(y=rng.normal(size=10)[CUBE["b"]] + rng.normal(0, 0.1, len(CUBE)))
    data, models = pt.Observations.from_frame(rows, list("abc"), "y"), {"ours": pt.Biases()}
    usual, cold = (
        pt.compare(models, data, "cmm", folds=2, target=target)["rmse"].iloc[-2:].mean()
        for target in (rows, rows.assign(b=-1))
    )
    assert usual < 0.12 and cold > 0.5

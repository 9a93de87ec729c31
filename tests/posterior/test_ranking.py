import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import pyrotensor as pt
from tests.helpers import MODES, quick_fit, simulated

ASKED = pd.DataFrame({"user": ["user3", "stranger", "user0"], "day": "day1"}, index=[7, 8, 5])
ITEMS = [f"item{k}" for k in range(12)]


def everything(posterior, position):
    cells = ASKED.iloc[[position] * 12].assign(item=ITEMS).reset_index(drop=True)
    return cells.join(posterior.predict(pd.concat([cells, cells[:1].assign(user="user1")]))[:12])


@pytest.mark.parametrize(("by", "reach"), [("mean", 0), ("upper", norm.ppf(0.9))])
def test_it_is_the_sorted_predictions(posterior, by, reach):
    top = posterior.top(ASKED, "item", 4, by=by, level=0.8)
    assert list(top) == [*MODES, "score", "mean", "mean_std"]
    assert list(top.index) == [7] * 4 + [8] * 4 + [5] * 4
    for position, name in enumerate(ASKED.index):
        cells = everything(posterior, position)
        expected = cells.assign(score=cells["mean"] + reach * cells["mean_std"]).nlargest(4, "score")
        assert top.loc[name, MODES].to_numpy().tolist() == expected[MODES].to_numpy().tolist()
        assert_allclose(top.loc[name, "score":], expected[["score", "mean", "mean_std"]])


def test_more_cells_than_are_held_at_once_are_ranked_the_same(posterior):
    copies = 7500  # 270,000 cells
    top = posterior.top(ASKED.iloc[[0, 1, 2] * copies], "item", 2)
    expected = posterior.top(ASKED, "item", 2).iloc[[*range(6)] * copies]
    pd.testing.assert_frame_equal(top, expected)


def test_an_upper_bound_of_a_probability_is_a_quantile_of_its_draws(frame):
    data = pt.Observations.from_frame(frame[:200], MODES, "hit")
    posterior = quick_fit(pt.models.Biases(likelihood=pt.likelihoods.Probit()), data)
    top = posterior.top(ASKED[:1], "item", 12, by="upper")
    assert_allclose(
        top["score"], np.quantile(posterior.sample(top, 2000, of="mean"), 0.95, axis=0), atol=0.03
    )


def test_thompson_picks_each_label_as_often_as_it_is_the_best(frame):
    posterior = quick_fit(pt.models.Biases(), pt.Observations.from_frame(frame[:100], MODES, "y"))
    picks = [
        posterior.top(ASKED[:1], "item", 1, by="thompson", seed=seed)["item"].item() for seed in range(80)
    ]
    best = posterior.sample(everything(posterior, 0), 1000, of="mean").argmax(1)
    assert len(set(picks)) > 1
    assert_allclose(
        [picks.count(item) / 80 for item in ITEMS], np.bincount(best, minlength=12) / 1000, atol=0.15
    )


def test_named_cells_are_left_out(posterior, data, frame):
    top = posterior.top(ASKED, "item", 99, exclude=data)
    seen = frame.merge(ASKED)[MODES].drop_duplicates()
    assert (len(top), len(top.merge(seen))) == (36 - len(seen), 0)
    pairs = pd.DataFrame(
        {"user": ["stranger", "nobody", "user3"], "item": ["item2", "item3", "no such item"]}
    )
    top = posterior.top(ASKED, "item", 99, exclude=pairs)
    assert (len(top), "item2" in set(top.loc[8, "item"])) == (35, False)
    assert posterior.top(ASKED, "item", exclude=pd.DataFrame({"item": ITEMS})).empty
    assert len(posterior.top(ASKED, "item", 2, exclude=frame[:0])) == 6


def test_it_ranks_at_each_rows_time():
    posterior = quick_fit(
        pt.zoo.CTCP(2), pt.Observations.from_frame(simulated(300, size=6), MODES[:2], "y", "t")
    )
    top = posterior.top(pd.DataFrame({"user": 1.0, "t": [0.2, 0.8]}), "item", 2)
    assert list(top["t"]) == [0.2, 0.2, 0.8, 0.8]
    assert_allclose(top["mean"], posterior.predict(top)["mean"])


def test_no_rows_give_the_usual_columns(posterior):
    assert posterior.top(ASKED[:0], "item").columns.equals(posterior.top(ASKED, "item").columns)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "itme"}, "'user', 'item', 'day'"),
        ({"by": "ucb"}, "'mean', 'upper', 'thompson'"),
        ({"k": 0}, "k must"),
        ({"rows": ASKED[["user"]]}, "'day'"),
        ({"exclude": ASKED}, "column 'item'"),
        ({"exclude": pd.DataFrame({"User": ["user3"], "item": "item1"})}, "unknown column 'user'"),
    ],
)
def test_a_mistake_is_named(posterior, options, message):
    with pytest.raises(pt.DataError, match=message):
        posterior.top(**{"rows": ASKED, "mode": "item"} | options)

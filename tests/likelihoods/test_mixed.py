import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit

import pyrotensor as pt
from pyrotensor.likelihoods import Bounded, Gaussian, Hurdle, LogNormal, Mixed, Ordinal, Poisson, Probit
from tests.helpers import quick_fit

pytestmark = pytest.mark.filterwarnings("ignore:left out")
SAMPLER = pt.infer.Gibbs(warmup=10, draws=40, chains=1)
COLOURS, GRADES = ["green", "red", "blue"], ["poor", "fair", "good"]


def survey(rows=300, seed=0):
    """Each column follows one trait of the person."""
    rng = np.random.default_rng(seed)
    z = 0.9 * rng.normal(size=rows) + 0.44 * rng.normal(size=(9, rows))
    return pd.DataFrame(
        {
            "balance": 1e4 * z[0],
            "income": 1e3 * np.exp(z[1]),
            "spent": 200 * (z[2] - 0.2).clip(min=0),
            "score": 100 * expit(2 * z[3]),
            "visits": rng.poisson(np.exp(1 + z[4])),
            "sex": 1 + (z[5] > 0),
            "stars": np.digitize(z[6], [-1, -0.3, 0.3, 1]) / 2,
            "grade": pd.Categorical.from_codes(np.digitize(z[7], [-0.5, 0.5]), GRADES, ordered=True),
            "colour": np.array(COLOURS)[np.digitize(z[8], [-0.5, 0.5])],
        }
    )


def long(wide):
    return pt.Observations.from_wide(wide.rename_axis("person"), ["person"], columns="question")


def fit(data, method=None, parts=None):
    return quick_fit(pt.CP(1, likelihood=Mixed("question", parts)), data, method)


def rows_of(question, people=range(5), **more):
    return pd.DataFrame({"person": people, "question": question, **more})


def _kind(posterior, question):
    return posterior._fitted.units.kinds[posterior._fitted.labels["question"].get_loc(question)]


WIDE = survey()
TRAIN, TEST = long(WIDE).split(0.25)
ROWS = TEST.to_frame()
ENDS = {"income": (0, np.inf), "spent": (0, np.inf), "score": (0, 100), "visits": (0, np.inf), "sex": (1, 2)}
ENDS |= {"balance": (-np.inf, np.inf), "stars": (0, 2), "grade": (0, 2), "colour": (0, 2)}
STEPS = {"visits": 1, "sex": 1, "stars": 0.5, "grade": 1, "colour": 1}


@pytest.fixture(scope="module")
def swept():
    return fit(TRAIN)


@pytest.fixture(scope="module", params=["swept", "sampled", "ensemble", "other parts"])
def posterior(request, swept):
    if request.param == "ensemble":
        models = [kind(1, likelihood=Mixed("question")) for kind in (pt.CP, pt.Biases)]
        return quick_fit(pt.Ensemble(models, [0.9, 0.1]), TRAIN)
    if request.param == "other parts":
        return fit(TRAIN, parts={"visits": Poisson(), "balance": pt.likelihoods.StudentT()})
    return swept if request.param == "swept" else fit(TRAIN, SAMPLER)


def test_nothing_lies_outside_what_a_variable_can_be(posterior):
    rows = pd.concat([ROWS, rows_of(list(WIDE), ["new"] * 9)], ignore_index=True)
    table, draws = posterior.predict(rows, level=0.999), posterior.sample(rows, 20)
    low, high = np.array([ENDS[question] for question in rows["question"]]).T
    values = np.r_[table[["lower", "upper"]].T, draws]
    assert ((low <= values) & (values <= high)).all() and table["mean"].between(low, high).all()
    steps = rows["question"].astype(str).map(STEPS).to_numpy()
    assert not (values % steps)[:, ~np.isnan(steps)].any()


def test_predictions_are_those_of_the_draws(posterior):
    rows = ROWS.groupby("question", observed=True).head(3)
    table, draws = posterior.predict(rows, level=0.8), posterior.sample(rows, 600)
    assert_allclose((draws.mean(0) - table["mean"]) / table["std"], 0, atol=0.2)
    assert_allclose(np.median(draws.std(0) / table["std"]), 1, atol=0.1)
    for end, share in (("lower", 0.1), ("upper", 0.9)):
        below, through = (draws < table[end].to_numpy()).mean(0), (draws <= table[end].to_numpy()).mean(0)
        assert (below < share + 0.06).all() and (through > share - 0.06).all()


def test_each_variable_is_predicted_and_covered(posterior):
    scores = posterior.score(TEST, by="question")
    spread = ROWS.groupby("question", observed=True)["value"].std()
    assert (scores["rmse"] < 0.95 * spread).all() and (scores["coverage"] > 0.6).all()
    assert 0.78 < scores["coverage"][["balance", "income", "score"]].mean() < 0.97


def test_the_kinds_are_read_and_shown(swept):
    lines = swept.summary()
    for question, kind in {
        "balance": "real",
        "income": "positive, on a log scale",
        "spent": "positive",
        "score": "bounded from 0 to 100, on a logit scale",
        "visits": "count",
        "sex": "yes/no (1, 2)",
        "stars": "ordered (0, 0.5, 1, 1.5, 2)",
        "grade": "ordered (poor, fair, good)",
        "colour": "unordered (blue, green, red)",
    }.items():
        assert re.search(rf"{question}[\w, ]*: {re.escape(kind)}", lines)


def test_the_probabilities_of_categories_find_their_order(posterior):
    rows = ROWS[ROWS["question"] == "colour"]
    table = posterior.probabilities(rows)
    assert list(table.columns) == sorted(COLOURS)
    assert (table.idxmax(axis=1).to_numpy() == WIDE["colour"][rows["person"]].to_numpy()).mean() > 0.6
    assert_allclose(table @ np.arange(3), posterior.predict(rows)["mean"])
    assert list(posterior.probabilities(rows_of("sex")).columns) == [1, 2]
    with pytest.raises(pt.DataError, match="one question at a time"):
        posterior.probabilities(ROWS)


def test_a_saved_fit_predicts_the_same(posterior, tmp_path):
    posterior.save(tmp_path / "model")
    assert_frame_equal(pt.load(tmp_path / "model").predict(ROWS), posterior.predict(ROWS))


@pytest.mark.parametrize(
    ("question", "value"),
    [
        *[("income", 0), ("income", -50), ("score", 101), ("visits", 2.5), ("visits", -1)],
        *[("sex", 3), ("stars", 0.75), ("colour", "pink"), ("grade", "great")],
    ],
)
def test_a_value_that_was_not_expected_is_scored_and_learned(swept, question, value):
    rows, later = rows_of(question, value=value), swept.copy()
    later.update(rows)
    assert np.isfinite([each.score(rows)["nll"] for each in (swept, later)]).all()
    assert _kind(later, question).allows(later._fitted.read(rows, with_values=True).values).all()
    rest = ROWS[ROWS["person"] >= 5]
    assert (later.score(rest, by="question")["rmse"] < 1.5 * swept.score(rest, by="question")["rmse"]).all()


def test_words_mean_the_same_in_a_later_table(swept):
    some = WIDE[WIDE["colour"] != "blue"][:20]
    spelt = (
        some.rename_axis("person").reset_index().astype({"grade": str}).melt("person", var_name="question")
    )
    expected = swept.score(long(WIDE).to_frame().query("person in @some.index"))
    assert swept.score(long(some)) == pytest.approx(expected)
    assert swept.score(spelt) == pytest.approx(expected)


def test_a_new_variable_brings_its_kind(swept):
    later = swept.copy()
    later.update(rows_of("smokes", range(300), value=(WIDE["balance"] > 0) * 1))
    assert set(later.sample(rows_of("smokes"), 50).ravel()) == {0, 1}


def test_each_variables_unit_changes_only_its_own_predictions(swept):
    scale = ROWS["question"].astype(str).map({"balance": 1e-7, "income": 1e3}).fillna(1)
    other = fit(long(WIDE.assign(balance=1e-7 * WIDE["balance"], income=1e3 * WIDE["income"])).split(0.25)[0])
    assert_frame_equal(other.predict(ROWS).div(scale, axis=0), swept.predict(ROWS), rtol=1e-4)


@pytest.mark.parametrize(
    ("question", "part", "value"),
    [
        ("income", LogNormal(), 0),
        ("score", Bounded(0, 100), 101),
        ("sex", Probit(), 3),
        ("stars", Ordinal([0, 0.5, 1, 1.5, 2]), 3),
        ("visits", Poisson(), 2.5),
    ],
)
def test_a_part_that_was_named_refuses_other_values(question, part, value):
    posterior = fit(TRAIN, pt.infer.CMM(sweeps=1), {question: part})
    with pytest.raises(pt.DataError, match=f"row 0: {value} is not"):
        posterior.score(rows_of(question, value=value))


def test_a_named_part_overrules_what_was_read():
    posterior = fit(TRAIN, parts={"visits": Gaussian(), "spent": Hurdle(LogNormal(), pt.Biases())})
    assert posterior.predict(rows_of("visits", range(300)))["lower"].min() < 0
    assert 0.3 < (posterior.sample(rows_of("spent", range(300)), 2) == 0).mean() < 0.8


def test_bad_input_is_refused():
    with pytest.raises(pt.DataError, match="unknown label of 'question' 'incme'"):
        fit(TRAIN, parts={"incme": LogNormal()})
    with pytest.raises(pt.DataError, match="unknown mode 'qestion'"):
        pt.fit(pt.CP(1, likelihood=Mixed("qestion")), TRAIN)
    with pytest.raises(pt.DataError, match="must be a likelihood"):
        Mixed("question", {"income": "LogNormal"})
    with pytest.raises(pt.DataError, match="holds words.*Mixed\\(by='question'\\)"):
        pt.fit(pt.CP(1), TRAIN)
    with pytest.raises(pt.DataError, match="list it in labels="):
        long(WIDE.assign(name=[f"person {k}" for k in range(300)]))
    with pytest.raises(pt.DataError, match="row 2: '#DIV/0!' is not a number"):
        long(WIDE[:4].assign(income=["1.5", "2", "#DIV/0!", "4"]))


@pytest.mark.parametrize("size", [1e-2, 1e-6, 1e-20])
@pytest.mark.parametrize("least", [-np.inf, 0], ids=["positive", "with zeros"])
def test_a_tiny_column_beside_shares_keeps_its_own_unit(size, least):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(100, 1)) + 0.1 * rng.normal(size=(100, 8))
    table, is_gap = (0.5 + hidden / 8).clip(0.01, 0.99), rng.random(hidden.shape) < 0.2
    table[:, 0] = size * (hidden[:, 0] + (1 if least == 0 else 8)).clip(least) / 8
    data = pt.Observations.from_dense(np.where(is_gap, np.nan, table), ["row", "variable"])
    found = quick_fit(pt.CP(1, likelihood=pt.likelihoods.Mixed("variable")), data).to_dense()
    errors, stds = ((part / table[:, 0].std())[is_gap[:, 0], 0] for part in (found.mean - table, found.std))
    assert np.sqrt(np.mean(errors**2)) < 0.25 and stds.mean() < 0.25

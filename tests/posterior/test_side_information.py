"""Covariates and features."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse

import pyrotensor as pt
from pyrotensor.infer import ADF, CMM, EP, Gibbs
from pyrotensor.ops.design import Design, Regression
from tests.helpers import quick_fit, rmse

MODES, ITEMS, WARM = ["user", "item"], 120, 90
SAMPLER = Gibbs(warmup=20, draws=80, chains=1)


def planted(seed=0, rows=3000):
    """Each item's row and offset follow its size and its kind. Those from `WARM` on are for testing."""
    rng = np.random.default_rng(seed)
    features = pd.DataFrame({"size": rng.normal(170, 20, ITEMS), "kind": rng.choice(list("abc"), ITEMS)})
    z, b = (features["size"].to_numpy() - 170) / 20, (features["kind"] == "b").to_numpy()
    v, offset = (
        np.c_[z, b - 1 / 3] + 0.15 * rng.normal(size=(ITEMS, 2)),
        0.8 * z + 0.2 * rng.normal(size=ITEMS),
    )
    user, item, u = rng.integers(40, size=rows), rng.integers(ITEMS, size=rows), rng.normal(size=(40, 2))
    table = pd.DataFrame({"user": user, "item": item, "price": rng.gamma(4, 250, rows)})
    table = table.assign(sale=rng.random(rows) < 0.2, day=rng.choice(["mon", "tue", "wed"], rows))
    f = ((u - u.mean(0))[user] * v[item]).sum(1) + offset[item]
    effects = -0.001 * table["price"] + 0.5 * table["sale"] + 0.6 * (table["day"] == "mon")
    noise = 0.3 * rng.normal(size=rows)
    return table.assign(f=10 * f, y=10 * (f + noise), sold=10 * (f + effects + noise)), features


TABLE, FEATURES = planted()
TRAIN, COLD = TABLE[TABLE["item"] < WARM], TABLE[TABLE["item"] >= WARM]
COVARIATES = ["price", "sale", "day"]


def featured(features=FEATURES, method=None, model=None, rows=TRAIN):
    data = pt.Observations.from_frame(rows, MODES, "y", features={"item": features})
    return quick_fit(model or pt.CP(2), data, method or CMM(sweeps=15))


def regressed(rows=TABLE, covariates=COVARIATES, method=None, model=None):
    data = pt.Observations.from_frame(rows, MODES, "sold", covariates=covariates)
    return quick_fit(model or pt.CP(2), data, method or CMM(sweeps=15))


@pytest.fixture(scope="module")
def informed():
    return featured()


def error(posterior, rows=COLD, **options):
    return rmse(posterior.predict(rows, **options)["mean"], rows["f"]) / rows["f"].std()


def assert_within(table, truth):
    found = table.loc[list(truth)]
    assert (abs(found["mean"] - list(truth.values())) < 3 * found["std"]).all(), found


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("method", [CMM(sweeps=15), EP(sweeps=15), ADF(batch_size=800), SAMPLER])
def test_a_label_with_no_entry_is_predicted_from_its_features_with_honest_wider_bars(method):
    posterior = featured(method=method)
    assert error(posterior) < 0.3 and 0.83 < posterior.score(COLD)["coverage"] < 0.97
    assert posterior.predict(COLD)["mean_std"].mean() > 1.7 * posterior.predict(TRAIN)["mean_std"].mean()
    assert_within(posterior.coefficients("item"), {"size": 10 * 0.8 / 20})


@pytest.mark.parametrize(
    "prior", [pt.priors.Gaussian(), pt.priors.Laplace(), pt.priors.SpikeAndSlab()], ids=repr
)
def test_features_move_any_prior_that_has_a_mean(prior):
    if isinstance(prior, pt.priors.SpikeAndSlab):
        assert error(featured(model=pt.CP(2, factors={"item": prior}))) < 0.85  # through the offsets alone
    else:
        assert error(featured(model=pt.Tucker(2, factors=prior, bias=prior))) < 0.35


def test_features_that_nothing_can_use_are_warned_of():
    data = pt.Observations.from_frame(
        TRAIN.assign(y=abs(TRAIN["y"])), MODES, "y", features={"item": FEATURES}
    )
    with pytest.warns(pt.FitWarning) as said:
        pt.fit(pt.CP(1, factors=pt.priors.NonNegative(), bias=False), data, CMM(sweeps=2))
    assert any("features of 'item' are ignored" in str(each.message) for each in said)


def test_features_may_come_at_the_time_of_asking(informed):
    late = featured(FEATURES[:WARM])
    assert_frame_equal(late.predict(COLD, features={"item": FEATURES[WARM:]}), informed.predict(COLD))
    unknown = late.predict(pd.concat([TRAIN[:1], COLD]))[1:]
    assert unknown["mean_std"].mean() > 2.5 * informed.predict(COLD)["mean_std"].mean()
    best = late.top(COLD[:3], "item", ITEMS, features={"item": FEATURES[WARM:]})
    assert set(best["item"]) == set(range(ITEMS))
    assert_allclose(best["mean"], informed.predict(best)["mean"], atol=1e-9)


def test_a_split_by_label_keeps_the_features(informed):
    data = pt.Observations.from_frame(TABLE, MODES, "y", features={"item": FEATURES})
    train, test = data.split(0.25, by="item")
    posterior = quick_fit(pt.CP(2), train, CMM(sweeps=15))
    assert posterior.score(test)["rmse"] < 0.4 * TABLE["y"].std()
    assert_frame_equal(posterior.predict(test), posterior.predict(test.to_frame()))


@pytest.mark.long
def test_awkward_and_useless_columns_cost_little(informed):
    rng = np.random.default_rng(1)
    rare = pd.DataFrame.sparse.from_spmatrix(sparse.random(ITEMS, 2000, 0.01, random_state=0) > 0).add_prefix(
        "r"
    )
    awkward = FEATURES.assign(
        same=7.0, twice=2 * FEATURES["size"], empty=np.nan, gaps=rng.choice([1, 2, np.nan], ITEMS)
    )
    awkward = awkward.assign(
        name=[f"item {k}" for k in range(ITEMS)], day=pd.date_range("2020", periods=ITEMS)
    )
    noise = pd.DataFrame(rng.normal(size=(ITEMS, 50))).add_prefix("n")
    for more in (awkward, FEATURES.join(noise), FEATURES.join(rare.fillna(False))):
        posterior = featured(more)
        assert error(posterior) < error(informed) + 0.04
        assert np.isfinite(posterior.coefficients("item")).all(axis=None)


def test_what_is_missing_of_a_label_widens_its_bars(informed):
    rows, known = COLD[:1].assign(item="new"), pd.DataFrame({"size": [170.0], "kind": "a"}, ["new"])
    stds = [
        informed.predict(rows, features={"item": own})["mean_std"].item()
        for own in (known, known.assign(kind="unseen"), known.assign(size=np.nan))
    ]
    assert np.isfinite(stds).all() and stds[2] > 2 * stds[0]


def test_users_who_choose_good_items_are_expected_to_choose_good_new_ones():
    rng = np.random.default_rng(0)
    quality, user, item = rng.normal(size=300), rng.integers(30, size=9000), rng.integers(300, size=9000)
    rows = pd.DataFrame({"user": user, "item": item, "y": quality[item] + 0.3 * rng.normal(size=9000)})
    rows = rows[(user >= 15) | (quality[item] > 0.5)]
    useless = pd.DataFrame({"x": rng.normal(size=300)})
    posterior, cold = (
        featured(useless, model=pt.Biases(), rows=rows.query("item < 240")),
        rows.query("item >= 240"),
    )
    assert abs((cold["y"] - posterior.predict(cold)["mean"]).groupby(cold["user"] < 15).mean()).max() < 0.25


def test_new_entries_take_a_label_on_from_its_features(informed):
    first, later = COLD[::2], COLD[1::2]
    updated = informed.copy()
    updated.update(first)
    for learned in (updated, informed.fold_in(first)):
        assert error(learned, later) < 0.8 * error(informed, later)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("method", [CMM(sweeps=15), EP(sweeps=15), ADF(batch_size=800), SAMPLER])
def test_coefficients_are_in_the_users_units(method):
    table, share = regressed(method=method).coefficients(), (TABLE["day"] == "mon").mean()
    assert list(table.index) == ["price", "sale", "day=mon", "day=tue", "day=wed"]
    assert_within(table, {"price": -0.01, "sale": 5.0, "day=mon": 6 * (1 - share), "day=tue": -6 * share})
    assert table.loc["price", "std"] == pytest.approx(3 / (TABLE["price"].std() * len(TABLE) ** 0.5), rel=0.4)


def test_a_covariate_of_the_item_alone_is_as_unsure_as_least_squares_over_the_items():
    rng = np.random.default_rng(0)
    x, offset = rng.normal(size=(2, ITEMS))
    rows = TABLE.assign(
        x=x[TABLE["item"]], sold=(2 * x + offset)[TABLE["item"]] + 0.3 * rng.normal(size=len(TABLE))
    )
    for method in ("cmm", SAMPLER):
        table = regressed(rows, ["x"], method, pt.Biases()).coefficients()
        assert_within(table, {"x": 2.0})
        assert table.loc["x", "std"] == pytest.approx(offset.std() / (x.std() * ITEMS**0.5), rel=0.25)


def test_a_covariate_that_is_most_of_the_spread_does_not_drown_the_factors():
    rows = TABLE.assign(sold=TABLE["y"] + 50 * TABLE["price"])
    posterior = regressed(rows, ["price"])
    assert rmse(posterior.predict(rows)["mean"] - 50 * rows["price"], rows["f"]) < 2
    assert_within(posterior.coefficients(), {"price": 50.0})


def test_behind_a_link_they_are_on_its_scale():
    rng = np.random.default_rng(0)
    rows = TABLE.assign(sold=rng.poisson(np.exp(2 - 0.001 * TABLE["price"] + 0.5 * TABLE["sale"])))
    model = pt.Biases(likelihood=pt.likelihoods.Poisson())
    assert_within(
        regressed(rows, ["price", "sale"], model=model).coefficients(), {"price": -0.001, "sale": 0.5}
    )


def test_a_date_is_a_number_of_days_in_a_frame_and_in_a_file(tmp_path):
    days = np.arange(len(TABLE)) % 50
    rows = TABLE.assign(
        sold=TABLE["y"] + 0.5 * days, date=pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    )
    rows.to_csv(tmp_path / "rows.csv", index=False, date_format="%d.%m.%Y")
    read = pt.Observations.read(tmp_path / "rows.csv", MODES, "sold", covariates=["date"])
    for posterior in (regressed(rows, ["date"]), quick_fit(pt.CP(2), read)):
        assert_within(posterior.coefficients(), {"date": 0.5})


def test_a_new_level_is_unsure_until_it_is_learned(tmp_path):
    posterior, rows = (
        regressed(),
        TABLE[:300].assign(day="sun", sold=TABLE["sold"][:300] + 9 - 6 * (TABLE["day"][:300] == "mon")),
    )
    assert posterior.predict(rows)["mean_std"].mean() > 2 * posterior.predict(TABLE[:300])["mean_std"].mean()
    folded = posterior.fold_in(rows)
    posterior.update(rows)
    posterior.save(tmp_path / "model")
    for learned in (posterior, folded, pt.load(tmp_path / "model")):
        assert learned.score(rows)["rmse"] < 4 and "day=sun" in learned.coefficients().index


def test_a_young_stream_is_fitted_afresh_with_its_side_information(tmp_path):
    data = pt.Observations.from_frame(
        TRAIN[:500], MODES, "sold", covariates=COVARIATES, features={"item": FEATURES}
    )
    quick_fit(pt.CP(2), data).save(tmp_path / "model")
    posterior = pt.load(tmp_path / "model")
    posterior.update(TRAIN[500:])
    assert posterior.score(COLD)["rmse"] < 5
    assert_within(posterior.coefficients(), {"price": -0.01})


def test_a_checkpoint_is_of_its_own_features(tmp_path):
    def fit(features):
        data = pt.Observations.from_frame(TRAIN, MODES, "y", features={"item": features})
        return quick_fit(pt.Biases(), data, checkpoint=tmp_path / "checkpoint")

    assert_frame_equal(fit(FEATURES).predict(COLD), fit(FEATURES).predict(COLD))
    with pytest.raises(pt.DataError, match="no checkpoint of this"):
        fit(FEATURES.assign(size=-FEATURES["size"]))


def test_the_regression_solves_its_dense_equations():
    rng, absent = np.random.default_rng(0), np.arange(30) < 4
    x, mean = sparse.random(30, 40, 0.08, random_state=0).toarray() * ~absent[:, None], rng.normal(size=40)
    design = Design(sparse.csr_array(x), None, absent, mean, mean**2, torch.device("cpu"))
    roots, target = torch.tensor(rng.normal(size=(30, 2, 2))), torch.tensor(rng.normal(size=(40, 2)))
    weights, whole = roots @ roots.mT, torch.tensor(x + absent[:, None] * mean)
    precision = torch.einsum("nj,nab,nk->jakb", whole, weights, whole).reshape(80, 80) + torch.eye(80)
    found = Regression(design, weights, torch.eye(2).double().expand(40, 2, 2)).solve(target, 1e-20, 500)
    assert_allclose(found.flatten(), torch.linalg.solve(precision, target.flatten()), atol=1e-7)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: featured(FEATURES.iloc[[0, 1, 7, 7]]), "features of 'item': the label 7 is listed twice"),
        (lambda: featured(FEATURES.set_axis([f"i{k}" for k in range(ITEMS)])), "none of its labels"),
        (lambda: featured(FEATURES.assign(size=np.inf)), "column 'size'.*infinite"),
        (lambda: featured(FEATURES.assign(tags=[["a"]] * ITEMS)), "column 'tags' holds lists"),
        (lambda: featured(FEATURES.to_numpy()), "expected a frame"),
        (
            lambda: pt.Observations.from_frame(TRAIN, MODES, "y", features={"film": FEATURES}),
            "unknown mode 'film'",
        ),
        (lambda: regressed(covariates=["cost"]), "unknown column 'cost'"),
        (lambda: regressed(covariates=["user"]), "named twice"),
        (lambda: regressed(method=CMM(sweeps=1)).predict(TABLE.drop(columns="sale")), "covariate 'sale'"),
        (
            lambda: regressed(method=CMM(sweeps=1)).coefficients("item"),
            r"no features of 'item'; it has coefficients\(\)",
        ),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(pt.DataError, match=message):
        mistake()


def test_a_feature_can_act_through_a_broken_line(tmp_path):
    """An item's mean is |x - 50|, and one item's x is missing."""
    rng, x = np.random.default_rng(0), np.arange(101.0)
    features = pd.DataFrame({"x": [*x, np.nan], "flag": np.arange(102) % 2, "kind": ["a", "b", "c"] * 34})
    rows = pd.DataFrame({"user": rng.integers(5, size=1020), "item": np.arange(1020) % 102})
    rows["y"] = rng.normal(abs(rows["item"] % 101 - 50), 1)
    data = pt.Observations.from_frame(rows, ["user", "item"], "y", features={"item": features})
    straight, broken = (pt.fit(pt.Biases(bends=bends), data, "cmm") for bends in (None, 3))
    broken.save(tmp_path / "model")
    new = {"item": pd.DataFrame({"x": [10.0, 50.0, 95.0], "flag": 0, "kind": "a"}, [200, 201, 202])}
    asked = pd.DataFrame({"user": 0, "item": [200, 201, 202]})
    errors = [
        abs(own.predict(asked, features=new)["mean"] - [40, 0, 45]).max()
        for own in (straight, broken, pt.load(tmp_path / "model"))
    ]
    assert errors[0] > 15 and errors[1] < 3 and errors[1] == errors[2]
    slopes = broken.coefficients("item")["mean"]
    np.testing.assert_allclose(
        slopes[["x", "x above 25", "x above 50", "x above 75"]], [-1, 0, 2, 0], atol=0.2
    )
    assert not slopes.index.str.startswith("flag above").any()

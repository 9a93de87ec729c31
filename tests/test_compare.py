import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.evaluation.splits import cross_validation
from pyrotensor.infer import CMM
from tests.helpers import MODES, beta_mixture, rmse


def test_it_finds_the_rank_and_always_has_the_baselines(data):
    table = pt.compare({rank: pt.CP(rank) for rank in (1, 2)}, data, CMM(sweeps=5), folds=2)
    assert list(table) == ["model", "method", "fold", "seconds", "rmse", "mae", "nll", "coverage", "note"]
    means = table.groupby("model", sort=False)["rmse"].mean()
    assert list(means.index) == ["mean", "biases", 1, 2] and means.is_monotonic_decreasing
    assert table["fold"].tolist() == [0, 1] * 4 and (table["seconds"] > 0).all()


def test_the_scores_are_those_of_the_fit_and_of_the_training_mean(frame):
    train, test = pt.Observations.from_frame(
        frame.drop_duplicates(MODES).eval("y = y + 1e6"), MODES, "y"
    ).split()
    table = pt.compare({"cp": pt.CP(2)}, (train, test), seed=3).set_index("model")
    assert table.loc["mean", "rmse"] == pytest.approx(rmse(test.values, train.values.mean()))
    assert table.loc["cp", "rmse":"coverage"].to_dict() == pt.fit(pt.CP(2), train, seed=3).score(test)


def test_an_unsupported_pair_is_a_row_that_says_why_and_a_warning_is_a_note(data, recwarn):
    models, methods = (
        {"sparse": pt.CP(2, core=pt.priors.SpikeAndSlab())},
        [CMM(sweeps=1), CMM(sweeps=2), "nuts"],
    )
    table = pt.compare(models, data, methods, folds=1)[2:]
    assert table["method"].tolist() == ["CMM(sweeps=1)", "CMM(sweeps=2)", "nuts"]
    assert table["rmse"].isna().tolist() == [False, False, True]
    assert "not converged" in table["note"].iloc[0] and "site 'core'" in table["note"].iloc[2]
    assert not [own for own in recwarn if own.category is pt.FitWarning]


def test_yes_no_values_have_an_auc(frame):
    data = pt.Observations.from_frame(frame, MODES, "hit")
    auc = pt.compare({"cp": pt.CP(2, likelihood=pt.likelihoods.Probit())}, data, folds=1)["auc"]
    assert auc[0] == 0.5 and auc.is_monotonic_increasing


@pytest.mark.long
def test_events_and_densities_have_their_own_baselines(frame):
    counts = pt.Observations.from_frame(frame.query("f > 1"), MODES)
    nll = pt.compare({"classes": pt.LatentClass(2)}, counts, folds=2)["nll"]
    assert nll[0] == pytest.approx(np.log(list(counts.size.values())).sum()) and nll[2] < nll[0]
    rows = beta_mixture(600, 2)[0]
    nll = pt.compare({"density": pt.Density(3, size=8, bounds=(0, 1))}, rows, pt.infer.SVI(steps=5), folds=1)[
        "nll"
    ]
    assert nll[0] == pytest.approx(0, abs=1e-3) and nll[2] < min(nll[:2]) - 0.3


@pytest.mark.parametrize("events", [False, True])
def test_each_row_or_event_is_held_out_once(frame, events):
    data = pt.Observations.from_frame(frame.assign(y=frame["hit"] * 3.0), MODES, "y")
    folds = [[part.to_frame()[["y"]] for part in pair] for pair in cross_validation(data, 3, 0, events)]
    for parts in [*folds, [test for _, test in folds]]:
        assert_frame_equal(
            pd.concat(parts).groupby(level=0).sum(), data.to_frame()[["y"]], check_index_type=False
        )


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([pt.CP(1)], {}, "must be a dict"),
        ({"a": "CP"}, {}, "must be a decomposition"),
        ({"mean": pt.CP(1)}, {}, "name of a baseline"),
        ({"a": pt.CP(1), "b": pt.LatentClass(1)}, {}, "its own kind"),
        ({"a": pt.CP(1)}, {"methods": ["gibs"]}, "choose from.*'gibbs'"),
        ({"a": pt.CP(1)}, {"methods": []}, "empty"),
        ({"a": pt.CP(1)}, {"folds": 0}, "folds"),
        ({"a": pt.CP(1)}, {"folds": 5000}, "too few"),
        ({"a": pt.CP(1, likelihood=pt.likelihoods.Probit())}, {}, "not a yes/no value"),
    ],
)
def test_a_mistake_is_named(models, options, message, data):
    with pytest.raises(pt.DataError, match=message):
        pt.compare(models, data, **options)

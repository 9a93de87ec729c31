"""A stream ends as well in small batches as in large ones, because it starts from enough entries."""

import math
import warnings

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from planted import Planted

import pyrotensor as pt
from pyrotensor import settings
from pyrotensor.infer import ADF
from pyrotensor.infer.method import Program
from pyrotensor.poutine.ep_messenger import BatchPropagation
from pyrotensor.zoo import BASS, POST
from tests.helpers import quick_fit, rmse

TABLE = Planted((30, 30, 30), 3000, 3)(0)  # whose signal has a std of 1, and its noise of 0.3


def error(posterior, table=TABLE):
    return rmse(posterior.predict(table.test)["mean"], table.test["truth"])


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("inner", ["cmm", "ep"])
@pytest.mark.parametrize("model", [BASS(3), pt.Tucker(3, bias=False), POST(3)], ids=repr)
def test_the_papers_batches_find_a_planted_tensor(model, inner):
    assert error(quick_fit(model, TABLE.train, ADF(batch_size=256, inner=inner))) < 0.15


@pytest.mark.parametrize("inner", ["cmm", pytest.param("ep", marks=pytest.mark.long)])
def test_small_updates_find_it_too(inner):
    rows = TABLE.train.to_frame()
    first = pt.Observations.from_frame(rows[:200], TABLE.train.modes, "value")
    posterior = quick_fit(BASS(3), first, method := ADF(batch_size=200, inner=inner))
    with warnings.catch_warnings(action="ignore", category=pt.FitWarning):  # of the first few rows
        for start in range(200, len(rows), 200):
            posterior.update(rows[start : start + 200])
    assert error(posterior) < 0.15 and posterior.options == method


def test_a_stream_that_has_started_again_counts_each_entry_once(monkeypatch):
    """Its first 200 entries are one batch in the end, whatever came before, and it then goes on."""
    monkeypatch.setattr(settings, "BATCH_SIZE", 200)
    model, table = POST(1, likelihood=pt.likelihoods.Gaussian(0.3)), Planted((6, 5, 4), 240, 1)(0)
    rows = table.train.to_frame()
    first = pt.Observations.from_coo(rows[list(table.train.modes)][:200].to_numpy(), rows["value"][:200])
    small, whole = (quick_fit(model, first, ADF(batch_size=size, shuffle=False)) for size in (25, 200))
    assert_frame_equal(small.predict(table.test), whole.predict(table.test))
    longer = quick_fit(model, table.train, ADF(batch_size=20), validation=table.test)
    assert longer.history["entries"].tolist() == list(range(20, 241, 20))


def test_the_default_starts_from_more_entries_where_the_labels_are_many():
    table = Planted((100, 100, 100), 14_000, 3)(0)
    assert error(quick_fit(BASS(3), table.train, ADF(inner="cmm")), table) < 0.15


@pytest.mark.parametrize(
    ("model", "labels", "first"),
    [
        (POST(3), 100, 3 * 4096),  # 900 numbers
        (POST(3), 10_000, 65_536),
        (pt.Tucker(12), 10_000, 2**24 // (12**3 + 36)),
        (pt.Biases(), 10_000, 4096),
        (pt.zoo.SBDT(3), 10_000, 4096),
    ],
    ids=repr,
)
def test_the_first_batch_follows_the_factors_numbers_and_is_bounded(model, labels, first):
    rng = np.random.default_rng(0)
    cells = rng.integers(labels, size=(70_000, 3))
    data = pt.Observations.from_coo(cells, rng.normal(size=len(cells)), (labels,) * 3)
    assert ADF()._sizes(Program(model.model, model.guide, pt.Beliefs()), data, 0)[:2] == [first, 4096]


def test_a_start_is_taken_where_the_noise_leaves_it_little_to_gain():
    table = Planted((30, 30, 30), 4000, 3, noise=1.2)(0)
    assert error(quick_fit(pt.CP(3), table.train, "adf"), table) < 0.6


def test_counts_survive_the_first_priors_that_are_learned():
    table = Planted((30, 30, 30), 8000, 2, "Poisson")(0)
    posterior = quick_fit(POST(3, likelihood=pt.likelihoods.Poisson()), table.train, ADF(inner="cmm"))
    assert error(posterior, table) < 0.4 * table.test["truth"].std()


def test_a_first_batch_does_not_stop_where_its_score_turns(monkeypatch):
    scores, sweep = iter([-1e4, -1e4, *range(-9000, 0, 100)]), BatchPropagation.sweep
    monkeypatch.setattr(BatchPropagation, "sweep", lambda *given: (sweep(*given), next(scores))[1])
    monkeypatch.setattr(settings, "RICH_BATCH", math.inf)  # so that it is projected only once
    quick_fit(POST(1), Planted((6, 5, 4), 100, 1)(0).train, "adf")
    assert next(scores) > -9000

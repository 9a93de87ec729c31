"""Ratings, zeros, limits and skew: what each likelihood gives back, and what it refuses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from planted import KINDS, Planted

import pyrotensor as pt
from pyrotensor.infer import CMM
from pyrotensor.likelihoods import (
    Censored,
    Gaussian,
    Hurdle,
    LogNormal,
    NegativeBinomial,
    Ordinal,
    Poisson,
    ZeroInflated,
)
from tests.helpers import MODES, planted, quick_fit

FRAME = planted(entries=500)
WORDS = ["poor", "fair", "good", "great"]
FRAME["word"] = pd.cut(FRAME["y"], [-np.inf, -1, 0, 1, np.inf], labels=WORDS)
FRAME["stars"] = np.array([0.5, 1, 3, 5])[FRAME["word"].cat.codes]


def fitted(likelihood, value, frame=FRAME):
    data = pt.Observations.from_frame(frame, MODES, value)
    return quick_fit(pt.Biases(likelihood=likelihood), data, CMM(sweeps=6))


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("kind", KINDS)
def test_planted_values_are_predicted_nearly_as_by_the_true_model(kind):
    train, test, *_ = Planted((12, 10, 6), 2500, values=kind, noise=0.5, effects=0.3, held_out=2500)()
    posterior = quick_fit(pt.CP(2, likelihood=KINDS[kind].likelihood), train, CMM(sweeps=20))
    assert posterior.score(test)["nll"] < 0.05 - test["log density"].mean()


def test_probabilities_give_the_mean_and_the_nll_of_the_users_values():
    posterior = fitted(Ordinal(), "stars")
    table = posterior.probabilities(FRAME)
    assert list(table) == [0.5, 1, 3, 5] and table.index.equals(FRAME.index)
    assert_allclose(table @ table.columns, posterior.predict(FRAME)["mean"], rtol=1e-6)
    own = table.to_numpy()[np.arange(len(FRAME)), FRAME["word"].cat.codes]
    assert posterior.score(FRAME)["nll"] == pytest.approx(-np.log(own).mean(), rel=1e-6)
    assert set(posterior.predict(FRAME)["upper"]) <= set(table)
    assert posterior.probabilities(FRAME[:0]).shape == (0, 4)
    with pytest.raises(pt.DataError, match="row 0: 2 is not a value.*0.5, 1, 3, 5"):
        posterior.score(FRAME.assign(stars=2))


def test_words_keep_their_order_in_a_saved_fit_and_in_rows_of_plain_text(tmp_path):
    fitted(Ordinal(), "word").save(tmp_path / "model")
    posterior, text = pt.load(tmp_path / "model"), FRAME.astype({"word": str})
    assert list(posterior.probabilities(FRAME)) == WORDS
    assert_allclose(posterior.probabilities(FRAME), fitted(Ordinal(), "stars").probabilities(FRAME))
    assert posterior.score(text) == posterior.score(FRAME)
    with pytest.raises(pt.DataError, match="'superb' is not among the levels"):
        posterior.update(text.assign(word="superb"))


def test_a_level_that_only_the_held_out_rows_have_is_still_a_level():
    rare = FRAME.assign(stars=FRAME["stars"].mask(FRAME.index == 0, 9))
    scores = pt.compare(
        {"cp": pt.Biases(likelihood=Ordinal())},
        pt.Observations.from_frame(rare, MODES, "stars"),
        CMM(sweeps=2),
        2,
    )
    assert np.isfinite(scores["nll"]).all()


def test_yes_no_values_have_two_columns_and_real_ones_have_none():
    posterior = fitted(pt.likelihoods.Logistic(), "hit")
    assert_allclose(posterior.probabilities(FRAME)[1], posterior.predict(FRAME)["mean"], rtol=1e-6)
    for likelihood in (Gaussian(), Poisson()):
        with pytest.raises(pt.DataError, match="probabilities needs"):
            fitted(likelihood, "hit").probabilities(FRAME)


def test_a_value_past_a_limit_says_only_that():
    past, at = (
        fitted(Censored(upper=0.5), "y"),
        fitted(Censored(upper=0.5), "y", FRAME.assign(y=FRAME["y"].clip(upper=0.5))),
    )
    assert past.score(FRAME) == at.score(FRAME)
    assert past.predict(FRAME)["upper"].max() == 0.5


def test_a_hurdle_is_its_two_fits_multiplied():
    frame = FRAME.assign(y=(100 + 10 * FRAME["y"]) * FRAME["hit"])
    parts = fitted(Gaussian(), "y", frame[frame["hit"] == 1]), fitted(pt.likelihoods.Probit(), "hit", frame)
    posterior = fitted(Hurdle(), "y", frame)
    assert_allclose(
        posterior.predict(frame)["mean"], np.prod([p.predict(frame)["mean"] for p in parts], 0), rtol=0.03
    )
    assert_allclose(posterior["gate"].bias("user").mean, -parts[1].bias("user").mean, atol=0.03)
    assert_allclose(
        posterior.predict(frame[:20])["mean_std"], posterior.sample(frame[:20], 600, "mean").std(0), rtol=0.15
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fitted(LogNormal(), "hit"), r"row \d+: 0 is not positive"),
        (lambda: fitted(Ordinal(), "y"), "from 2 to 64 levels"),
        (lambda: fitted(Ordinal(), "y", FRAME.assign(y=3)), "only one value"),
        (lambda: fitted(Hurdle(), "y", FRAME.assign(y=0)), "every value in column 'y' is 0"),
        (lambda: fitted(ZeroInflated(Gaussian()), "hit"), "use Hurdle"),
        (lambda: fitted(ZeroInflated(), "stars"), "0.5 is not a value"),
        (lambda: Ordinal([3, 1, 2]), "must be finite and rise"),
        (lambda: Censored(2, 1), "lower must be below upper"),
        (lambda: Hurdle(Hurdle()), "no gate"),
        (lambda: Gaussian(noise=0.5), "noise must be a decomposition"),
    ],
)
def test_what_does_not_suit_is_refused(make, message):
    with pytest.raises(pt.DataError, match=message):
        make()


def counts(shape, entries, log_rate, seed):
    """Training data, held-out data and their rates, around a product of rank 2."""
    rng = np.random.default_rng(seed)
    cells = np.stack(np.unravel_index(rng.permutation(np.prod(shape))[: 2 * entries], shape), 1)
    rate = np.exp(
        log_rate(np.prod([rng.normal(size=(n, 2))[i] for n, i in zip(shape, cells.T, strict=True)], 0).sum(1))
    )
    y = rng.poisson(rate)
    return *(pt.Observations.from_coo(cells[k::2], y[k::2], shape) for k in (0, 1)), rate[1::2]


@pytest.mark.long
def test_a_negative_binomial_fits_counts_from_a_thousand_to_a_million():
    train, test, rate = counts((30, 25), 375, lambda f: np.log(1e3) * (1 + (f - f.min()) / np.ptp(f)), 0)
    mean = quick_fit(pt.CP(2, likelihood=NegativeBinomial()), train, "cmm").predict(test)["mean"]
    assert np.quantile(abs(mean / rate - 1), 0.99) < 0.03


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(
    ("method", "within"),
    [("adf", 0.1), (pt.infer.ADF(inner="cmm"), 0.1), ("cmm", 0.05), (pt.infer.EP(sweeps=40), 0.05)],
)
def test_spare_components_do_not_inflate_the_counts(method, within):
    train, test, _ = counts((200, 150), 2100, lambda f: 1 + 0.7 * f / f.std(), 1)
    mean = quick_fit(pt.CP(10, likelihood=Poisson()), train, method)._predictions(test).means()[0]
    assert mean.sum() == pytest.approx(float(test.values.sum()), rel=within)


def test_one_count_of_a_million_is_named():
    frame = FRAME.assign(y=np.random.default_rng(0).poisson(3, len(FRAME)))
    frame.loc[7, "y"] = 10**6
    with pytest.warns(pt.FitWarning) as caught:
        pt.fit(pt.CP(1, likelihood=Poisson()), pt.Observations.from_frame(frame, MODES, "y"), CMM(sweeps=2))
    assert any("row 7" in str(each.message) and "NegativeBinomial" in str(each.message) for each in caught)


@dataclass(frozen=True)
class Positive(pt.likelihoods.Likelihood):
    gamma: bool

    def distribution(self, predictor):
        shape = pyro.sample("shape", dist.Gamma(predictor.new_tensor(2.0), 1.0))
        return dist.Gamma(shape, shape / predictor.exp()) if self.gamma else dist.LogNormal(predictor, shape)


@pytest.mark.parametrize("gamma", [True, False])
def test_intervals_of_a_users_positive_values_are_positive(gamma):
    frame = FRAME.assign(y=np.exp(FRAME["f"]) * np.random.default_rng(0).gamma(0.5, size=len(FRAME)))
    posterior = fitted(Positive(gamma), "y", frame)
    predictions = posterior.predict(pd.concat([frame, frame[:1].assign(user="new")]), 0.99)
    assert (predictions["lower"] > 0).all() and np.isfinite(predictions).all(axis=None)
    assert 0.85 < posterior.score(frame)["coverage"] < 0.96

"""A posterior as a Pyro pair, and Pyro's guides as a posterior."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from pyro.infer import JitTrace_ELBO, Predictive, Trace_ELBO
from pyro.infer import autoguide as guides

import pyrotensor as pt
from pyrotensor.infer import CMM, SVI, Gibbs
from tests.helpers import MODES, bent, planted, quick_fit, rmse

pytestmark = pytest.mark.filterwarnings("ignore:no label in column")


def predicted(posterior, rows, count=2000, site="y", parallel=True):
    program = posterior.program()
    return Predictive(program.model, guide=program.guide, num_samples=count, parallel=parallel)(rows)[site]


def assert_draws_are_the_predictions(draws, predictions):
    assert_allclose((draws.mean(0).numpy() - predictions["mean"]) / predictions["std"], 0, atol=0.1)
    assert_allclose(draws.std(0), predictions["std"], rtol=0.12)


@pytest.fixture(scope="module")
def priced():
    frame = planted(entries=500)
    return frame.assign(y=900 + 40 * frame["y"], t=np.arange(500) % 25, w=1.0 + np.arange(500) % 3)


@pytest.mark.parametrize(
    ("model", "method", "columns"),
    [
        (pt.CP(2), CMM(sweeps=8), {}),
        (pt.CP(2), CMM(sweeps=8), {"weight": "w"}),
        (pt.CP(2), Gibbs(warmup=20, draws=100, chains=1), {}),
        (pt.Biases(series=pt.priors.Matern()), CMM(sweeps=4), {"time": "t"}),
        (pt.Ensemble([pt.CP(2), pt.Biases()], [0.7, 0.3], spread=1.5), CMM(sweeps=8), {}),
    ],
    ids=repr,
)
def test_predictive_gives_the_posteriors_own_predictions(model, method, columns, priced):
    posterior = quick_fit(model, pt.Observations.from_frame(priced, MODES, "y", **columns), method)
    rows = pd.concat([priced[:4].assign(t=[3, 7.5, 26, 40]), priced[:1].assign(user="new")])
    for asked in (rows.assign(y=[0, 1, np.nan, 3, 4]), rows.drop(columns="y")):
        assert_draws_are_the_predictions(predicted(posterior, asked), posterior.predict(rows))


def test_a_network_is_drawn_as_it_was_fitted():
    frame = bent(400)
    posterior = quick_fit(pt.Neural(1, widths=(8,)), pt.Observations.from_frame(frame, MODES, "y"))
    assert_draws_are_the_predictions(predicted(posterior, frame[:5]), posterior.predict(frame[:5]))


@pytest.mark.long
def test_autos_stretch_is_in_the_program(priced):
    posterior = pt.auto(pt.Observations.from_frame(priced, MODES, "y"), effort="quick")
    posterior._answers = posterior._answers.changed(0, spreads=(1.6,))
    assert_draws_are_the_predictions(predicted(posterior, priced[:5]), posterior.predict(priced[:5]))
    with pytest.raises(pt.UnsupportedError, match="only predicts"):
        posterior.program().model(priced[:5])


def test_classes_and_coupled_tables_have_programs(priced):
    events = pt.Observations.from_frame(priced, ["item", "day"])
    posterior = quick_fit(pt.LatentClass(2), events)
    assert_draws_are_the_predictions(predicted(posterior, priced[:5]), posterior.predict(priced[:5]))
    each = {name: pt.Observations.from_frame(priced, ["user", name], "y") for name in ("item", "day")}
    posterior = quick_fit(pt.Coupled(dict.fromkeys(each, pt.CP(1))), each)
    draws = predicted(posterior, {"day": priced[:5]}, site="day/y")
    assert_draws_are_the_predictions(draws, posterior["day"].predict(priced[:5]))


def test_the_programs_elbo_is_the_fits_in_the_users_units(priced):
    data = pt.Observations.from_frame(priced.drop_duplicates(MODES), MODES, "y")
    posterior = quick_fit(pt.CP(2, bias=False, factors=pt.priors.Gaussian()), data)
    program, scale = posterior.program(), data.values.square().mean().sqrt()
    elbo = -Trace_ELBO(300, vectorize_particles=True, max_plate_nesting=1).loss(
        program.model, program.guide, data
    )
    assert elbo == pytest.approx(posterior.history["elbo"].iloc[-1] - len(data) * float(scale.log()), abs=3)


def test_a_program_follows_its_rows_and_not_a_later_update(priced):
    posterior = quick_fit(pt.Biases(), pt.Observations.from_frame(priced, MODES, "y"))
    program, rows, before = posterior.program(), priced[:2].copy(), posterior.predict(priced[2:4])
    predictive = Predictive(program.model, guide=program.guide, num_samples=2000, parallel=True)
    predictive(rows)
    rows[MODES] = priced[2:4][MODES].to_numpy()
    posterior.update(priced.assign(y=priced["y"] + 500))
    assert_draws_are_the_predictions(predictive(rows)["y"], before)


@pytest.fixture(scope="module")
def additive():
    """Biases under a known noise, whose posterior is Gaussian, with the exact std of each cell's mean."""
    frame = planted((5, 4), entries=200).drop_duplicates(MODES[:2])
    data = pt.Observations.from_frame(frame, MODES[:2], "y")
    model = pt.Biases(bias=pt.priors.Gaussian(), likelihood=pt.likelihoods.Gaussian(4.0))
    design = np.c_[pd.get_dummies(frame[MODES[:2]]).to_numpy(float), np.ones(len(frame))]
    covariance = np.linalg.inv(4 * design.T @ design + np.eye(10))
    return model, data, frame["y"].std(ddof=0) * np.sqrt(np.diag(design @ covariance @ design.T))


def test_a_given_guides_correlations_are_in_the_posterior_and_in_its_file(additive):
    model, data, std = additive
    posterior = quick_fit(model, data, SVI(steps=500, guide=guides.AutoMultivariateNormal))
    posterior.save(file := io.BytesIO())
    loaded = pt.load(io.BytesIO(file.getvalue()))
    assert loaded.options == posterior.options and "r_hat" not in posterior.history
    assert_allclose(loaded.predict(data)["mean_std"], std, rtol=0.2)

    program = loaded.program()
    draws = Predictive(program.model, guide=program.guide, num_samples=1000, parallel=True)(data)
    terms = [draws[f"bias_{mode}"][:, data.index[mode]] for mode in data.modes] + [draws["offset"]]
    assert (sum(terms).var(0) < sum(term.var(0) for term in terms) / 2).all()


def by_hand(model):
    """Its code knows no particles."""

    def guide(data, batch):
        for name, size in (("bias_user", 5), ("bias_item", 4), ("offset", 1)):
            loc = pyro.param(name + "_loc", torch.zeros(size, dtype=torch.float64))
            value = (loc + 0.01 * torch.randn(size)).squeeze()
            pyro.sample(name, dist.Delta(value).to_event(value.dim()))

    return guide


@pytest.mark.parametrize(
    "guide",
    [guides.AutoDelta, guides.AutoNormalMessenger, partial(guides.AutoNormal, init_scale=0.05), by_hand],
    ids=lambda guide: getattr(guide, "__name__", "partial"),
)
def test_any_maker_of_guides_finds_the_means(guide, additive):
    model, data, std = additive
    exact = pt.fit(model, data, "cmm").predict(data)["mean"]
    posterior = quick_fit(model, data, SVI(steps=250, batch_size=10, guide=guide))
    assert rmse(posterior.predict(data)["mean"], exact) < 0.4 * std.mean()
    assert posterior.sample(data, 3).shape == (3, len(data))


@pytest.mark.parametrize("model", [pt.LatentClass(2), pt.Density(1, size=4)], ids=repr)
def test_a_given_guide_fits_a_model_of_all_the_columns(model):
    frame = pd.DataFrame(np.sqrt(np.random.default_rng(0).random((2000, 2))), columns=MODES[:2])
    frame = frame if isinstance(model, pt.Density) else (3 * frame).astype(int)
    data = frame if isinstance(model, pt.Density) else pt.Observations.from_frame(frame, MODES[:2])
    ours, given = (quick_fit(model, data, SVI(steps=150, guide=g)) for g in (None, guides.AutoNormal))
    assert_allclose(given.predict(frame[:9])["mean"], ours.predict(frame[:9])["mean"], rtol=0.15)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_one_compiled_elbo_serves_several_fits_and_minibatches(additive):
    model, data, std = additive
    method = SVI(steps=200, batch_size=10, elbo=JitTrace_ELBO(ignore_jit_warnings=True))
    for sign in (1, -1):
        frame = data.to_frame()
        table = pt.Observations.from_frame(frame.assign(y=sign * frame["y"]), MODES[:2], "y")
        means = [
            fit.predict(frame)["mean"] for fit in (quick_fit(model, table, method), quick_fit(model, table))
        ]
        assert rmse(*means) < 0.4 * std.mean()


def test_what_is_no_maker_of_guides_is_refused(additive, tmp_path):
    model, data, _ = additive
    for guide in (guides.AutoNormal(model.model), "AutoNormal"):
        with pytest.raises(pt.DataError, match="makes a guide from a model"):
            SVI(guide=guide)
    with pytest.raises(pt.DataError, match="does not sample the site 'offset'"):
        pt.fit(model, data, SVI(guide=lambda m: guides.AutoNormal(pyro.poutine.block(m, hide=["offset"]))))
    with pytest.raises(pt.UnsupportedError, match="with these options cannot resume"):
        pt.fit(model, data, SVI(guide=guides.AutoNormal), checkpoint=tmp_path / "fit")

"""The compiled sampler is the plain one: the same conditionals, and the same posterior."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from numpy.testing import assert_allclose

import pyrotensor as pt
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.plan.reader import Planned, has_plan
from pyrotensor.engine.plan.sampler import GraphChain
from pyrotensor.engine.starts.chains import start_chains
from pyrotensor.infer import Gibbs
from pyrotensor.likelihoods import Censored, Gaussian, Hurdle, Ordinal, Poisson, Probit, StudentT
from pyrotensor.models.bound import bind
from pyrotensor.ops.plan.race import rescue
from pyrotensor.priors import ARD, Gamma, Hierarchical
from tests.helpers import MODES, Train, planted, quick_fit, rmse

FRAME = planted((7, 6, 5), entries=150).assign(x=np.linspace(-1, 1, 150), kind=["a", "b", "c"] * 50)
CELLS = FRAME.drop_duplicates(MODES)
BY_LABEL = pt.priors.Gaussian(pd.Series({"user0": 2.0, "user3": -1.0}), pd.Series({"user1": 0.1}))
FEATURES = {"user": pd.DataFrame({"age": np.arange(7.0) ** 2}, [f"user{k}" for k in range(7)])}


def log_density(model, entries, chain):
    trace = pyro.poutine.trace(pyro.condition(model.model, chain.draws())).get_trace(entries)
    return float(trace.log_prob_sum())


def chains_of(model, frame=CELLS, count=1, **columns):
    entries, reader = bind(model, pt.Observations.from_frame(frame, MODES, "y", **columns))
    graph = Graph(reader, IndexCache())
    assert has_plan(graph)
    planned = Planned(graph)
    chains = [GraphChain(planned, seed) for seed in range(count)]
    for chain in chains:
        chain.start_at({name: 0.3 + belief.typical for name, belief in planned.priors.items()})
    return entries, *chains


@pytest.mark.parametrize(
    ("model", "frame", "columns"),
    [
        (pt.CP(3), CELLS, {}),
        (pt.CP(9, bias=False), CELLS, {}),
        (pt.CP(4, core=ARD(), factors=ARD(), bias=Hierarchical()), CELLS, {}),
        (
            pt.CP(2, factors={"user": BY_LABEL}, likelihood=Gaussian(4.0)),
            CELLS.assign(w=2.5),
            {"weight": "w"},
        ),
        (pt.CP(2, core=Hierarchical(), likelihood=Gaussian(by="day")), FRAME, {}),
        (pt.Tucker((2, 3, 2)), FRAME, {}),
        (pt.CP(2), FRAME, {"covariates": ["x", "kind"]}),
        (pt.CP(2), CELLS, {"features": FEATURES}),
    ],
)
def test_each_draw_of_rows_is_from_their_conditional_under_pyros_own_density(model, frame, columns):
    """Random numbers z take a Gaussian from its mode to where its log density is lower by z'z / 2."""
    entries, chain = chains_of(model, frame, **columns)
    chain.run(4, 0.0)

    first, log_joint = 0, partial(log_density, model, entries, chain)
    for group, step in chain.row_steps.items():
        chain.normals[:], count = 0, group.latent.table.rows * group.d
        step()
        top, chain.normals[:] = log_joint(), chain.rng.normal(size=len(chain.normals))
        step()
        assert top - log_joint() == pytest.approx(
            (chain.normals[first : first + count] ** 2).sum() / 2, rel=1e-5
        )
        first += count
    before = chain.predictors()
    chain.moved()
    assert_allclose(before, chain.predictors(), atol=1e-10)


@pytest.mark.parametrize(
    ("model", "columns"), [(pt.CP(2), {"features": FEATURES}), (pt.CP(2, pattern=2), {})]
)
def test_so_is_each_draw_of_a_regressions_coefficients(model, columns):
    entries, chain = chains_of(model, **columns)
    chain.run(4, 0.0)
    assert chain.regressions
    for regression in chain.regressions:
        z, logs = chain.rng.normal(size=regression.coefficients.size), []
        for normals in (0 * z, z):
            regression.draw(SimpleNamespace(standard_normal=lambda _, own=normals: own), 0.0)
            regression.follow()
            logs.append(log_density(model, entries, chain))
        assert logs[0] - logs[1] == pytest.approx(z @ z / 2, rel=1e-5)


@pytest.mark.parametrize("factors", [Hierarchical(), ARD(Gamma(4.0, 2.0))])
def test_sweeps_between_new_data_leave_the_parents_with_their_prior(factors):
    """Geweke's test. One cell has two rows, so the noise has two components."""
    model = pt.CP(2, factors=factors, bias=False, likelihood=Gaussian(Gamma(4.0, 40.0)))
    frame = pd.DataFrame({"user": [0, 1, 1, 1], "item": [0, 0, 1, 1], "day": 0, "y": [0.0, 1, 2, 4]})
    _, chain = chains_of(model, frame)
    ((predictor, state),), kept = chain.states.items(), []
    noise, views = predictor.noise, {name: view.numpy() for name, view in chain.views.items()}
    for _ in range(8000):
        noise.data[:, 0] = chain.rng.normal(state[:, 0], state[:, 1] ** -0.5)
        chain.log_likelihood()
        chain.run(1, 0.5)
        kept.append(chain.values.copy())
    assert noise.places.shape[1] == 2
    for name in chain.graph.parents:
        prior, found = chain.planned.priors[name], []
        for moment in (np.mean(kept, 0), np.std(kept, 0)):
            chain.values[:] = moment
            found.append(views[name].copy())
        assert_allclose((found[0] - prior.mean.numpy()) / found[1], 0, atol=0.15, err_msg=name)
        assert_allclose(found[1], prior.variance.sqrt(), rtol=0.15, err_msg=name)


@pytest.mark.parametrize(
    ("likelihood", "values"),
    [
        (Poisson(), [0.0, 0, 1, 0, 2, 0]),
        (Poisson(), [900.0, 1000, 950, 980, 1020, 970]),
        (Probit(), [0.0, 1, 1, 1, 1, 0]),
        (StudentT(3.0, Gamma(2.0, 1.0)), [0.0, 0.4, -0.3, 0.2, 0.1, 5]),
        (Censored(0.0, 3.0, Gamma(2.0, 1.0)), [0.0, 0, 0, 0.5, 1.4, 3]),
    ],
)
def test_an_offset_has_the_posterior_that_a_grid_gives(likelihood, values):
    model, frame = (
        pt.Mean(likelihood=likelihood),
        pd.DataFrame({"user": range(6), "item": 0, "day": 0, "y": values}),
    )
    entries, chain = chains_of(model, frame)
    start_chains(chain.graph, [chain])
    chain.run(30, 0.7)
    draws = np.array([chain.run(1, 0.7) or float(chain.views["offset"]) for _ in range(1200)])
    offsets = torch.linspace(-12, 12, 201).double() * draws.std() + draws.mean()
    noises = torch.linspace(0.02, 14, 100 if likelihood.has_units else 1).double()
    grid = {"offset": offsets[:, None, None], "noise_precision": noises[:, None]}
    offset, scale = (entries.units.offset, entries.units.scale) if likelihood.standardises else (0, 1)
    fn = pyro.condition(likelihood.distribution, grid)(
        grid["offset"], *[entries] * isinstance(likelihood, Censored)
    )
    logs = fn.log_prob((entries.values - offset) / scale).sum(-1)
    logs = logs - (offsets[:, None] / likelihood.offset_std) ** 2 / 2 + noises.log() - noises
    shares = logs.flatten().softmax(0).view_as(logs).sum(1)
    mean = float(shares @ offsets)
    std = float(shares @ (offsets - mean) ** 2) ** 0.5
    assert abs(draws.mean() - mean) < 0.2 * std and draws.std() == pytest.approx(std, rel=0.15)


@pytest.mark.long
@pytest.mark.parametrize(
    ("likelihood", "values"),
    [
        (Gaussian(), lambda y: y),
        (Gaussian(noise=pt.Biases()), lambda y: y),
        (Poisson(), lambda y: (y / 2).clip(upper=2).map(np.exp).round()),
        (Ordinal(), lambda y: y.round().clip(-1, 1)),
        (Censored(-0.5), lambda y: y),
        (Hurdle(), lambda y: y.where(y > -0.5, 0.0)),
    ],
)
def test_the_plain_sampler_has_the_same_posterior(likelihood, values, monkeypatch):
    rows = planted((5, 4, 4), rank=1, entries=300, noise=1.0).drop_duplicates(MODES)
    data = pt.Observations.from_frame(rows.assign(y=values(rows["y"])), MODES, "y")
    model = pt.CP(1, factors=pt.priors.Gaussian(0.7, 0.5), bias=pt.priors.Gaussian(), likelihood=likelihood)
    fast = quick_fit(model, data, Gibbs(warmup=50, draws=300)).predict(rows)
    monkeypatch.setattr("pyrotensor.infer.gibbs.plan_of", lambda graph: None)
    plain = quick_fit(model, data, Gibbs(warmup=30, draws=400, chains=1)).predict(rows)
    assert rmse((fast["mean"] - plain["mean"]) / plain["mean_std"], 0) < 0.35
    assert abs(np.log(fast["mean_std"] / plain["mean_std"]).mean()) < 0.1


def test_a_chain_that_lacks_a_component_is_stuck_and_one_in_the_same_optimum_is_not():
    _, *chains = chains_of(pt.CP(2), planted(entries=900), count=3)
    start_chains(chains[0].graph, chains)
    assert rescue(chains) == 0
    for mode in MODES:  # where it stays
        chains[1].views[f"factor_{mode}"][:, 0] = chains[1].views[f"factor_{mode}.mean"][0] = 0
        chains[1].views[f"factor_{mode}.precision"][:] = torch.tensor([1e12, 1.0]).diag()
    chains[1].parent_steps = []
    chains[1].moved()
    assert rescue(chains) == 1 and chains[1].was_stuck and rescue(chains) == 0


def test_threads_change_no_draw(monkeypatch):
    monkeypatch.setattr("pyrotensor.ops.threads.WORK", 100)
    found = []
    for count in (1, 3):
        torch.set_num_threads(count)
        _, chain = chains_of(pt.CP(3))
        chain.run(3, 0.7)
        found.append(chain.values)
    assert np.array_equal(*found)


@pytest.mark.parametrize("model", [Train(2), pt.CP(2, factors=pt.priors.Laplace())], ids=repr)
def test_other_products_and_priors_have_no_plan(model):
    assert not has_plan(Graph(bind(model, pt.Observations.from_frame(CELLS, MODES, "y"))[1], IndexCache()))

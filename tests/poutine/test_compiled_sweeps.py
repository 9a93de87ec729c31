"""The sweeps over a plan give the beliefs and the scores of the plain rules."""

from dataclasses import fields, replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

import pyrotensor as pt
from pyrotensor import likelihoods, priors
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.plan.tables import tables_of
from pyrotensor.engine.starts.least_squares import LeastSquares
from pyrotensor.engine.starts.start import start
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.models.bound import bind
from pyrotensor.poutine.cmm_messenger import CompiledMoments, ConditionalMoments
from pyrotensor.poutine.ep_messenger import CompiledPropagation, ProductPropagation
from tests.helpers import MODES, planted, quick_fit
from tests.user_parts import Horseshoe

FRAME = planted(shape=(9, 8, 5, 3), entries=300).assign(
    count=lambda frame: np.exp(frame.y / 2).round(), weight=np.arange(300) % 3 + 0.5, price=np.sin(range(300))
)
MODELS = {
    "CP": (pt.CP(3), {}),
    "no repeated cell": (pt.CP(3), {}, FRAME.drop_duplicates(MODES)),
    "a wide matrix": (pt.CP(6), {"modes": MODES[:2]}),
    "ARD, four modes": (pt.CP(4, factors=priors.ARD()), {"modes": [*MODES, "place"]}),
    "weighted CP": (pt.CP(2, core=priors.ARD()), {}),
    "fixed priors": (pt.CP(2, factors=priors.Gaussian(), bias=priors.Gaussian()), {}),
    "biases with a mean": (pt.Biases(bias=priors.Hierarchical()), {}),
    "a prior with no closed form": (pt.CP(2, factors=Horseshoe()), {}),
    "weights": (pt.CP(2), {"weight": "weight"}),
    "covariates": (pt.CP(2), {"covariates": ["price"]}),
    "noise by label": (pt.CP(2, likelihood=likelihoods.Gaussian(by="day")), {}),
    "known noise": (pt.CP(2, likelihood=likelihoods.Gaussian(precision=4.0)), {}),
    "probit": (pt.CP(2, likelihood=likelihoods.Probit()), {"value": "hit"}),
}
ONLY_CMM = {
    "Tucker": (pt.Tucker((2, 5, 3)), {}),
    "Tucker, two modes": (pt.Tucker((3, 2), core=priors.ARD()), {"modes": MODES[:2]}),
    "Tucker, four modes": (pt.Tucker(2, core=priors.Hierarchical()), {"modes": [*MODES, "place"]}),
    "Poisson": (pt.CP(2, likelihood=likelihoods.Poisson()), {"value": "count"}),
    "Student's t": (pt.CP(2, likelihood=likelihoods.StudentT()), {}),
    "two predictors": (pt.CP(2, likelihood=likelihoods.Gaussian(noise=pt.Biases())), {}),
}


def graph_of(reader):
    graph = Graph(reader, IndexCache())
    graph.is_repeated = True
    return graph


def graph_of_case(model, options, frame=FRAME):
    data = pt.Observations.from_frame(frame, **{"modes": MODES, "value": "y"} | options)
    return graph_of(bind(model, data)[1])


@torch.no_grad()
def assert_same_sweeps(graph, plain_rule, rule):
    """Between sweeps a mean is moved from outside, as momentum does."""
    start(graph, plain := {}, 0, ConditionalMoments)
    beliefs = dict(plain)
    assert tables_of(graph)
    for _ in range(3):
        assert rule.sweep(graph, beliefs) == pytest.approx(plain_rule.sweep(graph, plain), rel=1e-8)
        for name, belief in plain.items():
            assert type(beliefs[name]) is type(belief)
            for part in ["mean", *(field.name for field in fields(belief))]:
                if isinstance(expected := getattr(belief, part), torch.Tensor):
                    torch.testing.assert_close(getattr(beliefs[name], part), expected, rtol=1e-7, atol=1e-8)
        for each in (plain, beliefs):
            each[graph.operands[0]] = replace(moved := each[graph.operands[0]], mean=1.1 * moved.mean)


@pytest.mark.parametrize("case", MODELS | ONLY_CMM)
def test_conditional_moments(case):
    assert_same_sweeps(graph_of_case(*(MODELS | ONLY_CMM)[case]), ConditionalMoments(), CompiledMoments())


@pytest.mark.parametrize("case", MODELS)
def test_expectation_propagation(case):
    plain, rule = ProductPropagation(0.3), CompiledPropagation(0.3)
    assert_same_sweeps(graph_of_case(*MODELS[case]), plain, rule)
    assert rule.planned
    torch.testing.assert_close(tuple(rule.cavity), tuple(plain.cavity), rtol=1e-7, atol=1e-8)


@torch.no_grad()
@pytest.mark.parametrize("case", ["a wide matrix", "Tucker", "probit", "two predictors"])
def test_least_squares(case):
    graph = graph_of_case(*(MODELS | ONLY_CMM)[case])
    start(graph, plain := {}, 0, ConditionalMoments)
    compiled, rule = LeastSquares(graph, dict(plain), 3.0), LeastSquares(graph, plain, 3.0)
    compiled.solve(graph.operands, 2)
    for _ in range(2):  # a single sweep is never compiled
        rule.solve(graph.operands)
    assert compiled.update_parents() == pytest.approx(rule.update_parents(), rel=1e-6)
    for name, belief in plain.items():
        torch.testing.assert_close(compiled.beliefs[name].mean, belief.mean, rtol=1e-5, atol=1e-6)


def own_model(data):
    """Known noise, a known offset, a prior for each row, and a learned mean under a known precision."""
    (i, j, y), stds = data, torch.linspace(0.5, 2, 18).reshape(9, 2)
    u = pyro.sample("u", dist.Normal(stds - 1, stds).to_event(2))
    centre = pyro.sample("centre", dist.Normal(torch.ones(2), 2.0).to_event(1))
    v = pyro.sample("v", dist.Normal(centre.expand(8, 2), 0.7).to_event(2))
    pyro.sample("y", dist.Normal(pt.contract("nr,nr->n", (u, i), (v, j)) + 0.1 * j, 0.5).to_event(1), obs=y)


@pytest.mark.parametrize(
    "rules", [(ConditionalMoments, CompiledMoments), (ProductPropagation, CompiledPropagation)]
)
def test_a_users_model(rules, float64):
    graph = graph_of(
        read_model(own_model, (torch.randint(9, (99,)), torch.randint(8, (99,)), torch.randn(99)))
    )
    assert_same_sweeps(graph, *(rule() for rule in rules))


@torch.no_grad()
def test_a_sweep_leaves_the_beliefs_of_earlier_ones_as_they_were():
    graph, rule = graph_of_case(*MODELS["CP"]), CompiledMoments()
    start(graph, beliefs := {}, 0, ConditionalMoments)
    rule.sweep(graph, beliefs)
    before = dict(beliefs)
    scores = [rule.sweep(graph, beliefs) for _ in range(2)]
    assert rule.sweep(graph, before) == scores[0] != scores[1]


@pytest.mark.parametrize("method", [pt.infer.CMM(sweeps=15), pt.infer.EP(sweeps=8)])
def test_a_fit_is_the_same_without_a_plan(method, monkeypatch):
    data = pt.Observations.from_frame(FRAME, MODES, "y")
    compiled = quick_fit(pt.CP(2), data, method).history.drop(columns="seconds")
    monkeypatch.setattr("pyrotensor.engine.plan.tables.MOST_ENTRIES", 0)
    plain = quick_fit(pt.CP(2), data, method).history.drop(columns="seconds")
    np.testing.assert_allclose(compiled, plain, rtol=1e-8)

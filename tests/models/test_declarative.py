import dataclasses
import json

import pandas as pd
import pytest

import pyrotensor as pt
from tests.helpers import Logistic, Train

MODELS = [
    pt.CP(3),
    pt.Tucker([2, 3], bias=False, likelihood=pt.likelihoods.Probit()),
    pt.Tucker({"a": 2, "type": 3}, core=pt.priors.ARD(pt.priors.Gamma(1, 2))),
    pt.CP(2, factors={0: pt.priors.Gaussian(pd.DataFrame([[1.0, 2.0]], [pd.Timestamp("2024")]), 0.5)}),
    pt.CP(2, bias=pt.priors.Gaussian(std=0.3), likelihood=pt.likelihoods.Gaussian(4.0)),
    Train(2, likelihood=Logistic()),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_model_is_a_value_that_survives_json(model):
    copy = pt.Decomposition.from_dict(json.loads(json.dumps(model.to_dict())), [Train, Logistic])
    assert (copy, hash(copy)) == (model, hash(model))
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.rank = 1


def test_a_repr_is_the_call_without_its_defaults():
    assert repr(MODELS[1]) == "Tucker(rank=(2, 3), bias=False, likelihood=Probit())"
    assert repr(MODELS[-1]) == "Train(rank=2, likelihood=Logistic())"


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"type": "Tuker", "rank": 2}, "'Tuker'; choose from .*'CP', .*'Tucker'"),
        ({"type": "CP", "rnak": 2}, "'rnak'; choose from 'rank'"),
        ({"type": "CP"}, "needs 'rank'"),
        ({"type": "CP", "rank": 2, "factors": {"type": "Probit"}}, "unknown prior 'Probit'"),
    ],
)
def test_a_bad_description_lists_what_is_valid(description, message):
    with pytest.raises(pt.DataError, match=message):
        pt.Decomposition.from_dict(description)


@pytest.mark.parametrize(
    "build",
    [
        lambda: pt.CP(0),
        lambda: pt.CP(2.5),
        lambda: pt.CP((2, 2)),
        lambda: pt.Tucker([2, -1]),
        lambda: pt.CP(2, factors=pt.priors.ARD),
        lambda: pt.CP(2, bias="yes"),
        lambda: pt.CP(2, likelihood=pt.priors.Gaussian()),
        lambda: pt.priors.Gaussian(std=0),
        lambda: pt.priors.Gamma(1, float("nan")),
        lambda: pt.infer.EP(damping=1),
        lambda: pt.infer.CMM(sweeps=0),
    ],
)
def test_a_bad_option_is_refused_at_once(build):
    with pytest.raises(pt.DataError):
        build()

"""torch's inference mode and `no_grad` change no result, wherever the data and the posterior were made."""

import io
from contextlib import nullcontext

import pytest
import torch

import pyrotensor as pt
from pyrotensor.auto.effort import EFFORTS, Effort
from pyrotensor.infer import ADF, CMM, EM, EP, NUTS, SVI, Gibbs
from pyrotensor.ops import quadrature
from tests.helpers import beta_mixture
from tests.parts import CASES, JOINT
from tests.test_conformance import data_for, first_table, observations
from tests.user_parts import CLASSES

pytestmark = pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")
CHAIN = {"warmup": 1, "draws": 2, "chains": 1}
METHODS = [SVI(steps=3), CMM(sweeps=2), EP(sweeps=2), ADF(), Gibbs(**CHAIN), NUTS(**CHAIN)]
# Where things are built or loaded, and where they are used.
PLACES = [(torch.inference_mode,) * 2, (torch.inference_mode, nullcontext), (torch.no_grad,) * 2]


def assert_the_same_everywhere(results):
    assert [results(*places) for places in PLACES] == [results(nullcontext, nullcontext)] * len(PLACES)


def life_of(case, method):
    """The predictions after a fit, and after each thing that can be done to the loaded posterior."""
    table = case.table()[:120]

    def results(building, using):
        with building():
            old, new = (data_for(case.model, table[rows]) for rows in (table["user"] < 6, table["user"] == 6))
        with using():
            (fitted := pt.fit(case.model, old, method)).save(file := io.BytesIO())
        with building():
            loaded = pt.load(io.BytesIO(file.getvalue()), CLASSES)
        with using():
            each = [fitted, pt.fit(case.model, old, SVI(steps=2), init=loaded)]
            if not isinstance(case.model, pt.NeuralKernel):
                each += [first_table(loaded).fold_in(new["first"] if isinstance(new, dict) else new), loaded]
                loaded.update(new)
            return [first_table(fit).predict(table[:9]).to_numpy().tolist() for fit in each]

    return results


@pytest.mark.sampled(every=6)
@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_each_method_and_what_follows_a_fit(method, short_trajectories):
    assert_the_same_everywhere(life_of(CASES["likelihood `NegativeBinomial`"], method))


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_each_part(name):
    assert_the_same_everywhere(life_of(CASES[name], METHODS[name != "`NeuralKernel`"]))


def dense():
    return pt.Observations.from_dense(torch.arange(41.0**3).reshape(41, 41, 41).sin().numpy())


def counts():
    return observations(CASES["likelihood `Poisson`"].table())


def coupled():
    return {"a": counts(), "b": counts()}


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    ("model", "build", "method"),
    [
        (JOINT["`LatentClass`"], counts, SVI(steps=3)),
        (JOINT["`LatentClass`"], counts, EM(sweeps=2)),
        (JOINT["`Density`"], lambda: beta_mixture(200, 2)[0], SVI(steps=3)),
        (pt.Coupled({"a": pt.CP(1), "b": pt.CP(1)}), coupled, SVI(steps=3)),
        (pt.CP(1), lambda: counts().with_zeros(), SVI(steps=3)),
        (pt.CP(1), dense, SVI(steps=3)),
        (pt.CP(1), dense, CMM(sweeps=2)),
    ],
)
def test_other_kinds_of_data(model, build, method):
    def results(building, using):
        with building():
            data = build()
        with using():
            return pt.fit(model, data, method).history.drop(columns="seconds").to_csv()

    assert_the_same_everywhere(results)


@pytest.mark.long
def test_auto(monkeypatch):
    monkeypatch.setitem(EFFORTS, "quick", Effort(1, 0.3, 50, 1, 1))

    def results(building, using):
        with building():
            data = counts()
        with using():
            found = pt.auto(data, effort="quick")
            return found.leaderboard.drop(columns="seconds").to_csv(), found.score(data)

    assert_the_same_everywhere(results)


def test_a_rule_that_is_first_asked_for_in_inference_mode_serves_later_gradients():
    with torch.inference_mode():
        quadrature.gauss_hermite(37)
    (nodes, weights), std = quadrature.gauss_hermite(37), torch.tensor(3.0, requires_grad=True)
    (weights @ (std * nodes) ** 2).backward()
    assert float(std.grad) == pytest.approx(6)


def test_a_warning_names_the_callers_line(data):
    with pytest.warns(pt.FitWarning) as caught:
        pt.fit(pt.CP(1), data, SVI(steps=1))
    assert {own.filename for own in caught} == {__file__}

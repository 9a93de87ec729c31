"""Methods as a user would write them, on the public base class alone."""

import io
from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from tests.helpers import MODES, NOISE, bent, quick_fit, rmse
from tests.parts import CASES


@dataclass(frozen=True)
class ByHandler(pt.infer.Method):
    linearises = True
    sweeps: int = 4

    def init(self, bound, data):
        return bound, data, 0

    def step(self, state):
        bound, data, done = state
        pt.poutine.cmm(bound.model, bound.beliefs)(data)
        return (bound, data, done + 1), bound.beliefs.diagnostics | {"converged": done + 1 == self.sweeps}

    def result(self, state):
        return state[0].beliefs


@dataclass(frozen=True)
class Given(pt.infer.Method):
    """It makes up what `form` makes of a fit's beliefs."""

    beliefs: object
    form: object

    def init(self, bound, data):
        return None

    def step(self, state):
        return None, {"converged": True}

    def result(self, state):
        return self.form(self.beliefs)


def reloaded(posterior):
    posterior.save(file := io.BytesIO())
    return pt.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("model", [pt.CP(2), pt.Neural(1, widths=(4,))], ids=repr)
def test_a_method_of_handlers_gives_what_ours_does_and_opens_without_its_class(model):
    frame = bent(400)
    data = pt.Observations.from_frame(frame, MODES, "y")
    own, ours = (quick_fit(model, data, method) for method in (ByHandler(), pt.infer.CMM(sweeps=4)))
    assert own.method == "byhandler" and own.converged
    assert_allclose(own.history["elbo"], ours.history["elbo"], rtol=1e-6)
    assert_frame_equal(own.predict(frame[:9]), ours.predict(frame[:9]))
    assert_frame_equal(reloaded(own).predict(frame[:9]), own.predict(frame[:9]))


def values(beliefs):
    return {name: fn.mean for name, fn in beliefs.items()}


def other_families(beliefs):
    noise = beliefs["noise_precision"].mean
    return dict(beliefs) | {"noise_precision": dist.LogNormal(noise.log(), 0.01)}


@pytest.mark.parametrize("form", [dict, values, other_families])
@pytest.mark.parametrize("name", ["`CP`", "prior `Matern`", "prior `NonNegative`", "likelihood `StudentT`"])
def test_a_result_may_hold_values_or_any_distributions(name, form):
    table = CASES[name].table()
    data = pt.Observations.from_frame(table[table["user"] < 6], ["user", "item"], "y", "t")
    method = "cmm" if "NonNegative" in name else None  # two copies of a component need many sweeps to part
    fitted, known = quick_fit(CASES[name].model, data, method), table[table["user"] < 6][:20]
    posterior = reloaded(quick_fit(fitted.model, data, Given(fitted.beliefs, form)))
    assert_allclose(posterior.predict(known)["mean"], fitted.predict(known)["mean"], atol=0.03)
    assert_allclose(posterior.predict(known)["std"], fitted.predict(known)["std"], rtol=0.15)
    assert (posterior.predict(known)["mean_std"].max() < 1e-2) == (form is values)
    posterior.update(new := table[table["user"] == 6])
    assert rmse(posterior.predict(new)["mean"], new["truth"]) < NOISE


def test_it_joins_a_comparison_and_an_ensemble(data):
    table = pt.compare({"cp": pt.CP(2)}, data, [ByHandler(), pt.infer.CMM(sweeps=4)], folds=1)
    assert list(table["method"][-2:]) == ["byhandler", "cmm"] and np.ptp(table["rmse"][-2:]) < 1e-6
    assert quick_fit(pt.Ensemble([pt.CP(2), pt.Biases()]), data, ByHandler()).model.weights[0] > 0.9


def test_mistakes_are_named(data, posterior, tmp_path):
    class Choosy(ByHandler):
        @staticmethod
        def check(reader):
            raise pt.UnsupportedError("site 'y': it is not to my taste")

    with pytest.raises(pt.UnsupportedError, match="taste. .* cannot interpret that; cmm, ep"):
        pt.fit(pt.CP(2), data, Choosy())
    with pytest.raises(pt.DataError, match=r"as in ByHandler\(\), and not its class"):
        pt.fit(pt.CP(2), data, ByHandler)
    with pytest.raises(pt.UnsupportedError, match="byhandler cannot resume"):
        pt.fit(pt.CP(2), data, ByHandler(), checkpoint=tmp_path / "fit")
    with pytest.raises(pt.DataError, match="result has nothing for the site 'factor_user"):
        pt.fit(pt.CP(2), data, Given(posterior.beliefs, lambda beliefs: {}))
    with pytest.raises(pt.DataError, match=r"'offset' has the shape \(3,\)"):
        pt.fit(pt.CP(2), data, Given(posterior.beliefs, lambda own: dict(own) | {"offset": torch.zeros(3)}))

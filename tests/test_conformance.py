"""Every part in `parts.py`, under every method, through all that a posterior does.

docs/support.md says which pairs fit. Each that it marks must give the right answers on planted data, and each
other must be refused, by an error that lists exactly the methods that the page marks.
"""

import itertools
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from pyro.infer import JitTrace_ELBO, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoDelta, AutoLowRankMultivariateNormal, AutoNormal, init_to_value

import pyrotensor as pt
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.fitting.restart import starting_point
from pyrotensor.infer import ADF, CMM, EM, EP, NUTS, SVI, Gibbs
from tests.helpers import quick_fit, rmse
from tests.parts import CASES, FEATURES, JOINT, MODES, USERS
from tests.user_parts import CLASSES

METHODS = {
    "cmm": (CMM(sweeps=8), CMM(sweeps=1)),
    "ep": (EP(sweeps=8), EP(sweeps=1)),
    "adf": (ADF(batch_size=700), ADF()),
    "svi": (SVI(steps=45), SVI(steps=2)),
    "gibbs": (Gibbs(warmup=5, draws=12, chains=1), Gibbs(warmup=0, draws=2, chains=1)),
    "nuts": (NUTS(warmup=6, draws=8, chains=1), NUTS(warmup=0, draws=1, chains=1)),
    "em": (EM(sweeps=5), EM(sweeps=1)),
}
pytestmark = pytest.mark.filterwarnings("ignore:no label in column")


def read_page():
    lines = (Path(__file__).parents[1] / "docs" / "support.md").read_text().splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line[:1] == "|")
    return pd.DataFrame(rows, columns=header).set_index("") == "yes"


PAGE, ZEROS = read_page(), "`with_zeros()`"


def observations(frame):
    side = {"covariates": ["price", "shop"], "features": FEATURES} if "price" in frame else {}
    return pt.Observations.from_frame(
        frame, MODES, "y", "t", exposure="trials" if "trials" in frame else None, **side
    )


def data_for(model, frame):
    """A second table says the same of the users, for other labels and in other units."""
    if not isinstance(model, pt.Coupled):
        return observations(frame)
    second = frame.assign(thing=frame["item"], y=5 - 3 * frame["y"])
    return {
        "first": observations(frame),
        "second": pt.Observations.from_frame(second, ["user", "thing"], "y"),
    }


def first_table(posterior):
    return posterior["first"] if isinstance(posterior.model, pt.Coupled) else posterior


def error(posterior, rows):
    """As a share of the truth's own spread."""
    return rmse(posterior.predict(rows)["mean"], rows["truth"]) / rows["truth"].std()


def assert_refused(name, method, model, data):
    with pytest.raises(pt.UnsupportedError, match=f"^sites? '.*{method} cannot") as refusal:
        pt.fit(model, data, method)
    able = re.findall(r"\w+", str(refusal.value).rpartition(";")[2])
    assert set(able) & set(METHODS) == {own for own in METHODS if PAGE.loc[name, own]}


def assert_it_comes_back(posterior, rows, path):
    posterior.save(path)
    predictions = first_table(posterior).predict(rows)
    for other in (pt.load(path, CLASSES), pickle.loads(pickle.dumps(posterior)), posterior.copy()):
        assert_frame_equal(first_table(other).predict(rows), predictions)
        assert isinstance(other, pt.Posterior) and other.model == posterior.model
        assert_frame_equal(other.history, posterior.history)


def assert_it_predicts(posterior, test, items):
    assert error(posterior, test) < 0.32
    assert posterior.score(test)["coverage"] > 0.75  # of 100 rows, and from as few as eight draws
    rows = test.drop_duplicates(MODES)[:8]
    predictions, draws = posterior.predict(rows), posterior.sample(rows, 100)
    assert (abs(draws.mean(0) - predictions["mean"]) < 0.5 * predictions["std"]).all()
    inside = (predictions["lower"].to_numpy() <= draws) & (draws <= predictions["upper"].to_numpy())
    assert inside.mean() > 0.85 and draws.std(0).mean() > 0.4 * predictions["std"].mean()

    best = posterior.top(rows[:1], "item", items)
    assert sorted(best["item"]) == list(range(items)) and best["score"].is_monotonic_decreasing
    assert_allclose(best["mean"], posterior.predict(best)["mean"], atol=1e-9)


def assert_its_factor_spans_the_truth(posterior, known):
    """Each user's true means are a combination of its row's numbers, or for a function, of their powers."""
    mean, std = posterior.factor("user")[:2]
    assert list(mean.index) == sorted(known["user"].unique()) and (std >= 0).all(axis=None)
    rows, truth = (
        mean.to_numpy(),
        known.pivot_table("truth", "user", "item").dropna(axis=1).iloc[:, 0].to_numpy(),
    )
    design = np.c_[np.ones(len(rows)), rows, rows[:, :1] ** 2]
    assert rmse(design @ np.linalg.lstsq(design, truth)[0], truth) < 0.35 * truth.std()


def assert_it_learns_a_new_label(posterior, new, test, path):
    before, vague = posterior.predict(test), posterior.predict(new)
    assert vague["mean_std"].median() > 2 * before["mean_std"].median()
    assert_frame_equal(
        posterior.predict(pd.concat([test[:2].assign(user=99), new[:3]]))[2:], vague[:3], rtol=1e-6
    )

    folded, updated = posterior.fold_in(new), posterior.copy()
    updated.update(new)
    assert_frame_equal(folded.predict(test), before)
    spread = test["truth"].std()
    for learned in (folded, updated):
        assert rmse(learned.predict(new)["mean"], new["truth"]) < min(
            0.35 * spread, rmse(vague["mean"], new["truth"])
        )
    assert error(updated, test) < (0.4 if posterior.method == "adf" else 0.3)
    assert_it_comes_back(updated, new[:5], path)


def assert_it_is_a_start(whole, posterior, method, train, test):
    """For a table that lacks the first user, so that each other one has moved up a row."""
    model, data = posterior.model, observations(train[train["user"] > 0])
    begun = starting_point(model, posterior._fitted, read_model(model.model, data), data)
    assert_allclose(begun["factor_user"].mean, posterior._fitted.beliefs["factor_user"].mean[1:])
    again = quick_fit(whole.model, data_for(whole.model, train[train["user"] > 0]), method, init=whole)
    assert error(first_table(again), test[test["user"] > 0]) < 0.35


def pairs():
    """`make test` has each refusal, CP under all methods but nuts, and other parts under one at most."""
    for (row, name), (column, method) in itertools.product(enumerate(CASES), enumerate(METHODS)):
        is_quick = method != "nuts" and (name == "`CP`" or (row + column) % 12 == 0)
        yield pytest.param(
            name, method, marks=[pytest.mark.long] * bool(PAGE.loc[name, method] and not is_quick)
        )


@pytest.mark.parametrize(("name", "method"), list(pairs()))
def test_a_part_under_a_method(name, method, tmp_path, request):
    if name.startswith("`"):  # a decomposition or an option, which needs no long trajectories
        request.getfixturevalue("short_trajectories")
    case, (full, brief) = CASES[name], METHODS[method]
    table = case.table()
    new, known = table[table["user"] == USERS - 1], table[table["user"] < USERS - 1]
    train, test = known[100:], known[:100]
    if not PAGE.loc[name, method]:
        return assert_refused(name, method, case.model, data_for(case.model, train))
    whole = quick_fit(case.model, data_for(case.model, train), full)
    posterior = first_table(whole)
    assert_it_predicts(posterior, test, case.items)
    assert_its_factor_spans_the_truth(case.single(whole), known)
    assert_it_comes_back(whole, pd.concat([test[:5], new[:2]]), tmp_path / "model")
    assert_it_is_a_start(whole, case.single(whole), brief, train, test)
    if PAGE.loc[name, "`update`"]:
        assert_it_learns_a_new_label(posterior, new, test, tmp_path / "model")
    else:
        for learn in (posterior.update, posterior.fold_in):
            with pytest.raises(pt.UnsupportedError, match="^site '"):
                learn(new)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", JOINT)
def test_a_model_of_all_the_columns_under_a_method(name, method, tmp_path):
    """The two columns are independent, with chances that rise as 1 : 2 : 3 : 4 or as a straight line."""
    model, rng = JOINT[name], np.random.default_rng(0)
    if isinstance(model, pt.Density):
        data = pd.DataFrame(np.sqrt(rng.random((2000, 2))), columns=MODES)
        rows = data[(data > 0.3).all(axis=1) & (data < 0.9).all(axis=1)][:20]
        truth = 4 * rows.prod(axis=1)
    else:
        events = pd.DataFrame(rng.choice(4, (20_000, 2), p=[0.1, 0.2, 0.3, 0.4]), columns=MODES)
        data, rows = pt.Observations.from_frame(events, MODES), events.drop_duplicates()
        truth = len(events) * ((rows + 1) / 10).prod(axis=1)
    if not PAGE.loc[name, method]:
        return assert_refused(name, method, model, data)
    posterior = quick_fit(model, data, METHODS[method][0])
    assert_allclose(posterior.predict(rows)["mean"], truth, rtol=0.15)
    assert_it_comes_back(posterior, rows, tmp_path / "model")
    assert not PAGE.loc[name, "`update`"]
    with pytest.raises(pt.UnsupportedError, match="takes no update"):
        posterior.update(rows)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("method", METHODS)
def test_a_table_with_zeros_under_a_method(method, tmp_path, short_trajectories):
    """Each user has most of the items of its own half, and none of the other's."""
    cells = pd.DataFrame(np.argwhere(np.arange(21)[:, None] % 2 == np.arange(16) % 2), columns=MODES)
    known, new = cells[cells["user"] < 20], cells[cells["user"] == 20]
    test = known.sample(frac=0.15, random_state=0)
    model, train = pt.CP(2), pt.Observations.from_frame(known.drop(test.index), MODES).with_zeros()
    if not PAGE.loc[ZEROS, method]:
        return assert_refused(ZEROS, method, model, train)
    full, brief = METHODS[method]
    posterior = quick_fit(model, train, full)
    for fit in (posterior, quick_fit(model, train, brief, init=posterior)):
        assert fit.score_top(test, "item", 4, exclude=train)["recall"] > 0.9
    assert_it_comes_back(posterior, test, tmp_path / "model")
    assert set(posterior.fold_in(new[:5]).top(new[:1], "item", 8)["item"]) == set(new["item"])
    with pytest.raises(pt.UnsupportedError, match="takes no update"):
        posterior.update(new)


def model_and_data(name):
    """An ensemble has no one Pyro model, so its first member stands in."""
    if name in CASES:
        model = CASES[name].model
        return getattr(model, "models", [model])[0], data_for(model, CASES[name].table()[:300])
    frame = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=MODES)
    if name == "`Density`":
        return JOINT[name], frame
    events = pt.Observations.from_frame((6 * frame).astype(int), MODES)
    return (pt.CP(2), events.with_zeros()) if name == ZEROS else (JOINT[name], events)


@pytest.mark.filterwarnings("error::UserWarning:pyro")  # such as that of a site which the guide lacks
@pytest.mark.parametrize("name", PAGE.index)
def test_a_part_under_pyros_autoguides(name):
    model, data = model_and_data(name)
    for kind in (AutoNormal, AutoDelta, AutoLowRankMultivariateNormal):
        pyro.clear_param_store()
        # Pyro's own start has equal cut points, which its own distribution refuses.
        start = {"init_loc_fn": pyro.infer.autoguide.init_to_sample} if "cut points" in name else {}
        svi = pyro.infer.SVI(model.model, kind(model.model, **start), pyro.optim.Adam({}), Trace_ELBO())
        if "SpikeAndSlab" in name:
            with pytest.raises(pt.UnsupportedError, match=r"^site 'factor_user'.*SVI\(guide=\)"):
                svi.step(data)
        else:
            assert np.isfinite([svi.step(data), svi.step(data)]).all()


@pytest.mark.sampled(every=8)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Failed to hash")
@pytest.mark.parametrize("name", PAGE.index)
def test_a_part_under_the_compiled_elbo(name):
    """Once the parameters have moved, a graph that took any of them for a constant would be wrong."""
    (model, data), compiled = model_and_data(name), JitTrace_ELBO(ignore_jit_warnings=True)
    data = model._prepared(data) if name == "`Density`" else data  # Pyro cannot hash a frame
    guide, other = model.guide, JitTrace_ELBO(ignore_jit_warnings=True)
    assert np.isfinite(compiled.loss_and_grads(model.model, guide, data=data))
    if "SpikeAndSlab" not in name:  # with no noise, it can be held to the plain ELBO
        guide, other = AutoDelta(model.model, init_to_value(values=guide.median(data))), Trace_ELBO()
        compiled = JitTrace_ELBO(ignore_jit_warnings=True)
        compiled.loss_and_grads(model.model, guide, data=data)
    found = []
    for parameter in guide.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    other.loss_and_grads(model.model, guide, data=data)
    for elbo in (compiled, other):
        guide.zero_grad()
        pyro.set_rng_seed(1)
        loss = elbo.loss_and_grads(model.model, guide, data=data)
        found.append([loss, *torch.cat([parameter.grad.flatten() for parameter in guide.parameters()])])
    assert_allclose(*found, rtol=1e-4, atol=1e-6)


@pytest.mark.sampled(every=8)
@pytest.mark.parametrize("name", CASES)
def test_a_part_under_a_given_guide_and_back_in_pyro(name, tmp_path):
    case, method = CASES[name], SVI(steps=45, guide=AutoLowRankMultivariateNormal)
    table = case.table()
    new, known = table[table["user"] == USERS - 1], table[table["user"] < USERS - 1]
    whole = quick_fit(case.model, data_for(case.model, known[100:]), method)
    posterior, rows = first_table(whole), pd.concat([known[:5], new[:1]])
    assert error(posterior, known[:100]) < 0.3
    assert_it_comes_back(whole, rows, tmp_path / "model")

    program, predictions = posterior.program(), posterior.predict(rows)
    draws = Predictive(program.model, guide=program.guide, num_samples=60)(rows)["y"].numpy()
    assert (abs(draws.mean(0) - predictions["mean"]) < 0.7 * predictions["std"]).all()
    assert 0.6 < np.median(draws.std(0) / predictions["std"]) < 1.4


@pytest.mark.parametrize("name", [*CASES, "`LatentClass`"])
def test_a_part_simulates_values_that_it_allows(name):
    model, data = model_and_data(name)
    drawn, latents = model.simulate(data)
    sites = read_model(model.model, model._prepared(drawn)).latent
    assert sites.keys() - {"class"} <= latents.keys()


def test_the_page_has_every_part_and_every_method():
    assert sorted(PAGE.index) == sorted([*CASES, *JOINT, ZEROS])
    assert sorted(PAGE.columns) == sorted([*pt.infer.METHODS, "`update`"])
    models = [*(case.model for case in CASES.values()), *JOINT.values()]
    tried = set(re.findall(r"'type': '(\w+\.\w+)'", str([model.to_dict() for model in models])))
    ours = {
        f"{room}.{name}" for room in ("priors", "likelihoods", "models") for name in getattr(pt, room).__all__
    }
    assert ours - tried == {"priors.Prior", "priors.Kernel", "likelihoods.Likelihood", "models.Decomposition"}

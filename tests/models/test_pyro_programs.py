"""`model` and `guide` are ordinary Pyro programs."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoDelta, AutoGuide, AutoMultivariateNormal, AutoNormal, init_to_value

import pyrotensor as pt
from tests.helpers import MODES, NOISE, Train, losses_of_pyros_elbos, planted, rmse

MODELS = [
    pt.CP(2),
    pt.CP(2, factors=pt.priors.ARD(), core=pt.priors.Gaussian(), bias=pt.priors.Hierarchical()),
    pt.Tucker((2, 3, 2), core=pt.priors.ARD(), bias=False),
    Train(2),
]
EACH = pytest.mark.parametrize("m", MODELS, ids=repr)


def sites(program, *arguments):
    return pyro.poutine.trace(program).get_trace(*arguments).nodes


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("m", [pt.CP(2), pt.Tucker(2, factors=pt.priors.Gaussian())], ids=repr)
def test_plain_svi_trains_the_pair(m, data, frame):
    svi = SVI(m.model, m.guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.98}), Trace_ELBO())
    for _ in range(90):
        svi.step(data)
    replayed = pyro.poutine.replay(m.model, pyro.poutine.trace(m.guide).get_trace(data))
    f = sites(replayed, data)["y"]["fn"].loc.detach() * data.values.std() + data.values.mean()
    assert rmse(f, frame["f"]) < 1.25 * NOISE  # of one draw


def test_the_predictors_are_the_textbook_sums(data):
    rows = [data.index[mode] for mode in MODES]
    for m, equation in ((pt.CP(2, core=pt.priors.Gaussian()), "r,nr,nr,nr"), (pt.Tucker(2), "abc,na,nb,nc")):
        trace = sites(m.model, data)
        factors = [trace[f"factor_{mode}"]["value"][i] for mode, i in zip(MODES, rows, strict=True)]
        biases = sum(trace[f"bias_{mode}"]["value"][i] for mode, i in zip(MODES, rows, strict=True))
        f = torch.einsum(equation + "->n", trace["core"]["value"], *factors) + biases
        torch.testing.assert_close(trace["y"]["fn"].loc, f + trace["offset"]["value"])


@EACH
def test_pyros_elbos_agree_on_the_pair(m):
    data = pt.Observations.from_frame(planted(entries=100), MODES, "y")  # one draw's loss varies by 4%
    losses = losses_of_pyros_elbos(m, data, 12)
    assert max(losses) < 1.1 * min(losses)


@EACH
def test_predictive_draws_every_site(m, data):
    draws = Predictive(m.model, guide=m.guide, num_samples=3)(data)
    assert draws["factor_user"].shape[0] == 3
    assert draws["y"].shape == (3, len(data))


def test_nuts_runs_on_the_model():
    data = pt.Observations.from_frame(planted(shape=(3, 3), entries=20), MODES[:2], "y")
    mcmc = MCMC(NUTS(pt.CP(2).model, max_tree_depth=3), num_samples=5, warmup_steps=10, disable_progbar=True)
    mcmc.run(data)
    assert mcmc.get_samples()["factor_user"].std(0).min() > 0
    assert (torch.linalg.eigvalsh(mcmc.get_samples()["factor_user.precision"]) > 0).all()


def test_pyro_finds_the_graph_that_render_model_draws(data):
    parents = pyro.infer.inspect.get_model_relations(pt.CP(2).model, (data,))["sample_sample"]
    assert set(parents["factor_user"]) == {"factor_user.mean", "factor_user.precision"}
    assert {"factor_user", "bias_day", "offset", "noise_precision"} <= set(parents["y"])


def test_minibatches_are_scaled_to_the_whole(data):
    m = pt.CP(2)
    latents = pyro.poutine.trace(m.guide).get_trace(data)

    def log_likelihood(batch):
        y = sites(pyro.poutine.replay(m.model, latents), data, batch)["y"]
        return y["scale"] * y["fn"].log_prob(y["value"]).sum()

    batches = torch.randperm(len(data)).chunk(4)
    torch.testing.assert_close(sum(map(log_likelihood, batches)) / 4, log_likelihood(None))


def test_the_guide_has_a_full_covariance_for_each_row(data):
    row = sites(pt.CP(3).guide, data)["factor_item"]["fn"]
    assert isinstance(row, dist.MultivariateNormal)
    assert row.covariance_matrix.shape == (data.size["item"], 3, 3)


def test_each_modes_labels_are_a_plate(data):
    m = pt.CP(2, likelihood=pt.likelihoods.Gaussian(noise=pt.Biases()))
    plates = pyro.infer.inspect.get_model_relations(m.model, (data,))["plate_sample"]
    expected = {f"labels_{k}": [f"factor_{k}", f"bias_{k}", f"noise/bias_{k}"] for k in MODES}
    assert plates == expected | {"data": ["y"]}


def test_coupled_tables_share_the_plate_of_a_shared_mode(frame):
    each = {name: pt.Observations.from_frame(frame, ["user", name], "y") for name in ("item", "day")}
    m = pt.Coupled(dict.fromkeys(each, pt.CP(2)))
    plates = pyro.infer.inspect.get_model_relations(m.model, (each,))["plate_sample"]
    assert plates["labels_user"] == ["factor_user", "item/bias_user", "day/bias_user"]
    assert plates["day/data"] == ["day/y"]


def test_vectorised_particles_each_have_their_own_density(data):
    m = pt.CP(2)
    with pyro.plate("particles", 3, dim=-2):
        values = m.guide(data)
        together = pyro.poutine.trace(pyro.condition(m.model, values)).get_trace(data)
    together.compute_log_prob()
    for k in range(3):
        alone = pyro.poutine.trace(pyro.condition(m.model, {n: x[k] for n, x in values.items()}))
        total = sum(together.nodes[name]["log_prob"][k].sum() for name in [*values, "y"])
        torch.testing.assert_close(total, alone.get_trace(data).log_prob_sum())


def test_the_guide_is_an_autoguide_that_torch_can_train(data):
    m = pt.CP(2)
    guide = m.guide
    assert isinstance(guide, AutoGuide)
    loss = Trace_ELBO()(m.model, guide)
    loss(data).backward()
    stored = dict(pyro.get_param_store().named_parameters())
    assert set(map(id, loss.parameters())) == set(map(id, stored.values()))
    torch.testing.assert_close(guide.median(data)["factor_user"], pyro.param("factor_user.loc"))


@pytest.mark.parametrize("kind", [AutoNormal, AutoDelta, AutoMultivariateNormal])
def test_an_autoguide_knows_the_sites_by_their_names(kind, frame):
    data = pt.Observations.from_frame(frame.rename(columns={"item": "series"}), ["user", "series"], "y")
    m, mean = pt.CP(2), torch.tensor([3.0, -4.0], dtype=torch.float64)
    guide = kind(m.model, init_loc_fn=init_to_value(values={"factor_user.mean": mean}))
    SVI(m.model, guide, pyro.optim.Adam({"lr": 1e-9}), Trace_ELBO()).step(data)
    medians = pickle.loads(pickle.dumps(guide.median(data)))
    torch.testing.assert_close(medians["factor_user.mean"], mean)
    assert medians["factor_user"].shape == (14, 2)
    assert {type(name) for name in Predictive(m.model, guide=guide, num_samples=1)(data)} == {str}


def trained(m, frame):
    """The table must outlive the call."""
    data = pt.Observations.from_frame(frame, MODES, "y")
    SVI(m.model, m.guide, pyro.optim.Adam({"lr": 0.01}), Trace_ELBO()).step(data)
    return data


def test_predictive_has_the_training_tables_labels_and_units(frame):
    frame, m = frame.assign(f=500 + 30 * frame["f"], y=500 + 30 * frame["y"]), pt.CP(2)
    train, test = trained(m, frame[100:]), frame[:100].query("user > 'user3' and f > 500")
    scored = pt.Observations.from_frame(frame.assign(y=-frame["y"]), MODES, "y")
    Trace_ELBO().loss(m.model, m.guide, scored)  # which is no training
    for rows in (pt.Observations.from_frame(test.assign(y=-test["y"]), MODES, "y"), test[MODES]):
        y = Predictive(m.model, guide=m.guide, num_samples=30)(rows)["y"]
        assert rmse(y.mean(0), test["f"]) < 30 * NOISE and y.std(0).min() > 0
    y = Predictive(m.model, guide=m.guide, num_samples=30, parallel=True)(train)["y"]
    assert rmse(y.mean(0), frame["f"][100:]) < 30 * NOISE


def test_predictive_refuses_what_the_latents_cannot_answer(frame):
    def predict(m, rows):
        return Predictive(m.model, guide=m.guide, num_samples=1)(rows)

    tables = [trained(m := pt.CP(2), frame)]
    with pytest.raises(pt.DataError, match=r"no label 'nobody' in column 'user'.*program\(\)"):
        predict(m, frame[:3].assign(user="nobody"))
    other = pt.Observations.from_frame(frame[:3].assign(user="nobody"), MODES, "y")
    prior = Predictive(m.model, num_samples=2)(other)
    with pytest.raises(pt.DataError, match="no label 'nobody'"):
        Predictive(m.model, {"offset": prior["offset"]})(other)
    tables.append(trained(m, frame[1:]))
    with pytest.raises(pt.UnsupportedError, match="trained on 2 tables"):
        predict(m, frame[:3])
    with pytest.warns(UserWarning, match="has not been trained"):
        predict(pt.CP(2), tables[0])

    pyro.clear_param_store()
    m, timed = pt.Mean(series=pt.priors.Matern()), frame[:40].assign(t=np.arange(40))
    m.guide(data := pt.Observations.from_frame(timed, ["day"], "y", "t"))
    assert predict(m, data)["y"].shape == (1, 40)
    with pytest.raises(pt.UnsupportedError, match="training table's own times"):
        predict(m, timed.assign(t=timed["t"] + 0.5))


def test_the_classes_are_summed_out_of_a_mixture():
    data = pt.Observations.from_coo([[0, 0], [0, 1], [1, 1]], [3.0, 1.0, 2.0])
    trace = sites(pt.LatentClass(2).model, data)
    table = torch.einsum(
        "r,ri,rj->ij", *(trace[n]["value"] for n in ("core", "factor_mode0", "factor_mode1"))
    )
    found = trace["events"]["scale"] * trace["events"]["fn"].log_prob(trace["events"]["value"])
    torch.testing.assert_close(found, data.values * table[[0, 0, 1], [0, 1, 1]].log())


@dataclass(frozen=True)
class Whole(pt.Decomposition):
    """The first mode's table is one block, which every entry reads."""

    def predictor(self, data):
        table = self.sample_factor(data, "user", (self.rank,))
        picks = torch.eye(len(table), dtype=table.dtype)[data.index["user"]]
        rows = self.sample_factor(data, "item", (self.rank,)), data.index["item"]
        return pt.contract("ir,ni,nr->n", table, picks, rows)


def test_a_block_may_hold_all_the_rows_of_a_plate(frame):
    data = pt.Observations.from_frame(pd.DataFrame(frame[:200]), MODES[:2], "y")
    assert np.isfinite(Trace_ELBO().loss(Whole(1).model, Whole(1).guide, data))
    with pytest.warns(pt.FitWarning):
        posterior = pt.fit(Whole(1), data, pt.infer.SVI(steps=3))
    assert posterior.beliefs["factor_user"].covariance_matrix.shape == (14, 14)

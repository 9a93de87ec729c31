import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import scipy.special
import torch
from numpy.testing import assert_allclose

import pyrotensor as pt
from tests.helpers import MODES, quick_fit

WEIGHTS, SHAPE, EVENTS = np.array([0.5, 0.3, 0.2]), (9, 7, 5), 30_000
PROFILES = [np.random.default_rng(size).dirichlet(np.full(size, 0.5), 3).T for size in SHAPE]
TRUTH = np.einsum("r,ar,br,cr->abc", WEIGHTS, *PROFILES)
COUNTS = np.random.default_rng(0).multinomial(EVENTS, TRUTH.ravel()).reshape(SHAPE)
DATA = pt.Observations.from_dense(COUNTS, MODES)
CELLS = DATA.to_frame()


@pytest.fixture(scope="module")
def fitted():
    return pt.fit(pt.LatentClass(3), DATA)


def test_one_class_under_em_is_the_marginals_at_once():
    posterior = pt.fit(pt.LatentClass(1), DATA, "em")
    assert (len(posterior.history), posterior.converged) == (1, True)
    for mode in MODES:
        assert_allclose(posterior.factor(mode).mean[0], CELLS.groupby(mode)["value"].sum() / EVENTS, 0, 1e-10)


def test_one_class_under_cmm_is_the_exact_posterior_and_evidence():
    posterior, evidence = pt.fit(pt.LatentClass(1, concentration=0.7), DATA, "cmm"), 0
    for mode in MODES:
        counts = CELLS.groupby(mode)["value"].sum().to_numpy()
        assert_allclose(posterior.beliefs[f"factor_{mode}"].concentration[0], counts + 0.7)
        for sign, own in ((1, counts + 0.7), (-1, 0 * counts + 0.7)):
            evidence += sign * (scipy.special.gammaln(own).sum() - scipy.special.gammaln(own.sum()))
    assert posterior.history["elbo"].iloc[-1] == pytest.approx(evidence)


@pytest.mark.parametrize("method", [pt.infer.EM(sweeps=60, restarts=1), pt.infer.CMM(sweeps=20)], ids=repr)
def test_the_objective_never_falls(method):
    posterior = quick_fit(pt.LatentClass(6), DATA, method)
    objective = posterior.history.iloc[:, 1]
    assert objective.diff().min() > -1e-7
    assert objective.iloc[-1] > objective.iloc[0]
    if posterior.method == "em":
        assert objective.iloc[-1] == pytest.approx(posterior.score(DATA)["log_likelihood"])


@pytest.mark.parametrize(
    "method", ["em", "cmm", pt.infer.SVI(steps=100), pt.infer.SVI(steps=100, batch_size=150)], ids=repr
)
def test_planted_classes_are_recovered(method):
    posterior = quick_fit(pt.LatentClass(3), DATA, method)
    assert_allclose(posterior.core().mean, WEIGHTS, atol=0.04)
    for mode, profile in zip(MODES, PROFILES, strict=True):
        assert_allclose(posterior.factor(mode).mean, profile, atol=0.05)
        assert_allclose(posterior.factor(mode).mean.sum(), 1)


def test_events_repeated_cells_and_counts_give_the_same_fit(fitted):
    events = CELLS.loc[CELLS.index.repeat(CELLS["value"]), MODES].sample(frac=1, random_state=0)
    halves = pd.concat(
        [CELLS.assign(value=CELLS["value"] // 2), CELLS.assign(value=(CELLS["value"] + 1) // 2)]
    )
    for data in (
        pt.Observations.from_frame(events, MODES),
        pt.Observations.from_frame(halves, MODES, "value"),
    ):
        assert_allclose(pt.fit(pt.LatentClass(3), data).predict(CELLS), fitted.predict(CELLS))
    assert fitted.score(events) == pytest.approx(fitted.score(CELLS))


def test_every_summary_agrees_with_the_dense_tensor(fitted):
    joint = np.einsum("r,ar,br,cr->abcr", fitted.core().mean, *(fitted.factor(mode).mean for mode in MODES))
    cells = joint.sum(-1)
    assert_allclose(fitted.log_prob(CELLS), np.log(cells.ravel()))
    assert_allclose(fitted.to_dense().mean, EVENTS * cells)
    assert_allclose(fitted.responsibilities(CELLS), (joint / cells[..., None]).reshape(-1, 3))
    given = pd.DataFrame({"user": [4, 2]}, index=["x", "y"])
    assert_allclose(fitted.conditional("day", given), cells.sum(1)[[4, 2]] / cells.sum((1, 2))[[4, 2], None])
    assert list(fitted.top(CELLS[:1], "item", 3)["item"]) == list(np.argsort(-cells[0, :, 0])[:3])


def test_intervals_are_whole_numbers_that_hold_a_new_table(fitted):
    predicted, again = fitted.predict(CELLS), np.random.default_rng(1).poisson(EVENTS * TRUTH.ravel())
    assert (predicted[["lower", "upper"]] % 1 == 0).all(axis=None)
    assert 0.87 < ((predicted["lower"] <= again) & (again <= predicted["upper"])).mean() < 0.98
    busy = predicted.nlargest(5, "mean")
    for of, column in (("mean", "mean_std"), ("observation", "std")):
        assert_allclose(fitted.sample(CELLS.loc[busy.index], 600, of).std(0), busy[column], rtol=0.15)


def test_held_out_events_choose_the_rank():
    test, train = DATA.split(0.1, by="value")
    assert_allclose(test.values + train.values, DATA.values)
    one, two, three = (pt.fit(pt.LatentClass(rank), train).score(test)["nll"] for rank in (1, 2, 3))
    assert one > two > three > -(TRUTH * np.log(TRUTH)).sum() - 0.03


def test_a_new_label_is_one_that_had_no_event():
    kept = CELLS[CELLS["day"] < 4].query("value > 0")
    padded = pt.Observations.from_coo(kept[MODES], kept["value"], SHAPE)
    posterior = pt.fit(pt.LatentClass(2), padded)
    rows = pd.DataFrame({"user": padded.index["mode0"][:2], "item": 1, "day": [4, 99]}).set_axis(
        padded.modes, axis=1
    )
    assert posterior.log_prob(rows.assign(mode0=0)).diff().iloc[1] == pytest.approx(0, abs=1e-9)


def test_a_shape_of_ten_to_the_fifteen_cells_fits():
    cells = np.random.default_rng(0).integers(10**5, size=(300, 3))
    data = pt.Observations.from_coo(cells, np.ones(300), (10**5,) * 3)
    posterior = quick_fit(pt.LatentClass(2), data, pt.infer.EM(sweeps=3, restarts=1))
    assert posterior.score(data)["nll"] < 3 * np.log(300)


def test_it_is_saved_whole_and_starts_another_fit(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    loaded = pt.load(tmp_path / "model")
    assert repr(loaded) == repr(fitted)
    assert loaded.responsibilities(CELLS).equals(fitted.responsibilities(CELLS))
    again = quick_fit(
        pt.LatentClass(3),
        pt.Observations.from_frame(CELLS[::-1], MODES, "value"),
        pt.infer.EM(sweeps=1),
        init=loaded,
    )
    assert_allclose(again.log_prob(CELLS), fitted.log_prob(CELLS), atol=1e-6)


def test_the_pairs_elbo_is_the_handlers_or_better(fitted):
    m = pt.LatentClass(3)
    for name, belief in fitted.beliefs.items():
        pyro.param(f"{name}.concentration", belief.concentration, constraint=dist.constraints.positive)
    for options in ({}, {"vectorize_particles": True}):
        elbo = -pyro.infer.TraceEnum_ELBO(20, max_plate_nesting=1, **options).loss(m.model, m.guide, DATA)
        assert 0 < elbo - fitted.history["elbo"].iloc[-1] < 30


def test_the_handler_fits_a_mixture_written_in_plain_pyro(fitted):
    rows, beliefs = torch.tensor(CELLS.to_numpy()), pt.Beliefs()

    def model():
        weights = pyro.sample("weights", dist.Dirichlet(torch.ones(3)))
        tables = [pyro.sample(f"u{n}", dist.Dirichlet(torch.full((3, n), 0.1)).to_event(1)) for n in SHAPE]
        with pyro.plate("data", len(rows)), pyro.poutine.scale(scale=rows[:, 3].clamp(min=1e-9)):
            hidden = pyro.sample("z", dist.Categorical(weights))
            for k, table in enumerate(tables):
                pyro.sample(f"x{k}", dist.Categorical(table[hidden]), obs=rows[:, k].long())

    for _ in range(10):
        pt.poutine.cmm(model, beliefs)()
    assert_allclose(beliefs["weights"].mean.sort(descending=True).values, fitted.core().mean, atol=0.005)


@pytest.mark.parametrize(
    ("values", "method", "error", "message"),
    [
        ([1, -1], None, pt.DataError, "row 1: -1 is not a count"),
        ([0.5, 1], None, pt.DataError, "row 0: 0.5 is not a count"),
        ([0, 0], None, pt.DataError, "every count"),
        ([1, 2], "ep", pt.UnsupportedError, "'class'.*cmm, svi, gibbs and em can"),
        ([1, 2], "adf", pt.UnsupportedError, "'class'.*cmm, svi, gibbs and em can"),
    ],
)
def test_a_mistake_is_named(values, method, error, message):
    with pytest.raises(error, match=message):
        pt.fit(pt.LatentClass(2), pt.Observations.from_coo([[0, 0], [1, 1]], values), method)


def test_em_refuses_a_model_with_no_class():
    with pytest.raises(pt.UnsupportedError, match="cmm"):
        pt.fit(pt.CP(2), DATA, "em")

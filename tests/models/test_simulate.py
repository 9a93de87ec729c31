"""Tables that are drawn from the prior."""

import inspect

import numpy as np
import pandas as pd
import pytest
import torch

import pyrotensor as pt
from tests.helpers import MODES


def test_the_values_follow_from_the_latents():
    data, latents = pt.CP(2).simulate((12, 10, 8), seed=3)
    assert len(data) == 960 and list(data.size.values()) == [12, 10, 8]
    rows = torch.stack([latents[f"factor_{mode}"][data.index[mode]] for mode in data.modes])
    biases = sum(latents[f"bias_{mode}"][data.index[mode]] for mode in data.modes)
    noise = (data.values - rows.prod(0).sum(1) - biases - latents["offset"]) * latents[
        "noise_precision"
    ].sqrt()
    assert abs(noise.mean()) < 0.12 and abs(noise.std() - 1) < 0.08


def test_a_seed_fixes_the_table_and_leaves_the_callers_state():
    state = torch.get_rng_state()
    first, again, other = (pt.CP(2).simulate((4, 3), seed)[0].values for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_a_frame_gives_the_cells_and_its_values_have_no_say(frame):
    cells = frame[MODES][:50]
    drawn = pt.CP(2).simulate(cells)[0]
    pd.testing.assert_frame_equal(drawn.to_frame()[MODES], cells)
    loud = frame[:50].assign(y=1e6 * frame["y"]).drop(columns="hit")
    for rows in (loud, pt.Observations.from_frame(loud, MODES, "y")):
        assert torch.equal(pt.CP(2).simulate(rows)[0].values, drawn.values)


def test_named_columns_are_no_modes(frame):
    rows = frame[MODES][:50].assign(t=np.arange(50), trials=7)
    model = pt.CP(1, core=pt.priors.Matern(), likelihood=pt.likelihoods.Binomial())
    data, latents = model.simulate(rows, time="t", exposure="trials")
    assert list(data.modes) == MODES and len(latents["core"]) == 50
    assert set(data.values.tolist()) <= set(range(8))


@pytest.mark.parametrize(
    ("likelihood", "allowed"),
    [
        (pt.likelihoods.Ordinal([2, 4, 8]), lambda y: y.isin([2, 4, 8])),
        (pt.likelihoods.Ordinal(["low", "high"]), lambda y: y.isin(["low", "high"])),
        (pt.likelihoods.Bounded(5, 7), lambda y: y.between(5, 7)),
        (pt.likelihoods.Hurdle(pt.likelihoods.LogNormal()), lambda y: y >= 0),
        (pt.likelihoods.Gaussian(by="mode1"), lambda y: y.abs() < 100),
        (pt.likelihoods.Probit(), lambda y: y.isin([0, 1])),
    ],
    ids=lambda own: "values" if inspect.isfunction(own) else repr(own),
)
def test_a_shape_is_enough_for_a_likelihood(likelihood, allowed):
    values = pt.CP(2, likelihood=likelihood).simulate((20, 10))[0].to_frame()["value"]
    assert allowed(values).all() and values.nunique() > 1


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (pt.CP(1), (20, 15)),
        (pt.CP(3), (20, 6, 5)),
        (pt.CP(30), (6, 6, 5, 4)),
        (pt.Tucker(3), (20, 6, 5)),
        (pt.Biases(), (20, 6, 5)),
    ],
    ids=lambda own: "values" if inspect.isfunction(own) else repr(own),
)
def test_the_default_priors_give_a_size_near_one(model, shape):
    sizes = [float(model.simulate(shape, seed)[0].values.square().mean().sqrt()) for seed in range(40)]
    assert 0.5 < np.median(sizes) < 3.5 and np.quantile(sizes, 0.7) < 10


def test_coupled_tables_are_drawn_from_the_same_rows(frame):
    exact = pt.CP(1, bias=False, core=pt.priors.Gaussian(), likelihood=pt.likelihoods.Gaussian(1e20))
    rows = {name: frame[["user", name]] for name in ("item", "day")}
    tables, latents = pt.Coupled(dict.fromkeys(rows, exact)).simulate(rows)
    for name, data in tables.items():
        f = latents["factor_user"][data.index["user"]] * latents[f"{name}/factor_{name}"][data.index[name]]
        torch.testing.assert_close(data.values, f @ latents[f"{name}/core"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pt.CP(1).simulate((3, 0)), "a size in the shape"),
        (lambda: pt.CP(1).simulate((10**5, 10**5)), "the limit is"),
        (lambda: pt.CP(1).simulate(7), "a frame, Observations or a shape"),
        (lambda: pt.CP(1).simulate((3, 3), time="t"), "needs a frame"),
        (lambda: pt.CP(1, likelihood=pt.likelihoods.Ordinal()).simulate((3, 3)), "list them"),
        (lambda: pt.CP(1, likelihood=pt.likelihoods.Mixed("mode1")).simulate((3, 3)), "from its values"),
    ],
)
def test_what_cannot_be_drawn_is_refused(call, message):
    with pytest.raises(pt.DataError, match=message):
        call()

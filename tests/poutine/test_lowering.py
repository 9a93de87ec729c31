"""Ordinary torch, read as sums of products, against its own values and against `pt.contract`."""

import programs
import pyro
import pyro.distributions as dist
import pytest
import torch
from torch.testing import assert_close

import pyrotensor as pt
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.lowering import lower
from pyrotensor.engine.tracing.products import Products
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.engine.tracing.record import replay, trace_latent
from pyrotensor.ops.colours import independent_sets
from pyrotensor.poutine.gibbs_messenger import GibbsMessenger

pytestmark = pytest.mark.usefixtures("float64")
METHODS = pytest.mark.parametrize("method", ["cmm", "ep", "adf", "gibbs"])
SHAPES = {"u": (5, 3), "v": (4, 3), "w": (3,), "b": (), "g": (3, 3)}
ROW, COLUMN = torch.tensor([0, 4, 2, 2, -1, 1]), torch.tensor([3, 0, 1, 2, 2, 0])
X = torch.linspace(-1, 2, 18, dtype=torch.float64).reshape(6, 3)


def in_place(w, b):
    f, power = torch.zeros(6), X[:, 0].clone()
    for k in range(3):
        f += w[k] * power
        power *= X[:, 0]
    f[:2] += b
    return f


EXPRESSIONS = {
    "a regression": lambda u, v, w, b, g: X @ w + b,
    "a line": lambda u, v, w, b, g: 1 - (w[0] + X[:, 1] * w[1]) / 2,
    "slices": lambda u, v, w, b, g: w[0] + X[:, :2] @ w[1:],
    "a factorisation": lambda u, v, w, b, g: (u[ROW] * v[COLUMN]).sum(-1),
    "with colons": lambda u, v, w, b, g: (u[ROW, :] * v[..., COLUMN, :]).mean(dim=1, keepdim=True)[:, 0],
    "index_select": lambda u, v, w, b, g: torch.sum(v.index_select(0, COLUMN) * w, axis=1),
    "a Tucker": lambda u, v, w, b, g: (
        torch.einsum("na, ab, nb", u[ROW], g, v[COLUMN][:1].expand(6, 3)) + 0 * X[:, 0]
    ),
    "an ellipsis": lambda u, v, w, b, g: torch.einsum("...a,ab,...b->...", u[ROW], g, v[COLUMN]),
    "a matrix": lambda u, v, w, b, g: u @ v.T + b,
    "its cells": lambda u, v, w, b, g: (u @ v.t())[ROW, COLUMN],
    "flattened": lambda u, v, w, b, g: torch.mm(u, v.mT).view(-1),
    "broadcast": lambda u, v, w, b, g: (u[:, None] * v.unsqueeze(0) * w).sum(2),
    "batched": lambda u, v, w, b, g: (u[ROW][:, None, :] @ v[COLUMN][..., None]).squeeze(),
    "a bias and a slope": lambda u, v, w, b, g: u[ROW, 0] + u[ROW, 1] * X[:, 0],
    "a product of sums": lambda u, v, w, b, g: (u[ROW].sum(1) + 1) * (v[COLUMN] @ w - b),
    "a layer": lambda u, v, w, b, g: torch.nn.functional.linear(X, g, w),
    "a pinned level": lambda u, v, w, b, g: torch.cat([torch.zeros(1), w])[COLUMN],
    "stacked": lambda u, v, w, b, g: (torch.stack([b, w[1], 2 * b]) * X).sum(1),
    "a choice": lambda u, v, w, b, g: torch.where(X[:, 0] > 0, X @ w, b),
    "a walk": lambda u, v, w, b, g: w.cumsum(0) + torch.outer(w, X[0]).sum(1),
    "a sum of repeats": lambda u, v, w, b, g: (b + X).sum(1),
    "two columns": lambda u, v, w, b, g: u[ROW, 0] + u[ROW - 1, 1],
    "a bias in a row": lambda u, v, w, b, g: u[ROW, 0] + (u[ROW, 1:] * v[COLUMN, 1:]).sum(1),
    "an embedding": lambda u, v, w, b, g: torch.nn.functional.embedding(COLUMN, v).inner(w),
    "in place": lambda u, v, w, b, g: in_place(w, b),
    "two indexes": lambda u, v, w, b, g: (u[ROW] * u[ROW - 1]).sum(1),
}
FOR_BLOCKS = [name for name in EXPRESSIONS if name not in ("a Tucker", "a walk")]  # which sum over entries


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_the_products_add_up_to_the_value(name):
    values = {site: torch.randn(shape) for site, shape in SHAPES.items()}
    node = EXPRESSIONS[name](
        **{site: trace_latent(site, torch.ones(own)) for site, own in SHAPES.items()}
    ).node
    total = torch.zeros(node.shape)
    for term in Products(total.device)(node):
        assert all(read.site for read in term.reads)
        each = torch.ones(node.shape + term.summed)
        for factor in [*term.data, *(replay(read.table, values)[read.at] for read in term.reads)]:
            each = each * factor
        total += each.reshape(*node.shape, -1).sum(-1)
    assert_close(total, EXPRESSIONS[name](**values))


@pytest.mark.parametrize("name", FOR_BLOCKS)
def test_the_contractions_have_the_value_too(name):
    def model():
        f = EXPRESSIONS[name](
            **{s: pyro.sample(s, dist.Normal(torch.zeros(own), 1.0).to_event()) for s, own in SHAPES.items()}
        )
        pyro.sample("y", dist.Normal(f, 1.0).to_event(), obs=torch.zeros(f.shape))

    reader, values = read_model(model), {site: torch.randn(shape) for site, shape in SHAPES.items()}
    lower(reader)
    Graph(reader, IndexCache())
    assert reader.operands == reader.observed["y"].parents
    assert_close(replay(reader.observed["y"].fn.loc, values), EXPRESSIONS[name](**values).flatten())


def test_a_write_through_a_view_is_not_lost():
    f = X @ trace_latent("w", torch.ones(3))
    head = f[:2]
    head += 1
    with pytest.raises(pt.UnsupportedError, match="'w': it was changed in place through a view"):
        f.exp()


def swept(method, model, *arguments, sweeps=4):
    beliefs = pt.Beliefs()
    for _ in range(sweeps):
        getattr(pt.poutine, method)(model, beliefs)(*arguments)
    return beliefs


@METHODS
@pytest.mark.parametrize("case", [programs.factorisation, programs.pca])
def test_a_plain_model_has_the_numbers_of_its_contraction(case, method):
    found = []
    for is_plain in (True, False):
        torch.manual_seed(0)
        model, arguments = case(is_plain, rows=30)
        found.append(swept(method, model, *arguments))
    for name in found[0]:
        assert_close(
            (found[0][name].mean, found[0][name].variance), (found[1][name].mean, found[1][name].variance)
        )


@pytest.mark.parametrize("likelihood", [lambda f: dist.Normal(f, torch.rand(8) + 0.5), programs.poisson])
def test_a_mask_on_the_rows_of_an_observed_matrix_leaves_them_out(likelihood):
    x, seen = torch.poisson(torch.ones(8, 8)), torch.arange(8) != 2

    def model(x):
        z, w, _ = programs.tables(8, 8, 2)
        with pyro.plate("rows", 8):
            pyro.sample("x", likelihood(z @ w.T).to_event(1).mask(seen), obs=x)

    z = swept("cmm", model, x.where(seen[:, None], torch.nan))["u"]
    assert_close(z.covariance_matrix[2], torch.eye(2))
    assert (z.variance[seen].sum(1) < 1.999).all()


def network(i, j, y):
    u = pyro.sample("u", dist.Normal(0.0, 1.0).expand([20, 2]).to_event(2))
    pyro.sample("y", dist.Normal((u[i] * u[j]).sum(-1), 0.2).to_event(1), obs=y)


@METHODS
@pytest.mark.parametrize("repeats", [1, 25], ids=["plain", "in the compiled loops"])
def test_a_table_times_itself_is_recovered_from_pairs_in_one_order(method, repeats):
    (i, j), u = torch.triu_indices(20, 20, 1).repeat(1, repeats), torch.randn(20, 2)
    beliefs = swept(
        method,
        network,
        i,
        j,
        (u @ u.T)[i, j] + 0.2 * torch.randn(len(i)),
        sweeps=1 if method == "adf" else 12,
    )
    assert (beliefs["u"].mean @ beliefs["u"].mean.T - u @ u.T).square().mean().sqrt() < 0.2


def test_the_sampler_of_blocks_draws_rows_that_share_an_entry_in_turn():
    """All at once, the two rows of a pair would be independent."""
    first, y, beliefs = 2 * torch.arange(3000), torch.ones(3000), pt.Beliefs()

    def model():
        s = pyro.sample("s", dist.Normal(0.0, 1.0).expand([6000]).to_event(1))
        pyro.sample("y", dist.Normal(s[first] - s[first + 1], 1.0).to_event(1), obs=y)

    for _ in range(10):
        GibbsMessenger(beliefs)(model)()
    pairs = beliefs["s"].mean.reshape(-1, 2)
    assert_close(pairs.mean(0), torch.tensor([1.0, -1]) / 3, rtol=0, atol=0.05)
    assert_close(pairs.T.cov(), torch.tensor([[2.0, 1], [1, 2]]) / 3, rtol=0, atol=0.05)


def test_ep_learns_the_scale_of_more_effects_than_one_gaussian_holds():
    def model(y):
        tau = pyro.sample("tau", dist.HalfCauchy(5.0))
        with pyro.plate("groups", len(y)):
            pyro.sample("y", dist.Normal(tau * pyro.sample("eta", dist.Normal(0.0, 1.0)), 1.0), obs=y)

    y = 2**0.5 * torch.randn(1500)
    assert swept("ep", model, y, sweeps=30)["tau"].mean.item() == pytest.approx(
        float(y.var() - 1) ** 0.5, rel=0.05
    )


def test_no_edge_joins_two_nodes_of_one_colour():
    first = torch.randint(50, (300,))
    second = (first + torch.randint(1, 50, (300,))) % 50
    sets = torch.stack(independent_sets(first, second, 60))
    assert (sets.sum(0) == 1).all() and not (sets[:, first] & sets[:, second]).any()
    assert len(sets) <= torch.cat([first, second]).bincount().max() + 1

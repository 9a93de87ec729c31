"""The sums over an array, and the tensors that are never written out, against a list of entries."""

import copy
import pickle

import numpy as np
import pytest
import torch

import pyrotensor as pt
from pyrotensor import settings
from pyrotensor.infer import gibbs
from pyrotensor.ops import dense
from pyrotensor.ops.deferred import Multiple, Positions
from pyrotensor.ops.fibres import Fibres
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.kronecker import KroneckerMessage
from pyrotensor.ops.moments import Block, Term
from pyrotensor.ops.operands import Index
from pyrotensor.ops.predictor import Predictor
from tests.helpers import quick_fit

SHAPE, SIZES = (5, 4, 6), {"a": 2, "b": 3, "c": 2}
# A block's first letter says which axis it goes along. One with any other is shared.
SUMS = {
    "cp": [{"i": "na", "j": "na", "k": "na"}, {"ib": "n"}, {"jb": "n"}, {"kb": "n"}, {"level": ""}],
    "tucker": [{"core": "abc", "i": "na", "j": "nb", "k": "nc"}, {"jb": "n"}],
    "train": [{"i": "na", "j": "nab", "k": "nb"}],
    "pairs": [{"i": "na", "j": "na"}, {"i": "na", "k": "na"}, {"j2": "nb", "j3": "nb", "k2": "nb"}],
}
CELLS = {
    "all": lambda: torch.arange(120),
    "shuffled": lambda: torch.randperm(120),
    "most": lambda: torch.randperm(120)[:90],
    "some, and some twice": lambda: torch.randint(120, (90,)),
}


@pytest.fixture(autouse=True)
def small_arrays_are_dense(monkeypatch):
    monkeypatch.setattr(dense, "MANY", 10)
    monkeypatch.setattr(dense, "SLAB", 50)


@pytest.mark.parametrize("cells", CELLS.values(), ids=CELLS)
@pytest.mark.parametrize("terms", SUMS.values(), ids=SUMS)
@pytest.mark.parametrize("varies", [False, True])
def test_an_arrays_sums_are_those_of_its_entries(terms, cells, varies, float64):
    columns = torch.unravel_index(cells(), SHAPE)
    indexes, count, blocks = dict(zip("ijk", map(Index, columns, SHAPE), strict=True)), len(columns[0]), {}
    for name, axes in {name: axes for term in terms for name, axes in term.items()}.items():
        index, d = indexes.get(name[0]), torch.Size(SIZES[a] for a in axes.removeprefix("n")).numel()
        root = torch.randn(index.size if index else 1, d, d)
        blocks[name] = Block(torch.randn(len(root), d), root @ root.mT, index)
    terms = [Term(t, {a: n for a, n in SIZES.items() if a in "".join(t.values())}) for t in terms]
    y, offset = torch.randn(count), torch.randn(count) if varies else torch.tensor(0.7).expand(count)
    precision = torch.rand(count) if varies else torch.tensor(3.0)
    shift = precision * y if varies else Multiple.of(y, precision)
    array = dense.Dense.of(list(indexes.values()), count)
    fast, slow = Predictor(terms, offset, blocks, array), Predictor(terms, offset, blocks)
    assert array is not None
    for name, block in blocks.items():
        messages = (f.message(name, precision, shift) for f in (fast, slow))
        torch.testing.assert_close(*((message.precision, message.shift) for message in messages))
        for f in (fast, slow):
            f.replace(name, Block(block.mean + 1, block.covariance, block.index))
    torch.testing.assert_close(
        *([f.mean(), f.variance(), f.squares(y), f.slopes(precision, shift)] for f in (fast, slow))
    )


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    "method", [pt.infer.CMM(sweeps=4), pt.infer.Gibbs(warmup=2, draws=4), pt.infer.EP(sweeps=3)], ids=str
)
@pytest.mark.parametrize("model", [pt.CP(2), pt.Tucker(2)], ids=str)
@pytest.mark.parametrize("missing", [0, 0.3])
def test_an_arrays_fit_is_that_of_its_entries(model, method, missing, monkeypatch):
    monkeypatch.setattr(gibbs, "plan_of", lambda graph: None)  # a plan has other random numbers
    rng = np.random.default_rng(0)
    array = np.einsum("ir,jr,kr->ijk", *(rng.normal(size=(n, 2)) for n in (9, 8, 7))) + rng.normal(
        0, 0.1, (9, 8, 7)
    )
    array[rng.random(array.shape) < missing] = np.nan
    fast = quick_fit(model, pt.Observations.from_dense(array), method).to_dense()
    monkeypatch.setattr(dense, "MANY", 10**9)
    slow = quick_fit(model, pt.Observations.from_dense(array), method).to_dense()
    np.testing.assert_allclose(fast, slow, atol=1e-5)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("columns", [(), (3,), (5, 7)])
def test_a_masks_fibres_give_its_matrix_product(axis, columns, float64):
    mask = torch.rand(9, 8, 7) < torch.linspace(0, 1, 9)[:, None, None]  # from empty fibres to full ones
    table = torch.randn(mask.shape[axis], *columns)
    found = Fibres(mask, axis).times(table)
    expected = torch.tensordot(table, mask.double(), ([0], [axis]))
    torch.testing.assert_close(found, expected)
    assert not found[expected == 0].any()


@pytest.mark.parametrize("sizes", [(9, 8), (5, 4, 6), (3, 1, 5, 5)], ids=str)
@pytest.mark.parametrize("is_spherical", [True, False])
def test_a_kronecker_product_is_solved_as_its_matrix_is(sizes, is_spherical, float64):
    roots = [torch.randn(size, max(size - 1, 1)) for size in sizes]  # so that the product is singular
    shift = torch.randn(1, d := int(np.prod(sizes)))
    message = KroneckerMessage.of([root @ root.T for root in roots], shift)
    diagonal = torch.full((1, d), 0.3) if is_spherical else 1 + torch.rand(1, d)
    prior = Message(diagonal.diag_embed(), torch.randn(1, d))
    covariance = torch.linalg.inv(message.precision + prior.precision)
    found = message.solved(prior)
    torch.testing.assert_close(found[:2], ((shift + prior.shift) @ covariance[0], covariance))
    torch.testing.assert_close(found.log_det, covariance[0].logdet() if is_spherical else None)


def test_a_large_core_has_the_elbo_that_a_list_of_entries_gives_it(monkeypatch):
    data = pt.Observations.from_dense(np.random.default_rng(0).normal(size=(16, 15, 14)))
    model, method = pt.Tucker((5, 4, 4)), pt.infer.CMM(sweeps=3)
    fast = quick_fit(model, data, method).history["elbo"]
    monkeypatch.setattr(dense, "MANY", 10**9)
    np.testing.assert_allclose(fast, quick_fit(model, data, method).history["elbo"], rtol=1e-8)


def test_a_tucker_fit_of_an_array_starts_at_its_optimum():
    rng = np.random.default_rng(0)
    array = np.einsum("ir,jr,kr->ijk", *rng.normal(size=(3, 30, 4))) + rng.normal(0, 0.5, (30, 30, 30))
    elbo = quick_fit(pt.Tucker(4), pt.Observations.from_dense(array), pt.infer.CMM(sweeps=30)).history["elbo"]
    assert elbo.iloc[-1] - elbo.iloc[0] < 2 * settings.TOLERANCE * array.size


def test_a_whole_array_holds_no_index_and_acts_as_if_it_did():
    array = np.random.default_rng(0).normal(size=SHAPE)
    data, expected = pt.Observations.from_dense(array), torch.unravel_index(torch.arange(120), SHAPE)
    for index, plain in zip(data.index.values(), expected, strict=True):
        some, table = torch.tensor([3, 119, -1, 40]), torch.randn(6, 2)
        assert isinstance(index, Positions) and torch.equal(index, plain) and index.tolist() == plain.tolist()
        assert torch.equal(index[some], plain[some]) and torch.equal(table[index], table[plain])
        assert torch.equal(index[plain > 1], plain[plain > 1]) and torch.equal(index[5:9], plain[5:9])
        assert torch.equal(index.bincount(minlength=9), plain.bincount(minlength=9))
        torch.testing.assert_close(index.bincount(data.values), plain.bincount(data.values))
        assert np.array_equal(np.asarray(index), plain) and torch.equal(copy.deepcopy(index), plain)
    assert pickle.loads(pickle.dumps(data)).to_frame().equals(data.to_frame())
    assert sum(map(len, data.split())) == 120 and (data.to_frame()["value"] == array.ravel()).all()


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize(
    "method", ["adf", pt.infer.SVI(steps=3), pt.infer.NUTS(warmup=1, draws=2, chains=1)], ids=str
)
def test_a_whole_array_goes_to_any_method(method, short_trajectories):
    data = pt.Observations.from_dense(np.random.default_rng(0).normal(size=SHAPE))
    assert np.isfinite(quick_fit(pt.CP(1), data, method).score(data)["nll"])

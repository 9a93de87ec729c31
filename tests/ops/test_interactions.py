"""The site that a row gets from the uncertainty of the other factors."""

import pytest
import torch
from torch.testing import assert_close

from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.gaussian import Message, matvec
from pyrotensor.ops.interactions import Interactions, Product, Spread, spread_of
from pyrotensor.ops.moments import Block, Term
from pyrotensor.ops.operands import Index
from pyrotensor.ops.predictor import Moments, Predictor

pytestmark = pytest.mark.usefixtures("float64")
COUNT, ROWS = 40, 4
EQUATIONS = {
    "a matrix": [{"u": "na", "v": "na"}],
    "three modes and data": [{"u": "na", "v": "na", "w": "na", "data": "na"}],
    "a core": [{"u": "na", "v": "nb", "core": "ab"}],
    "a factor in two terms": [{"u": "na", "v": "na"}, {"w": "na", "v": "na"}],
}


def matrices(rows, d, size=1.0):
    root = torch.randn(rows, d, d)
    return size * root @ root.mT / d


def predictor_of(equation, d):
    blocks = {
        name: Block(torch.randn(ROWS, d), matrices(ROWS, d), Index(torch.randint(ROWS, (COUNT,)), ROWS))
        for name in "uvw"
    }
    blocks["core"] = Block(torch.randn(1, d * d), matrices(1, d * d))
    blocks["data"] = Block(torch.randn(COUNT, d))
    terms = [Term(axes, dict.fromkeys(set("".join(axes.values())) - {"n"}, d)) for axes in equation]
    return Predictor(terms, torch.randn(COUNT), {x: blocks[x] for term in terms for x in term.axes})


@pytest.mark.parametrize("d", [3, 5])
@pytest.mark.parametrize("many", [1, 10**9], ids=["compiled", "plain"])
@pytest.mark.parametrize("case", EQUATIONS)
def test_with_the_entries_own_sites_it_has_the_slope_of_log_z(case, many, d, monkeypatch):
    """Those hold the part of f's variance that comes through the mean slope, so the row has no other."""
    predictor, y, noise = predictor_of(EQUATIONS[case], d), torch.randn(COUNT), torch.rand(COUNT) + 0.5
    row = predictor.blocks["u"]

    def moments(mean):
        blocks = predictor.blocks | {"u": Block(mean, torch.zeros_like(row.covariance), row.index)}
        moved = Predictor(predictor.terms, predictor.offset, blocks)
        return Moments(moved.mean(), moved.variance())

    def log_z(mean):
        return torch.distributions.Normal(f.mean, (moments(mean).variance + noise).sqrt()).log_prob(y).sum()

    f, direction = moments(row.mean), 1e-5 * torch.randn(ROWS, d)
    rise = (log_z(row.mean + direction) - log_z(row.mean - direction)) / 2
    monkeypatch.setattr(dispatch, "MANY", many)
    expected, found = spread_of(predictor, "u", f, 1 / noise, y / noise)
    slope = matvec(found.precision - expected.precision, row.mean) - found.shift + expected.shift
    assert_close((slope * direction).sum(), rise, rtol=1e-5, atol=0)


def test_the_loops_give_the_plain_sites(monkeypatch):
    def message():
        return Message(matrices(70, 3, 0.3), torch.randn(70, 3))

    plain, compiled = Interactions(), Interactions()
    for name, step in (("u", 1.0), ("v", 1.0), ("u", 0.4), ("v", 0.7)):
        belief, spread, own = (
            Block(torch.randn(70, 3), matrices(70, 3)),
            Spread(message(), message()),
            message(),
        )
        with monkeypatch.context() as patch:
            patch.setattr(dispatch, "MANY_MATRICES", 100)
            expected = plain.refit(name, Product("uv", 2), belief, spread, own, step)
        assert_close(vars(compiled.refit(name, Product("uv", 2), belief, spread, own, step)), vars(expected))

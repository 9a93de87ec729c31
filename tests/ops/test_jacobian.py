import pytest
import torch
from torch.testing import assert_close

import pyrotensor as pt
from pyrotensor.ops import jacobian

pytestmark = pytest.mark.usefixtures("float64")
FUNCTIONS = {
    "a product": (lambda x, w: (w @ x.sin()).tanh().sum() * w.shape[0], True),
    "linear": (lambda x, w: torch.nn.functional.linear(x, w).square().sum(), True),
    "unused": (lambda x, w: x.prod(), True),
    "transposed": (lambda x, w: (x @ w.T).tanh().sum(), False),
    "used twice": (lambda x, w: (w @ x) @ (w @ x.cos()), False),
    "a product and a sum": (lambda x, w: (w @ x).sum() * w.sum(), False),
    "in a list": (lambda x, w: (torch.cat([w, w]) @ x).exp().sum(), False),
}


@pytest.mark.parametrize(("function", "factored"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_it_equals_a_loop_over_the_entries(function, factored):
    x, w, vector, weights = torch.randn(7, 3), torch.randn(4, 3), torch.randn(12), torch.randn(7)
    values, found = jacobian.linearise(function, [x, w], [True, False], [0, 1])
    loop = [torch.autograd.functional.jacobian(function, (row, w)) for row in x]
    in_x, in_w = (torch.stack([own[k].flatten() for own in loop]) for k in (0, 1))
    assert_close(values, torch.stack([function(row, w) for row in x]))
    assert_close(found[0].right, in_x)
    assert_close(found[1].times(vector), in_w @ vector)
    assert_close(found[1].squared().weighted_sum(weights), weights @ in_w**2)
    assert found[1].right.shape[1] == (3 if factored else 12)


def test_gradients_too_large_to_hold_are_refused():
    x, w = torch.zeros(()).expand(10**6, 1), torch.zeros(1600)
    with pytest.raises(pt.DataError, match="GiB"):
        jacobian.linearise(lambda x, w: (x * w).sum(), [x, w], [True, False], [1])

"""A record computes what the code that made it would."""

import pyro.distributions as dist
import pytest
import torch
from torch.testing import assert_close

from pyrotensor.engine.tracing.record import node_of, replay, trace_latent


def written_into(x):
    table = torch.zeros(3, dtype=torch.float64)
    table[0] = x[1]
    table[1:] += x[:2] * table[0]
    return table


def read_before_it_is_written(x):
    table = torch.ones(3, dtype=torch.float64)
    before = table * x
    table[:] = before.sin()
    return before + table.mul_(x)


def ordered(x):
    return dist.OrderedLogistic(x, torch.tensor([-1.0, 1.0])).log_prob(torch.arange(3))


@pytest.mark.parametrize("function", [written_into, read_before_it_is_written, ordered])
def test_a_write_in_place_is_replayed_one_value_at_a_time_and_under_vmap(function):
    record, values = node_of(function(trace_latent("x", torch.ones(3).double()))), torch.randn(4, 3).double()
    expected = torch.stack([function(own) for own in values])
    assert_close(replay(record, {"x": values[0]}), expected[0])
    assert_close(torch.vmap(lambda own: replay(record, {"x": own}))(values), expected)

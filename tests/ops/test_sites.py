import torch

from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.moments import Block
from pyrotensor.ops.operands import Index
from pyrotensor.ops.sites import Sites


def test_a_cavity_is_the_belief_without_the_entrys_own_site(float64):
    index = Index(torch.tensor([0, 0, 1, 0, 1, 2]), 3)
    sites = Sites(torch.randn(6, 3), torch.rand(6), torch.randn(6), index)
    prior = Message(torch.eye(3).repeat(3, 1, 1), torch.randn(3, 3))
    cavity = sites.cavity(Block(*(prior + sites.message()).moments(), index))
    for entry, row in enumerate(index.rows):
        others = (index.rows == row) & (torch.arange(6) != entry)
        g = sites.direction[others]
        covariance = (torch.eye(3) + g.T @ (sites.precision[others, None] * g)).inverse()
        widening = cavity.widening[entry]
        torch.testing.assert_close(cavity.covariance[row] + widening.outer(widening), covariance)
        torch.testing.assert_close(
            cavity.mean[entry], covariance @ (prior.shift[row] + sites.shift[others] @ g)
        )

import math

import torch
from torch.testing import assert_close

from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.row_evidence import Page, RowEvidence


def page(rows, clock=0.0):
    return Page.of(Message(torch.rand(rows, 2, 2), torch.rand(rows, 2)), clock)


def test_going_back_undoes_growth_and_repeated_writes():
    ledger = RowEvidence(page(3))
    before = [part.clone() for part in ledger.page]
    ledger.resize(9)
    for rows in ([0, 8], [0, 1, 8]):
        ledger.write(torch.tensor(rows), page(len(rows)))
    ledger.go_back()
    assert_close(list(ledger.page), before)
    ledger.resize(9)
    assert not ledger.page.at(0.0).shift[3:].any()


def test_a_message_fades_with_the_time_since_it_was_written():
    own = page(3, clock=1.0)
    assert_close(own.at(1.0 + math.log(4)).precision, own.precision / 4)

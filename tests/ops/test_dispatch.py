"""The compiled loops, and the orders of contraction for many entries, against torch.einsum."""

import pytest
import torch

from pyrotensor.ops import alignment, einsum
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.gaussian import Message, invert, log_det, matvec
from pyrotensor.ops.operands import Index, Operand

ENTRIES, ROWS, SIZES = 60, 5, {"a": 3, "b": 5, "c": 2, "A": 3}
# A star marks a table with a row for each entry, and a plus a cavity.
COMPILED = [
    "na,na,na->",
    "na,na,a->",
    "na,na,na,na->",
    "na,na,n*->a",
    "na*,na->a",
    "n->",
    "n,n*->",
    "nab,nab->ab",
]
COMPILED += ["nab,nb*->a", "nab,na,n*->b", "nab,nb,na->", "na,nb*,n*->ab", "na,nb->ba", "naA+,naA+,naA->"]
COMPILED += ["abc,na,nb,nc->", "abc,a,c,nb,nc,n*->a", "ab,na,nb->"]
OTHERS = ["na,nb,nc,n*->abc", "na,na,na,na,na->", "naA+,na,nA->", "nab,nbc->ac", "a,b->a", "abc,na->bc"]


def operand(spelt):
    axes = spelt.rstrip("*+")
    shape = [SIZES.get(axis, ENTRIES if "*" in spelt else ROWS) for axis in axes]
    index = Index(torch.randint(ROWS, (ENTRIES,)), ROWS) if "n" in axes and "*" not in spelt else None
    return Operand(torch.randn(shape), axes, index, tuple(torch.randn(2, ENTRIES, 3)) if "+" in spelt else ())


@pytest.fixture
def loops_run(monkeypatch, float64):
    ran, in_threads = [], dispatch._in_threads
    monkeypatch.setattr(dispatch, "_in_threads", lambda *own: ran.append(own[0]) or in_threads(*own))
    for module in (dispatch, einsum):
        monkeypatch.setattr(module, "MANY", 0)
    monkeypatch.setattr(dispatch, "THREAD_WORK", 1)
    monkeypatch.setattr(dispatch, "HUGE", 1)
    return ran


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("equation", COMPILED + OTHERS)
def test_a_contraction_is_torchs(equation, threads, loops_run, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    inputs, out = equation.split("->")
    operands, target = [operand(own) for own in inputs.split(",")], Index(torch.randint(4, (ENTRIES,)), 4)
    gathered = [torch.ones(ENTRIES), *(own.take(slice(None)) for own in operands)]
    each = torch.einsum(",".join(["n", *(own.axes for own in operands)]) + "->n" + out, *gathered)
    torch.testing.assert_close(einsum.per_entry(operands, out, ENTRIES), each)
    sums = each.new_zeros(4, *each.shape[1:]).index_add_(0, target.rows, each)
    torch.testing.assert_close(einsum.per_row(operands, out, ENTRIES, target), sums)
    assert len(loops_run) == 2 * (equation in COMPILED)
    torch.testing.assert_close(einsum.per_row(operands, out, ENTRIES, None)[0], each.sum(0))


def test_tuckers_core_costs_an_entry_only_the_other_modes_product(loops_run):
    einsum.per_row([operand(own) for own in ("na", "nb", "nc")], "abc", ENTRIES, None)
    assert [own.__name__ for own in loops_run] == ["outers"]


@pytest.mark.parametrize("d", [2, 7])
def test_many_small_matrices_are_lapacks(d, float64):
    root, (shift, noise) = torch.randn(150, d, d), torch.randn(2, 150, d)
    matrices = root @ root.mT + torch.eye(d) / 10
    assert dispatch.suits(matrices) and not dispatch.suits(matrices[:9])
    torch.testing.assert_close(invert(matrices), matrices.inverse())
    torch.testing.assert_close(log_det(matrices), matrices.logdet())
    torch.testing.assert_close(matvec(root, shift), torch.einsum("nab,nb->na", root, shift))
    few = Message(matrices[-9:], shift[-9:]).draw(noise[-9:])
    torch.testing.assert_close(Message(matrices, shift).draw(noise)[-9:], few)
    matrices[140, 0, 0] = -1
    with pytest.raises(torch.linalg.LinAlgError):
        invert(matrices)


def test_alignment_undoes_a_change_of_basis(float64):
    references, order = [torch.randn(size, 4) for size in (9, 8, 7)], torch.tensor([2, 0, 3, 1])
    scales = torch.randn(2, 4)
    factors = [
        (own * by)[:, order] for own, by in zip(references, [*scales, 1 / scales.prod(0)], strict=True)
    ]
    matrices = alignment.reordering(factors, references)
    torch.testing.assert_close([a @ b for a, b in zip(factors, matrices, strict=True)], references)
    turn = torch.randn(4, 4) + 2 * torch.eye(4)
    factors = [references[0] @ turn, references[1] @ turn.inverse().T]
    matrices = alignment.rotation(factors[0], references[0])
    turned = [a @ b for a, b in zip(factors, matrices, strict=True)]
    torch.testing.assert_close(turned, references[:2], atol=1e-2, rtol=0)

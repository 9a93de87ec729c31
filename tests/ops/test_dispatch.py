"""The compiled loops, and the orders of contraction for many entries, against torch.einsum."""

import pytest
import torch

from pyrotensor.ops import alignment, einsum, threads
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.gaussian import Message, invert, log_det, matvec
from pyrotensor.ops.operands import Index, Operand

ENTRIES, ROWS = 9000, 900  # enough entries for the loops, and for a core to be contracted first
SIZES = {"a": 3, "b": 5, "c": 2, "A": 3}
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
COMPILED += ["nab,nb*->a", "nab,na,n*->b", "nab,nb,na->", "na,nb*,n*->ab", "na,nb->ba"]
COMPILED += ["abc,na,nb,nc->", "abc,a,c,nb,nc,n*->a", "ab,na,nb->", "na,na,na,na,na->"]
OTHERS = ["na,nb,nc,n*->abc", "naA+,na,nA->", "nab,nbc->ac", "a,b->a", "abc,na->bc"]
OTHERS += ["na,na,nb->ab", "naA+,naA+,naA->"]


def operand(spelt, entries=ENTRIES, rows=ROWS, sizes=SIZES):
    axes = spelt.rstrip("*+")
    shape = [sizes.get(axis, entries if "*" in spelt else rows) for axis in axes]
    index = Index(torch.randint(rows, (entries,)), rows) if "n" in axes and "*" not in spelt else None
    outer = tuple(torch.randn(2, entries, sizes["a"])) if "+" in spelt else ()
    return Operand(torch.randn(shape), axes, index, outer)


def assert_is_torchs(operands, out, entries, targets):
    """For each entry, and summed into `targets` rows. Returns the former."""
    target = Index(torch.randint(targets, (entries,)), targets)
    gathered = [torch.ones(entries), *(own.take(slice(None)) for own in operands)]
    each = torch.einsum(",".join(["n", *(own.axes for own in operands)]) + "->n" + out, *gathered)
    torch.testing.assert_close(einsum.per_entry(operands, out, entries), each)
    sums = each.new_zeros(targets, *each.shape[1:]).index_add_(0, target.rows, each)
    torch.testing.assert_close(einsum.per_row(operands, out, entries, target), sums)
    return each


@pytest.fixture
def loops_run(monkeypatch, float64):
    """The name of each compiled loop that runs."""
    ran = []
    for name in ("apart", "sum_up"):
        run = getattr(dispatch, name)
        monkeypatch.setattr(dispatch, name, lambda *own, run=run: ran.append(own[0].__name__) or run(*own))
    return ran


@pytest.mark.parametrize("equation", COMPILED + OTHERS)
def test_a_contraction_is_torchs(equation, loops_run):
    inputs, out = equation.split("->")
    operands = [operand(own) for own in inputs.split(",")]
    each = assert_is_torchs(operands, out, ENTRIES, 4)
    assert len(loops_run) == 2 * (equation in COMPILED)
    torch.testing.assert_close(einsum.per_row(operands, out, ENTRIES, None)[0], each.sum(0))


@pytest.mark.parametrize("equation", COMPILED)
@pytest.mark.parametrize("runs", [0, 1, 3])
def test_a_loop_gives_the_same_bits_in_three_threads(equation, runs, float64, monkeypatch):
    (inputs, out), rows = equation.split("->"), torch.randint(7, (ENTRIES,))
    operands, target = (
        [operand(own) for own in inputs.split(",")],
        Index(torch.cat([run.sort()[0] for run in rows.chunk(runs)]) if runs else rows, 7),
    )
    monkeypatch.setattr("pyrotensor.ops.operands.RUN", ENTRIES // 4)
    assert len(target.runs) == runs
    monkeypatch.setattr(threads, "WORK", 100)
    parts, each, found = [], threads.each, []
    monkeypatch.setattr(threads, "each", lambda work, own: parts.append(len(own)) or each(work, own))
    for count in (1, 3):
        torch.set_num_threads(count)
        parts.clear()
        with threads.taken():
            found.append(
                (einsum.per_entry(operands, out, ENTRIES), einsum.per_row(operands, out, ENTRIES, target))
            )
    assert all(map(torch.equal, *found)) and min(parts[:2]) >= 3
    torch.testing.assert_close(
        found[1][1], torch.zeros_like(found[1][1]).index_add_(0, target.rows, found[1][0])
    )


@pytest.mark.parametrize("equation", COMPILED + OTHERS)
def test_a_long_table_under_autograd_goes_in_sorted_chunks(equation, float64):
    (inputs, out), entries = equation.split("->"), 140_000
    operands = [operand(own, entries, rows=40_000) for own in inputs.split(",")]
    operands[0].table.requires_grad_()
    with torch.no_grad():
        width = torch.Size(SIZES[axis] for axis in out).numel()
        each = assert_is_torchs(operands, out, entries, entries // width)
        torch.testing.assert_close(einsum.per_row(operands, out, entries, None)[0], each.sum(0))


@pytest.mark.parametrize("targets", [2, 50])
@pytest.mark.parametrize("equation", ["nab,nb*->a", "nab,na,nb->", "na,nb,n*->ab", "nab,naA+,b->A"])
def test_a_few_wide_rows_are_taken_one_at_a_time(equation, targets, float64):
    (inputs, out), sizes = equation.split("->"), {"a": 4, "A": 4, "b": 20}
    assert_is_torchs([operand(own, 4000, 2, sizes) for own in inputs.split(",")], out, 4000, targets)


def test_huge_arrays_are_like_any_other(float64):
    ones = torch.ones(2**22 + 1)
    assert torch.equal(dispatch.zeros(ones, len(ones), 1), 0 * ones[:, None])
    assert torch.equal(dispatch.added(ones, ones), 2 * ones)


def test_tuckers_core_costs_an_entry_only_the_other_modes_product(loops_run):
    einsum.per_row([operand(own) for own in ("na", "nb", "nc")], "abc", ENTRIES, None)
    assert loops_run == ["outers"]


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
    prior, evidence = Message(matrices[0].expand_as(matrices), noise), Message(matrices, shift)
    torch.testing.assert_close(evidence.moments(prior), (evidence + prior).moments())
    torch.testing.assert_close(evidence.draw(noise, prior), (evidence + prior).draw(noise))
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

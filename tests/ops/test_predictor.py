"""Moments and messages of sums of contractions, against Monte Carlo and against autograd."""

from dataclasses import replace

import pytest
import torch

from pyrotensor.ops.moments import Block, Term
from pyrotensor.ops.operands import Index
from pyrotensor.ops.predictor import Predictor

ENTRIES, ROWS = 9, 4
SIZES = {"a": 2, "b": 3, "c": 2}
# Each sum lists its terms. A block whose name starts with x is data.
SUMS = {
    "matrix": [{"u": "na", "v": "na"}],
    "cp": [{"u": "nb", "v": "nb", "w": "nb", "core": "b"}],
    "tucker": [{"core": "abc", "u": "na", "v": "nb", "w": "nc"}],
    "core in time": [{"core": "nab", "u": "na", "v": "nb"}],
    "train": [{"u": "na", "g": "nab", "v": "nb"}],
    "ring": [{"f": "nab", "g": "nbc", "h": "nca"}],
    "two matrices": [{"f": "nab", "g": "nba"}],
    "regression": [{"x": "nb", "w": "b"}],
    "lone letter": [{"u": "nab", "v": "na"}],
    "biases": [{"u": "na", "v": "na"}, {"p": "n"}, {"q": "n"}],
    "shared block": [{"u": "na", "v": "na"}, {"u": "na", "w": "na"}, {"u": "na", "x": "na"}],
    "shared, transposed": [{"g": "nac", "u": "na", "v": "nc"}, {"g": "nca", "u": "na", "w": "nc"}],
}


def random_sum(seed):
    generator = torch.Generator().manual_seed(seed)

    def choose(count):
        return int(torch.randint(count, (), generator=generator))

    options = ["n", "na", "nb", "nc", "nab", "nba", "nbc", "a", "ab", "cb"]
    axes = {name: options[choose(len(options))] for name in "uvwz"}
    return [{name: axes[name] for name in axes if choose(3)} or {"u": axes["u"]} for _ in range(2)]


CASES = pytest.mark.parametrize(
    "terms", [*SUMS.values(), *map(random_sum, range(12))], ids=[*SUMS, *map(str, range(12))]
)


def build(terms, sizes=SIZES, size=ROWS):
    blocks = {}
    for name, axes in {name: axes for term in terms for name, axes in term.items()}.items():
        d = torch.Size(sizes[axis] for axis in axes.removeprefix("n")).numel()
        if name.startswith("x"):
            blocks[name] = Block(torch.randn(ENTRIES, d))
            continue
        rows = size if "n" in axes else 1
        root = torch.randn(rows, d, d) * 0.5 / d**0.5
        index = Index(torch.randint(size, (ENTRIES,)), size) if "n" in axes else None
        blocks[name] = Block(torch.randn(rows, d), root @ root.mT + 0.01 * torch.eye(d), index)
    terms = [Term(t, {a: n for a, n in sizes.items() if a in "".join(t.values())}) for t in terms]
    return Predictor(terms, torch.randn(ENTRIES), blocks)


def draw(predictor, count):
    total = predictor.offset.expand(count, -1)
    tables = {
        name: block.mean.expand(count, -1, -1)
        if block.covariance is None
        else torch.distributions.MultivariateNormal(block.mean, block.covariance).sample((count,))
        for name, block in predictor.blocks.items()
    }
    for term in predictor.terms:
        operands = []
        for name in term.axes:
            index, table = predictor.blocks[name].index, tables[name]
            table = table.expand(-1, ENTRIES, -1) if index is None else table[:, index.rows]
            operands.append(table.reshape(count, ENTRIES, *term.shape(name)))
        equation = ",".join("sn" + term.letters(name) for name in term.axes) + "->sn"
        total = total + torch.einsum(equation, *operands)
    return total


@pytest.mark.sampled(every=3)
@CASES
def test_the_moments_agree_with_monte_carlo(terms, float64):
    predictor, count = build(terms), 40_000
    draws = draw(predictor, count)
    squares = (draws - draws.mean(0)).square()
    assert ((predictor.mean() - draws.mean(0)).abs() < 5 * draws.std(0) / count**0.5).all()
    assert ((predictor.variance() - squares.mean(0)).abs() < 5 * squares.std(0) / count**0.5).all()


@CASES
def test_a_message_is_the_expected_log_density_as_a_function_of_one_block(terms, float64):
    predictor = build(terms)
    precision, shift = torch.rand(ENTRIES), torch.randn(ENTRIES)

    def expected_log_density(name, x):
        block = predictor.blocks[name]
        point = Block(x, torch.zeros_like(block.covariance), block.index)
        f = Predictor(predictor.terms, predictor.offset, predictor.blocks | {name: point})
        return (shift * f.mean() - precision * (f.mean() ** 2 + f.variance()) / 2).sum()

    for name, block in predictor.blocks.items():
        if block.covariance is not None:
            message, x = predictor.message(name, precision, shift), torch.randn_like(block.mean)
            quadratic = (message.shift * x).sum() - torch.einsum("ja,jab,jb->", x, message.precision, x) / 2
            gain = expected_log_density(name, x) - expected_log_density(name, 0 * x)
            torch.testing.assert_close(quadratic, gain)


@CASES
def test_a_cavity_has_the_moments_of_a_table_with_a_row_for_each_entry(terms, float64):
    predictor = build(terms)
    cavities, tables = dict(predictor.blocks), dict(predictor.blocks)
    for name, block in predictor.blocks.items():
        if block.covariance is not None:
            mean, widening = torch.randn(2, ENTRIES, block.mean.shape[1])
            rows = block.covariance[block.index.rows if block.index else [0] * ENTRIES]
            cavities[name] = Block(mean, block.covariance, block.index, widening)
            own = rows + widening[:, :, None] * widening[:, None, :]
            tables[name] = Block(mean, own, Index(torch.arange(ENTRIES), ENTRIES))
    fast, slow = (Predictor(predictor.terms, predictor.offset, blocks) for blocks in (cavities, tables))
    torch.testing.assert_close(fast.mean(), slow.mean())
    torch.testing.assert_close(fast.variance(), slow.variance())


@pytest.mark.sampled(every=3)
@CASES
@pytest.mark.parametrize(
    ("copies", "sizes", "rows"),
    [(1000, SIZES, ROWS), (450, {"a": 3, "b": 4, "c": 3}, 2)],
    ids=["pairs", "groups"],
)
def test_sharing_work_between_entries_changes_nothing(terms, copies, sizes, rows, float64):
    """Thousands of entries on a few rows share their work, and must act as so many copies of nine."""

    def copied(block):
        if block.covariance is None:
            return Block(block.mean.repeat(copies, 1))
        return replace(block, index=block.index and Index(block.index.rows.repeat(copies), rows))

    few, weights = build(terms, sizes, rows), torch.rand(copies, ENTRIES)
    blocks = {name: copied(block) for name, block in few.blocks.items()}
    many = Predictor(few.terms, few.offset.repeat(copies), blocks)
    torch.testing.assert_close(many.variance(), few.variance().repeat(copies))
    y = torch.randn(many.count)
    for name in (name for name, block in blocks.items() if block.covariance is not None):
        many.message(name, torch.tensor(2.0), y)  # whose sums the squares may use
        torch.testing.assert_close(many.squares(y), ((y - many.mean()) ** 2 + many.variance()).sum())
        torch.testing.assert_close(
            vars(many.message(name, weights.flatten(), weights.flatten())),
            vars(few.message(name, weights.sum(0), weights.sum(0))),
        )

import torch

from pyrotensor.ops import tiles
from pyrotensor.ops.operands import Index


def test_a_tile_reads_one_block_of_each_smaller_table_and_the_largest_in_order(monkeypatch):
    monkeypatch.setattr(tiles, "BLOCK", 10)
    sizes = 30, 50, 20
    rows = [torch.randint(size, (5000,)) for size in sizes]
    order = tiles.tiled_order(list(map(Index, rows, sizes)))
    assert torch.equal(order.sort()[0], torch.arange(5000))
    middle, largest, smallest = (own[order] for own in rows)
    cuts = ((largest.diff() < 0).nonzero()[:, 0] + 1).tolist()
    assert len(cuts) == 3 * 2 - 1
    for own in (middle, smallest):
        assert all(len((tile // 10).unique()) == 1 for tile in own.tensor_split(cuts))


def test_few_entries_for_each_label_stay_in_one_tile(monkeypatch):
    monkeypatch.setattr(tiles, "BLOCK", 10)
    rows = [torch.randint(size, (500,)) for size in (50, 40)]
    order = tiles.tiled_order(list(map(Index, rows, (50, 40))))
    assert torch.equal(order, rows[0].argsort(stable=True))

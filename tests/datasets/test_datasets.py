"""The loaders, and the accuracy on real data. Most of this needs the benchmarks' files."""

import pytest

import pyrotensor as pt
from tests.helpers import rmse

# The counts are the authors'. The mean's error is that of an independent reading of the same files.
PUBLISHED = {
    "alog": (21_076, None, 2.054),
    "movielens": (80_668, 20_168, 1.047),
    "dblp-temporal": (40_000, 10_000, 0.212),
    "beijing": (16_000, 4_000, 0.984),
    "acc": (2 * 564_046, 100_000, 1.036),
    "dblp-binary": (2 * 155_185, 100_000, 0.5),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_set_loads_as_published(name, benchmarks):
    train, test = pt.datasets.load(name)
    entries, held_out, error = PUBLISHED[name]
    assert len(train) == entries and held_out in (None, len(test))
    assert rmse(test.values, train.values.mean()) == pytest.approx(error, abs=0.001)
    assert (train.times is not None) == (name in ("movielens", "dblp-temporal", "beijing"))


def test_the_defaults_are_accurate_and_calibrated(benchmarks):
    train, test = pt.datasets.load("movielens")
    score = pt.fit(pt.CP(10), train).score(test)
    assert score["rmse"] <= 0.848
    assert 0.87 <= score["coverage"] <= 0.93


def test_a_changed_file_is_never_unpickled(tmp_path, monkeypatch):
    (tmp_path / "beijing").mkdir()
    (tmp_path / "beijing" / "beijing_20k.npy").write_bytes(b"something else")
    monkeypatch.setenv("PYROTENSOR_DATA", str(tmp_path))
    with pytest.raises(pt.DataError, match="digest differs"):
        pt.datasets.load("beijing")


def test_a_misspelt_name_lists_the_valid_ones():
    with pytest.raises(pt.DataError, match="'alog', 'movielens'"):
        pt.datasets.load("movielense")
    with pytest.raises(pt.DataError, match="0, 1, 2, 3, 4"):
        pt.datasets.load("alog", fold=5)

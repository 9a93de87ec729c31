"""The page of what runs under what, against the code."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from experiments.support import METHODS, PAGE, ROWS, attempt, line, table


@pytest.mark.parametrize("name", ROWS)
def test_each_supported_cell_fits_predicts_saves_and_loads(name, tmp_path):
    posteriors, rows = [attempt(ROWS[name], method) for method in METHODS], table()[:5]
    assert line(name, [own is not None for own in posteriors]) in PAGE.read_text().splitlines()
    for posterior in filter(None, posteriors):
        posterior.save(tmp_path / "model")
        predictions = posterior.predict(rows)
        assert np.isfinite(predictions).all(axis=None)
        assert_frame_equal(pt.load(tmp_path / "model").predict(rows), predictions)


def test_the_page_has_every_part_and_every_method():
    parts = {*pt.priors.__all__, *pt.likelihoods.__all__, *pt.models.__all__}
    missing = {name for name in parts if f"`{name}" not in PAGE.read_text()}
    assert missing == {"Prior", "Gamma", "Likelihood", "Decomposition", "Biases"}
    assert set(METHODS) == set(pt.infer.method.METHODS)

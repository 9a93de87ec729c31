import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from pyrotensor.ops import drawn
from pyrotensor.ops.drawn import DrawnPredictor
from pyrotensor.ops.moments import Block, Term
from pyrotensor.ops.operands import Index

DRAWS, ENTRIES = 7, 40


@pytest.mark.parametrize("many", [1, 10**9], ids=["compiled", "plain"])
def test_each_draw_gives_the_sum_of_its_contractions(many, monkeypatch):
    monkeypatch.setattr(drawn, "MANY", many)
    shapes = {"u": (6, 3), "v": (4, 3), "w": (3,), "core": (3, 2), "t": (5, 2), "b": (4,), "slopes": (2,)}
    draws = {name: torch.randn(DRAWS, *shape) for name, shape in shapes.items()}
    i, j, k = torch.randint(8, (ENTRIES,)).sort().values, *torch.randint(4, (2, ENTRIES))
    new, x, offset = (torch.randn(shape).double() for shape in ((DRAWS, 2, 3), (ENTRIES, 2), (ENTRIES,)))
    terms = [
        Term({"u": "na", "v": "na", "w": "a"}, {"a": 3}),
        Term({"core": "ab", "u": "na", "t": "nb"}, {"a": 3, "b": 2}),
        Term({"b": "n"}, {}),
        Term({"x": "na", "slopes": "a"}, {"a": 2}),
    ]
    latents = dict.fromkeys(shapes) | {"u": Index(i, 8), "v": Index(j, 4), "t": Index(k, 5), "b": Index(j, 4)}
    predictor = DrawnPredictor.of(terms, offset, latents, {"x": Block(x)}, draws, {"u": new})
    u, v, w, core, t, b, slopes = (table.double() for table in draws.values())
    u, slope = torch.cat([u, new], 1)[:, i], v[:, j] * w[:, None] + t[:, k] @ core.mT
    assert_allclose(predictor.values().T, offset + (u * slope).sum(2) + b[:, j] + slopes @ x.T, atol=1e-12)
    assert_allclose(predictor.slopes("u").permute(2, 0, 1), slope, atol=1e-12)
    assert_allclose(predictor.slopes("b"), np.ones((ENTRIES, 1, DRAWS)))

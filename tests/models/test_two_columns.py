"""One factor that is read through two columns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest

import pyrotensor as pt
from tests.helpers import quick_fit

READS = {
    "contract": lambda e, i, j: pt.contract("nr,nr->n", (e, i), (e, j)),
    "entrywise": lambda e, i, j: pt.entrywise(lambda a, b: a @ b, (e, i), (e, j)),
    "indexing": lambda e, i, j: (e[i] * e[j, :]).sum(-1),
    "index_select": lambda e, i, j: (e[i] * e.index_select(0, j)).sum(-1),
    "transformed": lambda e, i, j: pt.contract("nr,nr->n", (e, i), (2 * e.tanh(), j)),
}


@dataclass(frozen=True)
class Pairs(pt.Decomposition):
    how: str = "contract"
    is_own: bool = False  # whether it draws its table without `sample_factor`

    def predictor(self, data):
        if self.is_own:
            zeros = data.values.new_zeros(data.size["a"], self.rank)
            table = pyro.sample("nodes", dist.Normal(zeros, 1.0).to_event(2))
        else:
            table = self.sample_factor(data, "a", (self.rank,))
        return READS[self.how](table, data.index["a"], data.index["b"])


def edges(a="pqrs", b="pqrs"):
    frame = pd.DataFrame([(i, j) for i in a for j in b], columns=["a", "b"])
    return pt.Observations.from_frame(frame.assign(y=np.sin(np.arange(len(frame)))), ["a", "b"], "y")


@pytest.mark.parametrize("is_own", [False, True])
@pytest.mark.parametrize("how", READS)
def test_labels_that_differ_are_refused(how, is_own):
    model = Pairs(2, how, is_own)
    for run in (model.model, lambda data: pt.fit(model, data)):
        with pytest.raises(pt.DataError, match="column 'a'.*column 'b'.*'q' would get the row of 'p'"):
            run(edges(b="qrst"))
    model.model(edges())
    with pytest.raises(pt.DataError, match="'t' would get no row"):  # now from what it has seen of itself
        model.model(edges(b="pqrst"))


def test_new_labels_of_later_rows_must_agree_too():
    posterior = quick_fit(Pairs(1, bias=False), edges(), pt.infer.SVI(steps=2))
    assert len(posterior.predict({"a": ["new", "p"], "b": ["new", "q"]})) == 2
    with pytest.raises(pt.DataError, match="'other' would get the row of 'new'"):
        posterior.predict({"a": ["new", "p"], "b": ["other", "q"]})


def test_a_table_that_its_author_has_aligned_is_left_alone():
    @dataclass(frozen=True)
    class Aligned(pt.Decomposition):
        def predictor(self, data):
            table = self.sample_factor(data, "a", (self.rank,))
            rows = data.index["b"].new_tensor(data.labels["a"].get_indexer(data.labels["b"]))
            return (table[data.index["a"]] * table[rows][data.index["b"]]).sum(-1)

    Aligned(2).model(edges(b="qrs"))

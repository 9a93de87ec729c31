"""The part of a model that says that every absent cell is 0."""

import math
from collections.abc import Hashable
from typing import Any

import pyro
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyrotensor.data.entries import Entries
from pyrotensor.data.zeros import cell_shares
from pyrotensor.distributions.zeros import Absent, Zeros
from pyrotensor.engine.tracing.record import Traced, reshaped_site
from pyrotensor.engine.tracing.sums import as_sum
from pyrotensor.engine.tracing.varying import as_pairs
from pyrotensor.errors import UnsupportedError
from pyrotensor.ops.grid import Grid, Table

ZEROS = "zeros"
INSTEAD = "with_negatives() draws some of the absent cells, and works with every model"


class AbsentCells(Messenger):
    """Notes the contractions of a predictor on the entries `rows`, which holds for all other cells too."""

    def __init__(self, rows: Entries) -> None:
        super().__init__()
        self.rows, self.terms, self.tables = rows, list[list[Table]](), dict[Hashable, Tensor]()

    def _pyro_contract(self, msg: dict[str, Any]) -> None:
        equation, *operands = msg["args"]
        each = zip(equation[:-3].split(","), as_pairs(operands), strict=True)
        term = [self._table(letters, equation[-1], *pair) for letters, pair in each]
        modes = [table.mode for table in term if table.mode is not None]
        if len(set(modes)) < len(modes):
            raise _refusal("multiplies two tables of one mode")
        self.terms.append(term)

    def _pyro_entrywise(self, msg: dict[str, Any]) -> None:
        raise _refusal("goes through pt.entrywise")

    def observe(self, beside: str, predictor: Tensor, fn: Any) -> None:
        """The zeros, where `fn` is the distribution of the entries, at the site `beside`."""
        if isinstance(predictor, Traced) and not self._is_their_sum(predictor):
            raise _refusal("is not a plain sum of calls to pt.contract")
        whole, batch = self.rows.whole or (self.rows, slice(None))
        shares, sizes = cell_shares(whole), list(whole.size.values())
        count, weight = math.prod(sizes) - float(shares.sum()), whole._zeros or 0.0
        shares = shares[batch] * len(whole) / len(self.rows)
        absent = Absent(beside, weight, count, shares, Grid(sizes, self.terms), self.tables)
        pyro.sample(ZEROS, Zeros(absent, fn.loc, fn.scale), obs=shares.new_zeros(()))

    def _table(self, letters: str, entry: str, table: Tensor, index: Tensor | None) -> Table:
        mode = next((k for k, name in enumerate(self.rows.modes) if index is self.rows.index[name]), None)
        if entry in letters and mode is None:
            is_data = index is None and letters == entry and not isinstance(table, Traced)
            if not is_data or (table != table[0]).any():
                raise _refusal("reads more of a row than its labels")
            table = table[0]
        letters = letters.replace(entry, "")
        key = (reshaped_site(table) if isinstance(table, Traced) else None) or id(table)
        self.tables[key] = table
        return Table(key, mode, letters, tuple(table.shape[table.dim() - len(letters) :]))

    def _is_their_sum(self, predictor: Tensor) -> bool:
        if (parts := as_sum(predictor)) is None or len(parts[0]) != len(self.terms):
            return False
        weights = [torch.as_tensor(weight) for weight in parts[0].values()]
        return all((weight == 1).all() for weight in weights) and not torch.as_tensor(parts[1]).any()


def _refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"site {ZEROS!r}: the predictor {reason}, so it has no sum over all cells; {INSTEAD}"
    )

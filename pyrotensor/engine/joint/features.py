"""The vector z in which every predictor and every Gaussian prior's deviation is linear.

It holds 1, then the coefficients x, then each product of one of those with functions of the hyperparameters
that the model uses, such as `tau * eta[j]`. No design then depends on the hyperparameters.
"""

from collections.abc import Hashable, Mapping
from functools import reduce
from itertools import accumulate
from operator import mul
from typing import Any

import torch
from torch import Tensor

from pyrotensor.engine.joint.hyperparameters import Hyperparameters, Values
from pyrotensor.engine.tracing.products import Product, Sum
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.engine.tracing.record import Node, replay, structure
from pyrotensor.ops.operands import cell_numbers
from pyrotensor.ops.sparse_rows import SparseRows

Multiple = tuple[str | None, int, tuple[int, ...]]  # a site, a position in it, and positions in `factors`


class Features:
    """Those of an `earlier` batch stay among them, so that its evidence can be `moved` here."""

    def __init__(self, sites: Mapping[str, Site], hyper: Hyperparameters, earlier: "Features | None") -> None:
        self.sites, self.like = sites, hyper.like
        ends = [*accumulate((site.shape.numel() for site in sites.values()), initial=1)]
        self.starts: dict[str | None, int] = {None: 0, **dict(zip(sites, ends, strict=False))}
        self.coefficients = ends[-1] - 1
        self.probe = hyper.at(torch.linspace(0.3, 0.9, hyper.size).to(self.like))
        self.functions: dict[Any, tuple[Node, int]] = dict(earlier.functions) if earlier else {}
        self.multiples: dict[Multiple, int] = dict(earlier.multiples) if earlier else {}

    @property
    def size(self) -> int:
        return 1 + self.coefficients + len(self.multiples)

    def fingerprint(self, function: Any) -> Hashable:
        """The same for the same function of the hyperparameters, in any run of the model."""
        return structure(function), *replay(function, self.probe).flatten().tolist()

    def design(self, terms: Sum, count: int) -> SparseRows:
        return SparseRows.of([self._slots(term) for term in terms], count)

    def factors(self, values: Values) -> Tensor:
        """1, and then the numbers of all the functions."""
        functions = replay([node for node, _ in self.functions.values()], values)
        return torch.cat([self.like.new_ones(1), *(value.flatten() for value in functions)])

    def sources(self) -> tuple[Tensor, Tensor]:
        """For each number of z: which of 1 and x it is a multiple of, and by which `factors`."""
        keys, plain = list(self.multiples), 1 + self.coefficients
        most = max((len(factors) for *_, factors in keys), default=1)
        own = [*range(plain), *(self.starts[site] + position for site, position, _ in keys)]
        factors = [(0,) * most] * plain + [factors + (0,) * (most - len(factors)) for *_, factors in keys]
        return torch.tensor(own, device=self.like.device), torch.tensor(factors, device=self.like.device)

    def moved(self, gram: Tensor, earlier: "Features") -> Tensor:
        """A quadratic form in the `earlier` z, as one in this z. A table may have gained rows."""
        runs = [(0, 1), *((self.starts[name], site.shape.numel()) for name, site in earlier.sites.items())]
        runs.append((1 + self.coefficients, len(earlier.multiples)))
        places = torch.cat([torch.arange(start, start + count, device=gram.device) for start, count in runs])
        return gram.new_zeros(self.size, self.size).index_put_((places[:, None], places), gram)

    def _slots(self, term: Product) -> tuple[Tensor, Tensor]:
        """A term's columns and their values, with a slot for each combination of its summed axes."""
        zero = torch.zeros((1,) * (1 + len(term.summed)), dtype=torch.long, device=self.like.device)
        site, position, factors = None, zero, []
        for read in term.reads:
            if read.site in self.sites:
                site, position = read.site, read.positions(zero)
            else:
                factors.append(self._start(read.table) + read.positions(zero))
        columns = self._multiples(site, position, factors) if factors else self.starts[site] + position
        values = reduce(mul, term.data or [self.like.new_ones(zero.shape)])
        slots = torch.Size(term.summed).numel()
        columns, values = (x.expand(len(x), *term.summed).reshape(len(x), slots) for x in (columns, values))
        return columns, values

    def _start(self, function: Node) -> int:
        first = 1 + sum(node.shape.numel() for node, _ in self.functions.values())
        return self.functions.setdefault(self.fingerprint(function), (function, first))[1]

    def _multiples(self, site: str | None, position: Tensor, factors: list[Tensor]) -> Tensor:
        parts = torch.stack(torch.broadcast_tensors(position, *factors), -1)
        rows = parts.reshape(-1, parts.shape[-1])
        numbers = cell_numbers(list(rows.T))
        distinct = rows.new_empty(int(numbers.max()) + 1, rows.shape[1]).index_put_((numbers,), rows)
        known = self.multiples
        own = [known.setdefault((site, at, tuple(others)), len(known)) for at, *others in distinct.tolist()]
        return 1 + self.coefficients + rows.new_tensor(own)[numbers].reshape(parts.shape[:-1])

"""Reading a predictor's record as a sum of contractions, and of functions of each entry's operands."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.tracing.effects import entry_count
from pyrotensor.engine.tracing.products import counted_from_zero
from pyrotensor.engine.tracing.reader import Site, subscript_sizes
from pyrotensor.engine.tracing.record import Node, reshaped_site, sites_of, unbroadcast
from pyrotensor.engine.tracing.sums import Sum
from pyrotensor.engine.tracing.varying import as_pairs
from pyrotensor.errors import DataError, unsupported
from pyrotensor.ops.deferred import Positions
from pyrotensor.ops.dense import Dense
from pyrotensor.ops.linearised import Curve, Linearised, Tangent
from pyrotensor.ops.moments import Block, Term
from pyrotensor.ops.operands import Index
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.random import normal_like

PROBED = 32  # entries, at which a function is tried for a saddle
_LETTERS = "abcdefghijklmopqrstuvwxyz"  # n is the entry's


def _pairs(node: Node) -> list[Any]:
    pairs = as_pairs(node.args[1:])
    if sites_of([index for _, index in pairs]):
        raise unsupported(node.sites, "an index depends on a latent")
    return pairs


@dataclass
class IndexCache:
    """Gives equal index tensors the same `Index` in each run of a model, so each is sorted once."""

    previous: list[Index] = field(default_factory=list)
    current: list[Index] = field(default_factory=list)
    may_change: bool = True  # the caller may write to an index between runs

    def next_run(self) -> None:
        self.previous, self.current = self.current, []

    def get(self, rows: Any, size: int, site: str) -> Index:
        rows = torch.as_tensor(rows)
        if rows.dtype not in (torch.int64, torch.int32):
            raise unsupported(site, f"its index has the type {rows.dtype}, and not an integer one")
        known = [i for i in self.current + self.previous if i.size == size and i.given.device == rows.device]
        index = next((i for i in known if _are_same(i.given, rows)), None)
        if index is None and isinstance(rows, Positions) and rows.sizes[rows.axis] <= size:
            index = Index(rows, size)
        if index is None:
            if (counted := counted_from_zero(rows, size, site)) is not rows:
                return self.get(counted, size, site)
            index = Index(rows.to(torch.int64, copy=self.may_change), size)
        if index not in self.current:
            self.current.append(index)
        return index


def _are_same(known: Tensor, rows: Tensor) -> bool:
    if isinstance(known, Positions) and isinstance(rows, Positions):
        return (known.sizes, known.axis) == (rows.sizes, rows.axis)
    return torch.equal(known, rows.long())


class LinearPredictor:
    """A predictor for `count` entries: terms over data and latents, each read at `indexes[name]`.

    A table that it reads at a further index, as in `u[i] * u[j]`, has a key of its own for that in `twins`.
    """

    def __init__(self, parts: Sum, like: Tensor, latent: Mapping[str, Site], cache: IndexCache) -> None:
        self.latent, self.count, self.device = latent, len(like), like.device
        self.indexes: dict[str, Index | None] = {}
        self.twins: dict[str, tuple[str, Index]] = {}
        self.data: dict[str, Block] = {}
        self.offset = self._per_entry(parts[1], sites_of(list(parts[0]))).expand(self.count)
        self.terms = [self._term(node, c, cache) for node, c in parts[0].items() if node.op == "contract"]
        self.curves = [self._curve(node, c, cache) for node, c in parts[0].items() if node.op != "contract"]
        shared = [name for name, index in self.indexes.items() if not index]
        self.network_weights = [name for name in shared if latent[name].blocks[0] > 1]
        read = Counter(chain(*(curve.names for curve in self.curves), *(term.axes for term in self.terms)))
        for name in self.network_weights:
            if read[name] > 1 or latent[name].block_dims:
                raise unsupported(name, "it is a large shared operand, and is read in another place too")

    def predictor(self, beliefs: Known) -> Predictor:
        blocks = {name: self.block(name, beliefs[name]) for name in self.indexes} | self.data
        blocks |= {key: self.block(key, beliefs[name]) for key, (name, _) in self.twins.items()}
        if self.curves:
            return Linearised(self.terms, self.curves, self.offset, blocks)
        return Predictor(self.terms, self.offset, blocks, self.dense)

    @cached_property
    def dense(self) -> Dense | None:
        """The array that the entries fill much of, if they do."""
        indexes = [*self.indexes.values(), *(block.index for block in self.data.values())]
        return None if self.twins else Dense.of([index for index in indexes if index], self.count)

    def reads(self, name: str) -> dict[str, Index | None]:
        """The key of each way in which it reads a latent, and the index."""
        return {name: self.indexes[name]} | {key: own[1] for key, own in self.twins.items() if own[0] == name}

    def block(self, key: str, belief: Belief) -> Block:
        name, index = self.twins.get(key) or (key, self.indexes[key])
        return belief.block(index, self.latent[name].block_dims)

    def products(self) -> list[Term]:
        """The terms in which latents multiply each other."""
        return [term for term in self.terms if sum(name not in self.data for name in term.axes) > 1]

    def offsets(self) -> dict[str, Index]:
        """The tables that just add a number for each label, with the labels."""
        alone = (name for term in self.terms for name in term.axes if list(term.axes.values()) == ["n"])
        return {
            name: index for name in alone if (index := self.indexes.get(name)) and len(self.reads(name)) == 1
        }

    def factors(self) -> list[str]:
        """The latents that multiply another one, or whose function is flat at zero as a product is."""
        multiplied = {name for term in self.products() for name in term.axes} | self._at_a_saddle
        return [name for name in self.indexes if multiplied.intersection(self.reads(name))]

    @cached_property
    def _at_a_saddle(self) -> set[str]:
        flat = (c for c in self.curves if self.count and self._sloped(c, 1.0) - self._sloped(c, 0.0))
        return {name for curve in flat for name in curve.names}

    def _sloped(self, curve: Curve, size: float) -> set[str]:
        """The latents in which a few entries have a slope, where all are random numbers of that `size`."""
        count, generator, blocks = min(self.count, PROBED), torch.Generator().manual_seed(0), {}
        for name, shape in zip(curve.names, curve.shapes, strict=True):
            index = self.data[name].index if name in self.data else self.indexes[name]
            if name in self.data:
                blocks[name] = replace(self.data[name], index=index and Index(index.rows[:count], index.size))
            else:
                mean = size * normal_like(self.offset.new_empty(1, shape.numel()), generator)
                first = index and Index(torch.zeros_like(index.rows[:count]), 1)
                blocks[name] = Block(mean, self.offset.new_zeros(1, 1, 1), first)
        slopes = Tangent([replace(curve, weights=self.offset.new_ones(()))], blocks, count).slopes
        return {name for name, slope in slopes.items() if slope.nan_to_num().any()}

    def _curve(self, node: Node, coefficient: Any, cache: IndexCache) -> Curve:
        function, pairs = node.args[0], _pairs(node)
        if entry_count(pairs) != self.count:
            raise unsupported(node.sites, f"entrywise must give one value for each of {self.count} entries")
        names = []
        for table, rows in pairs:
            where = sites_of(table) or node.sites
            index = None if rows is None else cache.get(rows, table.shape[0], min(where))
            letters = "" if index is None else "n"
            if isinstance(table, Node):
                names.append(self._latent_operand(table, index, letters, {}, node))
                if names[-1] in self.twins:
                    raise unsupported(
                        table.sites, "pt.entrywise reads it through two different indexes", node.line
                    )
            else:
                names.append(self._data_operand(table, index, letters, where, exact=True))
        shapes = [table.shape[rows is not None :] for table, rows in pairs]
        return Curve(function, names, shapes, self._per_entry(coefficient, node.sites))

    def _term(self, node: Node, coefficient: Any, cache: IndexCache) -> Term:
        equation, pairs = node.args[0], _pairs(node)
        sizes = subscript_sizes(equation, pairs)
        entry = equation[-1]
        if sizes.pop(entry) != self.count or len(sizes) > len(_LETTERS):
            raise unsupported(
                node.sites, f"contract({equation!r}) must give one value for each of {self.count} entries"
            )
        letter = dict(zip(sizes, _LETTERS, strict=False)) | {entry: "n"}
        axes: dict[str, str] = {}
        for subscripts, (table, rows) in zip(equation[:-3].split(","), pairs, strict=True):
            letters = "".join(letter[axis] for axis in subscripts)
            where = sites_of(table) or node.sites
            if len(set(letters)) < len(letters) or (rows is not None and letters[0] != "n"):
                raise unsupported(
                    where, f"in contract({equation!r}), an operand repeats a letter or hides the entry's"
                )
            index = None if rows is None else cache.get(rows, table.shape[0], min(where))
            if isinstance(table, Node):
                name = self._latent_operand(table, index, letters, axes, node)
            else:
                if "n" in letters:
                    table, letters = table.movedim(letters.index("n"), 0), "n" + letters.replace("n", "")
                name = self._data_operand(table, index, letters, where)
            axes[name] = letters
        if not isinstance(coefficient, float) or coefficient != 1.0:
            weights = self._per_entry(coefficient, node.sites).expand(self.count)
            axes[self._data_operand(weights, None, "n", node.sites)] = "n"
        return Term(axes, {letter[axis]: size for axis, size in sizes.items()})

    def _latent_operand(
        self, table: Node, index: Index | None, letters: str, taken: Container[str], user: Node
    ) -> str:
        name = reshaped_site(table)
        if name is None or name not in self.latent:
            raise unsupported(
                table.sites,
                f"it goes through {table.op!r} before pt.contract or pt.entrywise, and must not",
                table.line,
            )
        if index is None and "n" in letters:
            raise unsupported(
                name,
                "it has a row for each entry, so pass it with an index: (table, torch.arange(n))",
                user.line,
            )
        if index and self.latent[name].blocks[0] != index.size:
            raise unsupported(
                name, "it is indexed, but its prior or another term ties its rows together", user.line
            )
        self.indexes.setdefault(name, index)
        key = next((key for key, own in self.reads(name).items() if own is index), None)
        if key in taken:
            raise unsupported(name, "it appears twice in one term, which is then not linear in it", user.line)
        return key or self._twin(name, index, user)

    def _twin(self, name: str, index: Index | None, user: Node) -> str:
        """An entry is still linear in any one row, so long as it reads no row twice."""
        for other in self.reads(name).values():
            if index is None or other is None or (index.rows == other.rows).any():
                raise unsupported(
                    name, "an entry reads one of its rows twice, through different indexes", user.line
                )
        assert index is not None
        key = f"{name}\0{len(self.twins)}"
        self.twins[key] = name, index
        return key

    def _data_operand(
        self, table: Tensor, index: Index | None, letters: str, where: frozenset[str], exact: bool = False
    ) -> str:
        """`exact` keeps integers and booleans as they are, for a function that indexes by them."""
        if not torch.isfinite(unbroadcast(table)).all():
            names = ", ".join(map(repr, sorted(where)))
            raise DataError(f"the data that multiply {names} hold NaN or infinity")
        name = f"\0data {len(self.data)}"
        table = table.detach() if exact and not table.is_floating_point() else table.detach().double()
        self.data[name] = Block(table.reshape(len(table) if "n" in letters else 1, -1), None, index)
        return name

    def _per_entry(self, constant: Any, where: frozenset[str]) -> Tensor:
        constant = torch.as_tensor(constant, dtype=torch.float64, device=self.device)
        if constant.dim() > 1 or constant.numel() not in (1, self.count):
            raise unsupported(
                where, f"the predictor is combined with a constant of shape {tuple(constant.shape)}"
            )
        if not torch.isfinite(constant).all():
            raise unsupported(
                where or "predictor", "a constant in the predictor is NaN, infinite or a copied latent"
            )
        return constant

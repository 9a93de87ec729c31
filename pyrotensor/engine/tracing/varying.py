"""What a prior over time returns, so that a decomposition need not know about time."""

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyrotensor.errors import UnsupportedError


@dataclass(frozen=True, eq=False)
class Varying:
    """A core, or a mode's rows, whose value at entry n is `table[rows[n]]`, summed against `basis[n]`.

    Either step may be None. It stands in `pt.contract` or `pt.entrywise` where the constant tensor
    would: a mode's rows go with that mode's `index`.
    """

    name: str
    table: Tensor
    index: Tensor | None
    rows: Tensor | None
    basis: Tensor | None = None

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        raise self.misused()

    def __getitem__(self, index: Any) -> Any:
        raise self.misused()

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise UnsupportedError(
            f"a latent that varies with time goes into pt.contract, not {function.__name__}"
        )

    @property
    def operand(self) -> Any:
        return self.table if self.rows is None else (self.table, self.rows)

    def misused(self) -> UnsupportedError:
        how = "as it is" if self.index is None else "with its own mode's data.index"
        return UnsupportedError(f"site {self.name!r} varies with time, so it goes into pt.contract, {how}")

    def check_index(self, index: Tensor | None) -> None:
        if index is self.index:
            return
        if index is None or self.index is None or not torch.equal(index, self.index):
            raise self.misused()


def as_pairs(operands: Sequence[Any]) -> list[Any]:
    """Each operand as a table, and its index or None."""
    return [tuple(operand) if isinstance(operand, tuple | list) else (operand, None) for operand in operands]


def spell_out(equation: str, operands: Sequence[Any]) -> tuple[Any, ...]:
    """The same contraction's equation and operands, with tensors and indexes in place of each `Varying`."""
    pairs = as_pairs(operands)
    if not any(isinstance(table, Varying) for table, _ in pairs):
        return equation, *operands
    if not re.fullmatch(r"[a-zA-Z,]*->[a-zA-Z]+", equation):
        raise UnsupportedError(f"with a prior over time, contract({equation!r}) must name its entries' axis")
    inputs, output = equation.split("->")
    spare = (letter for letter in string.ascii_letters if letter not in equation)
    entry, spelt = output[0], []
    for axes, operand, (varying, index) in zip(inputs.split(","), operands, pairs, strict=True):
        if not isinstance(varying, Varying):
            spelt.append((axes, operand))
            continue
        varying.check_index(index)
        axes = axes if index is None else axes[1:]
        if varying.basis is not None:
            axes = next(spare) + axes
            spelt.append((entry + axes[0], varying.basis))
        spelt.append((axes if varying.rows is None else entry + axes, varying.operand))
    return ",".join(axes for axes, _ in spelt) + "->" + output, *(operand for _, operand in spelt)


def spell_out_function(function: Callable[..., Tensor], operands: Sequence[Any]) -> tuple[Any, ...]:
    """The same for a function of one entry's operands. It gets each `Varying` at the entry's time."""
    spelt, bases = list(operands), {}
    for k, (table, index) in enumerate(as_pairs(operands)):
        if isinstance(table, Varying):
            table.check_index(index)
            spelt[k] = table.operand
            if table.basis is not None:
                bases[k] = len(spelt)
                spelt.append((table.basis, torch.arange(len(table.basis), device=table.basis.device)))

    def summed(*given: Tensor) -> Tensor:
        values = list(given[: len(operands)])
        for k, basis in bases.items():
            values[k] = given[basis].inner(values[k].movedim(0, -1))
        return function(*values)

    return summed if bases else function, *spelt

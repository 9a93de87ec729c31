"""Short vectors for the compiled loops, which live in the processor's registers.

numba would work on a row of ten numbers one number at a time. With these, `+` and `*` take a few
instructions for the whole row. A `size` is a tuple of that length, so that it is known when a loop is
compiled.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from pyrotensor.ops.compiled.compiler import FREELY

_INT = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, size: int) -> None:
        self.size = size
        super().__init__(f"Vector({size})")


@register_model(Vector)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.DoubleType(), kind.size))


def _pointer(context: Any, builder: Any, kind: Any, array: Any, start: Any, size: int) -> tuple[Any, Any]:
    """To `size` numbers of a contiguous array, and their type."""
    stored = ir.VectorType(context.get_data_type(kind.dtype), size)
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    return builder.bitcast(first, stored.as_pointer()), stored


@intrinsic
def load(_: Any, array: Any, start: Any, size: Any) -> Any:
    """`array.flat[start : start + len(size)]`, in float64."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, stored = _pointer(context, builder, array, values[0], values[1], len(size))
        vector = builder.load(pointer, align=4, typ=stored)
        wide = context.get_value_type(signature.return_type)
        return vector if array.dtype == types.float64 else builder.fpext(vector, wide)

    return Vector(len(size))(array, types.intp, size), build


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """The reverse of `load`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, stored = _pointer(context, builder, array, values[0], values[1], vector.size)
        numbers = values[2] if array.dtype == types.float64 else builder.fptrunc(values[2], stored)
        builder.store(numbers, pointer, 4)

    return types.void(array, types.intp, vector), build


@intrinsic
def prefetch(_: Any, array: Any, start: Any) -> Any:
    """Ask for the cache line of `array.flat[start]`, without waiting for it."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, _ = _pointer(context, builder, array, values[0], values[1], 1)
        pointer = builder.bitcast(first, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.intp), build


@intrinsic
def rolled(_: Any) -> Any:
    """Keeps a loop of few turns as it is. Unrolled, it would spend most of its time on choosing a path."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), build


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, name = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), values[0].type]), f"v{vector.size}f64"
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.{name}")
        return builder.call(function, [ir.DoubleType()(-0.0), values[0]], fastmath=FREELY)

    return types.float64(vector), build


def _repeated(builder: Any, number: Any, size: int) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, size)(ir.Undefined), number, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, size)([0] * size))


@intrinsic
def filled(_: Any, number: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _repeated(builder, values[0], len(size))

    return Vector(len(size))(types.float64, size), build


@infer_global(operator.getitem)
class _Element(AbstractTemplate):
    def generic(self, kinds: Any, _: Any) -> Any:
        return types.float64(kinds[0], types.intp) if isinstance(kinds[0], Vector) else None


@lower_builtin(operator.getitem, Vector, types.intp)
def _element(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.extract_element(*values)


def _define(operation: Any, instruction: str) -> None:
    """A vector with another, or with a number on its right."""

    @infer_global(operation)
    class _Result(AbstractTemplate):
        def generic(self, kinds: Any, _: Any) -> Any:
            left, right = kinds[0], kinds[-1]
            return left(left, left if right == left else types.float64) if isinstance(left, Vector) else None

    @lower_builtin(operation, Vector, Vector)
    @lower_builtin(operation, Vector, types.float64)
    def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = signature.args
        other = values[1] if right == left else _repeated(builder, values[1], left.size)
        return getattr(builder, instruction)(values[0], other, flags=FREELY)


_define(operator.add, "fadd")
_define(operator.mul, "fmul")

"""A numba type that holds one double for each of `WIDTH` rows, in the CPU's vector registers.

It has `+`, `-` and `*`, and the functions below. A plain number stands for itself in every row.
Each row is computed alone, so its bits do not depend on its neighbours. Nothing checks bounds.

The functions are numba's *intrinsics*. Each is called once, at compile time, with a typing context
and the types of its arguments. It gives its signature, and a function that emits its instructions.
"""

import operator
from collections.abc import Callable

from llvmlite.ir import DoubleType, IRBuilder, Value, VectorType
from numba import types
from numba.core.base import BaseContext
from numba.core.types import Type
from numba.core.typing.templates import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from calibration.forest.vectors import Emitter, call_llvm, has_wide_registers, repeat

WIDTH = 32 if has_wide_registers() else 16  # four registers
_VECTOR = VectorType(DoubleType(), WIDTH)
_Definition = tuple[Signature, Emitter]
# numba's own annotation would have callers pass the typing context.
_intrinsic: Callable[[Callable[..., _Definition]], Emitter] = intrinsic


class _DoublesType(Type):
    """The type by which numba knows a vector of `WIDTH` doubles."""


_DOUBLES = _DoublesType("leafcal.Doubles")


@register_model(_DoublesType)
class _InRegisters(models.PrimitiveModel):
    """Tells numba to hold the type as an LLVM vector."""

    def __init__(self, manager: object, numba_type: Type) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _row_by_row(emit: Emitter) -> Emitter:
    """Adapt `emit(builder, *vectors)` to numba, and repeat any argument that is a plain number."""

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, values: list[Value]
    ) -> Value:
        vectors = []
        for value in values:
            if value.type != _VECTOR:
                value = repeat(builder, _VECTOR, value)
            vectors.append(value)
        return emit(builder, *vectors)

    return generate


def _define_operator(python_operator: Callable[..., object], emit: Emitter) -> None:
    """Teach numba an operator with a vector on its left, and a vector or a number on its right."""

    def result_type(left: Type, right: Type) -> Type | None:
        return _DOUBLES if left == _DOUBLES else None

    type_callable(python_operator)(lambda context: result_type)
    for right in (_DoublesType, types.Float):
        lower_builtin(python_operator, _DoublesType, right)(_row_by_row(emit))


_define_operator(operator.add, IRBuilder.fadd)
_define_operator(operator.sub, IRBuilder.fsub)
_define_operator(operator.mul, IRBuilder.fmul)


@_intrinsic
def repeated(_: object, number: Type) -> _Definition:
    """Make a vector that has the number in every row."""
    return _DOUBLES(number), _row_by_row(lambda builder, vector: vector)


@_intrinsic
def multiply_add(_: object, left: Type, right: Type, addend: Type) -> _Definition:
    """Compute `left * right + addend`, in one instruction where the CPU has it."""

    def emit(builder: IRBuilder, *vectors: Value) -> Value:
        return call_llvm(builder, f"llvm.fmuladd.v{WIDTH}f64", *vectors)

    return _DOUBLES(left, right, addend), _row_by_row(emit)


@_intrinsic
def where_above(_: object, value: Type, border: Type, then: Type, otherwise: Type) -> _Definition:
    """Choose `then` in the rows where `value > border`, and `otherwise` in the rest."""

    def emit(builder: IRBuilder, value: Value, border: Value, *choices: Value) -> Value:
        return builder.select(builder.fcmp_ordered(">", value, border), *choices)

    return _DOUBLES(value, border, then, otherwise), _row_by_row(emit)


@_intrinsic
def where_missing(_: object, value: Type, then: Type, otherwise: Type) -> _Definition:
    """Choose `then` in the rows where `value` is NaN, and `otherwise` in the rest."""

    def emit(builder: IRBuilder, value: Value, *choices: Value) -> Value:
        return builder.select(builder.fcmp_unordered("uno", value, value), *choices)

    return _DOUBLES(value, then, otherwise), _row_by_row(emit)


def _vector_pointer(
    context: BaseContext, builder: IRBuilder, signature: Signature, values: list[Value]
) -> Value:
    """Point at a vector, for a call whose first two arguments are an array and an index."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [values[1]])


@_intrinsic
def load(_: object, array: Type, index: Type) -> _Definition:
    """Load a vector from an array of doubles. `index` counts whole vectors."""

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, values: list[Value]
    ) -> Value:
        return builder.load(_vector_pointer(context, builder, signature, values), align=8)

    return _DOUBLES(array, types.int64), generate


@_intrinsic
def store(_: object, array: Type, index: Type, vector: Type) -> _Definition:
    """Store a vector in an array of doubles. `index` counts whole vectors."""

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, values: list[Value]
    ) -> None:
        builder.store(values[2], _vector_pointer(context, builder, signature, values), align=8)

    return types.void(array, types.int64, vector), generate

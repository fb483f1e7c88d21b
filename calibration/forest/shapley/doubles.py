"""A numba type that holds one double for each of `WIDTH` rows, in the CPU's vector registers.

It has `+`, `-` and `*`, and the functions below. A plain number stands for itself in every row.
Each row is computed alone, so its bits do not depend on its neighbours. Nothing checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from calibration.forest.vectors import has_wide_registers, repeat

WIDTH = 32 if has_wide_registers() else 16  # four registers
_operation: Callable[..., Callable[..., Any]] = intrinsic  # whose own types count a hidden argument
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _Doubles(types.Type):
    def __init__(self) -> None:
        super().__init__(name="leafcal.Doubles")


_DOUBLES = _Doubles()


@register_model(_Doubles)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _by_row(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Lower `emit(builder, *vectors)`, repeating any argument that is a plain number."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = (v if v.type == _VECTOR else repeat(builder, _VECTOR, v) for v in values)
        return emit(builder, *vectors)

    return generate


def _add_operator(sign: Any, emit: Callable[..., Any]) -> None:
    @type_callable(sign)
    def typed(context: Any) -> Any:
        return lambda one, other: _DOUBLES if one == _DOUBLES else None

    for other in (_Doubles, types.Float):
        lower_builtin(sign, _Doubles, other)(_by_row(emit))


_add_operator(operator.add, ir.IRBuilder.fadd)
_add_operator(operator.sub, ir.IRBuilder.fsub)
_add_operator(operator.mul, ir.IRBuilder.fmul)


@_operation
def repeated(_: Any, number: Any) -> Any:
    return _DOUBLES(number), _by_row(lambda builder, vector: vector)


@_operation
def multiply_add(_: Any, one: Any, other: Any, added: Any) -> Any:
    def emit(builder: Any, *vectors: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        fused = get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f64")
        return builder.call(fused, vectors)

    return _DOUBLES(one, other, added), _by_row(emit)


@_operation
def where_above(_: Any, value: Any, border: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, value: Any, border: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", value, border), *choices)

    return _DOUBLES(value, border, then, otherwise), _by_row(emit)


@_operation
def where_missing(_: Any, value: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, value: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_unordered("uno", value, value), *choices)

    return _DOUBLES(value, then, otherwise), _by_row(emit)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [values[1]])


@_operation
def load(_: Any, array: Any, place: Any) -> Any:
    """`place` counts whole vectors."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_address(context, builder, *call), align=8)

    return _DOUBLES(array, types.int64), generate


@_operation
def store(_: Any, array: Any, place: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=8)
        return context.get_dummy_value()

    return types.void(array, types.int64, vector), generate

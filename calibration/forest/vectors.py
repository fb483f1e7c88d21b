"""The kernel's innermost operations, written as LLVM vectors.

LLVM lowers them to whatever the executor's CPU has (AVX-512, AVX2 or NEON), so speed does not
hang on the loop vectoriser's judgement, and compiling is quicker. Nothing here checks bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

from calibration.forest.plan import BLOCK, FAN_OUT

_WIDTH = 64
_BYTES = ir.VectorType(ir.IntType(8), _WIDTH)
_RANKS = ir.VectorType(ir.IntType(32), _WIDTH)
_KEYS = ir.VectorType(ir.DoubleType(), FAN_OUT)
_PAIR = ir.VectorType(ir.DoubleType(), 2)
_INDEX = ir.IntType(64)


class _Builder(ir.IRBuilder):  # type: ignore[misc]
    """LLVM's builder, with flat arrays read and written a vector at a time."""

    def at(self, array: Any, index: Any) -> Any:
        return self.gep(array, [_INDEX(index) if isinstance(index, int) else index])

    def read(self, vector: Any, array: Any, index: Any) -> Any:
        return self.load(self.bitcast(self.at(array, index), vector.as_pointer()), align=1)

    def write(self, value: Any, array: Any, index: Any) -> None:
        self.store(value, self.bitcast(self.at(array, index), value.type.as_pointer()), align=1)

    def repeat(self, vector: Any, value: Any) -> Any:
        if value.type != vector.element:
            value = self.trunc(value, vector.element)
        first = self.insert_element(vector(None), value, ir.IntType(32)(0))
        return self.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


def _operation(returns: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from numba, with its arguments as one tuple.

    An array arrives as a pointer to its data, and an integer as 64 bits.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Integer):
                return context.cast(builder, value, kind, types.int64)
            return value

        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = [
                lower(context, builder, kind, builder.extract_value(packed[0], position))
                for position, kind in enumerate(signature.args[0])
            ]
            result = emit(_Builder(builder.block), *values)
            builder.position_at_end(builder.block)
            return context.get_dummy_value() if result is None else result

        def typed(typing_context: Any, arguments: Any) -> Any:
            return returns(arguments), generate

        return intrinsic(typed)

    return decorate


@_operation(types.uint64)
def count_below(b: _Builder, keys: Any, start: Any, value: Any) -> Any:
    """How many of `keys[start:start + FAN_OUT]` lie below the value. None lie below NaN."""
    below = b.fcmp_ordered("<", b.read(_KEYS, keys, start), b.repeat(_KEYS, value))
    return b.ctpop(b.zext(b.bitcast(below, ir.IntType(FAN_OUT)), _INDEX))


@_operation(types.void)
def fill_range(
    b: _Builder, lanes: Any, lane: Any, ranks: Any, first: Any, missing_rank: Any, missing: Any
) -> None:
    """`lane = missing where ranks == missing_rank, else clip(ranks - first, 0, 255)`"""
    signature = ir.FunctionType(_RANKS, [_RANKS, _RANKS])
    larger, smaller = (
        get_or_insert_function(b.module, signature, f"llvm.{name}.v{_WIDTH}i32")
        for name in ("smax", "smin")
    )
    for row in range(0, BLOCK, _WIDTH):
        rank = b.read(_RANKS, ranks, row)
        shifted = b.call(larger, [b.sub(rank, b.repeat(_RANKS, first)), _RANKS(None)])
        clipped = b.trunc(b.call(smaller, [shifted, _RANKS([255] * _WIDTH)]), _BYTES)
        absent = b.icmp_signed("==", rank, b.repeat(_RANKS, missing_rank))
        b.write(b.select(absent, b.repeat(_BYTES, missing), clipped), b.at(lanes, lane), row)


@_operation(types.void)
def choose(b: _Builder, lanes: Any, *step: Any) -> None:
    """`out = right + left_exits where (lane & mask) > cut, else left`, over a block."""
    out, left, right, lane = (b.at(lanes, start) for start in step[:4])
    mask, cut, left_exits = (b.repeat(_BYTES, value) for value in step[4:])
    for row in range(0, BLOCK, _WIDTH):
        goes_right = b.icmp_unsigned(">", b.and_(b.read(_BYTES, lane, row), mask), cut)
        right_exit = b.add(b.read(_BYTES, right, row), left_exits)
        b.write(b.select(goes_right, right_exit, b.read(_BYTES, left, row)), out, row)


@_operation(types.void)
def add_pair(b: _Builder, sums: Any, row: Any, table: Any, leaf: Any) -> None:
    """`sums[row] += table[leaf]`, where both have two columns."""
    row, leaf = b.add(row, row), b.add(leaf, leaf)
    b.write(b.fadd(b.read(_PAIR, sums, row), b.read(_PAIR, table, leaf)), sums, row)

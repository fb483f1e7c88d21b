"""The kernel's innermost operations, written as LLVM vectors.

LLVM lowers them to whatever the executor's CPU has (AVX-512, AVX2 or NEON), so speed does not
hang on the loop vectoriser's judgement, and compiling is quicker. Nothing here checks bounds.
`kernel.sweep.inspect_asm()` shows the result after a first prediction.
"""

from collections.abc import Callable
from math import inf
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import alloca_once_value, for_range, get_or_insert_function
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from calibration.forest.plan import BLOCK, FAN_OUT, SLOT, STEP, TREES_AT_ONCE, WIDE

_WIDTH = 64
_NARROW_STRIP = 256  # rows whose results fill half of the registers of AVX2, or of NEON
_BYTES = ir.VectorType(ir.IntType(8), _WIDTH)
_RANKS = ir.VectorType(ir.IntType(32), _WIDTH)
_WORDS = ir.VectorType(ir.IntType(32), _WIDTH // 4)
_KEYS = ir.VectorType(ir.DoubleType(), FAN_OUT)
_VALUES = ir.VectorType(ir.DoubleType(), 16)
_COUNTS = ir.VectorType(ir.IntType(64), _VALUES.count)
_NARROW_COUNTS = ir.VectorType(ir.IntType(32), _VALUES.count)
_INDEX = ir.IntType(64)


def _at(b: ir.IRBuilder, array: Any, index: Any) -> Any:
    return b.gep(array, [_INDEX(index) if isinstance(index, int) else index])


def _read(b: ir.IRBuilder, vector: Any, array: Any, index: Any) -> Any:
    return b.load(b.bitcast(_at(b, array, index), vector.as_pointer()), align=1)


def _write(b: ir.IRBuilder, value: Any, array: Any, index: Any) -> None:
    b.store(value, b.bitcast(_at(b, array, index), value.type.as_pointer()), align=1)


def repeat(b: ir.IRBuilder, vector: Any, value: Any) -> Any:
    if value.type != vector.element:
        value = b.trunc(value, vector.element)
    first = b.insert_element(vector(None), value, ir.IntType(32)(0))
    return b.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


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
            result = emit(builder, *values)
            return context.get_dummy_value() if result is None else result

        def typed(typing_context: Any, arguments: Any) -> Any:
            return returns(arguments), generate

        return intrinsic(typed)

    return decorate


def _doubles(b: ir.IRBuilder, address: Any) -> Any:
    return b.inttoptr(address, ir.DoubleType().as_pointer())


def _prefetch(b: ir.IRBuilder, pointer: Any) -> None:
    """Ask for a line of data to read. Any address will do: it never faults."""
    word, bytes_ = ir.IntType(32), ir.IntType(8).as_pointer()
    signature = ir.FunctionType(ir.VoidType(), [bytes_, word, word, word])
    fetch = b.module.declare_intrinsic("llvm.prefetch", [bytes_], signature)
    b.call(fetch, [b.bitcast(pointer, bytes_), word(0), word(3), word(1)])


def has_wide_registers() -> bool:
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return "+avx512bw" in features


@_operation(types.void)
def widen(b: ir.IRBuilder, doubles: Any, address: Any) -> None:
    """A block of bytes, as doubles."""
    narrow = ir.VectorType(ir.IntType(8), _VALUES.count)
    bytes_ = b.inttoptr(address, narrow.element.as_pointer())
    with for_range(b, _INDEX(BLOCK // _VALUES.count)) as rows:
        row = b.mul(rows.index, _INDEX(_VALUES.count))
        whole = b.zext(_read(b, narrow, bytes_, row), _NARROW_COUNTS)
        _write(b, b.sitofp(whole, _VALUES), doubles, row)


@_operation(types.void)
def rank_in_root(
    b: ir.IRBuilder, ranks: Any, address: Any, keys: Any, start: Any, n_keys: Any, ahead: Any
) -> None:
    """For each value of a block, how many of `keys[start:start + n_keys]` lie below it.

    Meanwhile the block at `ahead` is fetched: a CPU does not foresee so many short streams.
    """
    counts = alloca_once_value(b, _COUNTS(None))
    with for_range(b, _INDEX(BLOCK // _VALUES.count)) as rows:
        row = b.mul(rows.index, _INDEX(_VALUES.count))
        values = _read(b, _VALUES, _doubles(b, address), row)
        for line in range(0, _VALUES.count, 8):
            _prefetch(b, _at(b, _doubles(b, ahead), b.add(row, _INDEX(line))))
        b.store(_COUNTS(None), counts)
        with for_range(b, n_keys) as loop:
            key = repeat(b, _VALUES, b.load(_at(b, keys, b.add(start, loop.index))))
            below = b.zext(b.fcmp_ordered("<", key, values), _COUNTS)
            b.store(b.add(b.load(counts), below), counts)
        _write(b, b.trunc(b.load(counts), _NARROW_COUNTS), ranks, row)


@_operation(types.void)
def rank_in_level(b: ir.IRBuilder, ranks: Any, address: Any, keys: Any, start: Any) -> None:
    """Take each value of a block a level down, by counting the keys of its node that lie below."""
    with for_range(b, _INDEX(BLOCK)) as rows:
        rank, value = _at(b, ranks, rows.index), b.load(_at(b, _doubles(b, address), rows.index))
        node = b.mul(b.zext(b.load(rank), _INDEX), _INDEX(FAN_OUT))
        node_keys = _read(b, _KEYS, _at(b, keys, start), node)
        below = b.fcmp_ordered("<", node_keys, repeat(b, _KEYS, value))
        count = b.ctpop(b.zext(b.bitcast(below, ir.IntType(FAN_OUT)), _INDEX))
        b.store(b.trunc(b.add(node, count), _RANKS.element), rank)


@_operation(types.void)
def rank_missing(b: ir.IRBuilder, ranks: Any, address: Any, missing_rank: Any) -> None:
    """Give each NaN of a block its own rank."""
    with for_range(b, _INDEX(BLOCK // _VALUES.count)) as rows:
        row = b.mul(rows.index, _INDEX(_VALUES.count))
        values = _read(b, _VALUES, _doubles(b, address), row)
        missing = repeat(b, _NARROW_COUNTS, missing_rank)
        rank = _read(b, _NARROW_COUNTS, ranks, row)
        _write(b, b.select(b.fcmp_unordered("uno", values, values), missing, rank), ranks, row)


@_operation(types.void)
def fill_range(
    b: ir.IRBuilder, lanes: Any, lane: Any, ranks: Any, first: Any, missing_rank: Any, missing: Any
) -> None:
    """`lane = missing where ranks == missing_rank, else clip(ranks - first, 0, 255)`"""
    signature = ir.FunctionType(_RANKS, [_RANKS, _RANKS])
    larger, smaller = (
        get_or_insert_function(b.module, signature, f"llvm.{name}.v{_WIDTH}i32")
        for name in ("smax", "smin")
    )
    for row in range(0, BLOCK, _WIDTH):
        rank = _read(b, _RANKS, ranks, row)
        shifted = b.call(larger, [b.sub(rank, repeat(b, _RANKS, first)), _RANKS(None)])
        clipped = b.trunc(b.call(smaller, [shifted, _RANKS([255] * _WIDTH)]), _BYTES)
        absent = b.icmp_signed("==", rank, repeat(b, _RANKS, missing_rank))
        _write(b, b.select(absent, repeat(b, _BYTES, missing), clipped), _at(b, lanes, lane), row)


@_operation(types.void)
def run_steps(b: ir.IRBuilder, lanes: Any, steps: Any, first: Any, end: Any) -> None:
    """For each step, over a block, with `last` held in registers:

    `out = last = other + offset where ((lane & mask) ^ flip) > cut, else last & keep`
    """
    steps, n_steps = _at(b, steps, b.mul(first, _INDEX(len(STEP)))), b.sub(end, first)
    strip = BLOCK if has_wide_registers() else _NARROW_STRIP
    with for_range(b, _INDEX(BLOCK // strip)) as strips:
        _run_strip(b, _at(b, lanes, b.mul(strips.index, _INDEX(strip))), strip, steps, n_steps)


def _run_strip(b: ir.IRBuilder, lanes: Any, n_rows: int, steps: Any, n_steps: Any) -> None:
    lasts = {row: alloca_once_value(b, _BYTES(None)) for row in range(0, n_rows, _WIDTH)}
    with for_range(b, n_steps) as loop:
        step = _at(b, steps, b.mul(loop.index, _INDEX(len(STEP))))
        fields = [b.load(_at(b, step, place)) for place in range(len(STEP))]
        out, other, lane = (_at(b, lanes, b.zext(field, _INDEX)) for field in fields[:3])
        mask, flip, cut, keep, offset = (
            b.bitcast(repeat(b, _WORDS, field), _BYTES) for field in fields[3:]
        )
        for row, last in lasts.items():
            passes = b.icmp_signed(">", b.xor(b.and_(_read(b, _BYTES, lane, row), mask), flip), cut)
            moved = b.add(_read(b, _BYTES, other, row), offset)
            result = b.select(passes, moved, b.and_(b.load(last), keep))
            b.store(result, last)
            _write(b, result, out, row)


@_operation(types.void)
def add_exits(
    b: ir.IRBuilder,
    sums: Any,
    start: Any,
    lanes: Any,
    table: Any,
    width: Any,
    slots: Any,
    slot: Any,
) -> None:
    """`sums[start + row] += table[first + lanes[lane + row]]` over a block, for a few slots' trees.

    Both arrays have `width` columns: 2, or some `WIDE`.
    """
    sums = _at(b, sums, b.mul(start, width))
    words = b.bitcast(_at(b, slots, slot), _RANKS.element.as_pointer())

    def field(name: str) -> list[Any]:
        places = (len(SLOT) * tree + SLOT.index(name) for tree in range(TREES_AT_ONCE))
        return [b.zext(b.load(_at(b, words, place)), _INDEX) for place in places]

    exits = [_at(b, lanes, lane) for lane in field("lane")]
    tables = [_at(b, table, b.mul(first, width)) for first in field("first_exit")]

    def add(numbers: Any, stride: Any, column: Any) -> None:
        own, sources = _at(b, sums, column), [_at(b, one, column) for one in tables]
        with for_range(b, _INDEX(BLOCK)) as loop:
            total = _read(b, numbers, own, b.mul(loop.index, stride))
            for lane, source in zip(exits, sources, strict=True):
                exit_ = b.zext(b.load(_at(b, lane, loop.index)), _INDEX)
                total = b.fadd(total, _read(b, numbers, source, b.mul(exit_, stride)))
            _write(b, total, own, b.mul(loop.index, stride))

    _across(b, width, add)


@_operation(types.void)
def add_leaf(b: ir.IRBuilder, sums: Any, row: Any, table: Any, leaf: Any, width: Any) -> None:
    """`sums[row] += table[leaf]`, of arrays as in `add_exits`."""

    def add(numbers: Any, stride: Any, column: Any) -> None:
        own, source = (b.add(b.mul(index, stride), column) for index in (row, leaf))
        total = b.fadd(_read(b, numbers, sums, own), _read(b, numbers, table, source))
        _write(b, total, sums, own)

    _across(b, width, add)


def _across(b: ir.IRBuilder, width: Any, emit: Callable[[Any, Any, Any], None]) -> None:
    """`emit(vector type, stride, column)` for each vector in a row of `width` numbers."""
    with b.if_else(b.icmp_signed("==", width, _INDEX(2))) as (narrow, wide):
        with narrow:
            emit(ir.VectorType(ir.DoubleType(), 2), _INDEX(2), _INDEX(0))
        with wide, for_range(b, b.udiv(width, _INDEX(WIDE))) as part:
            emit(ir.VectorType(ir.DoubleType(), WIDE), width, b.mul(part.index, _INDEX(WIDE)))


@_operation(types.boolean)
def is_undecided(b: ir.IRBuilder, gap: Any) -> Any:
    """Whether a float is zero or NaN. The compiler is told that this is rare."""
    bit = ir.IntType(1)
    expect = get_or_insert_function(b.module, ir.FunctionType(bit, [bit, bit]), "llvm.expect.i1")
    return b.call(expect, [b.fcmp_unordered("==", gap, gap.type(0)), bit(0)])


@_operation(types.uint64)
def sign_bit(b: ir.IRBuilder, gap: Any) -> Any:
    """Of a float32. A comparison would write part of a register, and so wait for its last use."""
    word = ir.IntType(32)
    return b.zext(b.lshr(b.bitcast(gap, word), word(31)), _INDEX)


@_operation(types.float64)
def double_at(b: ir.IRBuilder, address: Any, row: Any) -> Any:
    return b.load(_at(b, _doubles(b, address), row))


@_operation(types.boolean)
def round_both_ways(b: ir.IRBuilder, out: Any, start: Any, stride: Any, address: Any) -> Any:
    """A block as float32, twice: with NaN as the lowest value, and a row later as the highest.

    Say whether the two differ.
    """
    bits = ir.IntType(_VALUES.count)
    seen = alloca_once_value(b, bits(0))
    floats, out = ir.VectorType(ir.FloatType(), _VALUES.count), _at(b, out, start)
    with for_range(b, _INDEX(BLOCK // _VALUES.count)) as rows:
        row = b.mul(rows.index, _INDEX(_VALUES.count))
        values = b.fptrunc(_read(b, _VALUES, _doubles(b, address), row), floats)
        is_missing = b.fcmp_unordered("uno", values, values)
        for place, end in ((row, -inf), (b.add(row, stride), inf)):
            _write(b, b.select(is_missing, floats([end] * floats.count), values), out, place)
        b.store(b.or_(b.load(seen), b.bitcast(is_missing, bits)), seen)
    return b.icmp_unsigned("!=", b.load(seen), bits(0))

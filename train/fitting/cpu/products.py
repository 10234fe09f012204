"""Matrix products with bfloat16 factors and float32 sums, by AVX-512's `vdpbf16ps`.

That instruction reads each 32-bit lane as two factors, and sums over both. So a factor is first packed
into such pairs along the axis that the product sums over. Packed arrays have the type float32, but hold bits.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from featurize.crystals.arrays import Floats
from featurize.runtime.compiling import inlined, subroutine
from featurize.runtime.simd import SINGLE_VECTOR, SINGLE_WIDTH, broadcast, instruction, intrinsic, load, store

#: A tile of the result stays in 16 registers. Widths must be multiples of its columns.
TILE_ROWS, TILE_COLUMNS = 8, 2 * SINGLE_WIDTH
#: The two packings of an activation: columns `j` and `j + 16` paired, and rows `2i` and `2i + 1`.
BY_COLUMNS, BY_ROWS = 0, 1
_WORDS = ir.VectorType(ir.IntType(32), SINGLE_WIDTH)


class _Bfloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


def has_instructions() -> bool:
    """Whether the processor that kernels are compiled for can run these."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return "+avx512bf16" in features


@intrinsic
def paired(_: Any, low: Any, high: Any) -> Any:
    """Two vectors rounded to bfloat16, side by side in each lane."""

    def emit(builder: Any, *halves: Any) -> Any:
        low, high = (builder.add(builder.bitcast(half, _WORDS), _WORDS(0x8000)) for half in halves)
        both = builder.or_(builder.lshr(low, _WORDS(16)), builder.and_(high, _WORDS(-0x10000)))
        return builder.bitcast(both, SINGLE_VECTOR)

    return low(low, high), instruction(low, emit)


def _emit_tile(
    builder: Any, out: Any, left: Any, right: Any, width: Any, left_row: Any, left_step: Any, n_steps: Any
) -> None:
    halves = ir.VectorType(_Bfloat(), 2 * SINGLE_WIDTH)
    kind = ir.FunctionType(SINGLE_VECTOR, [SINGLE_VECTOR, halves, halves])
    dot = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512bf16.dpbf16ps.512")
    number = width.type

    def vector_at(data: Any, row: Any, column: int) -> Any:
        start = builder.add(builder.mul(row, width), number(column))
        return builder.bitcast(builder.gep(data, [start]), SINGLE_VECTOR.as_pointer())

    columns = range(0, TILE_COLUMNS, SINGLE_WIDTH)
    places = {(row, column): vector_at(out, number(row), column) for row in range(TILE_ROWS) for column in columns}
    sums = {key: cgutils.alloca_once_value(builder, builder.load(at, align=4)) for key, at in places.items()}
    with cgutils.for_range(builder, n_steps) as loop:
        rights = [builder.load(vector_at(right, loop.index, column), align=4) for column in columns]
        first = builder.gep(left, [builder.mul(loop.index, left_step)])
        for row in range(TILE_ROWS):
            pair = builder.load(builder.gep(first, [builder.mul(number(row), left_row)]))
            factor = builder.bitcast(broadcast(builder, pair, SINGLE_VECTOR), halves)
            for column, other in zip(columns, rights, strict=True):
                so_far = sums[row, column]
                builder.store(builder.call(dot, [builder.load(so_far), factor, builder.bitcast(other, halves)]), so_far)
    for key, at in places.items():
        builder.store(builder.load(sums[key]), at, align=4)


@intrinsic
def _add_tile(_: Any, out: Any, left: Any, right: Any, width: Any, left_row: Any, left_step: Any, n_steps: Any) -> Any:
    return types.void(out, left, right, width, left_row, left_step, n_steps), instruction(types.void, _emit_tile)


@subroutine
def add_product(
    out: Floats, n_rows: int, width: int, left: Floats, left_row: int, left_step: int, right: Floats, n_steps: int
) -> None:
    """out[i, j] += Σₚ left[i · left_row + p · left_step] · right[p, j], on flat arrays and up to whole tiles."""
    for column in range(0, width, TILE_COLUMNS):
        for row in range(0, n_rows, TILE_ROWS):
            tile = out[row * width + column :]
            _add_tile(tile, left[row * left_row :], right[column:], width, left_row, left_step, n_steps)


@inlined
def whole_tiles(n_rows: int) -> int:
    """Rounded up."""
    return -(-n_rows // TILE_ROWS) * TILE_ROWS


@subroutine
def pack(values: Floats, n_rows: int, packed: Floats) -> None:
    """Fill both packings of the first rows. The rest of their last tile is zeroed, in `values` too."""
    width = values.shape[1]
    values[n_rows : whole_tiles(n_rows)] = 0
    by_columns, by_rows = packed[BY_COLUMNS], packed[BY_ROWS]
    for row in range(0, whole_tiles(n_rows), 2):
        for column in range(0, width, TILE_COLUMNS):
            at = row * width + column
            first, first_right = load(values, at), load(values, at + SINGLE_WIDTH)
            second, second_right = load(values, at + width), load(values, at + width + SINGLE_WIDTH)
            store(by_columns, at // 2, paired(first, first_right))
            store(by_columns, (at + width) // 2, paired(second, second_right))
            store(by_rows, row // 2 * width + column, paired(first, second))
            store(by_rows, row // 2 * width + column + SINGLE_WIDTH, paired(first_right, second_right))

"""Matrix products on *panels*: arrays of shape (blocks, rows, 16) that hold 16 columns in each block.

Weights and activations all lie so. Every loop then walks straight through memory, and no product
repacks its operands, which is where a BLAS spends its time on matrices this small. A row's result does not
depend on the rows beside it.
"""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types

from featurize.crystals.arrays import Floats
from featurize.runtime.compiling import inlined
from featurize.runtime.simd import SINGLE_WIDTH, instruction, intrinsic
from screen.relaxation.backends.emitting import Memory, entry, loop, spread, switch, variables, zeros

# A tile's sums must fit in the registers: AVX-512 has 32 of a vector each, AVX2 has 16 of half a vector.
_TILE_ROWS, _TILE_BLOCKS = (8, 2) if binding.get_host_cpu_features().get("avx512f") else (6, 1)


def as_panels(matrix: Floats) -> Floats:
    """A matrix whose sides are multiples of 16, as (blocks × rows, 16)."""
    n_rows, n_columns = matrix.shape
    blocks = matrix.reshape(n_rows, n_columns // SINGLE_WIDTH, SINGLE_WIDTH)
    return np.swapaxes(blocks, 0, 1).reshape(-1, SINGLE_WIDTH)


@intrinsic
def _tile(_: Any, shape: Any, inputs: Any, weights: Any, outputs: Any, sizes: Any) -> Any:
    """Multiply a few rows by one or two blocks of weights, in registers."""

    def emit(builder: Any, shape: Any, inputs: Any, weights: Any, outputs: Any, sizes: list[Any]) -> None:
        n_blocks_in, stride_in, stride_out, adds = sizes
        weight_stride = builder.mul(n_blocks_in, n_blocks_in.type(SINGLE_WIDTH))

        def emit_shape(case: tuple[int, int]) -> None:
            n_rows, n_blocks = case
            targets = [Memory(builder, outputs).after(stride_out, block) for block in range(n_blocks)]
            panels = [Memory(builder, weights).after(weight_stride, block) for block in range(n_blocks)]
            sums = [variables(builder, n_rows) for _ in range(n_blocks)]
            places = list(product(range(n_rows), range(n_blocks)))
            for row, block in places:
                sums[block][row] = zeros(builder)
            with loop(builder, n_blocks_in) as block_in, loop(builder, SINGLE_WIDTH) as lane:
                numbers = Memory(builder, inputs).after(builder.mul(block_in, stride_in)).pointer
                numbers = builder.bitcast(numbers, inputs.type)
                factors = [panel.after(block_in, SINGLE_WIDTH).after(lane)[0] for panel in panels]
                for row in range(n_rows):
                    number = spread(builder, entry(builder, numbers, lane, plus=row * SINGLE_WIDTH))
                    for block in range(n_blocks):
                        sums[block][row] += number * factors[block]
            with builder.if_then(builder.icmp_signed("!=", adds, adds.type(0))):
                for row, block in places:
                    sums[block][row] += targets[block][row]
            for row, block in places:
                targets[block][row] = sums[block][row]

        switch(builder, shape, product(range(1, _TILE_ROWS + 1), range(1, _TILE_BLOCKS + 1)), emit_shape)

    return types.void(shape, inputs, weights, outputs, sizes), instruction(types.void, emit)


@inlined
def multiply(inputs: Floats, weights: Floats, outputs: Floats, first_row: int, end_row: int, adds: int) -> None:
    """`outputs = inputs @ weights` in some rows, or `+=` if `adds`. `weights` starts with the matrix's panels."""
    sizes = (len(inputs), inputs.shape[1], outputs.shape[1], adds)
    for block in range(0, len(outputs), _TILE_BLOCKS):
        n_blocks = min(_TILE_BLOCKS, len(outputs) - block)
        panel = weights[block * len(inputs) * SINGLE_WIDTH :]
        row = first_row
        while row < end_row:
            left = end_row - row
            # Two middling tiles are faster than a full one and a thin one.
            n_rows = left if left <= _TILE_ROWS else min(_TILE_ROWS, (left + 1) // 2)
            _tile((n_rows - 1) * _TILE_BLOCKS + n_blocks - 1, inputs[0, row], panel, outputs[block, row], sizes)
            row += n_rows

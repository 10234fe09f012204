"""The end of a layer, for one orbit: an RMS norm, then SiLU on the scalars and a scalar gate on each other channel.

`rows[orbit]` and `rows[orbit + 1]` bound the orbit's rows in each degree. In the update, the gates
follow the scalars in the order of the channels that they open. So block `b` of the new features
always goes with scalar block `b` of the update.
"""

from typing import Any

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.runtime.compiling import inlined
from featurize.runtime.simd import clip, load, single_zeros, store, total
from screen.relaxation.backends.packing import OUTPUT, UPDATE, Packed
from screen.relaxation.potential.harmonics import N_DEGREES
from screen.relaxation.potential.nequix import SILU_GAIN


@inlined
def _sigmoid(x: Any) -> Any:
    """To float32's precision, with exp(-x) as the 16th power of the series for exp(-x / 16)."""
    small = clip(x, -20.0, 20.0) * (-1 / 16)
    power = 1.0 + small * (1 / 9)
    for order in range(8, 0, -1):
        power = 1.0 + power * (small * (1 / order))
    for _ in range(4):
        power = power * power
    return 1.0 / (1.0 + power)


@inlined
def _inverse_norm(network: Packed, layer: int, update: Floats, rows: Ints, orbit: int) -> float:
    blocks = network.blocks[layer, UPDATE]
    squares = single_zeros()
    for degree in range(N_DEGREES):
        for block in range(blocks[degree], blocks[degree + 1]):
            for row in range(rows[orbit, degree], rows[orbit + 1, degree]):
                value = load(update[block, row], 0)
                squares = squares + network.norm_weights[layer, degree] * value * value
    return 1 / np.sqrt(total(squares) + network.norm_floor)


@inlined
def gate(network: Packed, layer: int, update: Floats, features: Floats, rows: Ints, orbit: int) -> None:
    """Make an orbit's new features of its update."""
    inverse = _inverse_norm(network, layer, update, rows, orbit)
    blocks = network.blocks[layer]
    affine = network.affine[layer]
    for degree in range(N_DEGREES):
        for block in range(blocks[OUTPUT, degree], blocks[OUTPUT, degree + 1]):
            scalar = load(update[block, orbit], 0) * load(affine[block], 0) * inverse
            opening = SILU_GAIN * scalar * _sigmoid(scalar)
            if degree == 0:
                store(features[block, orbit], 0, opening)
                continue
            source = block + blocks[UPDATE, degree] - blocks[OUTPUT, degree]
            factor = opening * load(affine[source], 0) * inverse
            for row in range(rows[orbit, degree], rows[orbit + 1, degree]):
                store(features[block, row], 0, factor * load(update[source, row], 0))


@inlined
def gate_back(
    network: Packed, layer: int, update: Floats, by_features: Floats, by_update: Floats, rows: Ints, orbit: int
) -> None:
    """The reverse of `gate`."""
    inverse = _inverse_norm(network, layer, update, rows, orbit)
    blocks = network.blocks[layer]
    affine = network.affine[layer]
    overlap = single_zeros()  # of the update and its gradient at a fixed norm
    for degree in range(N_DEGREES):
        for block in range(blocks[OUTPUT, degree], blocks[OUTPUT, degree + 1]):
            scale = load(affine[block], 0) * inverse
            scalar = load(update[block, orbit], 0) * scale
            sigmoid = _sigmoid(scalar)
            by_opening = load(by_features[block, orbit], 0) if degree == 0 else single_zeros()
            if degree > 0:
                source = block + blocks[UPDATE, degree] - blocks[OUTPUT, degree]
                source_scale = load(affine[source], 0) * inverse
                for row in range(rows[orbit, degree], rows[orbit + 1, degree]):
                    scaled = load(by_features[block, row], 0) * source_scale
                    by_opening = by_opening + scaled * load(update[source, row], 0)
                    store(by_update[source, row], 0, scaled * (SILU_GAIN * scalar * sigmoid))
                overlap = overlap + by_opening * (SILU_GAIN * scalar * sigmoid)
            by_scalar = by_opening * SILU_GAIN * sigmoid * (1.0 + scalar * (1.0 - sigmoid))
            overlap = overlap + by_scalar * scalar
            store(by_update[block, orbit], 0, by_scalar * scale)

    shrinkage = total(overlap) * inverse**2
    for degree in range(N_DEGREES):
        for block in range(blocks[UPDATE, degree], blocks[UPDATE, degree + 1]):
            for row in range(rows[orbit, degree], rows[orbit + 1, degree]):
                through_norm = shrinkage * network.norm_weights[layer, degree] * load(update[block, row], 0)
                store(by_update[block, row], 0, load(by_update[block, row], 0) - through_norm)

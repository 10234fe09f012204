"""Dense layers, the norm and the activations, forward and back. Everything adds to what its output holds."""

from typing import Any, NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.runtime.compiling import inlined, kernel, subroutine
from featurize.runtime.simd import SINGLE_WIDTH, clip, load, single_zeros, store, total
from train.fitting.cpu.products import BY_COLUMNS, BY_ROWS, TILE_COLUMNS, add_product, whole_tiles
from train.networks.site_irnet import NORM_FLOOR


class Layers(NamedTuple):
    """All of a network's layers in flat arrays. Each has its kernel and then its bias, zero if it has none."""

    places: Ints  #: (layers, 3): where each starts, its inputs and its outputs
    weights: Floats
    forward: Floats  #: the kernels packed along their inputs
    backward: Floats  #: transposed, and packed along their outputs
    gradient: Floats


@inlined
def _pair(bits: Ints, low: int, high: int) -> int:
    return int(((bits[low] + 0x8000) >> 16) | ((bits[high] + 0x8000) & 0xFFFF0000))


@kernel
def pack_kernels(places: Ints, bits: Ints, forward: Ints, backward: Ints) -> None:
    """Fill `forward` and `backward` for the layers of whole tiles. All three arrays are viewed as uint32."""
    for layer in range(len(places)):
        start, n_in, n_out = places[layer, 0], places[layer, 1], places[layer, 2]
        if n_in % TILE_COLUMNS or n_out % TILE_COLUMNS:
            continue
        for step in range(n_in // 2):
            low = start + (2 * step - step % SINGLE_WIDTH) * n_out
            for column in range(n_out):
                forward[start + step * n_out + column] = _pair(bits, low + column, low + SINGLE_WIDTH * n_out + column)
        for step in range(n_out // 2):
            for row in range(n_in):
                low = start + row * n_out + 2 * step - step % SINGLE_WIDTH
                backward[start + step * n_in + row] = _pair(bits, low, low + SINGLE_WIDTH)


@inlined
def add_row(out: Floats, out_at: int, values: Floats, values_at: int, width: int, factor: float) -> None:
    """`width` numbers from one flat place, times a factor, onto another."""
    for column in range(0, width, SINGLE_WIDTH):
        store(out, out_at + column, load(out, out_at + column) + load(values, values_at + column) * factor)


@subroutine
def clear(values: Floats, n_rows: int) -> None:
    """Zero the first rows."""
    for at in range(0, n_rows * values.shape[1], SINGLE_WIDTH):
        store(values, at, single_zeros())


@subroutine
def dense(layers: Layers, layer: int, packed: Floats, n_rows: int, out: Floats) -> None:
    """out += x · kernel + bias, with x packed."""
    start, n_in, n_out = layers.places[layer, 0], layers.places[layer, 1], layers.places[layer, 2]
    for row in range(n_rows):
        add_row(out, row * n_out, layers.weights, start + n_in * n_out, n_out, 1.0)
    flat = out.reshape(out.size)
    add_product(flat, n_rows, n_out, packed[BY_COLUMNS], n_in // 2, 1, layers.forward[start:], n_in // 2)


@subroutine
def learn(layers: Layers, layer: int, packed: Floats, by_out: Floats, packed_by_out: Floats, n_rows: int) -> None:
    """The gradient by a layer's kernel and bias, from its input and the gradient by its output."""
    start, n_in, n_out = layers.places[layer, 0], layers.places[layer, 1], layers.places[layer, 2]
    for row in range(n_rows):
        add_row(layers.gradient, start + n_in * n_out, by_out, row * n_out, n_out, 1.0)
    n_steps = whole_tiles(n_rows) // 2
    add_product(layers.gradient[start:], n_in, n_out, packed[BY_ROWS], 1, n_in, packed_by_out[BY_ROWS], n_steps)


@subroutine
def dense_back(layers: Layers, layer: int, packed_by_out: Floats, n_rows: int, by_in: Floats) -> None:
    """The gradient by a layer's input."""
    start, n_in, n_out = layers.places[layer, 0], layers.places[layer, 1], layers.places[layer, 2]
    flat = by_in.reshape(by_in.size)
    add_product(flat, n_rows, n_in, packed_by_out[BY_COLUMNS], n_out // 2, 1, layers.backward[start:], n_out // 2)


@subroutine
def head(layers: Layers, layer: int, column: int, state: Floats) -> float:
    """One output of a last layer for one crystal, in full precision."""
    start, n_in, n_out = layers.places[layer, 0], layers.places[layer, 1], layers.places[layer, 2]
    value = float(layers.weights[start + n_in * n_out + column])
    for row in range(n_in):
        value += state[row] * layers.weights[start + row * n_out + column]
    return value


@subroutine
def head_back(layers: Layers, layer: int, column: int, state: Floats, slope: float, by_state: Floats) -> None:
    """The reverse of `head`."""
    start, n_in, n_out = layers.places[layer, 0], layers.places[layer, 1], layers.places[layer, 2]
    layers.gradient[start + n_in * n_out + column] += slope
    for row in range(n_in):
        layers.gradient[start + row * n_out + column] += slope * state[row]
        by_state[row] += slope * layers.weights[start + row * n_out + column]


@inlined
def _mean_product(left: Floats, right: Floats) -> float:
    sums = single_zeros()
    for column in range(0, len(left), SINGLE_WIDTH):
        sums = sums + load(left, column) * load(right, column)
    return float(total(sums) / len(left))


@subroutine
def normalise(h: Floats, n_rows: int, x: Floats, inverse: Floats) -> None:
    """Set `x` to the rows over their root mean squares, and keep the inverses of those."""
    for row in range(n_rows):
        inverse[row] = 1 / np.sqrt(_mean_product(h[row], h[row]) + NORM_FLOOR)
        for column in range(0, h.shape[1], SINGLE_WIDTH):
            store(x[row], column, load(h[row], column) * inverse[row])


@subroutine
def normalise_back(x: Floats, inverse: Floats, by_x: Floats, n_rows: int, by_h: Floats) -> None:
    """The reverse of `normalise`."""
    for row in range(n_rows):
        along = _mean_product(x[row], by_x[row])
        for column in range(0, x.shape[1], SINGLE_WIDTH):
            across = load(by_x[row], column) - load(x[row], column) * along
            store(by_h[row], column, load(by_h[row], column) + across * inverse[row])


@inlined
def _sigmoid(x: Any) -> Any:
    """To a part in 10,000, with exp(-x) as the 32nd power of a short series."""
    small = clip(x, -16.0, 16.0) * (-1 / 32)
    power = 1.0 + small * (1.0 + small * (0.5 + small * (1 / 6 + small * (1 / 24))))
    for _ in range(5):
        power = power * power
    return 1.0 / (1.0 + power)


@subroutine
def silu(values: Floats, n_rows: int, slopes: Floats) -> None:
    """In place, keeping the derivative."""
    for at in range(0, n_rows * values.shape[1], SINGLE_WIDTH):
        x = load(values, at)
        opening = _sigmoid(x)
        store(values, at, x * opening)
        store(slopes, at, opening * (1.0 + x * (1.0 - opening)))


@subroutine
def multiply(values: Floats, n_rows: int, factors: Floats) -> None:
    """In place, entry by entry."""
    for at in range(0, n_rows * values.shape[1], SINGLE_WIDTH):
        store(values, at, load(values, at) * load(factors, at))


@inlined
def hard_silu(x: Any) -> tuple[Any, Any]:
    """The value and the derivative."""
    opening = clip(x * (1 / 6) + 0.5, 0.0, 1.0)
    is_curved = clip((9.0 - x * x) * 1e9, 0.0, 1.0)
    return x * opening, opening + is_curved * x * (1 / 6)

"""A network's weights as panels, with the tables that say where each is.

Channels are padded with zeros to whole blocks. An activation is one array of panels in which each degree
owns a range of blocks, so that a linear map is a matrix product for each degree.
"""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints, offsets_of
from featurize.runtime.simd import SINGLE_WIDTH, aligned_zeros
from screen.relaxation.backends.panels import as_panels
from screen.relaxation.potential.harmonics import COUPLINGS, N_DEGREES
from screen.relaxation.potential.nequix import Layer, Nequix
from screen.relaxation.potential.radial import RadialBasis

#: The activations of a layer.
MOMENTS, FILTERS, FEATURES, MESSAGES, UPDATE, OUTPUT = range(6)
#: Its linear maps, and what each goes from and to.
RADIAL, BEFORE, AFTER, SKIP = np.arange(4)
MAP_ENDS = np.array([(MOMENTS, FILTERS), (FEATURES, FEATURES), (MESSAGES, UPDATE), (FEATURES, UPDATE)])
FORWARD, BACKWARD = np.arange(2)  # NumPy's integers, since numba compiles a function anew for each Python one


class Packed(NamedTuple):
    """A network, as the kernel reads it."""

    weights: Floats  #: (rows, 16), the panels of every matrix
    starts: Ints  #: (layers, maps, directions, degrees), where in `weights`; a matrix for each element lies in a row
    skip_by_element: bool
    blocks: Ints  #: (layers, activations, degrees + 1), offsets of each degree's blocks
    products: Ints  #: (products, 4): a coupling's number, and its blocks of the filters, features and messages
    radial_offsets: Ints  #: (layers + 1,), of each layer's columns in a graph's moments
    product_offsets: Ints  #: (layers + 1,)
    affine: Floats  #: (layers, blocks, 16)
    norm_weights: Floats  #: (layers, degrees)
    norm_floor: float
    readout: Floats  #: (blocks, 16)
    index_of: Ints


def _n_blocks(channels: int) -> int:
    return -(-channels // SINGLE_WIDTH)


def _padded(array: Floats, *groups: list[int]) -> Floats:
    """Pad the array so that, along each axis, every one of that axis's groups of channels starts a block."""
    for axis, sizes in enumerate(groups):
        ends = np.repeat(np.cumsum(sizes, dtype=int), [-size % SINGLE_WIDTH for size in sizes])
        array = np.insert(array, ends, 0, axis) if len(ends) else array
    return array


def _groups(layer: Layer, rank: int) -> list[list[list[int]]]:
    """For each activation and degree, the sizes of its groups of channels."""
    inputs = [len(matrix) for matrix in layer.before]
    degrees = range(N_DEGREES)
    return [
        [[rank] for _ in degrees],
        [[inputs[path[0]] for path in layer.paths if path[1] == degree] for degree in degrees],
        [[count] for count in inputs],
        [[inputs[path[0]] for path in layer.paths if path[2] == degree] for degree in degrees],
        [layer.channels, *([count] for count in layer.channels[1:])],
        [[count] for count in layer.channels],
    ]


def _products(layer: Layer, blocks: Ints) -> list[tuple[int, int, int, int]]:
    next_filter = blocks[FILTERS].copy()
    next_message = blocks[MESSAGES].copy()
    products = []
    for path in layer.paths:
        for block in range(blocks[FEATURES, path[0]], blocks[FEATURES, path[0] + 1]):
            products.append((COUPLINGS.index(path), next_filter[path[1]], block, next_message[path[2]]))
            next_filter[path[1]] += 1
            next_message[path[2]] += 1
    return products


def _matrices(layer: Layer, mixing: Floats) -> list[list[Floats]]:
    """For each map and degree, a stack of matrices: one, or one for each element."""
    filter_degree = np.repeat([path[1] for path in layer.paths], [len(layer.before[path[0]]) for path in layer.paths])
    radial = [mixing[None, :, filter_degree == degree] for degree in range(N_DEGREES)]
    return [radial, [matrix[None] for matrix in layer.before], [matrix[None] for matrix in layer.after], layer.skip]


def pack(network: Nequix, basis: RadialBasis) -> Packed:
    """Lay out a network and its radial basis."""
    groups = [_groups(layer, len(mixing)) for layer, mixing in zip(network.layers, basis.mixing, strict=True)]
    blocks = np.array(
        [[offsets_of(np.array([sum(map(_n_blocks, sizes)) for sizes in kind])) for kind in one] for one in groups]
    )
    products = [_products(layer, own) for layer, own in zip(network.layers, blocks, strict=True)]

    panels: list[Floats] = []
    starts = np.zeros((len(groups), len(MAP_ENDS), 2, N_DEGREES), int)
    affine = aligned_zeros(len(groups), blocks[:, UPDATE].max(), SINGLE_WIDTH)
    for index, layer in enumerate(network.layers):
        stacks = _matrices(layer, basis.mixing[index])
        for kind, direction, degree in np.ndindex(starts.shape[1:]):
            rows, columns = (groups[index][activation][degree] for activation in MAP_ENDS[kind])
            padded = [_padded(matrix, rows, columns) for matrix in stacks[kind][degree]]
            starts[index, kind, direction, degree] = sum(map(len, panels))
            panels += [as_panels(matrix.T if direction == BACKWARD else matrix) for matrix in padded]
        factors = np.concatenate(list(map(_padded, layer.affine, groups[index][UPDATE])))
        affine[index].flat[: len(factors)] = factors

    weights = aligned_zeros(sum(map(len, panels)), SINGLE_WIDTH)
    np.concatenate(panels, out=weights)
    return Packed(
        weights=weights,
        starts=starts,
        skip_by_element=len(network.layers[0].skip[0]) > 1,
        blocks=blocks,
        products=np.concatenate(products),
        radial_offsets=offsets_of(np.array([len(mixing) for mixing in basis.mixing])),
        product_offsets=offsets_of(np.array([len(own) for own in products])),
        affine=affine,
        norm_weights=np.array([layer.norm_weights for layer in network.layers]),
        norm_floor=network.layers[0].norm_floor,
        readout=_padded(network.readout, [len(network.readout)]).astype(np.float32).reshape(-1, SINGLE_WIDTH),
        index_of=network.index_of,
    )

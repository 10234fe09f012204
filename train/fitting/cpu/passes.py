"""`train.networks.site_irnet` and its loss, forward and back, on as many crystals as stay in the cache."""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.graphs.site_graph import EDGE_WIDTH, N_HARMONICS, NODE_WIDTH
from featurize.runtime.compiling import inlined, kernel, subroutine
from featurize.runtime.simd import aligned_zeros
from train.data.sampling import Targets
from train.fitting.cpu.layers import (
    Layers,
    add_row,
    clear,
    dense,
    dense_back,
    head,
    head_back,
    learn,
    multiply,
    normalise,
    normalise_back,
    silu,
)
from train.fitting.cpu.messages import Edges, Passing, send, send_back
from train.fitting.cpu.products import TILE_COLUMNS, pack
from train.fitting.losses import BOUND_WEIGHT, SPREAD_WEIGHT, VOLUME_WEIGHT
from train.networks.batching import GraphBatch, Shape
from train.networks.site_irnet import CELL_GAIN, LOG_SPREAD_START, MOMENT_CHANNELS, SPREAD_WIDTH, STATE_WIDTH

#: The order of `Layers`: these, and then those of each block. The first is the table of elements' states.
OUTER = ("by_element", "from_cell", "readout", "spread_hidden", "energy", "volume", "spread")
INNER = ("as_receiver", "as_sender", "filter", "own", "from_messages", "from_crystal", "update")
_BY_ELEMENT, _FROM_CELL, _READOUT, _SPREAD_HIDDEN, _ENERGY, _VOLUME, _SPREAD, _FIRST_INNER = range(len(OUTER) + 1)
_AS_RECEIVER, _AS_SENDER, _FILTER, _OWN, _FROM_MESSAGES, _FROM_CRYSTAL, _UPDATE, _N_INNER = range(len(INNER) + 1)


def in_tiles(width: int) -> int:
    """What an input of this width is padded to."""
    return -(-width // TILE_COLUMNS) * TILE_COLUMNS


class _Kept(NamedTuple):
    """For the way back, each with a first axis over blocks; `x` has one more, for the readout."""

    x: Floats
    inverse: Floats
    slopes: Floats
    packed_x: Floats
    packed_messages: Floats
    packed_means: Floats
    packed_hidden: Floats
    passing: Passing


class _Head(NamedTuple):
    """A hidden layer on the nodes, and its mean over each crystal."""

    hidden: Floats
    slopes: Floats
    state: Floats
    by_state: Floats


class Work(NamedTuple):
    """One thread's activations and the gradients by them."""

    kept: _Kept
    by: Passing
    readout: _Head
    spread: _Head
    receiver: Ints
    sender: Ints
    cell: Floats
    edges: Floats
    packed_cell: Floats
    packed_edges: Floats
    h: Floats  #: the nodes' states on the way forward, and the gradient by them on the way back
    hidden: Floats
    by_x: Floats
    means: Floats
    crystal: Floats
    packed: Floats  #: the gradient by the output of whichever layer is next


def empty_work(room: Shape, n_blocks: int, width: int, message_width: int, pair_width: int) -> Work:
    """With room for so many rows, nodes and edges."""
    rows, nodes, edges = map(in_tiles, room)

    def packed(n_rows: int, width: int, *blocks: int) -> Floats:
        return aligned_zeros(*blocks, 2, n_rows * width // 2)

    def passing(*blocks: int) -> Passing:
        shapes = [(nodes, pair_width)] * 2 + [(edges, message_width), (nodes, N_HARMONICS * MOMENT_CHANNELS)]
        return Passing(*(aligned_zeros(*blocks, *shape) for shape in [*shapes, (nodes, pair_width)]))

    def head_of(width: int) -> _Head:
        return _Head(*(aligned_zeros(n_rows, width) for n_rows in (nodes, nodes, rows, rows)))

    kept = _Kept(
        x=aligned_zeros(n_blocks + 1, nodes, width),
        inverse=aligned_zeros(n_blocks + 1, nodes),
        slopes=aligned_zeros(n_blocks, nodes, width),
        packed_x=packed(nodes, width, n_blocks + 1),
        packed_messages=packed(nodes, pair_width, n_blocks),
        packed_means=packed(rows, width, n_blocks),
        packed_hidden=packed(nodes, width, n_blocks),
        passing=passing(n_blocks),
    )
    return Work(
        kept=kept,
        by=passing(),
        readout=head_of(STATE_WIDTH),
        spread=head_of(SPREAD_WIDTH),
        receiver=np.zeros(edges, int),
        sender=np.zeros(edges, int),
        cell=aligned_zeros(nodes, in_tiles(NODE_WIDTH)),
        edges=aligned_zeros(edges, in_tiles(EDGE_WIDTH)),
        packed_cell=packed(nodes, in_tiles(NODE_WIDTH)),
        packed_edges=packed(edges, in_tiles(EDGE_WIDTH)),
        h=aligned_zeros(nodes, width),
        hidden=aligned_zeros(nodes, width),
        by_x=aligned_zeros(nodes, width),
        means=aligned_zeros(rows, width),
        crystal=aligned_zeros(rows, width),
        packed=packed(max(nodes, edges), max(width, pair_width, STATE_WIDTH)),
    )


class _Nodes(NamedTuple):
    """Those of a few crystals. `row` counts over the whole batch."""

    first_row: int
    n_rows: int
    row: Ints
    weight: Floats


@subroutine
def _to_crystals(nodes: _Nodes, values: Floats, is_mean: bool, out: Floats) -> None:
    width = values.shape[1]
    clear(out, nodes.n_rows)
    for node in range(len(nodes.row)):
        factor = nodes.weight[node] if is_mean else 1.0
        add_row(out, (nodes.row[node] - nodes.first_row) * width, values, node * width, width, factor)


@subroutine
def _onto_nodes(nodes: _Nodes, values: Floats, is_mean: bool, out: Floats) -> None:
    width = values.shape[1]
    for node in range(len(nodes.row)):
        factor = nodes.weight[node] if is_mean else 1.0
        add_row(out, node * width, values, (nodes.row[node] - nodes.first_row) * width, width, factor)


@subroutine
def _set_dense(layers: Layers, layer: int, packed: Floats, n_rows: int, out: Floats) -> None:
    clear(out, n_rows)
    dense(layers, layer, packed, n_rows, out)


@subroutine
def _back(
    layers: Layers, layer: int, packed_in: Floats, by_out: Floats, n_rows: int, scratch: Floats, by_in: Floats
) -> None:
    pack(by_out, n_rows, scratch)
    learn(layers, layer, packed_in, by_out, scratch, n_rows)
    dense_back(layers, layer, scratch, n_rows, by_in)


@inlined
def _of_block(kept: Passing, block: int) -> Passing:
    return Passing(kept[0][block], kept[1][block], kept[2][block], kept[3][block], kept[4][block])


@inlined
def _block(layers: Layers, block: int, nodes: _Nodes, edges: Edges, work: Work) -> None:
    first, n, kept = _FIRST_INNER + block * _N_INNER, edges.n_nodes, work.kept
    passing, x = _of_block(kept.passing, block), kept.packed_x[block]
    normalise(work.h, n, kept.x[block], kept.inverse[block])
    pack(kept.x[block], n, x)
    _set_dense(layers, first + _AS_RECEIVER, x, n, passing.as_receiver)
    _set_dense(layers, first + _AS_SENDER, x, n, passing.as_sender)
    _set_dense(layers, first + _FILTER, work.packed_edges, len(edges.receiver), passing.filters)
    send(edges, passing)
    pack(passing.messages, n, kept.packed_messages[block])
    _to_crystals(nodes, kept.x[block], np.bool_(True), work.means)
    pack(work.means, nodes.n_rows, kept.packed_means[block])
    _set_dense(layers, first + _FROM_CRYSTAL, kept.packed_means[block], nodes.n_rows, work.crystal)
    _set_dense(layers, first + _OWN, x, n, work.hidden)
    dense(layers, first + _FROM_MESSAGES, kept.packed_messages[block], n, work.hidden)
    _onto_nodes(nodes, work.crystal, np.bool_(False), work.hidden)
    silu(work.hidden, n, kept.slopes[block])
    pack(work.hidden, n, kept.packed_hidden[block])
    dense(layers, first + _UPDATE, kept.packed_hidden[block], n, work.h)


@inlined
def _block_back(layers: Layers, block: int, nodes: _Nodes, edges: Edges, work: Work) -> None:
    first, n, kept, by = _FIRST_INNER + block * _N_INNER, edges.n_nodes, work.kept, work.by
    x, scratch, n_edges = kept.packed_x[block], work.packed, len(edges.receiver)
    clear(work.hidden, n)
    _back(layers, first + _UPDATE, kept.packed_hidden[block], work.h, n, scratch, work.hidden)
    multiply(work.hidden, n, kept.slopes[block])
    clear(work.by_x, n)
    _back(layers, first + _OWN, x, work.hidden, n, scratch, work.by_x)
    clear(by.messages, n)
    _back(layers, first + _FROM_MESSAGES, kept.packed_messages[block], work.hidden, n, scratch, by.messages)
    _to_crystals(nodes, work.hidden, np.bool_(False), work.crystal)
    clear(work.means, nodes.n_rows)
    _back(layers, first + _FROM_CRYSTAL, kept.packed_means[block], work.crystal, nodes.n_rows, scratch, work.means)
    _onto_nodes(nodes, work.means, np.bool_(True), work.by_x)
    send_back(edges, _of_block(kept.passing, block), by)
    pack(by.filters, n_edges, scratch)
    learn(layers, first + _FILTER, work.packed_edges, by.filters, scratch, n_edges)
    _back(layers, first + _AS_RECEIVER, x, by.as_receiver, n, scratch, work.by_x)
    _back(layers, first + _AS_SENDER, x, by.as_sender, n, scratch, work.by_x)
    normalise_back(kept.x[block], kept.inverse[block], work.by_x, n, work.h)


@subroutine
def _pool(layers: Layers, layer: int, packed_x: Floats, nodes: _Nodes, pooled: _Head) -> None:
    _set_dense(layers, layer, packed_x, len(nodes.row), pooled.hidden)
    silu(pooled.hidden, len(nodes.row), pooled.slopes)
    _to_crystals(nodes, pooled.hidden, np.bool_(True), pooled.state)
    clear(pooled.by_state, nodes.n_rows)


@subroutine
def _pool_back(layers: Layers, layer: int, packed_x: Floats, nodes: _Nodes, pooled: _Head, scratch: Floats) -> None:
    n = len(nodes.row)
    clear(pooled.hidden, n)
    _onto_nodes(nodes, pooled.by_state, np.bool_(True), pooled.hidden)
    multiply(pooled.hidden, n, pooled.slopes)
    pack(pooled.hidden, n, scratch)
    learn(layers, layer, packed_x, pooled.hidden, scratch, n)


@inlined
def _lose(layers: Layers, row: int, slot: int, graphs: GraphBatch, targets: Targets, work: Work) -> float:
    """One crystal's part of the mean error, and the gradient of `losses.row_losses` by its states."""
    state, by_state = work.readout.state[slot], work.readout.by_state[slot]
    scale, share = np.int64(targets.scale[row]), np.float64(targets.weight[row])
    energy, volume, spread, first = np.int64(_ENERGY), np.int64(_VOLUME), np.int64(_SPREAD), np.int64(0)
    excess = head(layers, energy, first, state) - targets.e_form[row]
    if scale:
        excess += head(layers, energy, scale, state)
    slope = -BOUND_WEIGHT * (excess < 0) if targets.is_lower_bound[row] else np.sign(excess)
    head_back(layers, energy, first, state, share * slope, by_state)
    if scale:
        head_back(layers, energy, scale, state, share * slope, by_state)
    elif not targets.is_lower_bound[row]:
        misfit = head(layers, volume, first, state) + graphs.log_volume[row] - targets.log_volume[row]
        head_back(layers, volume, first, state, share * VOLUME_WEIGHT * np.sign(misfit), by_state)
        log_spread = head(layers, spread, first, work.spread.state[slot]) + LOG_SPREAD_START
        by_spread = share * SPREAD_WEIGHT * (1 - abs(excess) * np.exp(-log_spread))
        head_back(layers, spread, first, work.spread.state[slot], by_spread, work.spread.by_state[slot])
    return float(share * slope * excess)


@inlined
def _read(graphs: GraphBatch, start: Ints, end: Ints, work: Work) -> tuple[_Nodes, Edges]:
    """Pack the features of the crystals between two places, each a row, a node and an edge."""
    n_nodes, n_edges = end[1] - start[1], end[2] - start[2]
    for node in range(n_nodes):
        for column in range(NODE_WIDTH):
            work.cell[node, column] = CELL_GAIN * graphs.nodes[start[1] + node, column]
    for edge in range(n_edges):
        work.receiver[edge] = graphs.receiver[start[2] + edge] - start[1]
        work.sender[edge] = graphs.sender[start[2] + edge] - start[1]
        for column in range(EDGE_WIDTH):
            work.edges[edge, column] = graphs.edges[start[2] + edge, column]
    pack(work.cell, n_nodes, work.packed_cell)
    pack(work.edges, n_edges, work.packed_edges)
    nodes = _Nodes(start[0], end[0] - start[0], graphs.row[start[1] : end[1]], graphs.weight[start[1] : end[1]])
    return nodes, Edges(n_nodes, work.receiver[:n_edges], work.sender[:n_edges], graphs.edges[start[2] : end[2]])


@subroutine
def _add_piece(layers: Layers, graphs: GraphBatch, targets: Targets, start: Ints, end: Ints, work: Work) -> float:
    last, width, kept = len(work.kept.slopes), work.h.shape[1], work.kept
    table, from_cell = layers.places[_BY_ELEMENT, 0], np.int64(_FROM_CELL)
    readout, spread_hidden = np.int64(_READOUT), np.int64(_SPREAD_HIDDEN)
    nodes, edges = _read(graphs, start, end, work)
    n, elements = edges.n_nodes, graphs.element[start[1] :]
    _set_dense(layers, from_cell, work.packed_cell, n, work.h)
    for node in range(n):
        add_row(work.h, node * width, layers.weights, table + elements[node] * width, width, 1.0)
    for block in range(last):
        _block(layers, block, nodes, edges, work)
    normalise(work.h, n, kept.x[last], kept.inverse[last])
    pack(kept.x[last], n, kept.packed_x[last])
    _pool(layers, readout, kept.packed_x[last], nodes, work.readout)
    _pool(layers, spread_hidden, kept.packed_x[last], nodes, work.spread)

    error = 0.0
    for slot in range(nodes.n_rows):
        error += _lose(layers, nodes.first_row + slot, slot, graphs, targets, work)

    _pool_back(layers, spread_hidden, kept.packed_x[last], nodes, work.spread, work.packed)
    _pool_back(layers, readout, kept.packed_x[last], nodes, work.readout, work.packed)
    clear(work.by_x, n)
    dense_back(layers, readout, work.packed, n, work.by_x)
    clear(work.h, n)
    normalise_back(kept.x[last], kept.inverse[last], work.by_x, n, work.h)
    for block in range(last - 1, -1, -1):
        _block_back(layers, block, nodes, edges, work)
    pack(work.h, n, work.packed)
    learn(layers, from_cell, work.packed_cell, work.h, work.packed, n)
    for node in range(n):
        add_row(layers.gradient, table + elements[node] * width, work.h, node * width, width, 1.0)
    return error


@kernel
def add_gradient(layers: Layers, graphs: GraphBatch, targets: Targets, places: Ints, work: Work) -> float:
    """Add the gradient of the crystals between each two places, and give their weighted error."""
    error = 0.0
    for piece in range(len(places) - 1):
        error += _add_piece(layers, graphs, targets, places[piece], places[piece + 1], work)
    return error

"""The network on a processor: forward through the layers and back by hand, a few crystals at a time.

Linear maps act on orbits, whose rows are the vectors of their frames. The tensor product acts on sites,
whose rows are all the orders of a degree. Gradients are those of the whole cell's energy by one site's values.
"""

import threading
from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.runtime.compiling import inlined, kernel, spliced, subroutine
from featurize.runtime.simd import SINGLE_WIDTH, aligned_zeros, load, single_zeros, store, total
from screen.relaxation.backends.gates import gate, gate_back
from screen.relaxation.backends.packing import (
    AFTER,
    BACKWARD,
    BEFORE,
    FEATURES,
    FILTERS,
    FORWARD,
    MAP_ENDS,
    MESSAGES,
    MOMENTS,
    RADIAL,
    SKIP,
    UPDATE,
    Packed,
    pack,
)
from screen.relaxation.backends.panels import multiply
from screen.relaxation.backends.products import send, send_back
from screen.relaxation.potential.cells import Cells
from screen.relaxation.potential.graph import ORBITS, PAIRS, SITES, Graph
from screen.relaxation.potential.harmonics import MAX_ORDERS, N_DEGREES
from screen.relaxation.potential.nequix import Nequix
from screen.relaxation.potential.radial import RadialBasis

#: Sites in one batch: enough rows to repay reading the weights, few enough to stay in the cache.
_BATCH_SITES = 32
#: Pairs whose filters are held at once. A cell with more computes them again on the way back.
_MAX_PAIRS = 1024
_ANY_ELEMENT = np.int64(0)


class _Work(NamedTuple):
    """The activations of one batch, as panels. Those with a first axis of layers are kept for the way back."""

    rows: Ints  #: (orbits + 1, degrees), offsets of each orbit's rows
    terms: Ints  #: (2, degrees), zeros and then the rows of the moments and filters
    elements: Ints
    features: Floats
    before: Floats
    received: Floats
    updates: Floats
    by_update: Floats
    sent: Floats
    by_sent: Floats
    messages: Floats
    moments: Floats
    filters: Floats


class _Batch(NamedTuple):
    """Ranges of a graph."""

    first_orbit: int
    n_orbits: int
    first_site: int
    n_sites: int
    first_pair: int
    end_pair: int


class CpuNetwork:
    """Runs a network on the calling thread's core."""

    graph_pairs = 2048  #: a graph's worth of work hides the time that Python takes between kernels

    def __init__(self, network: Nequix, basis: RadialBasis):
        self._packed = pack(network, basis)
        self._local = threading.local()

    def __call__(self, graph: Graph, cells: Cells, n_crystals: int) -> None:
        """Fill the graph's `orbit_energy`, and replace its moments by the energy's gradient by them."""
        largest = np.diff(graph.starts[: n_crystals + 1], axis=0).max(axis=0)
        needed = np.maximum(largest, [_BATCH_SITES, _BATCH_SITES, _MAX_PAIRS // 4])
        needed[PAIRS] = min(needed[PAIRS], _MAX_PAIRS)
        room = getattr(self._local, "room", np.zeros(3, int))
        if (needed > room).any():
            self._local.room = np.maximum(needed, room)
            self._local.work = self._allocate(self._local.room)
        _evaluate(self._packed, graph, cells, n_crystals, self._local.work)

    def fits(self, counts: Ints, memory: float) -> Bools:
        """Whether each crystal's activations fit in so many bytes, from its numbers of orbits, sites and pairs."""
        n_layers = len(self._packed.blocks)
        n_blocks = self._packed.blocks.max(axis=(0, 2))
        a_site = n_blocks[MESSAGES] + (n_layers + 2) * n_blocks[UPDATE]
        return (counts[:, ORBITS] + counts[:, SITES]) * a_site * MAX_ORDERS * self._packed.weights[0].nbytes <= memory

    def _allocate(self, room: Ints) -> _Work:
        n_layers = len(self._packed.blocks)
        n_blocks = self._packed.blocks.max(axis=(0, 2))

        def panels(activation: int, count: int, *layers: int) -> Floats:
            # An odd number of rows spreads the blocks over the cache's sets.
            return aligned_zeros(*layers, n_blocks[activation], MAX_ORDERS * room[count] | 1, SINGLE_WIDTH)

        return _Work(
            rows=np.zeros((room[ORBITS] + 1, N_DEGREES), int),
            terms=np.zeros((2, N_DEGREES), int),
            elements=np.zeros(room[ORBITS], int),
            features=panels(FEATURES, ORBITS),
            before=panels(FEATURES, ORBITS),
            received=panels(MESSAGES, ORBITS),
            updates=panels(UPDATE, ORBITS, n_layers),
            by_update=panels(UPDATE, ORBITS),
            sent=panels(FEATURES, SITES, n_layers),
            by_sent=panels(FEATURES, SITES),
            messages=panels(MESSAGES, SITES),
            moments=panels(MOMENTS, PAIRS),
            filters=panels(FILTERS, PAIRS, n_layers),
        )


@subroutine
def _linear(
    network: Packed, layer: int, kind: int, direction: int, inputs: Floats, outputs: Floats, rows: Ints, element: int
) -> None:
    """One of a layer's maps or its transpose, from `rows[0]` to `rows[-1]` in each degree. The skip is added."""
    blocks_in = network.blocks[layer, MAP_ENDS[kind, direction]]
    blocks_out = network.blocks[layer, MAP_ENDS[kind, 1 - direction]]
    for degree in range(N_DEGREES):
        source = inputs[blocks_in[degree] : blocks_in[degree + 1]]
        target = outputs[blocks_out[degree] : blocks_out[degree + 1]]
        start = network.starts[layer, kind, direction, degree] + element * len(source) * len(target) * SINGLE_WIDTH
        multiply(source, network.weights[start:], target, rows[0, degree], rows[-1, degree], int(kind == SKIP))


@spliced
def _skip(
    network: Packed, layer: int, direction: int, inputs: Floats, outputs: Floats, rows: Ints, elements: Ints
) -> None:
    if network.skip_by_element:
        for orbit in range(len(rows) - 1):
            _linear(network, layer, SKIP, direction, inputs, outputs, rows[orbit : orbit + 2], elements[orbit])
    else:
        _linear(network, layer, SKIP, direction, inputs, outputs, rows, _ANY_ELEMENT)


@subroutine
def _to_sites(
    graph: Graph, cells: Cells, batch: _Batch, rows: Ints, blocks: Ints, orbits: Floats, sites: Floats
) -> None:
    """Each site's values, from its orbit's and its frame."""
    for degree in range(N_DEGREES):
        size = 2 * degree + 1
        for site in range(batch.n_sites):
            orbit = graph.site_orbit[batch.first_site + site] - batch.first_orbit
            frame = cells.frames[graph.site_index[batch.first_site + site], degree**2 :]
            first = rows[orbit, degree]
            for block in range(blocks[degree], blocks[degree + 1]):
                for order in range(size):
                    value = single_zeros()
                    for vector in range(rows[orbit + 1, degree] - first):
                        value = value + frame[vector, order] * load(orbits[block, first + vector], 0)
                    store(sites[block, site * size + order], 0, value)


@subroutine
def _to_orbits(
    graph: Graph, cells: Cells, batch: _Batch, rows: Ints, blocks: Ints, sites: Floats, orbits: Floats
) -> None:
    """The mean over each orbit of its sites' values in their frames. An orbit's leader comes first."""
    for degree in range(N_DEGREES):
        size = 2 * degree + 1
        for site in range(batch.n_sites):
            orbit = graph.site_orbit[batch.first_site + site]
            index = graph.site_index[batch.first_site + site]
            is_leader = index == graph.orbit_leader[orbit]
            share = 1 / cells.orbit_size[index]
            first = rows[orbit - batch.first_orbit, degree]
            for vector in range(cells.dimensions[index, degree]):
                frame = cells.frames[index, degree**2 + vector]
                for block in range(blocks[degree], blocks[degree + 1]):
                    value = single_zeros()
                    for order in range(size):
                        value = value + frame[order] * load(sites[block, site * size + order], 0)
                    before = single_zeros() if is_leader else load(orbits[block, first + vector], 0)
                    store(orbits[block, first + vector], 0, before + share * value)


@inlined
def _clear(sites: Floats, blocks: Ints, n_sites: int) -> None:
    for degree in range(N_DEGREES):
        for block in range(blocks[degree], blocks[degree + 1]):
            for row in range(n_sites * (2 * degree + 1)):
                store(sites[block, row], 0, single_zeros())


@subroutine
def _move_moments(graph: Graph, columns: Ints, first: int, end: int, work: _Work, direction: int) -> None:
    """Bring a layer's moments of some pairs into panels and count them, or put their gradient back."""
    n_blocks = (columns[1] - columns[0]) // SINGLE_WIDTH
    for degree in range(N_DEGREES):
        row = 0
        for pair in range(first, end):
            for vector in range(degree**2, degree**2 + graph.dimensions[pair, degree]):
                for block in range(n_blocks):
                    panel = work.moments[degree * n_blocks + block, row]
                    at = columns[0] + block * SINGLE_WIDTH
                    if direction == FORWARD:
                        store(panel, 0, load(graph.moments[pair, vector], at))
                    else:
                        store(graph.moments[pair, vector], at, load(panel, 0))
                row += 1
        work.terms[1, degree] = row


@spliced
def _send_all(network: Packed, layer: int, graph: Graph, batch: _Batch, work: _Work) -> None:
    """Filters from the moments, then messages from the filters and what the sites send."""
    filters = work.filters[layer]
    columns = network.radial_offsets[layer:]
    room = filters.shape[1] // MAX_ORDERS
    for first in range(batch.first_pair, batch.end_pair, room):
        end = min(first + room, batch.end_pair)
        _move_moments(graph, columns, first, end, work, FORWARD)
        _linear(network, layer, RADIAL, FORWARD, work.moments, filters, work.terms, _ANY_ELEMENT)
        pairs = (end - first, batch.first_site, graph.ends[first:], graph.dimensions[first:], graph.frames[first:])
        for index in range(network.product_offsets[layer], network.product_offsets[layer + 1]):
            number, filter_, feature, message = network.products[index]
            send(number, pairs, filters[filter_], work.sent[layer, feature], work.messages[message])


@spliced
def _send_all_back(network: Packed, layer: int, graph: Graph, batch: _Batch, work: _Work) -> None:
    """From the gradient by the messages to those by what was sent and by the moments."""
    filters = work.filters[layer]
    columns = network.radial_offsets[layer:]
    room = filters.shape[1] // MAX_ORDERS
    for first in range(batch.first_pair, batch.end_pair, room):
        end = min(first + room, batch.end_pair)
        if batch.end_pair - batch.first_pair > room:
            _move_moments(graph, columns, first, end, work, FORWARD)
            _linear(network, layer, RADIAL, FORWARD, work.moments, filters, work.terms, _ANY_ELEMENT)
        pairs = (end - first, batch.first_site, graph.ends[first:], graph.dimensions[first:], graph.frames[first:])
        for index in range(network.product_offsets[layer], network.product_offsets[layer + 1]):
            number, filter_, feature, message = network.products[index]
            sent = work.sent[layer, feature]
            send_back(number, pairs, filters[filter_], sent, work.messages[message], work.by_sent[feature])
        _linear(network, layer, RADIAL, BACKWARD, filters, work.moments, work.terms, _ANY_ELEMENT)
        _move_moments(graph, columns, first, end, work, BACKWARD)


@spliced
def _forward(network: Packed, layer: int, graph: Graph, cells: Cells, batch: _Batch, work: _Work) -> None:
    rows = work.rows[: batch.n_orbits + 1]
    blocks = network.blocks[layer]
    _linear(network, layer, BEFORE, FORWARD, work.features, work.before, rows, _ANY_ELEMENT)
    _to_sites(graph, cells, batch, rows, blocks[FEATURES], work.before, work.sent[layer])
    _clear(work.messages, blocks[MESSAGES], batch.n_sites)
    _send_all(network, layer, graph, batch, work)
    _to_orbits(graph, cells, batch, rows, blocks[MESSAGES], work.messages, work.received)
    _linear(network, layer, AFTER, FORWARD, work.received, work.updates[layer], rows, _ANY_ELEMENT)
    _skip(network, layer, FORWARD, work.features, work.updates[layer], rows, work.elements)
    for orbit in range(batch.n_orbits):
        gate(network, layer, work.updates[layer], work.features, rows, orbit)


@spliced
def _backward(network: Packed, layer: int, graph: Graph, cells: Cells, batch: _Batch, work: _Work) -> None:
    """`features`, `before`, `received` and `messages` now hold gradients."""
    rows = work.rows[: batch.n_orbits + 1]
    blocks = network.blocks[layer]
    for orbit in range(batch.n_orbits):
        gate_back(network, layer, work.updates[layer], work.features, work.by_update, rows, orbit)
    _linear(network, layer, AFTER, BACKWARD, work.by_update, work.received, rows, _ANY_ELEMENT)
    _to_sites(graph, cells, batch, rows, blocks[MESSAGES], work.received, work.messages)
    _clear(work.by_sent, blocks[FEATURES], batch.n_sites)
    _send_all_back(network, layer, graph, batch, work)
    if layer > 0:
        _to_orbits(graph, cells, batch, rows, blocks[FEATURES], work.by_sent, work.before)
        _linear(network, layer, BEFORE, BACKWARD, work.before, work.features, rows, _ANY_ELEMENT)
        _skip(network, layer, BACKWARD, work.by_update, work.features, rows, work.elements)


@inlined
def _start(network: Packed, graph: Graph, cells: Cells, batch: _Batch, work: _Work) -> None:
    """Number the orbits' rows, and give each its element as a one-hot feature."""
    for orbit in range(batch.n_orbits):
        leader = graph.orbit_leader[batch.first_orbit + orbit]
        for degree in range(N_DEGREES):
            work.rows[orbit + 1, degree] = work.rows[orbit, degree] + cells.dimensions[leader, degree]
        for block in range(network.blocks[0, FEATURES, 1]):
            store(work.features[block, orbit], 0, single_zeros())
        element = network.index_of[cells.species[leader]]
        work.elements[orbit] = element
        work.features[element // SINGLE_WIDTH, orbit, element % SINGLE_WIDTH] = 1.0


@inlined
def _read_out(network: Packed, graph: Graph, batch: _Batch, features: Floats) -> None:
    """Give the graph each orbit's energy, and replace the features by its gradient."""
    for orbit in range(batch.n_orbits):
        energy = single_zeros()
        for block in range(len(network.readout)):
            energy = energy + load(features[block, orbit], 0) * load(network.readout[block], 0)
            store(features[block, orbit], 0, load(network.readout[block], 0))
        graph.orbit_energy[batch.first_orbit + orbit] = total(energy)


@kernel
def _evaluate(network: Packed, graph: Graph, cells: Cells, n_crystals: int, work: _Work) -> None:
    room = work.filters.shape[2] // MAX_ORDERS
    end = 0
    while end < n_crystals:
        first = graph.starts[end]
        end += 1
        while (
            end < n_crystals
            and graph.starts[end + 1, SITES] - first[SITES] <= _BATCH_SITES
            and graph.starts[end + 1, PAIRS] - first[PAIRS] <= room
        ):
            end += 1
        last = graph.starts[end]
        n_orbits = last[ORBITS] - first[ORBITS]
        batch = _Batch(first[ORBITS], n_orbits, first[SITES], last[SITES] - first[SITES], first[PAIRS], last[PAIRS])

        _start(network, graph, cells, batch, work)
        for layer in range(len(network.blocks)):
            _forward(network, layer, graph, cells, batch, work)
        _read_out(network, graph, batch, work.features)
        for layer in range(len(network.blocks) - 1, -1, -1):
            _backward(network, layer, graph, cells, batch, work)

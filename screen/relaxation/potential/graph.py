"""What the network reads of some cells: one pair of sites from each set that symmetry relates.

All periodic images of a pair are summed into its *moments*, Σ basis(distance) × harmonics(direction).
They lie in the pair's frame (see `cells`), and serve both directions of the pair.
"""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.runtime.compiling import inlined, kernel
from featurize.runtime.simd import SINGLE_WIDTH, aligned_zeros, load, single_zeros, store, total
from featurize.voronoi.lattice import invert, row_dot
from screen.relaxation.potential.cells import Cells, fill_frame, rows_of, symmetrize
from screen.relaxation.potential.harmonics import (
    MAX_ORDERS,
    N_DEGREES,
    N_HARMONICS,
    fill_harmonics,
    pull_back_harmonics,
)

ORBITS, SITES, PAIRS = range(3)  #: the columns of `Graph.starts`
_EDGES_A_PAIR = 16  # room for them; a graph of small cells is full sooner


class Graph(NamedTuple):
    """Buffers that `fill_graph` fills from the front."""

    starts: Ints  #: (crystals + 1, 3), each crystal's first orbit, site and pair
    orbit_leader: Ints  #: in `Cells`
    orbit_energy: Floats  #: what the network gives for one site of the orbit
    site_index: Ints  #: in `Cells`. The sites are those at the ends of the pairs, and the leaders.
    site_orbit: Ints
    ends: Ints  #: (pairs, 2), the receiving and the sending site
    weights: Floats  #: how many pairs of the cell each stands for; half that for a site and its own images
    dimensions: Ints  #: (pairs, degrees)
    frames: Floats  #: (pairs, harmonics, orders)
    moments: Floats  #: (pairs, harmonics, radial functions), times the weight. The network leaves their gradient here.
    edge_offsets: Ints
    vectors: Floats  #: (edges, 3), from the receiver to each image of the sender within the cutoff


def empty_graph(n_pairs: int, n_functions: int) -> Graph:
    """Room for this many pairs, with this many radial functions over all layers."""
    return Graph(
        starts=np.zeros((n_pairs + 1, 3), int),
        orbit_leader=np.zeros(n_pairs, int),
        orbit_energy=np.zeros(n_pairs),
        site_index=np.zeros(n_pairs, int),
        site_orbit=np.zeros(n_pairs, int),
        ends=np.zeros((n_pairs, 2), int),
        weights=np.zeros(n_pairs),
        dimensions=np.zeros((n_pairs, N_DEGREES), int),
        frames=np.zeros((n_pairs, N_HARMONICS, MAX_ORDERS), np.float32),
        moments=aligned_zeros(n_pairs, N_HARMONICS, n_functions),
        edge_offsets=np.zeros(n_pairs + 1, int),
        vectors=np.zeros((_EDGES_A_PAIR * n_pairs, 3)),
    )


class Splines(NamedTuple):
    """The radial basis, ready for the kernels."""

    cutoff: float
    coefficients: Floats  #: (intervals, 4 powers, functions), float32


class _Edge(NamedTuple):
    """Scratch for one edge."""

    direction: Floats
    harmonics: Floats
    by_direction: Floats
    by_harmonics: Floats
    values: Floats  #: of the radial basis
    slopes: Floats


def _edge_scratch(splines: Splines) -> _Edge:
    values, slopes = aligned_zeros(2, splines.coefficients.shape[2])
    return _Edge(np.empty(3), np.empty(N_HARMONICS), np.empty(3), np.empty(N_HARMONICS), values, slopes)


def fill_graph(graph: Graph, cells: Cells, queue: Ints, splines: Splines) -> int:
    """Put the first crystals of the queue in the graph, and give how many fit."""
    site_in_graph = np.empty(len(cells.species), int)
    projector = np.empty((N_HARMONICS, MAX_ORDERS), np.float32)
    count = _list_pairs(graph, cells, queue, splines.cutoff, site_in_graph, np.empty((5, 3)), projector)
    _sum_moments(graph, graph.starts[count, PAIRS], splines, _edge_scratch(splines))
    return count


def read_graph(graph: Graph, cells: Cells, crystals: Ints, splines: Splines, element_energies: Floats) -> None:
    """From what the network left in the graph to the `energy` and `gradient` of its crystals."""
    _pull_back(graph, cells, crystals, splines, element_energies, _edge_scratch(splines), np.empty_like(cells.gradient))


@inlined
def _stands_for_its_kind(cells: Cells, crystal: int, a: int, b: int) -> bool:
    """Whether no operation takes the pair of leader `a` and site `b` to one that is listed earlier."""
    start = cells.offsets[crystal]
    if cells.leader[start + b] < a:
        return False
    for g in range(cells.operations[crystal + 1] - cells.operations[crystal]):
        p = cells.images[start + a, g]
        q = cells.images[start + b, g]
        if min(p, q) == a and max(p, q) < b:
            return False
    return True


@inlined
def _add_images(geometry: Floats, a: int, b: int, cutoff: float, box: Floats, vectors: Floats, n_edges: int) -> int:
    """Append the vectors from `a` to the images of `b`. Gives the new number of edges, or -1 without room.

    The first three rows of `box` are the dual lattice, and the other two take the images' range.
    """
    lattice = geometry[len(geometry) - 3 :]
    dx = geometry[b, 0] - geometry[a, 0]
    dy = geometry[b, 1] - geometry[a, 1]
    dz = geometry[b, 2] - geometry[a, 2]
    for axis in range(3):
        along = dx * box[axis, 0] + dy * box[axis, 1] + dz * box[axis, 2]
        reach = cutoff * np.sqrt(row_dot(box, axis, axis))
        box[3, axis] = np.ceil(-along - reach)
        box[4, axis] = np.floor(-along + reach) + 1
    for i in range(int(box[3, 0]), int(box[4, 0])):
        for j in range(int(box[3, 1]), int(box[4, 1])):
            for k in range(int(box[3, 2]), int(box[4, 2])):
                if n_edges == len(vectors):
                    return -1
                vectors[n_edges, 0] = dx + i * lattice[0, 0] + j * lattice[1, 0] + k * lattice[2, 0]
                vectors[n_edges, 1] = dy + i * lattice[0, 1] + j * lattice[1, 1] + k * lattice[2, 1]
                vectors[n_edges, 2] = dz + i * lattice[0, 2] + j * lattice[1, 2] + k * lattice[2, 2]
                square = row_dot(vectors, n_edges, n_edges)
                n_edges += (square > 0) & (square < cutoff**2)
    return n_edges


@inlined
def _add_site(graph: Graph, site: int, orbit: int, counts: Ints, site_in_graph: Ints) -> None:
    site_in_graph[site] = counts[SITES]
    graph.site_index[counts[SITES]] = site
    graph.site_orbit[counts[SITES]] = orbit
    counts[SITES] += 1


@inlined
def _add_orbits(graph: Graph, cells: Cells, crystal: int, counts: Ints, site_in_graph: Ints) -> None:
    start = cells.offsets[crystal]
    for site in range(start, cells.offsets[crystal + 1]):
        site_in_graph[site] = -1
        if start + cells.leader[site] == site:
            graph.orbit_leader[counts[ORBITS]] = site
            _add_site(graph, site, counts[ORBITS], counts, site_in_graph)
            counts[ORBITS] += 1


@kernel
def _list_pairs(
    graph: Graph, cells: Cells, queue: Ints, cutoff: float, site_in_graph: Ints, box: Floats, projector: Floats
) -> int:
    for index, crystal in enumerate(queue):
        start = cells.offsets[crystal]
        n_sites = cells.offsets[crystal + 1] - start
        if graph.starts[index, SITES] + n_sites > len(graph.site_index):
            return index
        counts = graph.starts[index + 1]
        for column in range(3):
            counts[column] = graph.starts[index, column]
        _add_orbits(graph, cells, crystal, counts, site_in_graph)
        geometry = cells.geometry[rows_of(cells, crystal)]
        invert(geometry[n_sites:], box)
        n_operations = cells.operations[crystal + 1] - cells.operations[crystal]

        for orbit in range(graph.starts[index, ORBITS], counts[ORBITS]):
            a = graph.orbit_leader[orbit] - start
            for b in range(a, n_sites):
                if not _stands_for_its_kind(cells, crystal, a, b):
                    continue
                pair = counts[PAIRS]
                n_edges = _add_images(geometry, a, b, cutoff, box, graph.vectors, graph.edge_offsets[pair])
                if n_edges < 0 or pair == len(graph.ends):
                    return index
                if n_edges == graph.edge_offsets[pair]:
                    continue
                if site_in_graph[start + b] < 0:
                    its_orbit = graph.site_orbit[site_in_graph[start + cells.leader[start + b]]]
                    _add_site(graph, start + b, its_orbit, counts, site_in_graph)
                n_keeping = fill_frame(cells, crystal, a, b, projector, graph.frames[pair], graph.dimensions[pair])
                graph.weights[pair] = n_operations / n_keeping
                graph.ends[pair, 0] = site_in_graph[start + a]
                graph.ends[pair, 1] = site_in_graph[start + b]
                graph.edge_offsets[pair + 1] = n_edges
                counts[PAIRS] += 1
    return len(queue)


@inlined
def _describe_edge(vectors: Floats, index: int, splines: Splines, edge: _Edge) -> float:
    """Fill the edge's direction, harmonics, and radial values and slopes. Gives its length."""
    length = np.sqrt(row_dot(vectors, index, index))
    for axis in range(3):
        edge.direction[axis] = vectors[index, axis] * (1 / length)
    fill_harmonics(edge.direction, edge.harmonics)
    density = len(splines.coefficients) / splines.cutoff
    interval = min(int(length * density), len(splines.coefficients) - 1)
    t = length * density - interval
    spline = splines.coefficients[interval]
    for at in range(0, len(edge.values), SINGLE_WIDTH):
        linear = load(spline[1], at)
        square = load(spline[2], at)
        cube = load(spline[3], at)
        store(edge.values, at, load(spline[0], at) + t * (linear + t * (square + t * cube)))
        store(edge.slopes, at, density * (linear + t * (2.0 * square + 3.0 * t * cube)))
    return length


@inlined
def _along(frame: Floats, row: int, degree: int, harmonics: Floats) -> float:
    """The harmonics' component along one vector of a frame."""
    component = 0.0
    for order in range(2 * degree + 1):
        component += frame[row, order] * harmonics[degree**2 + order]
    return component


@kernel
def _sum_moments(graph: Graph, n_pairs: int, splines: Splines, edge: _Edge) -> None:
    for pair in range(n_pairs):
        moments = graph.moments[pair]
        for index in range(graph.edge_offsets[pair], graph.edge_offsets[pair + 1]):
            _describe_edge(graph.vectors, index, splines, edge)
            is_first = index == graph.edge_offsets[pair]
            for degree in range(N_DEGREES):
                for row in range(degree**2, degree**2 + graph.dimensions[pair, degree]):
                    angular = graph.weights[pair] * _along(graph.frames[pair], row, degree, edge.harmonics)
                    for at in range(0, len(edge.values), SINGLE_WIDTH):
                        before = single_zeros() if is_first else load(moments[row], at)
                        store(moments[row], at, before + angular * load(edge.values, at))


@inlined
def _pull_back_edge(graph: Graph, pair: int, index: int, splines: Splines, edge: _Edge) -> None:
    """Leave in `edge.by_direction` the energy's derivative by the vector of this edge and those like it."""
    length = _describe_edge(graph.vectors, index, splines, edge)
    frame = graph.frames[pair]
    by_length = single_zeros()
    edge.by_harmonics[:] = 0.0
    for degree in range(N_DEGREES):
        for row in range(degree**2, degree**2 + graph.dimensions[pair, degree]):
            with_values = single_zeros()
            with_slopes = single_zeros()
            for at in range(0, len(edge.values), SINGLE_WIDTH):
                gradient = load(graph.moments[pair, row], at)
                with_values = with_values + gradient * load(edge.values, at)
                with_slopes = with_slopes + gradient * load(edge.slopes, at)
            by_length = by_length + _along(frame, row, degree, edge.harmonics) * with_slopes
            by_angular = total(with_values)
            for order in range(2 * degree + 1):
                edge.by_harmonics[degree**2 + order] += by_angular * frame[row, order]
    pull_back_harmonics(edge.direction, edge.harmonics, edge.by_harmonics, edge.by_direction)
    # A change of direction is at right angles to the edge, and a change of length along it.
    radial = np.float64(total(by_length))
    for axis in range(3):
        radial -= edge.by_direction[axis] * edge.direction[axis] / length
    for axis in range(3):
        derivative = edge.by_direction[axis] / length + radial * edge.direction[axis]
        edge.by_direction[axis] = graph.weights[pair] * derivative


@inlined
def add_edge_gradient(gradient: Floats, a: int, b: int, vector: Floats, by_vector: Floats) -> None:
    """Pass a derivative by the vector from site `a` to site `b` on to the two sites and the strain."""
    strain = len(gradient) - 3
    for i in range(3):
        gradient[a, i] -= by_vector[i]
        gradient[b, i] += by_vector[i]
        for j in range(3):
            gradient[strain + j, i] += vector[j] * by_vector[i]


@kernel
def _pull_back(
    graph: Graph, cells: Cells, crystals: Ints, splines: Splines, element_energies: Floats, edge: _Edge, scratch: Floats
) -> None:
    for index, crystal in enumerate(crystals):
        energy = 0.0
        for orbit in range(graph.starts[index, ORBITS], graph.starts[index + 1, ORBITS]):
            leader = graph.orbit_leader[orbit]
            energy += cells.orbit_size[leader] * (graph.orbit_energy[orbit] + element_energies[cells.species[leader]])
        cells.energy[crystal] = energy

        gradient = cells.gradient[rows_of(cells, crystal)]
        gradient[:] = 0.0
        for pair in range(graph.starts[index, PAIRS], graph.starts[index + 1, PAIRS]):
            a = graph.site_index[graph.ends[pair, 0]] - cells.offsets[crystal]
            b = graph.site_index[graph.ends[pair, 1]] - cells.offsets[crystal]
            for edge_index in range(graph.edge_offsets[pair], graph.edge_offsets[pair + 1]):
                _pull_back_edge(graph, pair, edge_index, splines, edge)
                add_edge_gradient(gradient, a, b, graph.vectors[edge_index], edge.by_direction)
        # One edge stood for all of its kind, so what it gave is shared out among them.
        symmetrize(cells, crystal, gradient, scratch)

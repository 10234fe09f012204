"""The graph that Site-IRNet reads: a node for each class of equivalent sites, an edge for each
pair of classes that share faces.

An edge's features are a sum over all its faces. Because the network is linear in them, merging
sites changes nothing, no face is left out, and a typical candidate has four edges a node, not 14.
Lengths enter only after the cell is scaled so that its bonds match covalent radii on average, so
the volume that a candidate arrives with cannot mislead.

An edge may also carry moments: the directions of its faces, summed in the frame of the one site that
stands for its receiver. Only the norms of their sums over a node mean anything.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from featurize.crystals.arrays import Floats, Ints, gather, offsets_of
from featurize.crystals.batch import Crystals
from featurize.crystals.charges import charge_imbalance
from featurize.crystals.elements import COVALENT_RADIUS
from featurize.graphs.site_environment import ORDERS, Environments
from featurize.runtime.compiling import inlined, kernel
from featurize.voronoi.neighbours import SITE_MASK
from featurize.voronoi.tessellation import Tessellation

_LOG_BOND = np.log(np.add.outer(COVALENT_RADIUS, COVALENT_RADIUS))
# An edge holds three sets of splines (first column, count, range), then the angles.
_STRAIN = (0, 13, -0.4, 0.8)  # ln(length / sum of radii)
_LENGTH = (13, 10, 0.1, 1.8)  # ln(length / Å)
_SHARE = (23, 7, 0.0, 0.55)  # √share
_ANGLES_AT = 30
EDGE_WIDTH = _ANGLES_AT + 3 * ORDERS
#: Moments follow those columns: the harmonics of degrees 1 and 2, for a push and then for a pull.
N_HARMONICS = 8
DEGREES = (0, 3, N_HARMONICS)  #: where the harmonics of each start, and where the last end
MOMENTS_WIDTH = 2 * N_HARMONICS
#: The push falls off with the strain as a Morse potential's does, at about this rate, up to a limit.
_STIFFNESS, _MOST_PUSH = 4.0, 3.0
#: A node holds six numbers on size, coordination and charge, then bond-order parameters q1 to q6.
BOND_ORDER_AT = 6
NODE_WIDTH = BOND_ORDER_AT + 2 * ORDERS


class SiteGraphs(NamedTuple):
    """A batch of graphs. Edges are sorted by receiver, and count nodes within their crystal."""

    node_offsets: Ints
    edge_offsets: Ints
    log_volume: Floats  #: per crystal: ln(Å³ per atom) once scaled
    element: Ints
    weight: Floats  #: a node's share of its crystal's sites
    nodes: Floats
    receiver: Ints
    sender: Ints
    edges: Floats

    def take(self, rows: Ints) -> Self:
        """Some of the crystals."""
        nodes, node_offsets = gather(self.node_offsets, rows)
        edges, edge_offsets = gather(self.edge_offsets, rows)
        return type(self)(
            node_offsets,
            edge_offsets,
            self.log_volume[rows],
            self.element[nodes],
            self.weight[nodes],
            self.nodes[nodes],
            self.receiver[edges],
            self.sender[edges],
            self.edges[edges],
        )

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        """Several batches as one."""
        columns = list(zip(*batches, strict=True))
        offsets = (offsets_of(np.concatenate([np.diff(at) for at in ats])) for ats in columns[:2])
        return cls(*offsets, *map(np.concatenate, columns[2:]))


def site_graphs(
    crystals: Crystals, faces: Tessellation, environments: Environments, moments: bool = False
) -> SiteGraphs:
    """One graph a crystal; an empty one where there are no cells."""
    n_rows, n_nodes = len(crystals), environments.n_nodes.sum()
    most_edges = np.minimum(np.diff(faces.offsets[crystals.offsets]), environments.n_nodes**2).sum()
    graphs = SiteGraphs(
        node_offsets=np.zeros(n_rows + 1, np.int64),
        edge_offsets=np.zeros(n_rows + 1, np.int64),
        log_volume=np.zeros(n_rows, np.float32),
        element=np.empty(n_nodes, np.int32),
        weight=np.zeros(n_nodes, np.float32),
        nodes=np.empty((n_nodes, NODE_WIDTH), np.float32),
        receiver=np.empty(most_edges, np.int32),
        sender=np.empty(most_edges, np.int32),
        edges=np.empty((most_edges, EDGE_WIDTH + moments * MOMENTS_WIDTH), np.float32),
    )
    imbalance = np.minimum(charge_imbalance(crystals.compositions), 1)
    _fill(crystals.species, crystals.offsets, imbalance, faces, environments, _LOG_BOND, graphs)
    return SiteGraphs(*graphs[:6], *(by_edge[: graphs.edge_offsets[-1]] for by_edge in graphs[6:]))


def edge_shares(graphs: SiteGraphs) -> Floats:
    """The share of its receiver's solid angle that each edge covers."""
    return np.asarray(graphs.edges[:, : _STRAIN[1]].sum(axis=1))


@inlined
def _add_splines(edge: Floats, splines: tuple[int, int, float, float], x: float, weight: float) -> None:
    """Spread `weight` over the three quadratic B-splines that cover x. They sum to one."""
    first, count, low, high = splines
    position = min(max((x - low) / (high - low), 0.0), 0.999999) * (count - 2)
    at, t = np.uint64(first + int(position)), position - int(position)
    edge[at] += weight * (1 - t) * (1 - t) / 2
    edge[np.uint64(at + np.uint64(1))] += weight * (0.5 + t * (1 - t))
    edge[np.uint64(at + np.uint64(2))] += weight * t * t / 2


@inlined
def _add_moments(edge: Floats, direction: Floats, weight: float, strain: float) -> None:
    """Weighted by the network, degree 1 sums to something like a site's force, and degree 2 to its shear stress."""
    x, y, z = np.float64(direction[0]), np.float64(direction[1]), np.float64(direction[2])
    root = np.sqrt(3)
    harmonics = (x, y, z, root * x * y, root * y * z, root * z * x, root / 2 * (x * x - y * y), 1.5 * z * z - 0.5)
    push = weight * min(np.exp(-_STIFFNESS * strain), _MOST_PUSH)
    for order in range(N_HARMONICS):
        edge[EDGE_WIDTH + order] += push * harmonics[order]
        edge[EDGE_WIDTH + N_HARMONICS + order] -= weight * harmonics[order]


@inlined
def _cell_volume(faces: Tessellation, site: int) -> float:
    volume = 0.0
    for face in range(np.uint64(faces.offsets[site]), np.uint64(faces.offsets[site + 1])):
        volume += faces.area[face] * faces.length[face] / 6
    return volume


@inlined
def _mean_strain(
    species: Ints, first: int, site: int, faces: Tessellation, environments: Environments, log_bond: Floats
) -> float:
    strain = 0.0
    for face in range(np.uint64(faces.offsets[site]), np.uint64(faces.offsets[site + 1])):
        other = species[first + (faces.tag[face] & SITE_MASK)]
        strain += environments.bond_share[face] * (np.log(faces.length[face]) - log_bond[species[site], other])
    return strain


@inlined
def _describe_node(faces: Tessellation, environments: Environments, site: int, node: Floats) -> None:
    """Two effective coordination numbers, and Steinhardt's q from the angles."""
    start, end = np.uint64(faces.offsets[site]), np.uint64(faces.offsets[site + 1])
    squares = bond_squares = 0.0
    for face in range(start, end):
        squares += environments.share[face] * environments.share[face]
        bond_squares += environments.bond_share[face] * environments.bond_share[face]
    node[3], node[4] = 2 * np.log(10 * squares), 2 * np.log(8 * bond_squares)
    for order in range(ORDERS):
        by_share = by_bond = 1e-3  # The root of zero would have a kink.
        for face in range(start, end):
            by_share += environments.share[face] * environments.angles[order, face]
            by_bond += environments.bond_share[face] * environments.angles[ORDERS + order, face]
        node[BOND_ORDER_AT + order] = 5 * np.sqrt(by_share) - 1
        node[BOND_ORDER_AT + ORDERS + order] = 5 * np.sqrt(by_bond) - 1


@inlined
def _add_edges(
    species: Ints,
    first: int,
    site: int,
    log_scale: float,
    faces: Tessellation,
    environments: Environments,
    log_bond: Floats,
    edge_to: Ints,
    end: int,
    graphs: SiteGraphs,
) -> int:
    """Append the edges that one node receives. `edge_to` holds each sender's latest edge."""
    start = end
    for face in range(np.uint64(faces.offsets[site]), np.uint64(faces.offsets[site + 1])):
        other = first + (faces.tag[face] & SITE_MASK)
        sender, share = environments.node[other], environments.share[face]
        if edge_to[sender] < start:
            edge_to[sender], graphs.receiver[end], graphs.sender[end] = end, environments.node[site], sender
            for column in range(graphs.edges.shape[1]):
                graphs.edges[end, column] = 0
            end += 1
        edge, log_length = graphs.edges[edge_to[sender]], np.log(faces.length[face]) + log_scale
        strain = log_length - log_bond[species[site], species[other]]
        _add_splines(edge, _STRAIN, strain, share)
        _add_splines(edge, _LENGTH, log_length, share)
        _add_splines(edge, _SHARE, np.sqrt(share), share)
        for column in range(3 * ORDERS):
            edge[_ANGLES_AT + column] += 2 * share * environments.angles[column, face]
        if len(edge) > EDGE_WIDTH:
            _add_moments(edge, faces.direction[face], 4 * share, strain)
    return end


@kernel
def _fill(
    species: Ints,
    offsets: Ints,
    imbalance: Floats,
    faces: Tessellation,
    environments: Environments,
    log_bond: Floats,
    graphs: SiteGraphs,
) -> None:
    leaders, edge_to = np.empty(len(species), np.int64), np.full(len(species), -1)
    for row in range(len(offsets) - 1):
        first, base, n_edges = offsets[row], graphs.node_offsets[row], graphs.edge_offsets[row]
        n_sites, n_nodes = (offsets[row + 1] - first) * (faces.status[row] == 0), 0
        for site in range(first, first + n_sites):
            if environments.node[site] == n_nodes:
                leaders[n_nodes], n_nodes = site, n_nodes + 1
            graphs.weight[base + environments.node[site]] += 1 / n_sites
        log_scale = volume = spheres = 0.0
        for index in range(n_nodes):
            site, weight = leaders[index], graphs.weight[base + index]
            log_scale -= weight * _mean_strain(species, first, site, faces, environments, log_bond)
            volume += weight * _cell_volume(faces, site)
            spheres += weight * np.exp(3 * log_bond[species[site], species[site]])
        for index in range(n_nodes):
            site, node = leaders[index], graphs.nodes[base + index]
            graphs.element[base + index] = species[site]
            graphs.log_volume[row] = np.log(volume) + 3 * log_scale
            relative = np.log(_cell_volume(faces, site) / volume)
            node[0], node[1] = 3 * relative, 2 * (graphs.log_volume[row] - np.log(spheres))
            node[2] = relative + graphs.log_volume[row] - 3 * log_bond[species[site], species[site]]
            node[5] = 2 * np.sqrt(imbalance[row] + 1e-4)
            _describe_node(faces, environments, site, node)
            n_edges = _add_edges(
                species, first, site, log_scale, faces, environments, log_bond, edge_to, n_edges, graphs
            )
        graphs.node_offsets[row + 1], graphs.edge_offsets[row + 1] = base + n_nodes, n_edges

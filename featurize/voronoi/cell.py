"""One Voronoi cell, as a polyhedron around the origin that planes cut down.

Every vertex has three edges; a degenerate vertex is several at one place. Half-edge `4v + k` leaves
vertex `v`, `twin` is the half-edge that comes back, and `face` is the face on its left. The next
half-edge around that face is `_turn(twin)`. Vertices are only ever appended, and a cut-off one
moves to the origin, where no plane can reach it.
"""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.runtime.compiling import inlined
from featurize.runtime.simd import WIDTH, choose, first_set, lane_numbers, largest, load, splat
from featurize.voronoi.neighbours import Neighbours

#: A plane cuts a vertex r if q·r exceeds this. Slivers that thin change no feature.
_OUTSIDE = 1 + 1e-10
_CORNERS = np.array([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
_TWINS = np.array([4, 8, 12, 0, 0, 14, 9, 0, 1, 6, 13, 0, 2, 10, 5, 0])


class Cell(NamedTuple):
    """Room for one cell. Face 0 is the box that the cell starts as."""

    x: Floats
    y: Floats
    z: Floats
    alive: Ints
    twin: Ints
    face: Ints
    listed: Ints  #: scratch: vertices or half-edges
    crossing: Ints  #: scratch: the half-edges from cut-off vertices to kept ones
    planes: Floats  #: (faces, 4): q, and the neighbour's tag
    moments: Floats  #: (faces,): 2 · area · |q|, with a sign


@inlined
def _turn(half_edge: int) -> int:
    return np.uint32(half_edge + 1 - 3 * ((half_edge >> 1) & 1))  # type: ignore[return-value]


@inlined
def start_cell(cell: Cell, radius: float) -> int:
    """Begin as a tetrahedron around a sphere of this radius, and give the number of vertices."""
    for vertex in range(4):
        cell.x[vertex] = 2 * radius * _CORNERS[vertex, 0]
        cell.y[vertex] = 2 * radius * _CORNERS[vertex, 1]
        cell.z[vertex] = 2 * radius * _CORNERS[vertex, 2]
        cell.alive[vertex] = 1
    for half_edge in range(16):
        cell.twin[half_edge], cell.face[half_edge] = _TWINS[half_edge], 0
    return 4


@inlined
def _first_plane_hit(found: Neighbours, n_found: int, x: float, y: float, z: float) -> int:
    """The plane that the ray to a vertex crosses first, or -1 if it reaches the vertex.

    The crossing point lies inside all other planes, so that plane is a face of the finished cell.
    Hence no cut is wasted, and the neighbours need no sorting.
    """
    best, best_at, at = splat(_OUTSIDE), splat(-1.0), lane_numbers()
    hit = 0
    for start in range(0, n_found, WIDTH):
        reach = load(found.x, start) * x + load(found.y, start) * y + load(found.z, start) * z
        better = reach > best
        best, best_at, at = (choose(better, reach, best), choose(better, at, best_at), at + float(WIDTH))
        hit |= better
    if hit == 0:
        return -1
    return int(largest(choose(best >= largest(best), best_at, -1.0)))


@inlined
def _cut_off(cell: Cell, first: int, n_vertices: int, x: float, y: float, z: float) -> int:
    """Mark and list the vertices beyond plane q = (x, y, z). `first` is one, and none before it."""
    cell.listed[0], cell.alive[np.uint64(first)], n_listed = first, 0, 1
    for block in range(first + 1, n_vertices, 4 * WIDTH):
        outside = 0
        for shift in range(0, 4 * WIDTH, WIDTH):
            at = block + shift
            reach = load(cell.x, at) * x + load(cell.y, at) * y + load(cell.z, at) * z
            outside |= (reach > _OUTSIDE) << shift
        outside &= (1 << min(n_vertices - block, 4 * WIDTH)) - 1
        while outside:
            vertex = np.uint64(block + first_set(outside))
            cell.listed[np.uint64(n_listed)], cell.alive[vertex] = vertex, 0
            n_listed, outside = n_listed + 1, outside & (outside - 1)
    return n_listed


@inlined
def _cut(cell: Cell, first: int, n_vertices: int, face: int) -> int:
    """Cut by the plane of `face`. Gives the new number of vertices, or -1 if out of room.

    The new edges come from walking round each cut face, which yields a valid polyhedron whichever
    vertices rounding puts outside; degenerate cells need no special case.
    """
    x, y, z = cell.planes[face, 0], cell.planes[face, 1], cell.planes[face, 2]
    n_listed, n_crossing = _cut_off(cell, first, n_vertices, x, y, z), 0
    for index in range(n_listed):
        for k in range(3):
            half_edge = np.uint32(4 * cell.listed[index] + k)
            cell.crossing[np.uint64(n_crossing)] = half_edge
            n_crossing += cell.alive[np.uint32(cell.twin[half_edge] >> 2)]
    if n_vertices + n_crossing + 4 * WIDTH > len(cell.x):
        return -1
    for index in range(n_crossing):
        outward = cell.crossing[index]
        inward, new = cell.twin[outward], np.uint32(n_vertices + index)
        kept, lost = np.uint32(inward >> 2), np.uint32(outward >> 2)
        kx, ky, kz = cell.x[kept], cell.y[kept], cell.z[kept]
        dx, dy, dz = cell.x[lost] - kx, cell.y[lost] - ky, cell.z[lost] - kz
        inside = 1 - (kx * x + ky * y + kz * z)
        share = min(max(inside, 0.0) / max(dx * x + dy * y + dz * z, 1e-300), 1.0)
        cell.x[new], cell.y[new], cell.z[new] = kx + share * dx, ky + share * dy, kz + share * dz
        cell.alive[new] = 1
        back = np.uint32(4 * new)
        cell.twin[back], cell.twin[inward], cell.twin[outward] = inward, back, back
        cell.face[back], cell.face[back + 1] = cell.face[outward], cell.face[inward]
        cell.face[back + 2] = face
    for index in range(n_crossing):
        reached = cell.twin[_turn(cell.crossing[index])]
        while not cell.alive[np.uint32(reached >> 2)]:
            reached = cell.twin[_turn(reached)]
        along = np.uint32(4 * (n_vertices + index) + 1)
        cell.twin[along], cell.twin[reached + 2] = reached + 2, along
    for index in range(n_listed):
        lost = cell.listed[index]
        cell.x[lost] = cell.y[lost] = cell.z[lost] = 0.0
    return n_vertices + n_crossing


@inlined
def clip_cell(cell: Cell, n_vertices: int, n_faces: int, found: Neighbours, n_found: int) -> tuple[int, int, float]:
    """Cut until no vertex lies beyond a neighbour's plane.

    Gives the numbers of vertices (-1 if out of room) and faces, and the farthest vertex's squared
    distance. A vertex that has passed lies inside every plane, so later cuts skip it.
    """
    vertex, farthest = 0, 0.0
    while vertex < n_vertices:
        at = np.uint64(vertex)
        if cell.alive[at]:
            x, y, z = cell.x[at], cell.y[at], cell.z[at]
            hit = _first_plane_hit(found, n_found, x, y, z)
            if hit < 0:
                farthest = max(farthest, x * x + y * y + z * z)
            elif n_faces == len(cell.moments):
                return -1, n_faces, farthest
            else:
                plane = np.uint64(hit)
                cell.planes[n_faces, 0], cell.planes[n_faces, 1] = found.x[plane], found.y[plane]
                cell.planes[n_faces, 2], cell.planes[n_faces, 3] = found.z[plane], found.tag[plane]
                found.x[plane] = found.y[plane] = found.z[plane] = 0.0  # A plane cuts once.
                n_vertices, n_faces = _cut(cell, vertex, n_vertices, n_faces), n_faces + 1
        vertex += 1
    return n_vertices, n_faces, farthest


@inlined
def measure_faces(cell: Cell, n_vertices: int, n_faces: int) -> None:
    """Fill `moments` by the shoelace formula, one half-edge at a time."""
    for face in range(n_faces):
        cell.moments[face] = 0.0
    n_alive = 0
    for vertex in range(n_vertices):
        cell.listed[np.uint64(n_alive)] = vertex
        n_alive += cell.alive[vertex]
    for index in range(n_alive):
        here = cell.listed[index]
        x, y, z = cell.x[here], cell.y[here], cell.z[here]
        for k in range(3):
            half_edge = np.uint32(4 * here + k)
            there, left = np.uint32(cell.twin[half_edge] >> 2), cell.face[half_edge]
            u, v, w = cell.x[there], cell.y[there], cell.z[there]
            cell.moments[left] += (
                (y * w - z * v) * cell.planes[left, 0]
                + (z * u - x * w) * cell.planes[left, 1]
                + (x * v - y * u) * cell.planes[left, 2]
            )

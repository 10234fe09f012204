"""Every site's Voronoi cell, for a batch of crystals."""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.status import MAX_ASPECT, MAX_EDGE, MAX_SITES, MIN_DISTANCE, Status
from featurize.runtime.compiling import inlined, kernel
from featurize.runtime.simd import WIDTH
from featurize.voronoi.cell import Cell, clip_cell, measure_faces, start_cell
from featurize.voronoi.lattice import invert, reduce_lattice, row_dot
from featurize.voronoi.neighbours import Grid, Neighbours, fill_grid, gather, search_cost, to_planes

#: The first search radius, in units of (volume per atom)^(1/3). It closes most cells.
_FIRST_RADIUS = 2.1
#: Bins and sites that one crystal's searches may visit: about a second. Only vast voids need more.
_SEARCH_BUDGET = 1e9
#: The same for one search, which bounds memory.
_LARGEST_SEARCH = 2e7
#: Lattices that are proportional but for this share of an edge have the same shape.
_ROUNDING = 2e-15
_OK, _OVERLAPPING = int(Status.OK), int(Status.OVERLAPPING_SITES)
_DEGENERATE, _TOO_MANY = int(Status.DEGENERATE_CELL), int(Status.TOO_MANY_SITES)
_NO_ROOM_FOR_FACES, _NO_ROOM_FOR_CELL, _NO_ROOM_FOR_NEIGHBOURS = -1, -2, -3


class Tessellation(NamedTuple):
    """The faces of each site's cell. A crystal whose `status` is not OK has none."""

    status: Ints  #: (crystals,)
    offsets: Ints  #: (sites + 1,), into the faces
    tag: Ints  #: (faces,), the neighbour's site in its crystal and its image; see `neighbours`
    area: Floats  #: (faces,), Å²
    length: Floats  #: (faces,), the distance to the neighbour, Å
    direction: Floats  #: (faces, 3), unit vector to the neighbour


def tessellate(crystals: Crystals) -> Tessellation:
    """Tessellate a batch exactly. A buffer that runs out is grown, and its crystal done again."""
    n_sites = len(crystals.species)
    status, offsets = crystals.status.copy(), np.zeros(n_sites + 1, np.int64)
    faces = Tessellation(status, offsets, *_face_arrays(22 * n_sites + 64))
    grid = _empty_grid(min(int(crystals.n_sites.max(initial=0)), MAX_SITES))
    cell, found, row = _empty_cell(512), Neighbours(*np.zeros((4, 1032))), 0
    while True:
        row, lack = _tessellate(crystals.lattice, crystals.frac_coords, crystals.offsets, row, grid, found, cell, faces)
        if lack == _NO_ROOM_FOR_FACES:
            more = _face_arrays(len(faces.tag))
            faces = Tessellation(status, offsets, *map(np.concatenate, zip(faces[2:], more, strict=True)))
        elif lack == _NO_ROOM_FOR_CELL:
            cell = _empty_cell(4 * len(cell.x))
        elif lack == _NO_ROOM_FOR_NEIGHBOURS:
            found = Neighbours(*np.zeros((4, 4 * len(found.x))))
        else:
            return Tessellation(status, offsets, *(array[: offsets[-1]] for array in faces[2:]))


def _face_arrays(n: int) -> tuple[Ints, Floats, Floats, Floats]:
    return np.empty(n, np.int64), np.empty(n), np.empty(n), np.empty((n, 3), np.float32)


def _empty_grid(n: int) -> Grid:
    axes = np.zeros((3, 3)), np.zeros((3, 3)), np.zeros(3, np.int64), np.zeros(3)
    order = np.zeros(n, np.int64), np.zeros(n + 2, np.int64)
    return Grid(*axes, np.zeros((n, 3)), *order, *np.zeros((4, n)))


def _empty_cell(n: int) -> Cell:
    x, y, z = np.zeros((3, n + WIDTH))
    twin, face, listed, crossing = np.zeros((4, 4 * (n + 2 * WIDTH)), np.uint32)
    alive = np.zeros(n + WIDTH, np.uint8)
    return Cell(x, y, z, alive, twin, face, listed, crossing, np.zeros((n // 4, 4)), np.zeros(n // 4))


@inlined
def _prepare_lattice(grid: Grid, lattice: Floats) -> tuple[int, float, float]:
    """Reduce and judge the lattice. Gives a status, the volume, and a radius that holds any cell."""
    given = 1.0
    for i in range(3):
        for axis in range(3):
            grid.basis[i, axis] = lattice[i, axis]
        given *= np.sqrt(row_dot(lattice, i, i))
    # Flatter than this, the volume is rounding error. NaN fails the comparison too.
    if not (invert(grid.basis, grid.dual) > 1e-12 * given and reduce_lattice(grid.basis)):
        return _DEGENERATE, 0.0, 0.0
    a, b, c = row_dot(grid.basis, 0, 0), row_dot(grid.basis, 1, 1), row_dot(grid.basis, 2, 2)
    shortest, longest = np.sqrt(min(a, b, c)), np.sqrt(max(a, b, c))
    if shortest < MIN_DISTANCE or longest > min(MAX_EDGE, MAX_ASPECT * shortest):
        return _DEGENERATE, 0.0, 0.0
    return _OK, invert(grid.basis, grid.dual), np.sqrt(a + b + c) / 2


@inlined
def _build_cell(
    grid: Grid, site: int, found: Neighbours, cell: Cell, radius: float, bound: float
) -> tuple[int, int, float]:
    """Build and measure one cell. Gives a status, the number of faces, and the search cost.

    A neighbour more than twice as far as the farthest vertex cannot cut, so the search widens
    shell by shell until it reaches that far.
    """
    n_vertices, n_faces, inner, outer, cost = start_cell(cell, bound), 1, -1.0, radius * radius, 0.0
    while True:
        n_found = gather(grid, site, inner, outer, found)
        if n_found < 0:
            return _NO_ROOM_FOR_NEIGHBOURS, 0, cost
        if not to_planes(found, n_found, MIN_DISTANCE):
            return _OVERLAPPING, 0, cost
        n_vertices, n_faces, farthest = clip_cell(cell, n_vertices, n_faces, found, n_found)
        if n_vertices < 0:
            return _NO_ROOM_FOR_CELL, 0, cost
        if 4 * farthest <= outer:
            measure_faces(cell, n_vertices, n_faces)
            return _OK, n_faces, cost
        inner, outer = outer, min(4.000001 * farthest, 2.25 * outer)
        search = search_cost(grid, np.sqrt(outer))
        if search > _LARGEST_SEARCH:
            return _DEGENERATE, 0, cost
        cost += search


@inlined
def _store_faces(cell: Cell, n_faces: int, faces: Tessellation, end: int) -> int:
    for face in range(1, n_faces):
        at = np.uint64(end)
        inverse = 1 / np.sqrt(row_dot(cell.planes, face, face))
        faces.tag[at], faces.length[at] = np.int64(cell.planes[face, 3]), 2 * inverse
        faces.area[at] = abs(cell.moments[face]) * inverse / 2
        for axis in range(3):
            faces.direction[at, axis] = cell.planes[face, axis] * inverse
        end += cell.moments[face] != 0  # A wider search may have cut the whole face away.
    return end


@inlined
def _magnification(lattice: Floats, frac_coords: Floats, offsets: Ints, row: int) -> float:
    """The factor by which a crystal is an enlargement of the row before, whatever its elements; else 0."""
    first, n_sites = offsets[row], offsets[row + 1] - offsets[row]
    if first - offsets[row - 1] != n_sites:
        return 0.0
    factor = np.sqrt(row_dot(lattice[row], 0, 0) / row_dot(lattice[row - 1], 0, 0))
    for i in range(3):
        rounding = _ROUNDING * np.sqrt(row_dot(lattice[row], i, i))
        for axis in range(3):
            if not abs(lattice[row, i, axis] - factor * lattice[row - 1, i, axis]) <= rounding:
                return 0.0
    for site in range(first, first + n_sites):
        for axis in range(3):
            if frac_coords[site, axis] != frac_coords[site - n_sites, axis]:
                return 0.0
    return factor


@inlined
def _copy_cells(first: int, n_sites: int, factor: float, faces: Tessellation) -> int:
    """Give a crystal the cells of the row before, magnified."""
    start, end = faces.offsets[first - n_sites], faces.offsets[first]
    if 2 * end - start > len(faces.tag):
        return _NO_ROOM_FOR_FACES
    for old in range(np.uint64(start), np.uint64(end)):
        new = old + np.uint64(end - start)
        faces.tag[new], faces.length[new] = faces.tag[old], faces.length[old] * factor
        faces.area[new] = faces.area[old] * factor * factor
        for axis in range(3):
            faces.direction[new, axis] = faces.direction[old, axis]
        if faces.length[new] < MIN_DISTANCE:  # The nearest neighbour always has a face.
            return _OVERLAPPING
    for site in range(first + 1, first + n_sites + 1):
        faces.offsets[site] = faces.offsets[site - n_sites] + end - start
    return _OK


@inlined
def _tessellate_crystal(
    lattice: Floats,
    frac_coords: Floats,
    first: int,
    factor: float,
    grid: Grid,
    found: Neighbours,
    cell: Cell,
    faces: Tessellation,
) -> int:
    n_sites = len(frac_coords)
    if n_sites > MAX_SITES:
        return _TOO_MANY
    status, volume, bound = _prepare_lattice(grid, lattice)
    if status != _OK:
        return status
    if factor:
        return _copy_cells(first, n_sites, factor, faces)
    radius, spent = max(_FIRST_RADIUS * (volume / n_sites) ** (1 / 3), MIN_DISTANCE), 0.0
    fill_grid(grid, lattice, frac_coords, radius)
    for site in range(n_sites):
        status, n_faces, cost = _build_cell(grid, site, found, cell, radius, bound)
        spent += cost
        if status != _OK or spent > _SEARCH_BUDGET:
            return status if status != _OK else _DEGENERATE
        end = faces.offsets[first + site]
        if end + n_faces > len(faces.tag):
            return _NO_ROOM_FOR_FACES
        faces.offsets[first + site + 1] = _store_faces(cell, n_faces, faces, end)
    return _OK


@kernel
def _tessellate(
    lattice: Floats,
    frac_coords: Floats,
    offsets: Ints,
    first_row: int,
    grid: Grid,
    found: Neighbours,
    cell: Cell,
    faces: Tessellation,
) -> tuple[int, int]:
    """Work from `first_row` on. Gives the row it stopped at and what it lacked, or OK."""
    for row in range(first_row, len(lattice)):
        first, end = offsets[row], offsets[row + 1]
        if faces.status[row] == _OK:
            # Decorations of one prototype follow each other, and need one tessellation between them.
            follows = row > 0 and faces.status[row - 1] == _OK
            factor = _magnification(lattice, frac_coords, offsets, row) if follows else 0.0
            status = _tessellate_crystal(lattice[row], frac_coords[first:end], first, factor, grid, found, cell, faces)
            if status < 0:
                return row, status
            faces.status[row] = status
        if faces.status[row] != _OK:
            for site in range(first, end):
                faces.offsets[site + 1] = faces.offsets[first]
    return len(lattice), _OK

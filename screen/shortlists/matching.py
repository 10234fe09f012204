"""Whether two crystals are one structure, by the criteria and default tolerances of pymatgen's `StructureMatcher`.

Both are primitive cells of 1 Å³ a site. They match if one has a basis of nearly the other's lengths
and angles, on which a shift brings every site near a like site of the other.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.runtime.compiling import inlined, kernel
from featurize.voronoi.lattice import invert, row_dot
from screen.shortlists.primitive import count_rarest, multiply, primitive_cells

LENGTH_RATIO = 1.2  #: 1 + pymatgen's `ltol`
ANGLE_TOLERANCE = np.radians(5)  #: its `angle_tol`
SITE_DISTANCE = 0.3  #: its `stol`, in units of the cube root of the volume per site
#: A row is tried against this many rivals, divided by the rows in its group, so that the cost stays linear.
TRIES_PER_GROUP = 20_000
FEWEST_TRIES = 2
#: The lattice vectors that may be an edge of a matching basis, as multiples of the reduced edges, simplest first.
_VECTORS = np.array(sorted(product(range(-2, 3), repeat=3), key=np.linalg.norm)[1:], float)


class _Cell(NamedTuple):
    lattice: Floats
    species: Ints
    frac_coords: Floats


class _Scratch(NamedTuple):
    vectors: Floats  #: (vectors, 3), `_VECTORS` in Å
    lengths: Floats  #: (vectors,)
    edges: Ints  #: (3, vectors), those of about the length of each edge
    n_edges: Ints
    basis: Floats  #: the basis on trial, as multiples of the reduced edges
    dual: Floats
    metric: Floats  #: the mean of the two bases' scalar products
    reach: Floats  #: how far a site's partner can be, in fractions of each edge
    moved: Floats  #: (sites, 3), fractional coordinates on that basis
    misses: Floats  #: (sites, 3), from each site to its partner
    trial: Floats
    taken: Ints


def leaders_by_matching(crystals: Crystals, group: Ints, points: Floats, radius: float, most: int) -> Ints:
    """For each crystal, an earlier leader with its structure, or else itself; -1 once its group has `most` leaders.

    Args:
        crystals: Best first.
        group: Only crystals with the same number here are compared.
        points: (crystals, axes). The leaders nearest to a crystal here are tried first.
        radius: Leaders at least this far from it along any axis are not tried.
        most: How many leaders a group may have.
    """
    cells = primitive_cells(crystals)
    n_sites = cells.n_sites.max()
    scratch = _Scratch(
        vectors=np.empty_like(_VECTORS),
        lengths=np.empty(len(_VECTORS)),
        edges=np.empty((3, len(_VECTORS)), np.int64),
        n_edges=np.empty(3, np.int64),
        basis=np.empty((3, 3)),
        dual=np.empty((3, 3)),
        metric=np.empty((3, 3)),
        reach=np.empty(3),
        moved=np.empty((n_sites, 3)),
        misses=np.empty((n_sites, 3)),
        trial=np.empty(3),
        taken=np.empty(n_sites, np.bool_),
    )
    order = np.argsort(group, kind="stable")
    group_size = np.bincount(group)[group]
    tries = np.maximum(TRIES_PER_GROUP // group_size, FEWEST_TRIES)
    leader = np.full(len(cells), -1)
    everything = _Cell(cells.lattice, cells.species, cells.frac_coords)
    points = np.ascontiguousarray(points, float)
    _lead(everything, cells.offsets, group, order, points, radius, tries, most, leader, scratch)
    return leader


@inlined
def _squared(metric: Floats, x: float, y: float, z: float) -> float:
    """The squared length of a vector in fractional coordinates."""
    diagonal = metric[0, 0] * x * x + metric[1, 1] * y * y + metric[2, 2] * z * z
    return float(diagonal + 2 * (metric[0, 1] * x * y + metric[0, 2] * x * z + metric[1, 2] * y * z))


@inlined
def _shortest(work: _Scratch) -> float:
    """Make `work.trial`, which lies in the cell around zero, its shortest image within reach; give its square."""
    x, y, z = work.trial[0], work.trial[1], work.trial[2]
    least = _squared(work.metric, x, y, z)
    if 1 - abs(x) > work.reach[0] and 1 - abs(y) > work.reach[1] and 1 - abs(z) > work.reach[2]:
        return least
    for corner in range(1, 8):
        u = x - np.sign(x) * (corner & 1)
        v = y - np.sign(y) * (corner >> 1 & 1)
        w = z - np.sign(z) * (corner >> 2)
        squared = _squared(work.metric, u, v, w)
        if squared < least:
            least = squared
            work.trial[0], work.trial[1], work.trial[2] = u, v, w
    return least


@inlined
def _pair_sites(cell: _Cell, origin: int, work: _Scratch) -> bool:
    """Give each site its nearest free partner, once the moved site `origin` lies on the first.

    Two sites of a match can miss in opposite directions, so a partner is within twice the tolerance.
    """
    species = cell.species
    for site in range(len(species)):
        work.taken[site] = False
    first_alike = 0
    for site in range(len(species)):
        if species[site] != species[first_alike]:
            first_alike = site
        partner = -1
        least = (2 * SITE_DISTANCE) ** 2
        for other in range(first_alike, len(species)):
            if species[other] != species[site]:
                break
            near = not work.taken[other]
            for axis in range(3):
                miss = work.moved[other, axis] - work.moved[origin, axis]
                miss -= cell.frac_coords[site, axis] - cell.frac_coords[0, axis]
                work.trial[axis] = miss - np.rint(miss)
                near &= abs(work.trial[axis]) < work.reach[axis]
            squared = _shortest(work) if near else np.inf
            if squared < least:
                partner = other
                least = squared
                for axis in range(3):
                    work.misses[site, axis] = work.trial[axis]
        if partner < 0:
            return False
        work.taken[partner] = True
    return True


@inlined
def _misses_are_small(n_sites: int, work: _Scratch) -> bool:
    """Their mean is only a shift of the origin."""
    x = y = z = 0.0
    for site in range(n_sites):
        x += work.misses[site, 0] / n_sites
        y += work.misses[site, 1] / n_sites
        z += work.misses[site, 2] / n_sites
    worst = 0.0
    for site in range(n_sites):
        miss = work.misses[site]
        worst = max(worst, _squared(work.metric, miss[0] - x, miss[1] - y, miss[2] - z))
    return worst < SITE_DISTANCE**2


@inlined
def _fits_on(chosen: tuple[int, int, int], cell: _Cell, other: _Cell, work: _Scratch) -> bool:
    """Whether three of the other's lattice vectors are a basis on which its sites match the cell's."""
    for i in range(3):
        for j in range(3):
            work.basis[i, j] = _VECTORS[chosen[i], j]
            work.metric[i, j] = (row_dot(work.vectors, chosen[i], chosen[j]) + row_dot(cell.lattice, i, j)) / 2
    if invert(work.basis, work.dual) != 1:
        return False
    multiply(other.frac_coords, work.dual.T, work.moved)
    invert(work.metric, work.dual)
    for axis in range(3):
        work.reach[axis] = 2 * SITE_DISTANCE * np.sqrt(work.dual[axis, axis])
    for origin in range(count_rarest(other.species)):
        if _pair_sites(cell, origin, work) and _misses_are_small(len(cell.species), work):
            return True
    return False


@inlined
def _list_edges(target: Floats, lattice: Floats, work: _Scratch) -> None:
    """The lattice's vectors of about the length of each edge of the target."""
    multiply(_VECTORS, lattice, work.vectors)
    for index in range(len(_VECTORS)):
        work.lengths[index] = np.sqrt(row_dot(work.vectors, index, index))
    for edge in range(3):
        length = np.sqrt(row_dot(target, edge, edge))
        work.n_edges[edge] = 0
        for index in range(len(_VECTORS)):
            if length / LENGTH_RATIO < work.lengths[index] < length * LENGTH_RATIO:
                work.edges[edge, work.n_edges[edge]] = index
                work.n_edges[edge] += 1


@inlined
def _cosine_range(lattice: Floats, i: int, j: int) -> tuple[float, float]:
    """Of the angles that pass for the one between two edges."""
    angle = np.arccos(row_dot(lattice, i, j) / np.sqrt(row_dot(lattice, i, i) * row_dot(lattice, j, j)))
    return np.cos(angle + ANGLE_TOLERANCE), np.cos(angle - ANGLE_TOLERANCE)


@inlined
def _angle_within(cosines: tuple[float, float], i: int, j: int, work: _Scratch) -> bool:
    return bool(cosines[0] <= row_dot(work.vectors, i, j) / (work.lengths[i] * work.lengths[j]) <= cosines[1])


@inlined
def _same_structure(cells: _Cell, offsets: Ints, row: int, rival: int, work: _Scratch) -> bool:
    """Whether two of the cells, which have the same number of sites, match."""
    sites = slice(offsets[row], offsets[row + 1])
    cell = _Cell(cells.lattice[row], cells.species[sites], cells.frac_coords[sites])
    sites = slice(offsets[rival], offsets[rival + 1])
    other = _Cell(cells.lattice[rival], cells.species[sites], cells.frac_coords[sites])
    for site in range(len(cell.species)):
        if cell.species[site] != other.species[site]:
            return False
    _list_edges(cell.lattice, other.lattice, work)
    alpha = _cosine_range(cell.lattice, 1, 2)
    beta = _cosine_range(cell.lattice, 0, 2)
    gamma = _cosine_range(cell.lattice, 0, 1)
    for a in work.edges[0, : work.n_edges[0]]:
        for b in work.edges[1, : work.n_edges[1]]:
            if not _angle_within(gamma, a, b, work):
                continue
            for c in work.edges[2, : work.n_edges[2]]:
                similar = _angle_within(beta, a, c, work) and _angle_within(alpha, b, c, work)
                if similar and _fits_on((a, b, c), cell, other, work):
                    return True
    return False


@inlined
def _measure_rivals(row: int, rivals: Ints, offsets: Ints, points: Floats, apart: Floats) -> None:
    """How far each rival's point is along any axis; infinitely far if its primitive cell has another size."""
    n_sites = offsets[row + 1] - offsets[row]
    for index, rival in enumerate(rivals):
        distance = 0.0 if offsets[rival + 1] - offsets[rival] == n_sites else np.inf
        for axis in range(points.shape[1]):
            distance = max(distance, abs(points[row, axis] - points[rival, axis]))
        apart[index] = distance


@inlined
def _take_nearest(apart: Floats, radius: float) -> int:
    """The place of the least distance under `radius`, which is then struck out; -1 if there is none."""
    nearest = -1
    for index in range(len(apart)):
        if apart[index] < radius:
            nearest = index
            radius = apart[index]
    if nearest >= 0:
        apart[nearest] = np.inf
    return nearest


@kernel
def _lead(
    cells: _Cell,
    offsets: Ints,
    group: Ints,
    order: Ints,
    points: Floats,
    radius: float,
    tries: Ints,
    most: int,
    leader: Ints,
    work: _Scratch,
) -> None:
    rivals = np.empty(len(order), np.int64)
    apart = np.empty(len(order))
    n_rivals = 0
    for row in order:
        if n_rivals and group[rivals[0]] != group[row]:
            n_rivals = 0
        _measure_rivals(row, rivals[:n_rivals], offsets, points, apart)
        for _ in range(tries[row]):
            nearest = _take_nearest(apart[:n_rivals], radius)
            if nearest < 0:
                break
            if _same_structure(cells, offsets, row, rivals[nearest], work):
                leader[row] = rivals[nearest]
                break
        if leader[row] < 0 and n_rivals < most:
            leader[row] = row
            rivals[n_rivals] = row
            n_rivals += 1

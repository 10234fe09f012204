"""The space group of a primitive cell: its rotations, and where each takes each site."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints, row_of_each
from featurize.crystals.batch import Crystals
from featurize.runtime.compiling import inlined, kernel
from featurize.symmetry.matching import EFFORT, Cell, match_sites, rarest_site, turned
from featurize.voronoi.lattice import row_dot

MAX_OPERATIONS = 48  #: of a primitive cell, which has one for each rotation
#: An operation takes each vector of a Minkowski-reduced basis to one of these combinations.
_COMBINATIONS = np.array([(a, b, c) for a in (0, 1, -1) for b in (0, 1, -1) for c in (0, 1, -1)][1:], float)
#: Near operations need not form a group. The tolerance is then cut by this factor.
_TIGHTENING = 4
_ROUNDING = 1e-10  # Å
_IDENTITY = np.eye(3)


class Symmetry(NamedTuple):
    """The operations of a batch of crystals."""

    crystals: Crystals  #: moved by less than the tolerance, so that they have this symmetry exactly
    offsets: Ints  #: crystal `i` owns operations `offsets[i]:offsets[i + 1]`
    rotations: Floats  #: (operations, 3, 3), Cartesian: a vector `v` goes to `rotation @ v`
    images: Ints  #: (sites, MAX_OPERATIONS), the site of its cell that each of its crystal's operations takes it to


def find_symmetry(primitive: Crystals, tolerance: float) -> Symmetry:
    """The operations that hold within `tolerance`, in Å, of primitive cells on reduced bases."""
    largest = primitive.n_sites.max(initial=0)
    frac_coords = primitive.frac_coords.copy()
    offsets = np.zeros(len(primitive) + 1, int)
    rotations = np.empty((MAX_OPERATIONS * len(primitive) + 1, 3, 3))
    images = np.zeros((len(frac_coords), MAX_OPERATIONS), np.int32)
    scratch = _Scratch(
        vectors=np.empty((len(_COMBINATIONS), 3)),
        translation=np.empty(3),
        images=np.empty(largest, int),
        mean=np.empty((largest, 3)),
        codes=np.empty(MAX_OPERATIONS),
    )
    cells = (primitive.lattice, primitive.species, frac_coords, primitive.offsets)
    _find_all(*cells, tolerance, scratch, offsets, rotations, images)

    on_basis = rotations[: offsets[-1]]
    rows = row_of_each(offsets)
    lattice = _symmetric_lattices(primitive.lattice, on_basis, offsets)
    cartesian = (np.linalg.inv(lattice)[rows] @ on_basis @ lattice[rows]).mT
    exact = replace(primitive, lattice=lattice, frac_coords=frac_coords)
    return Symmetry(exact, offsets, np.ascontiguousarray(cartesian), images)


def _symmetric_lattices(lattice: Floats, rotations: Floats, offsets: Ints) -> Floats:
    """Stretch each lattice, without turning it, to its metric's mean over the rotations."""
    turned_bases = rotations @ lattice[row_of_each(offsets)]
    metric = np.add.reduceat(turned_bases @ turned_bases.mT, offsets[:-1]) / np.diff(offsets)[:, None, None]
    for _ in range(2):  # Newton's steps, from an error of the order of the tolerance
        lattice = (lattice + metric @ np.linalg.inv(lattice).mT) / 2
    return lattice


class _Scratch(NamedTuple):
    vectors: Floats
    translation: Floats
    images: Ints
    mean: Floats
    codes: Floats


@inlined
def _keeps(lattice: Floats, i: int, j: int, vectors: Floats, p: int, q: int, tolerance: float) -> bool:
    """Whether vectors `p` and `q` have the scalar product of basis vectors `i` and `j`."""
    slack = tolerance * (np.sqrt(row_dot(lattice, i, i)) + np.sqrt(row_dot(lattice, j, j)))
    return abs(row_dot(vectors, p, q) - row_dot(lattice, i, j)) <= slack


@inlined
def _lattice_rotations(lattice: Floats, tolerance: float, vectors: Floats, rotations: Floats) -> int:
    """Fill `rotations` with the integer matrices that keep the metric, and count them, up to one too many."""
    for p in range(len(vectors)):
        for axis in range(3):
            vectors[p, axis] = turned(lattice, _COMBINATIONS, p, axis)
    count = 0
    for p in range(len(vectors)):
        if not _keeps(lattice, 0, 0, vectors, p, p, tolerance):
            continue
        for q in range(len(vectors)):
            if not (
                _keeps(lattice, 1, 1, vectors, q, q, tolerance) and _keeps(lattice, 0, 1, vectors, p, q, tolerance)
            ):
                continue
            for r in range(len(vectors)):
                if (
                    count <= MAX_OPERATIONS
                    and _keeps(lattice, 2, 2, vectors, r, r, tolerance)
                    and _keeps(lattice, 0, 2, vectors, p, r, tolerance)
                    and _keeps(lattice, 1, 2, vectors, q, r, tolerance)
                ):
                    for axis in range(3):
                        rotations[count, 0, axis] = _COMBINATIONS[p, axis]
                        rotations[count, 1, axis] = _COMBINATIONS[q, axis]
                        rotations[count, 2, axis] = _COMBINATIONS[r, axis]
                    count += 1
    return count


@inlined
def _keep_matching(cell: Cell, tolerance: float, scratch: _Scratch, rotations: Floats, images: Ints) -> int:
    """Move to the front the rotations that carry the sites onto themselves with some translation, and count them."""
    n_sites = len(cell.species)
    origin = rarest_site(cell.species)
    effort = EFFORT * n_sites
    count = 0
    for rotation in rotations:
        for target in range(origin, n_sites):
            if cell.species[target] != cell.species[origin] or effort < 0:
                continue
            for axis in range(3):
                moved = turned(rotation, cell.frac_coords, origin, axis)
                scratch.translation[axis] = cell.frac_coords[target, axis] - moved
            placed = match_sites(cell, rotation, scratch.translation, tolerance, scratch.images)
            if placed < n_sites:
                effort -= placed
                continue
            for site in range(n_sites):
                images[site, count] = scratch.images[site]
            for entry in range(9):
                rotations[count, entry // 3, entry % 3] = rotation[entry // 3, entry % 3]
            count += 1
            break
    return count


@inlined
def _code(first: Floats, second: Floats) -> float:
    """A number that tells apart the products of two small integer matrices."""
    code = 0.0
    for row in range(3):
        for axis in range(3):
            code = 8 * code + turned(second, first, row, axis)
    return code


@inlined
def _is_group(rotations: Floats, images: Ints, codes: Floats) -> bool:
    """Whether every product of two operations is among them, as a rotation and as a map of the sites."""
    for g in range(len(rotations)):
        codes[g] = _code(rotations[g], _IDENTITY)
    for g in range(len(rotations)):
        for h in range(len(rotations)):
            code = _code(rotations[g], rotations[h])
            product = 0
            while product < len(rotations) and codes[product] != code:
                product += 1
            if product == len(rotations):
                return False
            for site in range(len(images)):
                if images[images[site, g], h] != images[site, product]:
                    return False
    return len(rotations) > 0


@inlined
def _average_sites(frac_coords: Floats, rotations: Floats, images: Ints, mean: Floats) -> None:
    """Move each site to the mean of where the operations put it.

    Each translation is taken to be the one that keeps the sites' centre, which makes them an exact group.
    """
    n_sites = len(frac_coords)
    mean[:n_sites] = 0.0
    for g in range(len(rotations)):
        for axis in range(3):
            translation = frac_coords[images[0, g], axis] - turned(rotations[g], frac_coords, 0, axis)
            drift = 0.0
            for site in range(n_sites):
                miss = turned(rotations[g], frac_coords, site, axis) + translation - frac_coords[images[site, g], axis]
                miss -= np.rint(miss)
                mean[images[site, g], axis] += miss
                drift += miss
            for site in range(n_sites):
                mean[site, axis] -= drift / n_sites
    for site in range(n_sites):
        for axis in range(3):
            frac_coords[site, axis] += mean[site, axis] / len(rotations)


@kernel
def _find_all(
    lattices: Floats,
    species: Ints,
    frac_coords: Floats,
    site_offsets: Ints,
    tolerance: float,
    scratch: _Scratch,
    offsets: Ints,
    rotations: Floats,
    all_images: Ints,
) -> None:
    """Fill `offsets`, `rotations` (on the basis, for row vectors) and `all_images`, and make the sites symmetric."""
    for row in range(len(lattices)):
        sites = slice(site_offsets[row], site_offsets[row + 1])
        cell = Cell(lattices[row], species[sites], frac_coords[sites])
        images = all_images[sites]
        found = rotations[offsets[row] :]
        count = 0
        trial = tolerance
        while count == 0 and trial > _ROUNDING:
            count = _lattice_rotations(cell.lattice, trial, scratch.vectors, found)
            count = _keep_matching(cell, trial, scratch, found[:count], images) if count <= MAX_OPERATIONS else 0
            if not _is_group(found[:count], images, scratch.codes):
                count = 0
            trial /= _TIGHTENING
        if count == 0:
            count = 1
            for entry in range(9):
                found[0, entry // 3, entry % 3] = _IDENTITY[entry // 3, entry % 3]
            for site in range(len(images)):
                images[site, 0] = site
        _average_sites(cell.frac_coords, found[:count], images, scratch.mean)
        offsets[row + 1] = offsets[row] + count

"""A cell filled from its asymmetric unit."""

import math
from collections.abc import Sequence

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.status import MAX_SITES, Status
from featurize.io.structures.cells import RefusedError, check_site_count
from featurize.runtime.compiling import inlined, kernel

#: Å. Images of one site this close are one site: 1/3 written as 0.33 moves them by 1% of an edge.
_SAME_IMAGE = 0.3
#: Å. A site this close to one of the same element that is in the cell already is a repeat of it.
_SAME_SITE = 0.05
#: How far an operation may stretch the cell, as a share of the product of two edges. 0.02 is about 1% or 1°.
_METRIC_TOLERANCE = 0.02


def lattice_of(lengths: Sequence[float], angles: Sequence[float]) -> Floats:
    """Rows a, b, c from Å and degrees, with a along x and b in the xy plane."""
    a, b, c = lengths
    cos_alpha, cos_beta, cos_gamma = [0.0 if angle == 90 else math.cos(math.radians(angle)) for angle in angles]
    squared_volume = 1 - cos_alpha**2 - cos_beta**2 - cos_gamma**2 + 2 * cos_alpha * cos_beta * cos_gamma
    if min(lengths) <= 0 or squared_volume <= 1e-12:
        raise RefusedError("its edges and angles enclose no volume", Status.DEGENERATE_CELL)
    sin_gamma = math.sqrt(1 - cos_gamma**2)
    c_y = c * (cos_alpha - cos_beta * cos_gamma) / sin_gamma
    c_z = c * math.sqrt(squared_volume) / sin_gamma
    return np.array([[a, 0, 0], [b * cos_gamma, b * sin_gamma, 0], [c * cos_beta, c_y, c_z]])


def fits_cell(operations: Floats, lattice: Floats) -> bool:
    """Whether each operation keeps the cell's lengths and angles, as a symmetry must."""
    return len(operations) == 1 or _largest_strain(operations, lattice) < _METRIC_TOLERANCE


def filled_cell(coords: Floats, species: Ints, operations: Floats, lattice: Floats) -> tuple[Floats, Ints]:
    """Every site's coordinates, and the listed site that it is an image of. `operations` is (n, 3, 4)."""
    check_site_count(len(coords))
    positions, owners = _fill(coords, species, operations, lattice)
    check_site_count(len(positions))
    return positions, owners


@kernel
def _largest_strain(operations: Floats, lattice: Floats) -> float:
    metric = np.zeros((3, 3))
    for i, j, k in np.ndindex(3, 3, 3):
        metric[i, j] += lattice[i, k] * lattice[j, k]
    largest = 0.0
    for operation in operations:
        for i, j in np.ndindex(3, 3):
            turned = 0.0
            for k, m in np.ndindex(3, 3):
                turned += operation[k, i] * metric[k, m] * operation[m, j]
            strain = math.fabs(turned - metric[i, j]) / math.sqrt(metric[i, i] * metric[j, j])
            largest = max(largest, strain)
    return largest


@inlined
def _are_within(distance: float, positions: Floats, one: int, other: int, lattice: Floats) -> bool:
    u = positions[one, 0] - positions[other, 0]
    v = positions[one, 1] - positions[other, 1]
    w = positions[one, 2] - positions[other, 2]
    u, v, w = u - np.rint(u), v - np.rint(v), w - np.rint(w)
    squared = 0.0
    for axis in range(3):
        squared += (u * lattice[0, axis] + v * lattice[1, axis] + w * lattice[2, axis]) ** 2
    return squared < distance**2


@kernel
def _fill(coords: Floats, species: Ints, operations: Floats, lattice: Floats) -> tuple[Floats, Ints]:
    """The first operation is the identity. It stops one site past the limit, so no file takes long."""
    room = min(len(coords) * len(operations), MAX_SITES + 1)
    positions = np.empty((room, 3))
    owners = np.empty(room, np.int64)
    end = 0
    for site in range(len(coords)):
        start = end
        for operation in operations:
            if end == room:
                return positions, owners
            for axis in range(3):
                positions[end, axis] = operation[axis, 3]
                for k in range(3):
                    positions[end, axis] += operation[axis, k] * coords[site, k]
            repeated = False
            for other in range(start if end > start else 0, end):
                distance = _SAME_IMAGE if other >= start else _SAME_SITE
                if species[owners[other]] == species[site] and _are_within(distance, positions, end, other, lattice):
                    repeated = True
                    break
            if not repeated:
                owners[end] = site
                end += 1
            elif end == start:
                break
    return positions[:end], owners[:end]

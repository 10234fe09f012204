"""Cells that look rattled: they have no symmetry, and no site sits in the middle of its neighbours.

A site's lopsidedness is the length of the mean direction of its bonds, from 0 to 1. Relaxed crystals have lopsided
sites too, such as a bridging oxygen, but hardly ever only those.
"""

import numpy as np

from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import N_ELEMENTS
from featurize.graphs.site_environment import Environments
from featurize.runtime.compiling import inlined, kernel
from featurize.voronoi.tessellation import Tessellation

#: Of `lopsidedness`. One in a hundred of Materials Project's relaxed crystals exceeds it (`benchmarks/distortion.py`).
DISTORTED = 0.045
#: Sites that a translation relates lean the same way, to this much.
_SAME_LEAN = 1e-3


def lopsidedness(crystals: Crystals, faces: Tessellation, environments: Environments) -> Floats:
    """The geometric mean of that of the best centred site and the best centred element; 0 for a symmetric crystal."""
    return _lopsidedness(crystals.species, crystals.offsets, faces, environments)


def is_distorted(crystals: Crystals, faces: Tessellation, environments: Environments) -> Bools:
    """Which crystals are too far from any minimum for one pass to judge."""
    return lopsidedness(crystals, faces, environments) > DISTORTED


@inlined
def _lean(faces: Tessellation, environments: Environments, site: int) -> tuple[float, float, float]:
    x = y = z = 0.0
    for face in range(faces.offsets[site], faces.offsets[site + 1]):
        share = environments.bond_share[face]
        x += share * faces.direction[face, 0]
        y += share * faces.direction[face, 1]
        z += share * faces.direction[face, 2]
    return x, y, z


@inlined
def _of_crystal(
    species: Ints, first: int, last: int, faces: Tessellation, environments: Environments, leans: Floats, sums: Floats
) -> float:
    """`leans` gets that of each class of sites, and `sums` each element's squares and count."""
    least, n_nodes = 1.0, 0
    for site in range(first, last):
        sums[species[site], 0] = sums[species[site], 1] = 0
    for site in range(first, last):
        x, y, z = _lean(faces, environments, site)
        node = environments.node[site]
        if node == n_nodes:
            leans[node, 0], leans[node, 1], leans[node, 2] = x, y, z
            n_nodes += 1
        square = x * x + y * y + z * z
        is_turned = abs(x - leans[node, 0]) + abs(y - leans[node, 1]) + abs(z - leans[node, 2]) > _SAME_LEAN
        if is_turned or square < _SAME_LEAN**2:
            return 0.0
        least = min(least, square)
        sums[species[site], 0] += square
        sums[species[site], 1] += 1
    least_of_element = 1.0
    for site in range(first, last):
        least_of_element = min(least_of_element, sums[species[site], 0] / sums[species[site], 1])
    return float((least * least_of_element) ** 0.25)


@kernel
def _lopsidedness(species: Ints, offsets: Ints, faces: Tessellation, environments: Environments) -> Floats:
    found = np.zeros(len(offsets) - 1)
    leans = np.empty((len(species), 3))
    sums = np.empty((N_ELEMENTS, 2))
    for row in range(len(found)):
        if faces.status[row] == 0:
            found[row] = _of_crystal(species, offsets[row], offsets[row + 1], faces, environments, leans, sums)
    return found

"""Slabs, wires and molecules in boxes: cells whose sites do not connect in three dimensions.

Two sites are connected if they share a Voronoi face and are no farther apart than a gap of vacuum.
The dimensionality of a connected set is the rank of the lattice translations that lead from a site
to its own images (Larsen et al., Phys. Rev. Materials 3, 034003, 2019). A framework has three
however large its pores are.
"""

import numpy as np

from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.runtime.compiling import inlined, kernel
from featurize.voronoi.neighbours import SITE_MASK, image_of
from featurize.voronoi.tessellation import Tessellation

#: Å. A gap of vacuum is wider than the first of these, which exceeds the longest contact in an elemental
#: solid (5.3 Å, in caesium). An inflated cell gets `GAP_IN_BONDS` times its shortest bond, up to the second.
VACUUM_GAP = (6.0, 9.0)
GAP_IN_BONDS = 1.5


def has_vacuum(crystals: Crystals, faces: Tessellation) -> Bools:
    """Which crystals have no part that extends in three dimensions."""
    vacuum = np.zeros(len(crystals), bool)
    rows = np.flatnonzero(faces.status == 0)
    starts = faces.offsets[crystals.offsets[rows]]
    gap = np.clip(GAP_IN_BONDS * np.minimum.reduceat(faces.length, starts), *VACUUM_GAP)
    wide = np.maximum.reduceat(faces.length, starts) > gap  # All faces together always connect.
    if wide.any():
        vacuum[rows[wide]] = _dimensions(crystals.offsets, rows[wide], gap[wide], faces) < 3
    return vacuum


@inlined
def _widen(span: Ints, rank: int, x: int, y: int, z: int) -> int:
    """The rank once a translation is added. `span` is a line's direction, or a plane's normal."""
    a, b, c = span[0], span[1], span[2]
    if rank == 2:
        return 3 if a * x + b * y + c * z != 0 else 2
    if rank == 1:
        x, y, z = b * z - c * y, c * x - a * z, a * y - b * x
    if x == 0 and y == 0 and z == 0:
        return rank
    span[0], span[1], span[2] = x, y, z
    return rank + 1


@inlined
def _explore(
    faces: Tessellation, first: int, seed: int, gap: float, reached: Bools, image: Ints, queue: Ints, span: Ints
) -> int:
    """Walk breadth-first from one site, and give the dimensionality of all that it reaches."""
    queue[0], reached[seed] = seed, True
    head, n_queued, rank = 0, 1, 0
    while head < n_queued and rank < 3:
        site = queue[head]
        head += 1
        for face in range(faces.offsets[site], faces.offsets[site + 1]):
            if faces.length[face] > gap or rank == 3:
                continue
            tag = faces.tag[face]
            other = first + (tag & SITE_MASK)
            x = image[site, 0] + image_of(tag, 0)
            y = image[site, 1] + image_of(tag, 1)
            z = image[site, 2] + image_of(tag, 2)
            if reached[other]:
                rank = _widen(span, rank, x - image[other, 0], y - image[other, 1], z - image[other, 2])
            else:
                image[other, 0], image[other, 1], image[other, 2] = x, y, z
                queue[n_queued], reached[other] = other, True
                n_queued += 1
    return rank


@kernel
def _dimensions(offsets: Ints, rows: Ints, gaps: Floats, faces: Tessellation) -> Ints:
    """For each of the rows, the dimensionality of its most extended part."""
    n_sites = offsets[-1]
    reached = np.zeros(n_sites, np.bool_)
    image = np.zeros((n_sites, 3), np.int64)
    queue = np.zeros(n_sites, np.int64)
    span = np.zeros(3, np.int64)
    dimensions = np.zeros(len(rows), np.int64)
    for index in range(len(rows)):
        first, last = offsets[rows[index]], offsets[rows[index] + 1]
        for seed in range(first, last):
            if dimensions[index] < 3 and not reached[seed]:
                found = _explore(faces, first, seed, gaps[index], reached, image, queue, span)
                dimensions[index] = max(dimensions[index], found)
    return dimensions

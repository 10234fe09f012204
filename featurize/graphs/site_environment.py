"""What each site sees through its faces, and which sites see the same. All of it is scale-free."""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.runtime.compiling import inlined, kernel
from featurize.runtime.simd import WIDTH, choose, load, splat, store
from featurize.voronoi.neighbours import SITE_MASK
from featurize.voronoi.tessellation import Tessellation

#: Legendre polynomials P1 to P6 describe the angles between faces.
ORDERS = 6
#: Sites whose marks agree this well share a node, which moves an energy by far under 1 meV.
_TOLERANCE = 2e-5
_REFINEMENTS = 4
FINGERPRINT_WIDTH = 6


class Environments(NamedTuple):
    """Per face unless noted. Each goes to zero with a face's area, so new faces arrive smoothly."""

    share: Floats  #: of the site's solid angle
    bond_share: Floats  #: the same squared and normalised, which picks out the nearest shell
    #: (3 · ORDERS, faces): Σ P(cos θ) over the site's faces, weighted by share, by bond share, and
    #: by the bond share of faces to this face's element
    angles: Floats
    node: Ints  #: per site: its class of equivalent sites, numbered by first appearance
    n_nodes: Ints  #: per crystal: how many classes
    #: per crystal: moments of its sites' marks, equal for equal structures whatever their cell,
    #: orientation and volume, and close for close ones; NaN where there are no cells
    fingerprint: Floats


def describe_sites(crystals: Crystals, faces: Tessellation) -> Environments:
    """Shares, angles and equivalent sites for the crystals that have cells."""
    n_faces = len(faces.tag) + WIDTH
    found = Environments(
        np.empty(n_faces),
        np.empty(n_faces),
        np.empty((3 * ORDERS, n_faces)),
        np.zeros(len(crystals.species), np.int64),
        np.zeros(len(crystals), np.int64),
        np.full((len(crystals), FINGERPRINT_WIDTH), np.nan, np.float32),
    )
    scratch = np.zeros((4, int(np.diff(faces.offsets).max(initial=0)) + WIDTH))
    marks = np.empty((2, int(crystals.n_sites[faces.status == 0].max(initial=0)), 3))
    _describe(crystals.species, crystals.offsets, faces, found, scratch, marks)
    return found


@inlined
def _share_solid_angle(faces: Tessellation, start: int, end: int, found: Environments) -> None:
    """Each face counts as a disc of its area, centred on its bond."""
    total = squares = 0.0
    for face in range(start, end):
        height = faces.length[face] / 2
        angle = 1 - height / np.sqrt(height * height + faces.area[face] / np.pi)
        found.share[face], total, squares = angle, total + angle, squares + angle * angle
    for face in range(start, end):
        found.bond_share[face] = found.share[face] * found.share[face] / squares
        found.share[face] /= total


@inlined
def _sum_angles(start: int, n: int, x: Floats, y: Floats, z: Floats, kind: Floats, found: Environments) -> None:
    """Lanes run over the site's faces; those past its last are overwritten by the next site."""
    for block in range(0, n, WIDTH):
        xs, ys, zs, kinds = load(x, block), load(y, block), load(z, block), load(kind, block)
        at = start + block
        for row in range(3 * ORDERS):
            store(found.angles[row], at, splat(0.0))
        for other in range(n):
            cosine = xs * x[other] + ys * y[other] + zs * z[other]
            share, bond_share = found.share[start + other], found.bond_share[start + other]
            alike = choose((kinds >= kind[other]) & (kind[other] >= kinds), bond_share, 0.0)
            before, legendre = splat(1.0), cosine
            for order in range(ORDERS):
                by_share, by_bond = found.angles[order], found.angles[ORDERS + order]
                by_kind = found.angles[2 * ORDERS + order]
                store(by_share, at, load(by_share, at) + legendre * share)
                store(by_bond, at, load(by_bond, at) + legendre * bond_share)
                store(by_kind, at, load(by_kind, at) + legendre * alike)
                up, down = (2 * order + 3) / (order + 2), (order + 1) / (order + 2)
                before, legendre = legendre, cosine * legendre * up - before * down


@inlined
def _first_mark(element: int, start: int, end: int, found: Environments, mark: Floats) -> None:
    """Three numbers that tell unlike cells apart. Even and odd orders separate fcc from hcp."""
    even = odd = squares = 0.0
    for face in range(start, end):
        share = found.share[face]
        even += share * (found.angles[3, face] + 0.7 * found.angles[5, face] + 0.4 * found.angles[1, face])
        odd += share * (found.angles[2, face] + 0.6 * found.angles[4, face] + 0.3 * found.angles[0, face])
        squares += share * share
    mark[0], mark[1] = 4 * even + (element * 0.618034) % 1, 4 * odd + (element * 0.414214) % 1
    mark[2] = 4 * squares + (element * 0.732051) % 1


@inlined
def _refine(faces: Tessellation, offsets: Ints, found: Environments, old: Floats, new: Floats) -> None:
    """Mix the neighbours' marks into each site's, as the network's blocks will mix their states."""
    for site in range(len(offsets) - 1):
        a = b = c = 0.0
        for face in range(np.uint64(offsets[site]), np.uint64(offsets[site + 1])):
            other, share = faces.tag[face] & SITE_MASK, found.share[face]
            a += share * old[other, 1]
            b += found.bond_share[face] * old[other, 2]
            c += share * old[other, 0] / (1 + abs(old[other, 2]))
        new[site, 0], new[site, 1] = 0.7 * old[site, 0] + 0.6 * a, 0.7 * old[site, 1] - 0.6 * b
        new[site, 2] = 0.7 * old[site, 2] + 0.6 * c


@inlined
def _number_classes(species: Ints, marks: Floats, leaders: Ints, node: Ints) -> int:
    n_classes = 0
    for site in range(len(species)):
        found = n_classes
        for index in range(n_classes):
            leader = leaders[index]
            if abs(marks[site, 0] - marks[leader, 0]) < _TOLERANCE:
                apart = max(abs(marks[site, 1] - marks[leader, 1]), abs(marks[site, 2] - marks[leader, 2]))
                if apart < _TOLERANCE and species[site] == species[leader]:
                    found = index
                    break
        if found == n_classes:
            leaders[n_classes], n_classes = site, n_classes + 1
        node[site] = found
    return n_classes


@inlined
def _take_moments(marks: Floats, n_sites: int, fingerprint: Floats) -> None:
    """The mean and standard deviation of each of the three marks."""
    for axis in range(3):
        mean = squares = 0.0
        for site in range(n_sites):
            mean += marks[site, axis] / n_sites
        for site in range(n_sites):
            squares += (marks[site, axis] - mean) * (marks[site, axis] - mean) / n_sites
        fingerprint[axis], fingerprint[3 + axis] = mean, np.sqrt(squares)


@kernel
def _describe(
    species: Ints, offsets: Ints, faces: Tessellation, found: Environments, scratch: Floats, marks: Floats
) -> None:
    x, y, z, kind = scratch[0], scratch[1], scratch[2], scratch[3]
    leaders = np.empty(marks.shape[1], np.int64)
    for row in range(len(offsets) - 1):
        if faces.status[row] != 0:
            continue
        first, last = offsets[row], offsets[row + 1]
        for site in range(first, last):
            start, end = faces.offsets[site], faces.offsets[site + 1]
            _share_solid_angle(faces, np.uint64(start), np.uint64(end), found)
            for index in range(end - start):
                face = np.uint64(start + index)
                x[index], y[index] = faces.direction[face, 0], faces.direction[face, 1]
                z[index] = faces.direction[face, 2]
                kind[index] = species[first + (faces.tag[face] & SITE_MASK)]
            _sum_angles(start, end - start, x, y, z, kind, found)
            _first_mark(species[site], np.uint64(start), np.uint64(end), found, marks[0, site - first])
        for step in range(_REFINEMENTS):
            _refine(faces, faces.offsets[first : last + 1], found, marks[step % 2], marks[1 - step % 2])
        final = marks[_REFINEMENTS % 2]
        found.n_nodes[row] = _number_classes(species[first:last], final, leaders, found.node[first:last])
        _take_moments(final, last - first, found.fingerprint[row])

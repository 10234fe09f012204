"""Primitive cells, in the one form in which structures are compared."""

import numpy as np

from featurize.crystals.arrays import Floats, Ints, offsets_of, row_of_each
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import N_ELEMENTS
from featurize.runtime.compiling import inlined, kernel
from featurize.voronoi.lattice import invert, reduce_lattice, row_dot

#: Å along each edge, by which a translation may miss a site. pymatgen's `get_primitive_structure` allows the same.
SITE_TOLERANCE = 0.25


def primitive_cells(crystals: Crystals) -> Crystals:
    """Each crystal in a reduced primitive cell of 1 Å³ a site, its sites sorted with the rarest element first."""
    rows = row_of_each(crystals.offsets)
    _, element, abundance = np.unique(rows * N_ELEMENTS + crystals.species, return_inverse=True, return_counts=True)
    rarity = rows * (abundance.max() + 1) + abundance[element]
    order = np.argsort(rarity * N_ELEMENTS + crystals.species, kind="stable")
    lattice = crystals.lattice.copy()
    species = crystals.species[order]
    frac_coords = crystals.frac_coords[order]
    n_sites = _shrink_all(lattice, species, frac_coords, crystals.offsets)
    kept = np.arange(len(species)) - crystals.offsets[rows] < n_sites[rows]
    cells = Crystals(lattice, species[kept], frac_coords[kept], offsets_of(n_sites), crystals.status)
    return cells.scaled_to(np.ones(len(cells)))


@inlined
def multiply(vectors: Floats, matrix: Floats, result: Floats) -> None:
    """`vectors @ matrix`. The result may be `vectors` itself."""
    for row in range(len(vectors)):
        x, y, z = vectors[row, 0], vectors[row, 1], vectors[row, 2]
        for axis in range(3):
            result[row, axis] = x * matrix[0, axis] + y * matrix[1, axis] + z * matrix[2, axis]


@inlined
def count_rarest(species: Ints) -> int:
    """The sites of the rarest element, which come first."""
    count = 1
    while count < len(species) and species[count] == species[0]:
        count += 1
    return count


@inlined
def _change_basis(lattice: Floats, frac_coords: Floats, axis: int, edge: Floats, dual: Floats) -> None:
    """Replace one edge by a vector given in fractional coordinates, and reduce the result."""
    multiply(frac_coords, lattice, frac_coords)
    for k in range(3):
        lattice[axis, k] = edge[0] * lattice[0, k] + edge[1] * lattice[1, k] + edge[2] * lattice[2, k]
    reduce_lattice(lattice)
    invert(lattice, dual)
    multiply(frac_coords, dual.T, frac_coords)


@inlined
def _lands_on(lattice: Floats, start: Floats, shift: Floats, end: Floats) -> bool:
    for axis in range(3):
        miss = start[axis] + shift[axis] - end[axis]
        miss -= np.rint(miss)
        if miss * miss * row_dot(lattice, axis, axis) > SITE_TOLERANCE**2:
            return False
    return True


@inlined
def _find_images(lattice: Floats, species: Ints, frac_coords: Floats, shift: Floats, start: int, image: Ints) -> int:
    """Note the like site on which the shift puts each site, from `start` on. Give one that has none, or -1."""
    for step in range(len(species)):
        site = (start + step) % len(species)
        image[site] = -1
        for other in range(len(species)):
            if species[other] == species[site] and _lands_on(lattice, frac_coords[site], shift, frac_coords[other]):
                image[site] = other
                break
        if image[site] < 0:
            return site
    return -1


@inlined
def _cycles_in(order: int, image: Ints) -> bool:
    """Whether each site comes back to itself in exactly this many steps."""
    for site in range(len(image)):
        reached = site
        for step in range(1, order + 1):
            reached = image[reached]
            if (reached == site) != (step == order):
                return False
    return True


@inlined
def _find_shift(lattice: Floats, species: Ints, frac_coords: Floats, shift: Floats, image: Ints) -> int:
    """Find a translation of the crystal that is 1/order of a lattice vector. Give its axis, or -1 if none exists.

    It must take the first site to a like one. Some multiple of any translation is exactly 1/order
    along an axis, and so can replace that edge.
    """
    n_rarest = count_rarest(species)
    misfit = 0
    for order in range(2, n_rarest + 1):
        if n_rarest % order or len(species) % order:
            continue
        for other in range(1, n_rarest):
            edge = -1
            for axis in range(3):
                steps = np.rint((frac_coords[other, axis] - frac_coords[0, axis]) * order) % order
                shift[axis] = steps / order
                if steps == 1:
                    edge = axis
            if edge < 0 or not _lands_on(lattice, frac_coords[0], shift, frac_coords[other]):
                continue
            # A defect that spoiled the last shift will spoil most, so it is looked at first.
            misfit = _find_images(lattice, species, frac_coords, shift, max(misfit, 0), image)
            if misfit < 0 and _cycles_in(order, image[: len(species)]):
                return edge
    return -1


@inlined
def _merge_images(species: Ints, frac_coords: Floats, shift: Floats, image: Ints) -> int:
    """Keep one site of each cycle of `image`, at the cycle's mean position. Give how many are left."""
    n_kept = 0
    for site in range(len(species)):
        if image[site] < 0:
            continue
        for axis in range(3):
            drift = 0.0
            steps = 1
            member = image[site]
            while member != site:
                miss = frac_coords[member, axis] - steps * shift[axis] - frac_coords[site, axis]
                drift += miss - np.rint(miss)
                steps += 1
                member = image[member]
            frac_coords[n_kept, axis] = frac_coords[site, axis] + drift / steps
        member = site
        while image[member] >= 0:
            following = image[member]
            image[member] = -1
            member = following
        species[n_kept] = species[site]
        n_kept += 1
    return n_kept


@kernel
def _shrink_all(lattices: Floats, all_species: Ints, all_coords: Floats, offsets: Ints) -> Ints:
    """Divide each cell until no translation is left. Its sites end up at the start of its place in the arrays."""
    n_sites = np.empty(len(lattices), np.int64)
    image = np.empty(len(all_species), np.int64)
    shift = np.empty(3)
    dual = np.empty((3, 3))
    for row in range(len(lattices)):
        first = offsets[row]
        last = offsets[row + 1]
        edge = 0
        for axis in range(3):
            shift[axis] = axis == edge
        while edge >= 0:
            _change_basis(lattices[row], all_coords[first:last], edge, shift, dual)
            edge = _find_shift(lattices[row], all_species[first:last], all_coords[first:last], shift, image)
            if edge >= 0:
                last = first + _merge_images(all_species[first:last], all_coords[first:last], shift, image)
        n_sites[row] = last - first
    return n_sites

"""The smallest cell of each crystal, and the way back to the cell that was given."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints, offsets_of, row_of_each
from featurize.crystals.batch import Crystals
from featurize.runtime.compiling import inlined, kernel
from featurize.symmetry.matching import EFFORT, Cell, match_sites, rarest_site
from featurize.voronoi.lattice import invert, reduce_lattice


@dataclass(frozen=True)
class Primitive:
    """Primitive cells on reduced bases, in the orientation of the crystals that they came from."""

    crystals: Crystals
    given: Crystals
    site_of: Ints  #: for each given site, its site in `crystals`

    def in_given_cells(self, moved: Crystals) -> Crystals:
        """The given cells, with their sites in their order, once the primitive ones have been strained and moved."""
        multiples = np.rint(self.given.lattice @ np.linalg.inv(self.crystals.lattice))
        rows = row_of_each(self.given.offsets)
        unwrapped = np.einsum("si,sij->sj", self.given.frac_coords, multiples[rows])
        shifts = np.rint(unwrapped - self.crystals.frac_coords[self.site_of])
        frac_coords = np.einsum("si,sij->sj", moved.frac_coords[self.site_of] + shifts, np.linalg.inv(multiples)[rows])
        return replace(self.given, lattice=multiples @ moved.lattice, frac_coords=frac_coords)


def primitive_cells(crystals: Crystals, tolerance: float) -> Primitive:
    """Take out every translation that carries a crystal onto itself within `tolerance`, in Å."""
    lattice = crystals.lattice.copy()
    species = crystals.species.copy()
    frac_coords = crystals.frac_coords.copy()
    site_of = np.arange(len(species)) - np.repeat(crystals.offsets[:-1], crystals.n_sites)
    n_sites = crystals.n_sites
    largest = n_sites.max(initial=0)
    scratch = _Scratch(np.eye(3), np.empty((3, 3)), np.empty(3), np.empty(largest, int), np.empty(largest, int))
    _shrink_all(lattice, species, frac_coords, crystals.offsets, tolerance, scratch, site_of, n_sites)
    kept = np.arange(len(species)) < np.repeat(crystals.offsets[:-1] + n_sites, crystals.n_sites)
    offsets = offsets_of(n_sites)
    smallest = Crystals(lattice, species[kept], frac_coords[kept], offsets, crystals.status)
    return Primitive(smallest, crystals, site_of + np.repeat(offsets[:-1], crystals.n_sites))


class _Scratch(NamedTuple):
    identity: Floats
    dual: Floats
    translation: Floats
    images: Ints
    merged: Ints


@inlined
def _change_basis(points: Floats, matrix: Floats) -> None:
    """`points = points @ matrix`."""
    for point in points:
        a, b, c = point[0], point[1], point[2]
        for axis in range(3):
            point[axis] = a * matrix[0, axis] + b * matrix[1, axis] + c * matrix[2, axis]


@inlined
def _is_prime(number: int) -> bool:
    divisor = 2
    while number % divisor:
        divisor += 1
    return divisor == number


@inlined
def _snap(lattice: Floats, translation: Floats, order: int, tolerance: float) -> bool:
    """Round a translation to multiples of 1/`order`, if it is that near to them."""
    for axis in range(3):
        error = translation[axis] - np.rint(translation[axis] * order) / order
        if error**2 * (lattice[axis, 0] ** 2 + lattice[axis, 1] ** 2 + lattice[axis, 2] ** 2) > 4 * tolerance**2:
            return False
    for axis in range(3):
        translation[axis] = (np.rint(translation[axis] * order) % order) / order
    return translation[0] + translation[1] + translation[2] > 0


@inlined
def _find_translation(cell: Cell, tolerance: float, scratch: _Scratch) -> int:
    """The order of a translation that the cell has, or 0. A group that has any has one of prime order."""
    n_sites = len(cell.species)
    origin = rarest_site(cell.species)
    effort = EFFORT * n_sites
    for order in range(2, n_sites + 1):
        if n_sites % order or not _is_prime(order):
            continue
        for site in range(origin + 1, n_sites):
            for axis in range(3):
                scratch.translation[axis] = cell.frac_coords[site, axis] - cell.frac_coords[origin, axis]
            if effort > 0 and _snap(cell.lattice, scratch.translation, order, tolerance):
                placed = match_sites(cell, scratch.identity, scratch.translation, tolerance, scratch.images)
                if placed == n_sites:
                    return order
                effort -= placed
    return 0


@inlined
def _merge_sites(cell: Cell, scratch: _Scratch) -> int:
    """Keep the first site of each cycle of `scratch.images`, note in `scratch.merged` where each went, and count."""
    scratch.merged[: len(cell.species)] = -1
    n_kept = 0
    for first in range(len(cell.species)):
        if scratch.merged[first] >= 0:
            continue
        site = first
        while scratch.merged[site] < 0:
            scratch.merged[site] = n_kept
            site = scratch.images[site]
        cell.species[n_kept] = cell.species[first]
        for axis in range(3):
            cell.frac_coords[n_kept, axis] = cell.frac_coords[first, axis]
        n_kept += 1
    return n_kept


@inlined
def _adopt_translation(lattice: Floats, translation: Floats, order: int) -> None:
    """Put in place of one basis vector the multiple of the translation that has 1/`order` of it."""
    row = 0
    while translation[row] == 0:
        row += 1
    multiple = 1
    while np.rint(multiple * translation[row] * order) % order != 1:
        multiple += 1
    for axis in range(3):
        component = 0.0
        for other in range(3):
            component += np.rint(multiple * translation[other] * order) % order / order * lattice[other, axis]
        lattice[row, axis] = component


@inlined
def _reduce(lattice: Floats, positions: Floats, dual: Floats) -> None:
    """Reduce the basis, and turn Cartesian positions into coordinates on it."""
    reduce_lattice(lattice)
    invert(lattice, dual)
    _change_basis(positions, dual.T)


@kernel
def _shrink_all(
    lattices: Floats,
    species: Ints,
    frac_coords: Floats,
    offsets: Ints,
    tolerance: float,
    scratch: _Scratch,
    site_of: Ints,
    n_sites: Ints,
) -> None:
    """Leave each primitive cell in the first `n_sites` places of its crystal."""
    for row in range(len(lattices)):
        start = offsets[row]
        order = 1
        while order:
            end = start + n_sites[row]
            cell = Cell(lattices[row], species[start:end], frac_coords[start:end])
            _change_basis(cell.frac_coords, cell.lattice)
            if order > 1:
                _adopt_translation(cell.lattice, scratch.translation, order)
            _reduce(cell.lattice, cell.frac_coords, scratch.dual)
            order = _find_translation(cell, tolerance, scratch)
            if order:
                n_sites[row] = _merge_sites(cell, scratch)
                for site in range(start, offsets[row + 1]):
                    site_of[site] = scratch.merged[site_of[site]]

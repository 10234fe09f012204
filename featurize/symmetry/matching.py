"""Whether a rotation and a translation carry a crystal onto itself."""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.runtime.compiling import inlined

#: Sites that failed trials may look up, for each site of the cell. A large cell with one defect would take
#: cubic time without it. Symmetry that is missed costs speed and nothing else.
EFFORT = 200


class Cell(NamedTuple):
    """One crystal, on a reduced basis."""

    lattice: Floats
    species: Ints
    frac_coords: Floats


@inlined
def rarest_site(species: Ints) -> int:
    """The first site of the element with the fewest. Every operation takes it to one of these."""
    best = 0
    fewest = len(species) + 1
    for site in range(len(species)):
        if site == 0 or species[site] != species[site - 1]:
            count = 0
            for other in species:
                count += other == species[site]
            if count < fewest:
                best = site
                fewest = count
    return best


@inlined
def turned(rotation: Floats, frac_coords: Floats, site: int, axis: int) -> float:
    """One coordinate of `frac_coords[site] @ rotation`."""
    x = frac_coords[site]
    return x[0] * rotation[0, axis] + x[1] * rotation[1, axis] + x[2] * rotation[2, axis]


@inlined
def _site_at(cell: Cell, element: int, a: float, b: float, c: float, tolerance: float) -> int:
    """The site of this element within `tolerance` of a point in fractional coordinates, or -1."""
    for site in range(len(cell.species)):
        if cell.species[site] != element:
            continue
        da = a - cell.frac_coords[site, 0]
        db = b - cell.frac_coords[site, 1]
        dc = c - cell.frac_coords[site, 2]
        da -= np.rint(da)
        db -= np.rint(db)
        dc -= np.rint(dc)
        square = 0.0
        for axis in range(3):
            square += (da * cell.lattice[0, axis] + db * cell.lattice[1, axis] + dc * cell.lattice[2, axis]) ** 2
        if square <= tolerance**2:
            return site
    return -1


@inlined
def match_sites(cell: Cell, rotation: Floats, translation: Floats, tolerance: float, images: Ints) -> int:
    """Fill `images` with where `x @ rotation + translation` takes each site, up to the first that lands on none.

    Gives how many sites it placed. Sites are further apart than twice the tolerance, so no two share an image.
    """
    for site in range(len(cell.species)):
        a = turned(rotation, cell.frac_coords, site, 0) + translation[0]
        b = turned(rotation, cell.frac_coords, site, 1) + translation[1]
        c = turned(rotation, cell.frac_coords, site, 2) + translation[2]
        images[site] = _site_at(cell, cell.species[site], a, b, c, tolerance)
        if images[site] < 0:
            return site
    return len(cell.species)

"""The nearest neighbours of one element's sites, which tell a peroxide from an oxide and a sulfate from a sulfide."""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.runtime.compiling import inlined, kernel
from featurize.voronoi.lattice import invert, reduce_lattice, row_dot

N_NEAREST = 4
# A cell with a shorter period, in Å, has collapsed, and a search would visit images without end.
_SHORTEST_PERIOD = 0.5


class Neighbours(NamedTuple):
    """Each site's nearest neighbours, nearest first. A missing one is element 0 at an infinite distance."""

    distances: Floats  #: (sites, N_NEAREST), Å
    species: Ints  #: (sites, N_NEAREST)


def nearest_neighbours(crystals: Crystals, sites: Ints, radius: float) -> Neighbours:
    """The neighbours within `radius` Å of some sites, given in rising order. Periodic images count."""
    squares = np.full((len(sites), N_NEAREST), radius**2)
    species = np.zeros((len(sites), N_NEAREST), np.uint8)
    if len(sites):
        ends = np.searchsorted(sites, crystals.offsets)
        cells = (crystals.lattice, crystals.species, crystals.frac_coords, crystals.offsets)
        scratch = (np.empty((3, 3)), np.empty((3, 3)), np.empty((crystals.n_sites.max(), 3)))
        _search(*cells, sites, ends, squares, species, *scratch)
    return Neighbours(np.where(species > 0, np.sqrt(squares), np.inf), species)


@inlined
def _reduce_cell(lattice: Floats, frac_coords: Floats, basis: Floats, dual: Floats, coords: Floats) -> bool:
    """Fill in the reduced basis, its dual and the coordinates on it. False for a collapsed or broken cell."""
    for i in range(3):
        for axis in range(3):
            basis[i, axis] = lattice[i, axis]
    sound = reduce_lattice(basis) and invert(basis, dual) > 0
    for i in range(3):
        sound = sound and row_dot(basis, i, i) >= _SHORTEST_PERIOD**2
        a = lattice[0, 0] * dual[i, 0] + lattice[0, 1] * dual[i, 1] + lattice[0, 2] * dual[i, 2]
        b = lattice[1, 0] * dual[i, 0] + lattice[1, 1] * dual[i, 1] + lattice[1, 2] * dual[i, 2]
        c = lattice[2, 0] * dual[i, 0] + lattice[2, 1] * dual[i, 1] + lattice[2, 2] * dual[i, 2]
        for site in range(len(frac_coords)):
            coords[site, i] = a * frac_coords[site, 0] + b * frac_coords[site, 1] + c * frac_coords[site, 2]
            sound = sound and abs(coords[site, i]) < 1e9
    return sound


@inlined
def _insert(squares: Floats, found: Ints, square: float, element: int) -> None:
    """Put a neighbour in its place by distance; the farthest drops out."""
    place = N_NEAREST - 1
    while place > 0 and squares[place - 1] > square:
        squares[place] = squares[place - 1]
        found[place] = found[place - 1]
        place -= 1
    squares[place] = square
    found[place] = element


@inlined
def _search_around(
    centre: int, species: Ints, coords: Floats, basis: Floats, dual: Floats, squares: Floats, found: Ints
) -> None:
    """An image within distance r differs from the centre by at most r·|dual[i]| in coordinate i."""
    reach_a = np.sqrt(squares[-1] * row_dot(dual, 0, 0))
    reach_b = np.sqrt(squares[-1] * row_dot(dual, 1, 1))
    reach_c = np.sqrt(squares[-1] * row_dot(dual, 2, 2))
    for other in range(len(species)):
        a = _first_image(coords[other, 0] - coords[centre, 0], reach_a)
        first_b = _first_image(coords[other, 1] - coords[centre, 1], reach_b)
        first_c = _first_image(coords[other, 2] - coords[centre, 2], reach_c)
        while a <= reach_a:
            b = first_b
            while b <= reach_b:
                c = first_c
                while c <= reach_c:
                    square = 0.0
                    for axis in range(3):
                        square += (a * basis[0, axis] + b * basis[1, axis] + c * basis[2, axis]) ** 2
                    if square < squares[-1] and (other != centre or square > 0):
                        _insert(squares, found, square, species[other])
                    c += 1
                b += 1
            a += 1


@inlined
def _first_image(difference: float, reach: float) -> float:
    """The least of `difference` plus a whole number that is not below `-reach`."""
    return difference - np.floor(difference + reach)


@kernel
def _search(
    lattice: Floats,
    species: Ints,
    frac_coords: Floats,
    offsets: Ints,
    sites: Ints,
    ends: Ints,
    squares: Floats,
    found: Ints,
    basis: Floats,
    dual: Floats,
    coords: Floats,
) -> None:
    for row in range(len(lattice)):
        start = offsets[row]
        stop = offsets[row + 1]
        if ends[row] < ends[row + 1] and _reduce_cell(lattice[row], frac_coords[start:stop], basis, dual, coords):
            for i in range(ends[row], ends[row + 1]):
                _search_around(sites[i] - start, species[start:stop], coords, basis, dual, squares[i], found[i])

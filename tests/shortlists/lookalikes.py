"""Families of crystals that are hard to tell apart."""

import numpy as np
from pymatgen.core import Lattice, Structure


def rock_salt(repeats):
    cell = Structure.from_spacegroup("Fm-3m", Lattice.cubic(4.2), ["Mg", "O"], [[0, 0, 0], [0.5, 0.5, 0.5]])
    return cell * repeats


def with_nickel(cell, sites):
    species = np.array(cell.atomic_numbers)
    species[np.flatnonzero(species == 12)[list(sites)]] = 28
    return Structure(cell.lattice, species, cell.frac_coords)


def orderings(count, seed):
    """Of (Mg,Ni)O on 32 sites."""
    rng = np.random.default_rng(seed)
    cell = rock_salt((2, 2, 1))
    return [with_nickel(cell, rng.permutation(16)[:8]) for _ in range(count)]


def polytype(stacking):
    """ZnS with ideal tetrahedra."""
    n_layers = len(stacking)
    columns = {"A": (0, 0), "B": (1 / 3, 2 / 3), "C": (2 / 3, 1 / 3)}
    coords = [[*columns[layer], (i + rise) / n_layers] for i, layer in enumerate(stacking) for rise in (0, 0.75)]
    return Structure(Lattice.hexagonal(3.82, 3.82 * np.sqrt(2 / 3) * n_layers), ["Zn", "S"] * n_layers, coords)


def layered_and_spinel_like():
    """The cation orders of the two forms of LiCoO2. Every site has the same shells in both."""
    cell = rock_salt(2)
    x, y, z = np.rint(4 * cell.frac_coords[np.array(cell.atomic_numbers) == 12]).T
    waves = [np.cos(np.pi / 2 * phase) for phase in (x + y + z, x - y - z, y - x - z, z - x - y)]
    return [with_nickel(cell, np.flatnonzero(wave > 0)) for wave in (waves[0], sum(waves[1:]) - waves[0])]


def rattled(structure, seed, by=0.03):
    noise = np.random.default_rng(seed).normal(0, by, (len(structure), 3))
    return Structure(structure.lattice, structure.species, structure.cart_coords + noise, coords_are_cartesian=True)

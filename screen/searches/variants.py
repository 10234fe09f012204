"""Candidates near a relaxed crystal: one of its orbits holds another element, or nothing."""

from dataclasses import replace

import numpy as np

from featurize.crystals.arrays import Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import SYMBOLS
from featurize.symmetry.operations import find_symmetry
from featurize.symmetry.primitive import primitive_cells

_SAME_PLACE = 0.05  # Å


def variants(crystal: Crystals) -> tuple[dict[str, Crystals], int]:
    """Those that keep all its elements, by labels such as "3Li" and "3vacant"; and the number of its orbits."""
    symmetry = find_symmetry(primitive_cells(crystal, _SAME_PLACE).crystals, _SAME_PLACE)
    cell = symmetry.crystals
    firsts, orbit_of = np.unique(symmetry.images[:, : symmetry.offsets[1]].min(axis=1), return_inverse=True)
    fillers = cell.species[firsts]
    found = {}
    for orbit, filler in enumerate(fillers):
        if np.count_nonzero(fillers == filler) == 1:
            continue
        found[f"{orbit + 1}vacant"] = _only(cell, np.flatnonzero(orbit_of != orbit))
        for z in np.setdiff1d(fillers, filler):
            found[f"{orbit + 1}{SYMBOLS[z]}"] = replace(cell, species=np.where(orbit_of == orbit, z, cell.species))
    return found, len(firsts)


def _only(cell: Crystals, atoms: Ints) -> Crystals:
    offsets = np.array([0, len(atoms)])
    return replace(cell, species=cell.species[atoms], frac_coords=cell.frac_coords[atoms], offsets=offsets)

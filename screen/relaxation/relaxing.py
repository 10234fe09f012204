"""Relaxing a batch of crystals to their nearest minima, with their symmetry kept."""

from dataclasses import replace
from math import sqrt
from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Bools, Floats, Ints, row_of_each
from featurize.crystals.batch import Crystals
from featurize.symmetry.operations import find_symmetry
from featurize.symmetry.primitive import primitive_cells
from screen.relaxation.force_field import ForceField
from screen.relaxation.optimizer import RUNNING, TOO_LARGE, advance, start_search
from screen.relaxation.potential.cells import make_cells, split_rows

#: eV/Å². Against a spring this stiff, the move that makes a cell symmetric costs no more than the tolerance.
_STIFF = 240.0
#: Å. Places further apart than this are never taken for one.
SAME_SITE = 5e-3


class Relaxed(NamedTuple):
    """Where some relaxations ended."""

    crystals: Crystals  #: in the cells that were given, with the sites in their order
    energy: Floats  #: the force field's, in eV/atom
    n_steps: Ints
    outcome: Ints  #: see `optimizer`
    shaken: Bools  #: whether a minimum in another cell has taken the place of the first


def relax_crystals(force_field: ForceField, crystals: Crystals, tolerance: float, max_steps: int) -> Relaxed:
    """Relax sites and cells until less than `tolerance`, in eV/atom, is left to gain."""
    near = min(sqrt(2 * tolerance / _STIFF), SAME_SITE)
    primitive = primitive_cells(crystals, near)
    cells = make_cells(find_symmetry(primitive.crystals, near))
    search = start_search(cells, tolerance, max_steps)
    while len(running := np.flatnonzero(search.outcome == RUNNING)):
        for graph, evaluated in force_field.evaluate(cells, running):
            if graph is None:
                search.outcome[evaluated] = TOO_LARGE
            else:
                advance(search, cells, graph, evaluated)

    positions, lattice = split_rows(cells, search.geometry)
    frac_coords = np.einsum("si,sij->sj", positions, np.linalg.inv(lattice)[row_of_each(cells.offsets)])
    moved = replace(primitive.crystals, lattice=lattice, frac_coords=frac_coords)
    energy = search.energy / moved.n_sites
    return Relaxed(primitive.in_given_cells(moved), energy, search.n_steps, search.outcome, np.zeros(len(moved), bool))

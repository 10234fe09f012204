"""Primitive cells and their operations, against spglib."""

from dataclasses import replace

import numpy as np
import pytest
import spglib
from helpers import disguised, native, random_cells
from hypothesis import given

from featurize import read_crystals
from featurize.symmetry.operations import find_symmetry
from featurize.symmetry.primitive import primitive_cells

TOLERANCE = 1e-4


def assert_as_spglib(crystals):
    primitive = primitive_cells(crystals, TOLERANCE)
    symmetry = find_symmetry(primitive.crystals, TOLERANCE)
    for row in range(len(crystals)):
        sites = slice(*crystals.offsets[row : row + 2])
        cell = crystals.lattice[row], crystals.frac_coords[sites], crystals.species[sites]
        smallest = spglib.find_primitive(cell, TOLERANCE)
        assert primitive.crystals.n_sites[row] == len(smallest[2])
        assert np.diff(symmetry.offsets)[row] == len(spglib.get_symmetry(smallest, TOLERANCE)["rotations"])

    back = primitive.in_given_cells(symmetry.crystals)
    assert back.lattice == pytest.approx(crystals.lattice, abs=10 * TOLERANCE)
    assert back.frac_coords == pytest.approx(crystals.frac_coords, abs=10 * TOLERANCE)


def test_prototypes_in_any_cell_have_their_groups(structures):
    assert_as_spglib(read_crystals([disguised(one, seed) for seed, one in enumerate(structures[::2])]))


@given(random_cells())
def test_cells_on_a_grid_have_their_groups(cell):
    assert_as_spglib(read_crystals(native(cell)))


def test_near_symmetry_is_made_exact_by_a_move_within_the_tolerance(structures):
    exact = primitive_cells(read_crystals(structures[::3]), TOLERANCE).crystals
    rng = np.random.default_rng(0)
    noisy = replace(
        exact,
        lattice=exact.lattice + rng.normal(0, 3e-4, exact.lattice.shape),
        frac_coords=exact.frac_coords + rng.normal(0, 5e-5, exact.frac_coords.shape),
    )
    found = find_symmetry(noisy, 5e-3)
    assert np.array_equal(found.offsets, find_symmetry(exact, 5e-3).offsets)
    assert np.array_equal(found.offsets, find_symmetry(found.crystals, 1e-8).offsets)
    assert np.abs(found.crystals.lattice - noisy.lattice).max() < 5e-3
    assert np.abs(found.crystals.frac_coords - noisy.frac_coords).max() < 1e-3
    assert found.rotations @ found.rotations.mT == pytest.approx(
        np.broadcast_to(np.eye(3), found.rotations.shape), abs=1e-9
    )

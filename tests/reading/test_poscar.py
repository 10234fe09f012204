"""The POSCAR reader, against pymatgen's and ASE's."""

import io

import ase.io
import numpy as np
import polars as pl
import pytest
from helpers import random_cells
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Structure
from pymatgen.io.vasp.inputs import Poscar

from featurize import read_crystals
from featurize.crystals.status import Status

SALT = "salt\n{scale}\n2 0 0\n1 2 0\n0 1 2\n{names}\n1 1\n{mode}\n0 0 0 Cs\n0.5 0.4 0.3 Cl\n"


def salt(scale="2", names="Cs Cl", mode="Direct"):
    return SALT.format(scale=scale, names=names, mode=mode)


def read(text):
    return read_crystals(pl.DataFrame({"poscar": [text]}))


def assert_reads_as(text, structure):
    found = read(text)
    assert found.status[0] == Status.OK and tuple(found.species) == structure.atomic_numbers
    assert found.lattice[0] == pytest.approx(structure.lattice.matrix, abs=1e-6)
    assert found.frac_coords == pytest.approx(structure.frac_coords, abs=1e-6)


@given(random_cells(), st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_what_pymatgen_writes(cell, direct, selective, moving, vasp4):
    structure, n = Structure(*cell), len(cell[1])
    flags, velocities = [[False, True, True]] * n if selective else None, np.ones((n, 3)) if moving else None
    text = Poscar(structure, selective_dynamics=flags, velocities=velocities).get_str(direct, vasp4)
    assert_reads_as(text, structure)


@pytest.mark.parametrize("mode", ["direct", "Cartesian", "k", "Fractional"])
@pytest.mark.parametrize("scale", ["2", "-70.5", "2 2.5 3", "2.0 ! Å"])
def test_scales_as_ase_reads_them(scale, mode):
    atoms = ase.io.read(io.StringIO(text := salt(scale, mode=mode)), format="vasp")
    assert_reads_as(text, Structure(atoms.cell[:], atoms.numbers, atoms.get_scaled_positions(wrap=False)))


@pytest.mark.parametrize(
    "text",
    [
        salt(names="Cs_sv/f474ac0d Cl/79d9987ad87"),
        salt(names="Cs\nCl").replace("1 1\n", "1\n1\n"),
        salt().replace("salt", ""),
        salt().replace("salt", "2"),
        salt().replace("1 1\n", "1 1 # one of each\n"),
        salt(mode=""),
    ],
)
def test_as_vasp_and_people_write_it(text):
    assert_reads_as(text, Structure.from_str(salt(), "poscar"))


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (salt(names="Cs"), Status.UNREADABLE),
        (salt(names="Cs Cl Na"), Status.UNREADABLE),
        (salt("2 2"), Status.UNREADABLE),
        (salt("2 -2 2"), Status.UNREADABLE),
        (salt().replace("Direct\n", "") + "0.1 0.1 0.1", Status.UNREADABLE),
        (salt().replace("0.5 0.4 0.3 Cl", "\n0.1 0.1 0.1"), Status.UNREADABLE),
        (salt().replace("Cs Cl\n", "").replace(" Cs", "").replace(" Cl", ""), Status.UNREADABLE),
        (salt(names="Cs Xx"), Status.UNSUPPORTED_ELEMENT),
        (salt().replace("1 1\n", "1 999999999999\n"), Status.TOO_MANY_SITES),
    ],
)
def test_nothing_is_guessed(text, status):
    assert read(text).status[0] == status

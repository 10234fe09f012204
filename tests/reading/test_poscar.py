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
from samples import poscar, row_of, rows_of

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


@pytest.mark.parametrize(
    "text",
    [
        poscar("{110} slab of _cell_length_a, data_x"),
        poscar("12"),
        poscar().replace("1.0", "1.0D+00 - the scale").replace("0.5 0.5 0.5", "5d-1 .5D0 0.5"),
        poscar("Ni Al", names=""),
        poscar("Ni_pv Al relaxed", names=""),
        poscar("NiAl", names=""),
        poscar("cubic NiAl B2", names=""),
        poscar().replace("1.0", "1.0 3D scale"),
        poscar("Ni2 Al2", names=""),
        poscar("Ni Al", names="", sites="0 0 0 1|0.5 0.5 0.5 2"),
        poscar(sites="0 0 0 1|0.5 0.5 0.5 2"),
        poscar("Cs Cl"),
        poscar() + "\n0 0 0\n0 0 0\n\n1\n1.0\n0.1 0 0 0\n0 0 0\n0.5 0.5 0.5\n",
    ],
)
def test_titles_numbers_and_elements(text, tmp_path):
    assert row_of(tmp_path, "a.vasp", text).crystal == ("AlNi", 2, 27)
    assert rows_of(pl.DataFrame({"structure": [text]}))[0].crystal == ("AlNi", 2, 27)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (poscar(names="", sites="0 0 0 1|0.5 0.5 0.5 2"), "names no elements"),
        (poscar("Ni3Al", names=""), "contradicts its counts"),
        (poscar("Ni Al Co", names=""), "names no elements"),
        (poscar(sites="0 0 0 Al|0.5 0.5 0.5 Ni"), "contradict"),
        (poscar(sites="0 0 0"), "counts 2 sites, but gives 1"),
        (poscar(sites="0 0 0|0.5 0.5 0.5|0.5 0 0"), "more positions"),
        (poscar() + "Direct configuration= 2\n0 0 0\n0.4 0.5 0.5\n", "more positions"),
    ],
)
def test_a_refusal_says_why(text, cause, tmp_path):
    assert cause in row_of(tmp_path, "a.vasp", text).detail


@pytest.mark.parametrize("repeats", [1, 4000])
def test_concatenated_poscars_each_get_a_row(repeats, tmp_path):
    texts = [
        poscar("EA1 3 3 3 90 90 90"),
        poscar("", 4, "Cs Cl", sites="1 1 1|0.5 0.5 0.5") + "\n0 0 0\n0 0 0\n",
        poscar("K Br", 5, names=""),
        poscar(sites="0 0 0"),
        poscar("7", 2, "Fe", "2").replace("Direct", "Selective dynamics\nDirect"),
    ]
    (tmp_path / "gatheredPOSCARS").write_text("".join(texts) * repeats)
    rows = rows_of(tmp_path / "gatheredPOSCARS")
    assert [row.formula for row in rows] == ["AlNi", "CsCl", "KBr", None, "Fe"] * repeats
    assert rows[4].id == "gatheredPOSCARS:4"
    assert "several POSCARs" in rows_of(pl.DataFrame({"poscar": ["".join(texts)]}))[0].detail

"""Extended XYZ, against ASE's reader."""

import io

import ase.io
import numpy as np
import pytest
from helpers import random_cells
from hypothesis import given
from hypothesis import strategies as st
from samples import row_of, rows_of, xyz

from featurize import featurize, read_crystals

COLUMNS = "Properties=species:S:1:pos:R:3"
words = st.text("abc =\"'{}[],:", max_size=12).map(lambda text: f"w {text}w")


@given(random_cells(), st.dictionaries(st.sampled_from(["note", "my key", "lattice", "cif"]), words), st.booleans())
def test_the_plain_case_reads_as_ase_reads_it(cell, info, with_forces):
    lattice, species, coords = cell
    atoms = ase.Atoms(species, scaled_positions=coords, cell=lattice, pbc=True, info=info)
    if with_forces:
        atoms.new_array("pushes", np.ones((len(atoms), 3)))
    atoms.write(written := io.StringIO(), format="extxyz")
    expected = ase.io.read(io.StringIO(written.getvalue()), format="extxyz")
    found = read_crystals(written.getvalue())
    assert found.status[0] == 0 and found.species.tolist() == expected.numbers.tolist()
    assert found.lattice[0] == pytest.approx(expected.cell[:])
    assert found.frac_coords @ found.lattice[0] == pytest.approx(expected.positions, abs=1e-7)


@pytest.mark.parametrize(
    "text",
    [
        xyz("lattice=B2 properties=none " + COLUMNS),
        xyz('source="_cell_length_a from a CIF" note="pbc=F Lattice=none"'),
        xyz(r'occupancy="_JSON {\"0\": {\"Ni\": 1.0}, \"1\": {\"Al\": 1}}" fit="_JSON {\"r\": 0.5}"'),
        xyz("occupancy=0.5 stress=high it's relaxed"),
        xyz("pbc=[T, T, T]", cell="Lattice=[[3, 0, 0], [0, 3, 0], [0, 0, 3]]"),
        xyz('pbc="True True True"', cell='"Lattice" = "3,0,0,0,3,0,0,0,3"'),
        xyz("pbc=T", cell="lattice={3 0 0 0 3 0 0 0 3}"),
        xyz("Properties=Z:I:1:pos:R:3", "28 0 0 0|13 1.5 1.5 1.5"),
        xyz("Properties=positions:R:3:numbers:I:1", "0 0 0 28|1.5 1.5 1.5 13"),
        xyz("Properties=id:I:1:symbols:S:1:pos:R:3", "1 Ni2+ 0 0 0|2 AL 1.5 1.5 1.5"),
        xyz(COLUMNS + ":occupancy:R:1", "Ni 0 0 0 1.0|Al 1.5 1.5 1.5 1"),
        xyz(sites="Ni 0 0 0 0.1|Al 1.5 1.5 1.5 -0.1"),
        xyz(cell="") + "VEC1 3 0 0\nVEC2 0 3 0\nVEC3 0 0 3\n",
        "\ufeff" + xyz().replace("\n", "\r\n"),
    ],
)
def test_spellings(text, tmp_path):
    assert row_of(tmp_path, "a.extxyz", text).crystal == ("AlNi", 2, 27)


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        (xyz('pbc="T F T"'), "degenerate_cell", "pbc is T F T"),
        (xyz("PBC=[false,false,false]"), "degenerate_cell", "pbc is F F F"),
        (xyz('pbc="1 1 0"'), "degenerate_cell", "pbc is T T F"),
        (xyz('pbc="yes yes no"'), "unreadable", "pbc"),
        (xyz(cell=""), "degenerate_cell", "no Lattice"),
        (xyz(COLUMNS + ":Occ:R:1", "Ni 0 0 0 1|Al 1.5 1.5 1.5 0.25"), "disordered", "site 2 has an occupancy of 0.25"),
        (xyz(r'occupancy="_JSON {\"0\": {\"Ni\": 0.5, \"Co\": 0.5}}"'), "disordered", "(Ni)"),
        (xyz(sites="1 0 0 0|2 1.5 1.5 1.5"), "unsupported_element", "'1' is no element"),
        (xyz("Properties=type:I:1:pos:R:3", "1 0 0 0|2 1.5 1.5 1.5"), "unreadable", "no column of species"),
        (xyz(COLUMNS + ":Z:I:1", "Ni 0 0 0 1|Al 1.5 1.5 1.5 2"), "unreadable", "contradicts"),
        (xyz().rpartition("Al")[0], "unreadable", "counts 2 sites, but has 1"),
    ],
)
def test_refusals(text, status, cause, tmp_path):
    row = row_of(tmp_path, "a.extxyz", text)
    assert row.status == status and cause in row.detail


def test_each_frame_has_its_own_id_and_fields(tmp_path):
    comments = ["material_id=007 gap=1.50", "", 'id=" b " structure=x', "id=c mpid=mp-1"]
    (tmp_path / "a.xyz").write_text("".join(map(xyz, comments)))
    found = featurize(tmp_path / "a.xyz", keep=["gap"])
    assert found.select("material_id", "gap").rows() == [("007", "1.50"), ("a:1", None), (" b ", None), ("mp-1", None)]
    assert [row.id for row in rows_of(tmp_path / "a.xyz", id_column="structure")] == ["a:0", "a:1", "x", "a:3"]

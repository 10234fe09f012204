"""What search and DFT codes write: SHELX, ASE's trajectories and databases, vasprun.xml and pw.x's output."""

import gzip
import pickle
import shutil
import sqlite3
from contextlib import closing

import ase.db
import ase.io
import pytest
from ase.build import bulk
from helpers import random_cells
from hypothesis import given
from pymatgen.core import Structure
from samples import assert_same_sites, row_of, rows_of

from featurize import InputError, featurize, read_crystals

BOHR = 0.529177


def res(items="LATT -1", atoms="Ni 1 0 0 0 1.0|Al 2 0.5 0.5 0.5 1.0", title="cell"):
    lines = [f"TITL {title}", "CELL 1.54 3 3 3 90 90 90", items, "SFAC Ni Al", *atoms.split("|"), "END", ""]
    return "\n".join(lines)


@given(cell=random_cells())
def test_res_as_ase_reads_it(cell, tmp_path):
    structure = Structure(*cell)
    if sorted(structure.distance_matrix.flat)[len(structure) :][:1] > [0.1] or len(structure) == 1:
        ase.io.write(path := str(tmp_path / "a.res"), structure.to_ase_atoms())
        assert_same_sites(read_crystals(path), Structure.from_ase_atoms(ase.io.read(path)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (res(title="NiAl-1 0.0 27.0 -10.5 0 0 2 (Pm-3m) n - 1"), ("AlNi", 2)),
        (res("LATT 4\nUNIT 4 4", "NI1 1 10.0 10.0 10.0 10.5 0.01|AL1 2 0.5 0.5 0.5 10.5 =| 0.01"), ("AlNi", 8)),
        (res("LATT -1\nSYMM -X, -Y, Z + 1/2", "Ni 1 0.1 0.2 0 11.0|Al 2 0.4 0.3 0.2 11.0"), ("AlNi", 4)),
        (res("", "Ni 1 0 0 0 10.5|Al 2 0.3 0.3 0.3 11.0") + "Q1 1 0.1 0.1 0.1 11.0\n", ("Al2Ni", 3)),
    ],
)
def test_res_with_symmetry(text, expected, tmp_path):
    assert row_of(tmp_path, "a.res", text).crystal[:2] == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (res("LATT -1\nFVAR 1 0.7", "Ni 1 0 0 0 21.0|Al 2 0 0 0 -21.0"), "occupancy of 0.7"),
        (res("LATT -1\nUNIT 1 3"), "contradict UNIT"),
        (res(title="NiAl-1 0.0 27.0 -10.5 0 0 4 (Pm-3m) n - 1"), "title counts 4"),
        (res().replace("END", ""), "no END"),
    ],
)
def test_res_refusals(text, cause, tmp_path):
    assert cause in row_of(tmp_path, "a.res", text).detail


def test_packed_res_files_each_get_a_row(tmp_path):
    (tmp_path / "a.res").write_text(res() + res().replace("Ni Al", "Co Ga"))
    assert [(row.id, row.formula) for row in rows_of(tmp_path / "a.res")] == [("a:0", "AlNi"), ("a:1", "GaCo")]


@pytest.mark.parametrize("packing", ["plain", "gz", "zip"])
@pytest.mark.parametrize(("ending", "first"), [("traj", 0), ("db", 1)])
def test_ase_trajectories_and_databases(ending, first, packing, tmp_path, monkeypatch):
    monkeypatch.setattr("featurize.io.formats.ase_files._DATABASE_PAGE", 2)
    frames = [bulk("Cu"), bulk("NaCl", "rocksalt", 5.6), bulk("Fe")]
    frames[2].pbc = [True, True, False]
    (tmp_path / "in").mkdir()
    path = tmp_path / "in" / f"a.{ending}"
    if ending == "traj":
        frames[1].info |= {"material_id": "salt", "gap": 5.5}
        ase.io.write(path, frames)
    else:
        for atoms, fields in zip(frames, [{}, {"material_id": "salt", "gap": 5.5}, {}], strict=True):
            ase.db.connect(path).write(atoms, **fields)
    content = path.read_bytes()
    (tmp_path / f"a.{ending}.gz").write_bytes(gzip.compress(content))
    given = {
        "plain": path,
        "gz": tmp_path / f"a.{ending}.gz",
        "zip": shutil.make_archive(tmp_path / "a", "zip", path.parent),
    }
    assert featurize(given[packing], keep=["gap"]).select("material_id", "formula", "status", "gap").rows() == [
        (f"a:{first}", "Cu", "ok", None),
        ("salt", "NaCl", "ok", "5.5"),
        (f"a:{first + 2}", None, "degenerate_cell", None),
    ]
    assert path.read_bytes() == content and list(path.parent.iterdir()) == [path]


def test_a_pickled_trajectory_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    for start, cause in ((b"PickleTrajectory", "could run code"), (b"", "damaged")):
        (tmp_path / "a.traj").write_bytes(start + pickle.dumps(Trap()))
        with pytest.raises(InputError, match=cause):
            featurize(tmp_path / "a.traj")
    assert not (tmp_path / "sprung").exists()


def test_another_programs_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.execute("CREATE TABLE notes (text)")
    content = (tmp_path / "a.db").read_bytes()
    with pytest.raises(InputError, match="not an ASE database"):
        featurize(tmp_path / "a.db")
    assert (tmp_path / "a.db").read_bytes() == content


def vasprun(*edges):
    def structure(edge, name=""):
        basis = f"<v>{edge} 0 0</v><v>0 {edge} 0</v><v>0 0 {edge}</v>"
        positions = '<varray name="positions"><v>0 0 0</v><v>0.5 0.5 0.5</v></varray>'
        return f'<structure{name}><crystal><varray name="basis">{basis}</varray></crystal>{positions}</structure>\n'

    energy = '<energy><i name="e_fr_energy">-10.0</i><i name="e_0_energy">-10.0</i></energy>'
    atoms = '<atominfo><array name="atoms"><set><rc><c>Ni</c></rc><rc><c>Al</c></rc></set></array></atominfo>\n'
    steps = "".join(
        f"<calculation><scstep>{energy}</scstep>{structure(edge)}{energy}</calculation>\n" for edge in edges
    )
    kpoints = '<varray name="kpointlist"><v>0 0 0</v></varray><varray name="weights"><v>1</v></varray>'
    atoms = f"<kpoints>{kpoints}</kpoints>{atoms}"
    initial = structure(2, ' name="initialpos"')
    return f'<?xml version="1.0" encoding="ISO-8859-1"?>\n<modeling>\n{atoms}{initial}{steps}</modeling>\n'


@pytest.mark.parametrize(("text", "volume"), [(vasprun(3, 4), 64), (vasprun(3, 4)[:-150], 27), (vasprun(3)[:-150], 8)])
def test_vasprun_gives_its_last_whole_step(text, volume, tmp_path):
    row = row_of(tmp_path, "vasprun.xml", text)
    assert (row.id, row.crystal) == ("vasprun", ("AlNi", 2, volume))


ESPRESSO = """
     Program PWSCF v.7.2 starts on  1Jan2024 at 12: 0: 0
     bravais-lattice index     =            0
     lattice parameter (alat)  =       6.0000  a.u.
     number of atoms/cell      =            2
     number of atomic types    =            2
     celldm(1)=   6.000000  celldm(2)=   0.000000  celldm(3)=   0.000000
     crystal axes: (cart. coord. in units of alat)
               a(1) = (   1.000000   0.000000   0.000000 )
               a(2) = (   0.000000   1.000000   0.000000 )
               a(3) = (   0.000000   0.000000   1.000000 )

     site n.     atom                  positions (alat units)
         1           Ni1 tau(   1) = (   0.0000000   0.0000000   0.0000000  )
         2           Al  tau(   2) = (   0.5000000   0.5000000   0.5000000  )

!    total energy              =     -90.00000000 Ry
"""
RELAXED = """
CELL_PARAMETERS (angstrom)
   3.0 0.0 0.0
   0.0 3.0 0.0
   0.0 0.0 3.0

ATOMIC_POSITIONS (crystal)
Ni1 0.0 0.0 0.0
Al  0.5 0.5 0.5
End final coordinates
"""


@pytest.mark.parametrize("name", ["relax.out", "relax.pwo"])
def test_espresso_gives_its_last_structure(name, tmp_path):
    assert row_of(tmp_path, name, ESPRESSO).crystal == ("AlNi", 2, round((6 * BOHR) ** 3, 1))
    assert row_of(tmp_path, name, ESPRESSO + RELAXED).crystal == ("AlNi", 2, 27)
    (tmp_path / "slurm-12.out").write_text("job started\n")
    assert [row.id for row in rows_of(tmp_path)] == ["relax"]
    assert "not the output of Quantum ESPRESSO" in rows_of(tmp_path / "slurm-12.out")[0].detail

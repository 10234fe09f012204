import json

import numpy as np
import polars as pl
import pytest
from helpers import disguised
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import SETTINGS, Lattice, Structure
from pymatgen.io.vasp import Incar, Kpoints
from pymatgen.io.vasp.sets import MPRelaxSet
from pymatgen.symmetry.analyzer import SpacegroupAnalyzer

import screen
from featurize import InputError

pytestmark = pytest.mark.filterwarnings("ignore")
RUTILE = Structure.from_spacegroup(136, Lattice.tetragonal(4.4, 2.9), ["Mn", "O"], [[0, 0, 0], [0.305, 0.305, 0]])
HEUSLER = Structure.from_spacegroup(225, Lattice.cubic(5.9), ["Ti", "Al", "Ni"], [[0] * 3, [0.5] * 3, [0.25] * 3])
ROUGH = disguised(RUTILE, 0).perturb(0.01, seed=0).apply_strain([0.002, 0, 0])
GIVEN = {"a/b =1": ROUGH, "heusler": HEUSLER}


@pytest.fixture(scope="module")
def scored():
    return screen.run(GIVEN)


@pytest.fixture(autouse=True)
def no_potentials(monkeypatch):
    monkeypatch.delitem(SETTINGS, "PMG_VASP_PSP_DIR", raising=False)


def export(scored, folder):
    return screen.select(scored, structures=GIVEN, export=folder, export_format="vasp").sort("row")


def test_a_folder_has_materials_projects_inputs_for_the_symmetrised_primitive_cell(scored, tmp_path):
    chosen = export(scored, tmp_path)
    assert chosen["space_group"].to_list() == [136, 225]
    for row, ideal in zip(chosen.iter_rows(named=True), (RUTILE, HEUSLER), strict=True):
        folder = tmp_path / row["file"]
        cell = Structure.from_file(folder / "POSCAR")
        assert len(cell) == len(ideal.get_primitive_structure()) and np.linalg.det(cell.lattice.matrix) > 0
        assert SpacegroupAnalyzer(cell, 1e-6).get_space_group_number() == row["space_group"]
        assert StructureMatcher(0.02, 0.02, 1).fit(cell, ideal)
        assert cell.volume / len(cell) == pytest.approx(row["volume_pred"], rel=1e-4)
        expected = MPRelaxSet(cell)
        assert Incar.from_file(folder / "INCAR") == Incar.from_str(str(expected.incar))
        assert Kpoints.from_file(folder / "KPOINTS").kpts == expected.kpoints.kpts
        assert (folder / "POTCAR.spec").read_text().split() == expected.potcar_symbols
        assert json.loads((folder / "candidate.json").read_text())["material_id"] == row["material_id"]
    assert Incar.from_file(tmp_path / chosen["file"][0] / "INCAR")["LDAUU"] == [3.9, 0]


def test_an_edited_input_is_never_replaced(scored, tmp_path):
    chosen = export(scored, tmp_path)
    assert export(scored, tmp_path).equals(chosen)
    (edited := tmp_path / chosen["file"][0] / "INCAR").write_text("NCORE = 4")
    with pytest.raises(InputError, match="INCAR: exists with other content"):
        export(scored, tmp_path)
    assert edited.read_text() == "NCORE = 4"


def test_potentials_are_written_where_they_are_installed(scored, tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(SETTINGS, "PMG_VASP_PSP_DIR", str(tmp_path))
    name = export(scored, tmp_path / "lacking")["file"][0]
    assert (tmp_path / "lacking" / name / "POTCAR.spec").exists() and "in place of a POTCAR" in caplog.text
    monkeypatch.setattr(MPRelaxSet, "potcar", property(lambda self: " ".join(self.potcar_symbols)))
    export(scored, tmp_path / "whole")
    assert [(path.name, path.read_text()) for path in (tmp_path / "whole" / name).glob("POTCAR*")] == [
        ("POTCAR", "Mn_pv O")
    ]


def test_rows_become_structures_and_atoms(scored):
    structures = screen.to_structures(scored, GIVEN)
    for structure, atoms, row in zip(
        structures, screen.to_atoms(scored, GIVEN), scored.iter_rows(named=True), strict=True
    ):
        assert StructureMatcher(0.001, 0.001, 0.1).fit(structure, GIVEN[row["material_id"]])
        assert structure.properties["material_id"] == atoms.info["material_id"] == row["material_id"]
        assert atoms.info["e_form_pred"] == row["e_form_pred"]
        assert atoms.get_volume() / len(atoms) == pytest.approx(row["volume_pred"])
    assert screen.to_atoms(scored.filter(pl.lit(False))) == []
    with pytest.raises(InputError, match="'a/b =1' was not relaxed; give structures="):
        screen.to_structures(scored)

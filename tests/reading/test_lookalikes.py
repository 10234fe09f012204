"""Inputs that look like something else: further POSCARs, stray files, slabs, single entries."""

import json

import ase.build
import ase.io
import numpy as np
import pytest
from samples import poscar, row_of, rows_of, xyz

from featurize import read_crystals, tessellate
from featurize.graphs.vacuum import has_vacuum

NICKEL_ALUMINIDE = ("AlNi", 2, 27.0)
ATTRIBUTES = {
    "lattice_vectors": (3 * np.eye(3)).tolist(),
    "cartesian_site_positions": [[0, 0, 0], [1.5, 1.5, 1.5]],
    "species_at_sites": ["Ni", "Al"],
}


@pytest.mark.parametrize("further", [poscar()[:20], poscar(names="Ni Co Al", counts="1 0 1")])
def test_a_further_poscar_never_vanishes(further, tmp_path):
    assert "another POSCAR follows" in row_of(tmp_path, "POSCAR", poscar() + further).detail


def test_lattice_velocities_are_no_further_poscar(tmp_path):
    text = poscar() + "Lattice velocities and vectors\n1\n" + "0.1 0 0\n" * 6
    assert row_of(tmp_path, "CONTCAR", text).crystal == NICKEL_ALUMINIDE


def test_scattered_words_of_a_title_are_no_elements(tmp_path):
    assert "names no elements" in row_of(tmp_path, "POSCAR", poscar("In a B phase", names="")).detail


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (xyz('note= pbc="T T F"'), "degenerate_cell"),
        (xyz(cell='note= Lattice="3 0 0 0 3 0 0 0 3"'), "ok"),
        (xyz("Properties=species:S:1:pos:R:3:site_occupancy:R:1", "Ni 0 0 0 0.5"), "disordered"),
        (xyz("Properties=species:S:1:pos:R:3:occupation:R:1", "Ni 0 0 0 0.5"), "disordered"),
    ],
)
def test_fields_of_a_frame_are_not_overlooked(text, status, tmp_path):
    assert row_of(tmp_path, "a.xyz", text).status == status


def test_a_slab_that_is_not_periodic_is_read_only_if_it_will_be_flagged(tmp_path):
    slabs = [ase.build.fcc111("Cu", (1, 1, 3), vacuum=vacuum) for vacuum in (4.6, 4.4)]
    ase.io.write(tmp_path / "a.extxyz", slabs)
    for data in (slabs, tmp_path / "a.extxyz"):
        assert [row.status for row in rows_of(data)] == ["ok", "degenerate_cell"]
    crystals = read_crystals(slabs[0])
    assert has_vacuum(crystals, tessellate(crystals)).tolist() == [True]


@pytest.mark.parametrize("in_response", [False, True])
def test_a_single_optimade_entry(in_response, tmp_path):
    entry = {"id": "one", "type": "structures", "attributes": ATTRIBUTES}
    row = row_of(tmp_path, "a.json", json.dumps({"meta": {"n": 1}, "data": entry} if in_response else entry))
    assert (row.id, row.crystal) == ("one", NICKEL_ALUMINIDE)


def test_files_that_only_sound_like_structures_are_skipped(tmp_path):
    strays = {"make_poscar.py": "import os\n", "POSCAR.png": "PNG", "settings.json": '{"direct": True}'}
    for name, text in (strays | {"POSCAR.orig": poscar()}).items():
        (tmp_path / name).write_text(text)
    assert [(row.id, row.crystal) for row in rows_of(tmp_path)] == [("POSCAR.orig", NICKEL_ALUMINIDE)]


def test_a_bad_value_among_structures_by_id_keeps_its_row():
    rows = rows_of({"a": poscar(), "b": "failed", "c": float("nan"), "d": poscar()})
    assert [(row.id, row.status) for row in rows] == [
        ("a", "ok"),
        ("b", "unreadable"),
        ("c", "unreadable"),
        ("d", "ok"),
    ]

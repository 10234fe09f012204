"""CIFs as the dictionaries mean them: the right crystal, or a refusal that says why."""

import io
from itertools import product

import gemmi
import numpy as np
import pytest
import spglib
from helpers import random_cells
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Lattice, Structure
from pymatgen.io.cif import CifWriter
from samples import SITE_TAGS, assert_same_sites, cif, row_of, rows_of

from featurize import read_crystals
from featurize.io.cif.space_groups import settings_of_symbol

GROUP, NUMBER = "_symmetry_space_group_name_H-M", "_symmetry_Int_Tables_number"
IDENTITY = "loop_\n_symmetry_equiv_pos_as_xyz\n'x, y, z'\n"
BARE = "label fract_x fract_y fract_z"
FLUORITE, NICKEL_ALUMINIDE = ("CaF2", 12, 166.4), ("AlNi", 2, 27.0)
SPINEL_ORIGIN_2 = "Mg1 Mg .125 .125 .125|Al1 Al .5 .5 .5|O1 O .263 .263 .263"
SPINEL_ORIGIN_1 = "Mg1 Mg 0 0 0|Al1 Al .625 .625 .625|O1 O .388 .388 .388"
IN_CELL = "loop_\n_atom_type_symbol\n_atom_type_number_in_cell\nCa 4\nF 8.0"
FACE_CENTRED = ["x,y,z", "x,y+1/2,z+1/2", "x+1/2,y,z+1/2", "x+1/2,y+1/2,z"]


def fluorite(items=f"{GROUP} 'F m -3 m'", more="", tags="", ends=("", "")):
    return cif("5.5 5.5 5.5", items, f"Ca1 Ca 0 0 0 {ends[0]}|F1 F .25 .25 .25 {ends[1]}{more}", f"{SITE_TAGS} {tags}")


def aluminide(items="", sites="Ni1 Ni 0 0 0|Al1 Al .5 .5 .5", tags=SITE_TAGS, **more):
    return cif("3 3 3", items, sites, tags, **more)


def copper(tag, operations=FACE_CENTRED):
    return cif("3.6 3.6 3.6", "\n".join(["loop_", tag, *operations]), "Cu1 Cu 0 0 0")


def portlandite(items="", oxygen="O1", hydrogen="|H1 .3333 .6667 .43"):
    sites = f"Ca1 0 0 0|{oxygen} .3333 .6667 .23{hydrogen}"
    return cif("3.6 3.6 4.9 90 90 120", f"{GROUP} 'P -3 m 1'\n{items}", sites, BARE)


def stated(formula, z=None):
    return f"\n_chemical_formula_sum '{formula}'\n" + (f"_cell_formula_units_Z {z}\n" if z else "")


READ = {
    "number": (fluorite(f"{NUMBER} 225"), FLUORITE),
    "number under its newer tag": (fluorite("_space_group.IT_number 225"), FLUORITE),
    "number beside an unknown symbol": (fluorite(f"{GROUP} 'fluorite type'\n{NUMBER} 225"), FLUORITE),
    "number of a hexagonal cell": (cif("4.5 4.5 12 90 90 120", f"{NUMBER} 166", "Bi Bi 0 0 .23"), ("Bi", 6, 210.4)),
    "number of a rhombohedral cell": (cif("5 5 5 57 57 57", f"{NUMBER} 166", "Bi Bi .23 .23 .23"), ("Bi", 2, 82.3)),
    "short symbol with c unique": (cif("5 6 7 90 90 100", f"{GROUP} P2/m", "S S .1 .2 .5"), ("S", 2, 206.8)),
    "Hall symbol": (fluorite("_space_group_name_Hall '-F 4 2 3'"), FLUORITE),
    "full symbol": (fluorite("_space_group_name_H-M_full 'F 4/m -3 2/m'"), FLUORITE),
    "full symbol without spaces": (fluorite(f"{GROUP} F4/m-32/m"), FLUORITE),
    "symbol without quotes": (fluorite(f"{GROUP} F m -3 m"), FLUORITE),
    "symbol in a text field": (fluorite(f"{GROUP}\n;\nF m -3 m\n;"), FLUORITE),
    "ICSD's suffix": (cif("8 8 8", f"{GROUP} 'F d -3 m Z'", SPINEL_ORIGIN_2), ("MgAl2O4", 56, 512)),
    "origin 1 by the formula": (
        cif("8 8 8", f"{GROUP} Fd-3m{stated('Al2 Mg O4')}", SPINEL_ORIGIN_1),
        ("MgAl2O4", 56, 512),
    ),
    "origin 2 by the formula": (
        cif("8 8 8", f"{NUMBER} 227{stated('Al2 Mg O4')}", SPINEL_ORIGIN_2),
        ("MgAl2O4", 56, 512),
    ),
    "origin by Z": (cif("5.7 5.7 5.7", f"{GROUP} Fd-3m{stated('Ge', 8)}", "Ge Ge 0 0 0"), ("Ge", 8, 185.2)),
    "origin by multiplicity": (
        cif("5.7 5.7 5.7", f"{GROUP} Fd-3m", "Ge Ge .125 .125 .125 8", f"{SITE_TAGS} symmetry_multiplicity"),
        ("Ge", 8, 185.2),
    ),
    "origin 1 by the density": (cif("5.7 5.7 5.7", f"{GROUP} Fd-3m", "Ge Ge 0 0 0"), ("Ge", 8, 185.2)),
    "origin 2 by the density": (cif("5.7 5.7 5.7", f"{GROUP} Fd-3m", "Ge Ge .125 .125 .125"), ("Ge", 8, 185.2)),
    "origin 1 by collisions": (cif("8 8 8", f"{GROUP} Fd-3m", SPINEL_ORIGIN_1), ("MgAl2O4", 56, 512)),
    "origin 2 by collisions": (cif("8 8 8", f"{GROUP} Fd-3m", SPINEL_ORIGIN_2), ("MgAl2O4", 56, 512)),
    "axes in words": (cif("5 5 5 57 57 57", f"{GROUP} 'R-3m (rhombohedral axes)'", "Bi Bi .2 .2 .2"), ("Bi", 2, 82.3)),
    "ICSD's axes": (cif("4.5 4.5 12 90 90 120", f"{GROUP} 'R -3 m HR'", "Bi Bi 0 0 .23"), ("Bi", 6, 210.4)),
    "operations under no dictionary's tag": (copper("_symmetry_operation"), ("Cu", 4, 46.7)),
    "numbers in the cell": (fluorite(f"{GROUP} Fm-3m\n{IDENTITY}{IN_CELL}"), FLUORITE),
    "a rounded formula": (fluorite(f"{GROUP} Fm-3m{stated('Ca0.33 F0.67', 12)}"), FLUORITE),
    "lower-case labels": (aluminide(sites="ni1 0 0 0|al1 .5 .5 .5", tags=BARE), NICKEL_ALUMINIDE),
    "Cartesian sites beside unknown ones": (
        aluminide(sites="Ni ? ? ? 0 0 0|Al ? ? ? 1.5 1.5 1.5", tags=f"{BARE} Cartn_x Cartn_y Cartn_z"),
        NICKEL_ALUMINIDE,
    ),
    "dotted operations": (copper("_symmetry_equiv.pos_as_xyz"), ("Cu", 4, 46.7)),
    "operations with spaces": (
        copper("_space_group_symop_operation_xyz", [o.replace(",", ", ") for o in FACE_CENTRED]),
        ("Cu", 4, 46.7),
    ),
    "magnetic centring": (
        copper(
            "_space_group_symop_magn_operation.xyz\nx,y,z,+1\nloop_\n_space_group_symop_magn_centering.xyz",
            [f"{o},+1" for o in FACE_CENTRED],
        ),
        ("Cu", 4, 46.7),
    ),
    "a shift in fifths": (
        cif(
            "3 3 15", "loop_\n_symmetry_equiv_pos_as_xyz\n" + "\n".join(f"x,y,z+{n}/5" for n in range(5)), "Po Po 0 0 0"
        ),
        ("Po", 5, 135),
    ),
    "identity, but Z wants more": (fluorite(f"{GROUP} Fm-3m\n{IDENTITY}{stated('Ca F2', 4)}"), FLUORITE),
    "identity, and all sites listed": (aluminide(f"{GROUP} Pm-3m\n{IDENTITY}"), NICKEL_ALUMINIDE),
    "identity in a primitive cell": (
        cif("3 3 3 60 60 60", f"{GROUP} Fm-3m\n{IDENTITY}", "Al Al 0 0 0"),
        ("Al", 1, 19.1),
    ),
    "equivalent sites listed": (fluorite(more="|Ca2 Ca .5 .5 0|F2 F .75 .75 .75"), FLUORITE),
    "a corner listed twice": (aluminide(sites="Ni1 Ni 0 0 0|Ni2 Ni 1 0 1|Al1 Al .5 .5 .5"), NICKEL_ALUMINIDE),
    "SHELXL's order as multiplicity": (fluorite(tags="symmetry_multiplicity", ends=(48, 24)), FLUORITE),
    "angles left out": ("\n".join(x for x in aluminide().split("\n") if "angle" not in x), NICKEL_ALUMINIDE),
    "an angle in a loop": (aluminide().replace("_cell_angle_beta", "loop_\n_cell_angle_beta\n"), NICKEL_ALUMINIDE),
    "a dummy site": (fluorite(more="|Q1 ? ? ? ? dum", tags="calc_flag", ends="dd"), FLUORITE),
    "an empty site": (fluorite(more="|O1 O .5 .5 .5 0.0", tags="occupancy", ends=(".", "1.000(2)")), FLUORITE),
    "dots for zero": (aluminide(sites="Ni1 Ni0+ . . .|Al1 Al0+ .5 .5(1) .5"), NICKEL_ALUMINIDE),
    "no labels": (aluminide(sites="Ni 0 0 0|Al .5 .5 .5", tags=SITE_TAGS[6:]), NICKEL_ALUMINIDE),
    "numbered types": (aluminide(sites="Ni1 1 0 0 0|Al1 2 .5 .5 .5"), NICKEL_ALUMINIDE),
    "capital labels": (aluminide(sites="NI1 0 0 0|AL1 .5 .5 .5", tags=BARE), NICKEL_ALUMINIDE),
    "dotted tags": (aluminide().replace("_cell_", "_cell.").replace("_site_", "_site."), NICKEL_ALUMINIDE),
    "a label with a suffix": (portlandite(oxygen="Oh1"), ("Ca(HO)2", 5, 55.0)),
    "a label of hydroxide": (portlandite(oxygen="OH"), ("Ca(HO)2", 5, 55.0)),
    "a label of water": (portlandite(oxygen="Wat1"), ("Ca(HO)2", 5, 55.0)),
    "HO by the formula": (portlandite(stated("Ca H2 O2"), hydrogen="|HO1 .3333 .6667 .43"), ("Ca(HO)2", 5, 55.0)),
    "Os by the atom types": (portlandite("loop_\n_atom_type_symbol\nCa\nO\nH", oxygen="Os"), ("Ca(HO)2", 5, 55.0)),
    "words without quotes": (aluminide("_chemical_name_mineral nickel aluminide"), NICKEL_ALUMINIDE),
    "a tag without a value": (aluminide("_journal_year\n_journal_volume 3"), NICKEL_ALUMINIDE),
    "an unclosed quote": (aluminide("_publ_author_name 'O'Brien, P"), NICKEL_ALUMINIDE),
    "an unclosed text field": (aluminide("_publ_section_title\n;\nA title"), NICKEL_ALUMINIDE),
    "an unclosed text field, then symmetry": (
        fluorite(f"_a\n;\nA title\n{GROUP} Fm-3m\n_b\n;\nnote\n;"),
        FLUORITE,
    ),
    "a slip in the atom types": (
        aluminide("loop_\n_atom_type_symbol\n_atom_type_radius_bond\nNi 1.2\nAl"),
        NICKEL_ALUMINIDE,
    ),
    "an empty loop": (aluminide().replace("_cell", "loop_\n_symmetry_equiv_pos_as_xyz\n_cell", 1), NICKEL_ALUMINIDE),
    "a closing word": (aluminide() + "END\n", NICKEL_ALUMINIDE),
    "another dictionary's tag": (copper("_magnetic_space_group_symop_operation_xyz"), ("Cu", 4, 46.7)),
    "a short loop": (aluminide("loop_\n_publ_author_name\n_publ_author_address\nMüller"), NICKEL_ALUMINIDE),
    "a tag twice": (aluminide("_cell_length_a 3.00(1)"), NICKEL_ALUMINIDE),
    "no block header": (aluminide().replace("data_sample", "Exported by hand"), NICKEL_ALUMINIDE),
    "a typeset minus": (aluminide(sites="Ni1 Ni 0 0 0|Al1 Al −.5 .5 .5"), NICKEL_ALUMINIDE),
    "a block's name in a text field": (aluminide("_note\n;\ndata_other\n_atom_site_fract_x\n;"), NICKEL_ALUMINIDE),
    "blocks without sites": (f"data_global\n_a 1\n{aluminide()}data_hkl\n_cell_length_a 3\n", NICKEL_ALUMINIDE),
}

REFUSED = {
    "open origin": (cif("4.3 4.3 4.3", f"{GROUP} Pn-3m", "O O 0 0 0|Cu Cu .25 .25 .25"), "6 sites by P n -3 m:1, or 6"),
    "only generators": (copper("_space_group_generator_xyz", FACE_CENTRED[1:3]), "only generators"),
    "Z without a formula": (fluorite("_cell_formula_units_Z 4"), "Ca1 F1, but it states Z = 4"),
    "other numbers in the cell": (fluorite(IN_CELL), "its formula is 'Ca4 F8'"),
    "vacancies in the formula": (aluminide(stated("Al0.9 Ni")), "its formula"),
    "a dopant in the formula": (aluminide(stated("Al Co0.05 Ni0.95")), "its formula"),
    "hydrogen beside the sum": (
        portlandite(f"{stated('Ca O2')}_chemical_formula_iupac 'Ca (O H)2'", hydrogen=""),
        "declare H",
    ),
    "ammonium": (aluminide(sites="N1 NH4+ 0 0 0|Cl1 Cl- .5 .5 .5"), "ammonium"),
    "identity against the group": (fluorite(f"{GROUP} Fm-3m\n{IDENTITY}"), "ambiguous: 2 sites"),
    "symbol against number": (fluorite(f"{GROUP} P1\n{NUMBER} 225"), "ambiguous"),
    "unknown group": (fluorite(f"{GROUP} 'Q 7'"), "space group 'Q 7' is unknown"),
    "Schoenflies only": (fluorite("_space_group_name_Schoenflies Oh.5"), "'Oh.5' is unknown"),
    "unknown axes": (cif("4 5 6", f"{GROUP} 'P ?'\n{NUMBER} 62", "S S .1 .2 .3"), "is unknown"),
    "cell against the group": (cif("4 4 6", f"{GROUP} Pm-3m", "Po Po 0 0 0"), "symmetry of P m -3 m"),
    "modulated": (aluminide("loop_\n_space_group_symop_ssg_operation_algebraic\nx1,x2,x3,x4"), "modulated"),
    "broken operation": (copper("_symmetry_equiv_pos_as_xyz", ["x,y,z", "x,x,z"]), "'x,x,z' is no symmetry"),
    "formula": (aluminide(stated("Al Ni3")), "give Ni1 Al1, but its formula is 'Al Ni3'"),
    "structural formula": (aluminide("_chemical_formula_structural 'Ni (Al H4)'"), "its formula"),
    "Z": (aluminide(stated("Al Ni", 2)), "Z = 2"),
    "multiplicity": (fluorite(tags="site_symmetry_multiplicity", ends=(4, 32)), "F1 occurs 8 times"),
    "attached hydrogens": (fluorite(tags="attached_hydrogens", ends=(".", 1)), "8 attached hydrogens"),
    "hydrogen in the formula": (portlandite(stated("Ca (O H)2"), hydrogen=""), "its formula"),
    "hydrogen in the types": (portlandite("loop_\n_atom_type_symbol\nCa\nO\nH", hydrogen=""), "declare H"),
    "hydrogen in a label": (portlandite(oxygen="O-H1", hydrogen=""), "no hydrogen is located"),
    "HO": (portlandite(hydrogen="|HO1 .3333 .6667 .43"), "'HO1' could be H or Ho"),
    "Os after Or": (aluminide(sites="Or 0 0 0|Os .5 .5 .5", tags=BARE), "could be O or Os"),
    "a site of no element": (aluminide(sites="M1 0 0 0|T1 .5 .5 .5", tags=BARE), "'M1' names no element"),
    "occupancy": (fluorite(tags="occupancy", ends=(1, "0.95(2)")), "site F1 has an occupancy of 0.95"),
    "one angle absent": (aluminide("_cell_volume 23.4").replace("_cell_angle_gamma 90", ""), "no _cell_angle_gamma"),
    "two symbols": (fluorite(f"{GROUP} P1\n_space_group_name_H-M_alt Fm-3m"), "ambiguous"),
    "Hall against symbol": (fluorite(f"{GROUP} Fm-3m\n_space_group_name_Hall 'P 1'"), "ambiguous"),
    "hydrogen in a moiety": (portlandite("_chemical_formula_moiety 'Ca 2+, 2(H O -)'", hydrogen=""), "declare H"),
    "hydrogen at dots": (portlandite(hydrogen="|H1 . . ."), "hydrogen without a position"),
    "unknown angle": (aluminide().replace("gamma 90", "gamma ?"), "_cell_angle_gamma is '?'"),
    "unknown coordinate": (aluminide(sites="Ni1 Ni 0 ? 0"), "_atom_site_fract_y is '?'"),
    "no edge": (aluminide().replace("_cell_length_b 3", ""), "no _cell_length_b"),
    "two edges": (aluminide("_cell_length_a 4"), "_cell_length_a twice"),
    "cut short": (aluminide()[:-4], "cut short"),
    "empty": ("", "it is empty"),
}


@pytest.mark.parametrize("case", READ)
def test_read(case, tmp_path):
    text, expected = READ[case]
    row = row_of(tmp_path, "a.cif", text)
    assert (row.id, row.crystal) == ("a", expected)


@pytest.mark.parametrize("case", REFUSED)
def test_refused(case, tmp_path):
    text, cause = REFUSED[case]
    row = row_of(tmp_path, "a.cif", text)
    assert row.status != "ok" and row.formula is None and cause in row.detail


@given(random_cells(), st.booleans())
def test_what_pymatgen_and_ase_write(cell, by_ase):
    structure = Structure(*cell)
    written = io.BytesIO()
    structure.to_ase_atoms().write(written, format="cif")
    text = written.getvalue().decode() if by_ase else structure.to(fmt="cif")
    if np.sort(structure.distance_matrix, axis=None)[len(structure) :].min(initial=1) > 0.1:
        assert_same_sites(read_crystals(text), structure)


@given(st.integers(1, 230), st.integers(0, 1000), st.sampled_from([(0, 0, 0), (0, 0, 0.5), (0.25, 0.25, 0.25)]))
def test_symmetry_fills_the_cell_as_gemmi_does(number, seed, special):
    group = gemmi.get_spacegroup_reference_setting(number)
    cells = {"triclinic": "21 22 23 80 85 95", "monoclinic": "21 22 23 90 99 90", "orthorhombic": "21 22 23"}
    cells |= dict.fromkeys(["trigonal", "hexagonal"], "22 22 23 90 90 120") | {"tetragonal": "22 22 23"}
    general = np.array([0.07, 0.19, 0.33]) + np.random.default_rng(seed).uniform(0, 0.01, 3)
    sites = f"Fe1 Fe {' '.join(map(str, special))}|O1 O {' '.join(map(str, general))}"
    listed = "loop_\n_symmetry_equiv_pos_as_xyz\n" + "\n".join(op.triplet() for op in group.operations())
    for items in (f"{GROUP} '{group.xhm()}'", f"_space_group_name_Hall '{group.hall}'", listed):
        text = cif(cells.get(group.crystal_system_str(), "22 22 22"), items, sites)
        small = gemmi.make_small_structure_from_block(gemmi.cif.read_string(text)[0])
        filled = small.get_all_unit_cell_sites()
        lattice = Lattice.from_parameters(*small.cell.parameters)
        expected = Structure(lattice, [s.element.name for s in filled], [s.fract.tolist() for s in filled])
        assert_same_sites(read_crystals(text), expected)


def test_pymatgens_symmetric_files_read_as_pymatgen_reads_them(structures):
    for structure in structures[::7]:
        text = str(CifWriter(structure, symprec=0.01))
        assert_same_sites(read_crystals(text), Structure.from_str(text, "cif"))


def test_every_short_and_full_symbol_of_spglib_names_its_group():
    for hall_number in range(1, 531):
        kind = spglib.get_spacegroup_type(hall_number)
        symmetry = spglib.get_symmetry_from_database(hall_number)
        expected = {
            (*r.ravel(), *np.rint(24 * t) % 24)
            for r, t in zip(symmetry["rotations"], symmetry["translations"], strict=True)
        }
        found = [
            {(*np.ravel(op.rot) // 24, *np.mod(op.tran, 24)) for op in group.operations()}
            for group in settings_of_symbol(kind.international_full)
        ]
        # With the glide plane e, two settings of one group share a symbol.
        assert expected in found or ("e" in kind.international_full and found), kind.international_full


def test_cartesian_sites_follow_the_files_own_axes():
    structure = Structure(
        Lattice.from_parameters(4, 5, 6, 80, 95, 110), ["Ni", "Al"], [[0.1, 0.2, 0.3], [0.6, 0.5, 0.9]]
    )
    rotated = structure.lattice.matrix
    matrix = "\n".join(f"_atom_sites_Cartn_tran_matrix_{i + 1}{j + 1} {rotated[j, i]}" for i, j in np.ndindex(3, 3))
    usual = np.array(gemmi.UnitCell(*structure.lattice.parameters).orth.mat.tolist()).T
    for items, axes in (("", usual), (matrix, rotated)):
        sites = "|".join(f"{site.specie} {' '.join(map(str, site.frac_coords @ axes))}" for site in structure)
        text = cif("4 5 6 80 95 110", items, sites, "type_symbol Cartn_x Cartn_y Cartn_z")
        assert_same_sites(read_crystals(text), structure)


@pytest.mark.parametrize(("steps", "n_sites"), [(24, 1), (20, 3000), (12, 9000)])
def test_thousands_of_operations_meet_the_limit_on_sites(steps, n_sites, tmp_path):
    shifts = [f"x+{i}/24,y+{j}/24,z+{k}/24" for i, j, k in product(range(steps), repeat=3)]
    coords = np.random.default_rng(0).random((n_sites, 3))
    sites = "|".join(f"C C {x:.5f} {y:.5f} {z:.5f}" for x, y, z in coords)
    text = cif("90 90 90", "\n".join(["loop_", "_symmetry_equiv_pos_as_xyz", *shifts]), sites)
    assert row_of(tmp_path, "a.cif", text).status == "too_many_sites"


def test_a_long_file_of_blocks_is_cut_between_them(tmp_path):
    note = "_note\n;\ndata_none\n" + "words\n" * 2000 + ";"
    (tmp_path / "a.cif").write_text("".join(aluminide(note, name=f"n{n}") for n in range(200)))
    assert [(row.id, row.crystal) for row in rows_of(tmp_path / "a.cif")] == [
        (f"a:n{n}", NICKEL_ALUMINIDE) for n in range(200)
    ]

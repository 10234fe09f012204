"""The fitted families, their names, and their decoration for a chemical system."""

import logging
from itertools import combinations, permutations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Composition, Lattice, Structure

import screen
from benchmarks.peers import pymatgen_structures
from featurize import InputError
from featurize.crystals.elements import NUMBERS
from featurize.voronoi import tessellate
from screen.candidates.assignments import Assignments
from screen.candidates.library import LIBRARY, Library, load_library
from screen.candidates.names import named_crystal
from screen.candidates.systems import subsystem_name, subsystems
from scripts import fit_prototypes


def names(systems):
    return list(map(subsystem_name, subsystems(systems)))


def test_the_library_is_small_and_holds_only_averages():
    library = load_library()
    assert LIBRARY.stat().st_size < 5e6
    assert library.table["n_members"].min() >= 2
    assert set(library.n_elements) == {2, 3, 4, 5}
    assert library.geometries.species.max() == 5
    assert library.geometries.volume_per_atom == pytest.approx(1, rel=1e-3)
    assert not library.table["names"].explode().is_duplicated().any()


def test_every_family_is_a_sound_crystal():
    library = load_library()
    for size in range(2, 6):
        families = np.flatnonzero(library.n_elements == size)
        examples = np.array(library.table["example"].gather(families).to_list(), np.uint8)
        assert not tessellate(library.decorated(families, examples)).status.any()


@pytest.mark.parametrize(
    ("name", "elements", "formula", "space_group"),
    [
        ("elpasolite", "Cs Ag Bi Br", "Cs2AgBiBr6", 225),
        ("thcr2si2", "Ba Fe As", "BaFe2As2", 139),
        ("CaAl2Si2", "Yb Zn Sb", "YbZn2Sb2", 164),
        ("delafossite", "Pd Co O", "PdCoO2", 166),
        ("kesterite", "Ag Zn Sn Se", "Ag2ZnSnSe4", 82),
        ("garnet", "Gd Ga O", "Gd3Ga5O12", 230),
        ("pyrochlore", "La Zr O", "La2Zr2O7", 227),
        ("olivine", "Na Mn P O", "NaMnPO4", 62),
        ("spinel", "Zn Ga O", "ZnGa2O4", 227),
        ("K2NiF4", "La Cu O", "La2CuO4", 139),
        ("argyrodite", "Cu P S Br", "Cu6PS5Br", 216),
        ("Pnma perovskite", "Ca Zr O", "CaZrO3", 62),
        ("rhombohedral perovskite", "La Ni O", "LaNiO3", 167),
        ("Rb3YF6_cF40", "K Sc Cl", "K3ScCl6", 225),
        ("LiFePO4_oP28", "Li Co P O", "LiCoPO4", 62),
    ],
)
def test_a_chemists_name_gives_its_structure_type(name, elements, formula, space_group):
    (structure,) = pymatgen_structures(screen.enumerate_candidates(name, elements))
    assert structure.composition.reduced_composition == Composition(formula).reduced_composition
    assert structure.get_space_group_info(symprec=1e-3)[1] == space_group


def test_sites_are_in_the_order_of_the_name():
    """Formula order would be Ti, Si, Ni, and no amount tells those sites apart."""
    (structure,) = pymatgen_structures(screen.enumerate_candidates("TiNiSi", "Zr Co Ge"))
    (named,) = pymatgen_structures(screen.enumerate_candidates("TiNiSi", ["Ti=Zr", "Ni=Co", "Si=Ge"]))
    assert structure == named


def test_a_family_resembles_its_type_compound():
    sites = [[0, 0, 0], [0, 0.5, 0.25], [0, 0, 0.374]]
    compound = Structure.from_spacegroup(139, Lattice.tetragonal(4.043, 10.577), ["Th", "Cr", "Si"], sites)
    (fitted,) = pymatgen_structures(screen.enumerate_candidates("ThCr2Si2", "Th Cr Si"))
    assert StructureMatcher(0.05, 0.05, 1).fit(fitted, compound)


def test_each_listed_name_gives_the_listed_prototype():
    listed = screen.list_prototypes()
    assert {"elpasolite", "Perovskite", "K2NiF4"} <= set(listed["name"])
    for name, formula, n_atoms in listed.select("name", "formula", "n_atoms").rows()[::7]:
        crystal, _ = named_crystal(name)
        assert crystal.to_pymatgen(0).composition.reduced_formula == Composition(formula).reduced_formula
        assert len(crystal.species) == n_atoms


def test_the_command_lists_with_or_without_text(command):
    assert "argyrodite" in command("screen", "enumerate", "--list-prototypes").stdout
    shown = command("screen", "enumerate", "--list-prototypes", "PEROVSKITE").stdout
    assert "GdFeO3" in shown and "argyrodite" not in shown


@pytest.mark.parametrize("system", ["Li-Y-Cl", "cl – y – li", "Li,Y,Cl", ["Li", "Y", "Cl"], ["Y-Cl", "Li-Y-Cl-Li"]])
def test_each_way_to_write_a_system(system):
    assert names(system) == ["Li-Y", "Li-Cl", "Y-Cl", "Li-Y-Cl"]


def test_a_group_gives_one_element_to_each_set():
    assert len(names("Li-lanthanides-halogens")) == 15 * 4 + 15 + 4 + 15 * 4
    assert names("alkaline-earth-O") == ["Ba-O", "Sr-O", "Ca-O", "Mg-O", "Be-O"]
    assert len(names("halogens-halogens")) == 6


@given(st.sets(st.sampled_from(sorted(set(NUMBERS) - {"D", "T"})), min_size=2, max_size=7))
def test_subsystems_are_all_sets_of_two_to_five(symbols):
    expected = {frozenset(chosen) for size in range(2, 6) for chosen in combinations(symbols, size)}
    found = [frozenset(name.split("-")) for name in names("-".join(sorted(symbols)))]
    assert len(found) == len(expected) and set(found) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"system": "Li-Xx"}, "system= has 'Xx'"),
        ({"system": "Li"}, "system='Li': give 2 to"),
        ({"system": "Li-Li"}, "different elements"),
        ({"system": "Li--O"}, "dashes between"),
        ({"system": []}, "such as Li-Y-Cl"),
        ({"system": 3}, "system= has '3'"),
        ({"system": "all-all-all-all"}, "over the limit"),
        ({"system": "Li-O", "prototype": "B1"}, "either prototype= and elements=, or system="),
        ({"prototype": "B1"}, "either"),
        ({"system": "Li-O", "max_per_system": 0}, "max_per_system=0"),
        ({"system": "He-Ne", "charge_balanced": True}, "charge-balanced"),
        ({"prototype": "B1", "elements": "Li O", "max_per_system": 5}, "applies only with system="),
        ({"prototype": "LiFePO4x", "elements": "Li O"}, "neither a file"),
    ],
)
def test_a_wrong_system_is_named(options, message):
    with pytest.raises(InputError, match=message):
        screen.enumerate_candidates(**options)


def test_a_system_keeps_the_likeliest_and_counts_the_rest(caplog):
    every = screen.enumerate_candidates(system="Sr-Ti-O", max_per_system=10**6)
    with caplog.at_level(logging.INFO, "screen"):
        few = screen.enumerate_candidates(system="Sr-Ti-O", max_per_system=100)
    assert f"Skipped {len(every) - 400:,} assignments" in caplog.text
    assert len(few) == 400 and every["material_id"].is_unique().all()
    assert {"rock_salt-Sr-O", "rutile-Ti-O", "perovskite-Sr-Ti-O", "K2NiF4-Sr-Ti-O"} <= set(few["material_id"])
    assert "perovskite-O-Ti-Sr" in set(every["material_id"]) - set(few["material_id"])


def test_own_states_filter_a_system():
    found = screen.enumerate_candidates(system="Fe-O", oxidation_states={"Fe": 3, "O": -2})
    assert set(found["formula"]) == {"Fe2O3"}


@pytest.mark.parametrize("name", ["rock salt", "Heusler", "half-Heusler", "LiMgPdSn", "ZrBeSi", "kesterite", "NiAs"])
def test_assignments_are_those_that_pymatgen_tells_apart(name):
    library = load_library()
    family = library.names.index_of(name)
    (*_, elements) = subsystems(["Mg", "Al", "Ni", "Sn"][: library.n_elements[family]])
    picks = np.array(list(permutations(elements)))
    every = library.decorated(np.full(len(picks), family), picks)
    kinds = StructureMatcher(0.005, 0.005, 0.1).group_structures([every.to_pymatgen(i) for i in range(len(picks))])
    assert (Assignments.of(library, elements).families == family).sum() == len(kinds)


def test_the_fit_averages_aligned_cells_and_keeps_types_apart(monkeypatch):
    for name in ("bases_like", "pair_atoms", "best_alignment"):  # Compiling them takes far longer than this.
        monkeypatch.setattr(fit_prototypes, name, getattr(fit_prototypes, name).py_func)

    def rutile(metal, anion, u, shift):
        sites = [[0, 0, 0], [u, u, 0]]
        structure = Structure.from_spacegroup(136, Lattice.tetragonal(4.6, 3.0), [metal, anion], sites)
        structure.translate_sites(range(6), [shift, 0.3, shift])
        return structure * [[0, 1, 0], [0, 1, 1], [1, 0, 0]] if shift else structure

    salts = [Structure.from_spacegroup(225, Lattice.cubic(5), pair, [[0] * 3, [0.5] * 3]) for pair in ("KF", "FY")]
    lone = Structure(Lattice.cubic(4), ["Cs", "Cl"], [[0] * 3, [0.5] * 3])
    structures = [rutile("Ti", "O", 0.29, 0), rutile("Sn", "O", 0.30, 0.2), rutile("Mg", "F", 0.31, 0.7), *salts, lone]
    table = pl.DataFrame(
        {
            "lattice": [one.lattice.matrix.ravel().tolist() for one in structures],
            "species": [list(one.atomic_numbers) for one in structures],
            "frac_coords": [one.frac_coords.ravel().tolist() for one in structures],
            "e_above_hull": 0.0,
        }
    )
    library = Library(fit_prototypes.fit(table))
    assert library.table.select("space_group", "n_members", "exchanges").rows() == [(136, 3, [0]), (225, 2, [0, 1])]
    assert library.names[0] == "rutile"
    mean = library.decorated(np.array([0]), np.array([[22, 8]])).to_pymatgen(0)
    assert StructureMatcher(0.002, 0.002, 0.1).fit(mean, rutile("Ti", "O", 0.30, 0))
    assert library.table["filler_counts"].to_list() == [[1, 1, 1, 2, 1], [1, 1, 2]]

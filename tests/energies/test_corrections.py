"""MP2020 corrections against pymatgen's."""

import numpy as np
import polars as pl
import pytest
from helpers import disguised
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.analysis.compatibility import MaterialsProject2020Compatibility
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition, Lattice, Structure
from pymatgen.entries.computed_entries import ComputedStructureEntry

import screen
from featurize import parse_formulas, read_crystals
from featurize.crystals.arrays import offsets_of
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import N_ELEMENTS, NUMBERS, SYMBOLS
from screen.energies.corrections import formation_energies, has_excess_anion, mp2020_corrections
from screen.energies.neighbours import nearest_neighbours
from screen.energies.oxidation import guess_oxidation_states

SCHEME = MaterialsProject2020Compatibility(check_potcar=False)


def batch(structures):
    return Crystals(
        np.reshape([s.lattice.matrix for s in structures], (-1, 3, 3)),
        np.array([z for s in structures for z in s.atomic_numbers]),
        np.reshape([x for s in structures for x in s.frac_coords], (-1, 3)),
        offsets_of([len(s) for s in structures]),
        np.zeros(len(structures)),
    )


def batch_of_table(table):
    flat = {name: table[name].explode().to_numpy() for name in ("lattice", "species", "frac_coords")}
    offsets = offsets_of(table["species"].list.len().to_numpy())
    lattice, coords = flat["lattice"].reshape(-1, 3, 3), flat["frac_coords"].reshape(-1, 3)
    return Crystals(lattice, flat["species"], coords, offsets, np.zeros(len(table)))


def corrected_entry(structure, energy=0.0):
    """As Materials Project would hold it: sorted sites, and its U values."""
    structure = structure.get_sorted_structure()
    u_values = SCHEME.u_settings.get(structure[-1].specie.symbol, {})
    hubbards = {symbol: u for symbol, u in u_values.items() if symbol in structure.composition}
    parameters = {"run_type": "GGA+U" if hubbards else "GGA", "hubbards": hubbards, "software": "other"}
    entry = ComputedStructureEntry(structure, energy, parameters=parameters)
    entry.energy_adjustments = SCHEME.get_adjustments(entry)
    return entry


def chains(description):
    """Groups set apart in a box. "Ba O:1.5:O" is a Ba atom and a bent chain with that bond length in Å."""
    species, coords = [], []
    for place, group in enumerate(description.split()):
        words = group.split(":")
        position = np.array(np.unravel_index(place, (3, 3, 3))) * [6.0, 3.5, 2.9] - 0.3
        for step, (symbol, bond) in enumerate(zip(words[::2], ["0", *words[1::2]], strict=True)):
            position = position + float(bond) * np.array([0.8, 0.6 * (-1) ** step, 0])
            species.append(symbol)
            coords.append(position)
    return Structure(Lattice.orthorhombic(18, 10.5, 8.7), species, coords, coords_are_cartesian=True)


# The correction of the whole cell in eV, and whether it falls on excess anion.
CASES = {
    "O:1.23:O": (0, False),
    "Ni Al": (0, False),
    "Mg O": (-0.687, False),
    "Ba O:1.5:O": (2 * -0.465, False),
    "K O:1.34:O": (2 * -0.161, False),
    "K O:1.35:O:1.35:O": (0, False),
    "H:0.97:O:1.47:O:0.97:H": (2 * -0.687, False),
    "H:1.0:O:1.47:O:1.0:H": (2 * -0.465, False),
    "Fe Fe O O O": (2 * -2.256 + 3 * -0.687, False),
    "Ni F F": (-2.541 + 2 * -0.462, False),
    "Ni Cl Cl": (2 * -0.614, False),
    "Fe S:2.15:S": (2 * -0.503, False),
    "Ba O:1.48:S:1.48:O O O": (4 * -0.687, False),
    "La:2.8:S La O O": (-0.503 + 2 * -0.687, False),
    "Na N:1.18:N:1.18:N": (0, False),
    "Na O:1.25:N:1.25:O O": (3 * -0.687, False),
    "Os O O O O": (4 * -0.687, False),
    "Ta O N": (-0.687 - 0.361, False),
    "La H H H": (3 * -0.179, False),
    "Mg Mg Fe" + " H" * 6: (6 * -0.179, False),
    "Pd H": (0, False),
    "Mg Mg Si": (0.071, False),
    "K I O O O": (3 * -0.687, False),
    "Co Sb Sb Sb": (0, False),
    "Mg Mg Mg Sb Sb": (2 * -0.192, False),
    "Na" + " Cl" * 15: (15 * -0.614, True),
    "Na Cl Cl Cl": (3 * -0.614, True),
    "K" + " O:1.25:O" * 4: (8 * -0.161, True),
    "Mg O O": (2 * -0.687, True),
    "Li" + " N:1.18:N:1.18:N" * 3: (0, True),
    "Li" + " H:0.75:H" * 3: (6 * -0.179, True),
}


def test_each_kind_of_compound_gets_pymatgens_correction():
    structures = [chains(case) for case in CASES]
    found = mp2020_corrections(batch(structures))
    for row, (case, (correction, excess)) in enumerate(CASES.items()):
        assert corrected_entry(structures[row]).correction == pytest.approx(correction), case
        assert found.per_atom[row] * len(structures[row]) == pytest.approx(correction), case
        assert found.excess_anion[row] == excess, case


@given(st.sampled_from(list(CASES)), st.integers(0, 1000))
def test_the_cell_and_the_order_of_sites_do_not_matter(case, seed):
    found = mp2020_corrections(batch([chains(case), disguised(chains(case), seed)]))
    assert found.per_atom[0] == pytest.approx(found.per_atom[1])
    assert found.excess_anion[0] == found.excess_anion[1]


@given(st.dictionaries(st.sampled_from(SYMBOLS[1:36] + SYMBOLS[50:54]), st.integers(1, 7), min_size=2, max_size=4))
def test_guessed_oxidation_states_are_pymatgens(amounts):
    composition = Composition(amounts)
    small = composition.reduced_composition.num_atoms <= 20
    expected = (small and composition.oxi_state_guesses(max_sites=-20)) or [{}]
    ours = parse_formulas(pl.Series(["?", composition.formula]))
    assert guess_oxidation_states(ours) == pytest.approx([expected[0].get(SYMBOLS[z], 0) for z in ours.elements])


@given(st.integers(0, 1000))
def test_neighbours_are_pymatgens(seed):
    rng = np.random.default_rng(seed)
    lattice = np.diag(rng.uniform(2, 7, 3)) + np.tril(rng.uniform(-9, 9, (3, 3)), -1)
    structure = Structure(lattice, ["Ti", "O", "O"], rng.uniform(-2, 2, (3, 3)))
    found = nearest_neighbours(batch([structure]), np.arange(3), 3.0)
    for distances, shell in zip(found.distances, structure.get_all_neighbors(3.0), strict=True):
        assert distances == pytest.approx(sorted([n.nn_distance for n in shell] + [np.inf] * 4)[:4])


def test_empty_collapsed_and_broken_cells_are_corrected_by_composition():
    assert mp2020_corrections(batch([])).per_atom.shape == (0,)
    crystals = batch([chains("Ba O:1.5:O")] * 5)
    crystals.lattice[0] *= 1e-6
    crystals.lattice[1, 2] = crystals.lattice[1, 1]
    crystals.lattice[2] = np.nan
    crystals.frac_coords[10] = np.inf
    crystals.species[12] = 0
    assert mp2020_corrections(crystals).per_atom == pytest.approx([-0.687 * 2 / 3] * 4 + [0])


def test_formation_energies_are_those_of_a_phase_diagram():
    references = {"Fe": -8.47, "O": -4.95}
    elemental = np.full(N_ELEMENTS, np.nan)
    elemental[[NUMBERS[symbol] for symbol in references]] = list(references.values())
    hematite = chains("Fe Fe O O O")
    diagram = PhaseDiagram([PDEntry(symbol, energy) for symbol, energy in references.items()])
    found = formation_energies(batch([hematite, chains("Mg O")]), np.array([-6.75, -6.0]), elemental)
    assert found[0] == pytest.approx(diagram.get_form_energy_per_atom(corrected_entry(hematite, 5 * -6.75)))
    assert np.isnan(found[1])


def test_crystals_at_a_minimum(relaxed_crystals):
    table = relaxed_crystals
    sample = batch_of_table(table.filter(pl.col("species").list.len() <= 40).sample(200, seed=0))
    expected = [corrected_entry(sample.to_pymatgen(row)).correction_per_atom for row in range(len(sample))]
    assert mp2020_corrections(sample).per_atom == pytest.approx(expected, abs=1e-9)
    stable = batch_of_table(table.filter(pl.col("e_above_hull") == 0))
    assert mp2020_corrections(stable).excess_anion.mean() < 0.005


def test_excess_anion_is_foreseen_before_relaxing(relaxed_crystals):
    names = ["CsLiF3", "NaCl15", "CsCaF3", "NaN3", "KAuF6", "IF7", "CoSb3", "KO3", "Cl2"]
    found = has_excess_anion(parse_formulas(pl.Series(names)), None, np.ones(len(names)))
    assert found.tolist() == [True] * 2 + [False] * 7
    crystals = read_crystals(relaxed_crystals)
    suspects = np.flatnonzero(has_excess_anion(crystals.compositions, crystals, crystals.volume_per_atom))
    assert not len(suspects) or mp2020_corrections(crystals.take(suspects)).excess_anion.mean() > 0.98
    rows = screen.run(screen.enumerate_candidates("perovskite", "Cs Li,Ca,Ta F,O"))
    assert set(rows.filter(flags="excess_anion")["formula"]) == {"CsLiF3", "CsLiO3", "CsCaO3"}
    peroxide = Structure.from_spacegroup("I4/mmm", Lattice.tetragonal(3.8, 6.8), ["Ba", "O"], [[0, 0, 0], [0, 0, 0.39]])
    assert screen.run(peroxide)["flags"].to_list() == [""]


def test_a_u_on_metals_far_from_oxygen_is_known():
    cells = read_crystals(screen.enumerate_candidates("perovskite", ["Cl,Ni", "O", "Ni,Cl"]))
    assert mp2020_corrections(cells).dilute_hubbard.tolist() == [True, False]

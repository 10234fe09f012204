import copy
import json

import numpy as np
import polars as pl
import pytest
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition, Lattice, Structure
from pymatgen.entries.compatibility import MaterialsProject2020Compatibility
from pymatgen.entries.computed_entries import ComputedEntry, ComputedStructureEntry

from featurize import InputError, parse_formulas
from featurize.crystals.elements import N_ELEMENTS
from screen import load_hull
from screen.hulls.embedded import EMBEDDED_FILE

UNCORRECTED = (-12.0 + 1.6 + 4.95) / 2
CORRECTED = UNCORRECTED - 0.687 / 2


def entry(formula, energy, run_type="GGA", **parameters):
    return ComputedEntry(formula, energy, parameters={"run_type": run_type} | parameters)


def energy(hull, formula):
    return hull.energy(parse_formulas(pl.Series([formula])))[0]


@pytest.fixture
def entries():
    return [entry("Mg", -1.6), entry("O2", -9.9), entry("MgO", -12.0)]


@pytest.fixture(params=["objects", "file"])
def given_as(request, tmp_path):
    def save(entries):
        (tmp_path / "a.json").write_text(json.dumps([one.as_dict() for one in entries]))
        return tmp_path / "a.json"

    return list if request.param == "objects" else save


def test_total_energies_get_mp2020_corrections(entries, given_as, monkeypatch):
    before = copy.deepcopy([one.as_dict() for one in entries])
    assert energy(load_hull(given_as(entries)), "MgO") == pytest.approx(CORRECTED)
    assert [one.as_dict() for one in entries] == before
    published = np.full(N_ELEMENTS, np.nan)
    monkeypatch.setattr("screen.hulls.entries.elemental_energies", lambda: published)
    with pytest.raises(InputError, match="none for Mg"):
        load_hull(given_as(entries[1:]))
    published[12] = entries[0].energy_per_atom + 0.2
    assert energy(load_hull(given_as(entries[1:])), "MgO") == pytest.approx(CORRECTED - 0.1)
    with pytest.raises(InputError, match="row 4: this total energy cannot be given MP2020"):
        load_hull(given_as([*entries, entry("FeO", -14)]))


def test_a_structure_tells_a_peroxide_as_it_does_to_pymatgen(entries, given_as):
    crystal = Structure(Lattice.cubic(5), ["Mg", "O", "O"], [[0, 0, 0], [0.5, 0.5, 0.35], [0.5, 0.5, 0.64]])
    entries = [*entries[:2], ComputedStructureEntry(crystal, -17.0, parameters={"run_type": "GGA"})]
    processed = MaterialsProject2020Compatibility(check_potcar=False).process_entries(entries, inplace=False)
    expected = PhaseDiagram(processed).get_form_energy_per_atom(processed[2])
    assert expected == pytest.approx((-17.0 - 2 * 0.465 + 1.6 + 9.9) / 3)
    for corrected_or_not in (entries, processed):
        assert energy(load_hull(given_as(corrected_or_not)), "MgO2") == pytest.approx(expected)


def test_another_scale_takes_entries_as_they_stand(entries, given_as):
    entries[2] = ComputedEntry("MgO", -12.0, correction=-0.2, parameters={"run_type": "r2SCAN"})
    hull = load_hull(given_as(entries), "r2scan")
    assert (hull.energy_scale, energy(hull, "MgO")) == ("r2scan", pytest.approx(UNCORRECTED - 0.1))


def test_only_the_gga_entries_of_a_mixed_list_are_kept(entries, given_as, caplog):
    others = [entry("Mg", -4.2, "R2SCAN"), entry("MgO", -17.0, "r2SCAN")]
    assert energy(load_hull(given_as(entries + others)), "MgO") == pytest.approx(CORRECTED)
    assert "left out 2 of 5" in caplog.text
    for lacking in (others, entries[1:] + others):
        with pytest.raises(InputError, match=r'thermo_types=\["GGA_GGA\+U"\]'):
            load_hull(given_as(lacking))


def test_a_phase_diagram_of_plain_entries_is_a_hull(given_as):
    plain = [PDEntry("Mg", -1.6), PDEntry("O2", -9.9), PDEntry("MgO", -12.0), PDEntry("Mg2O", -14.0)]
    expected = PhaseDiagram(plain).get_hull_energy_per_atom(Composition("Mg3O2")) + (3 * 1.6 + 2 * 4.95) / 5
    for spec in (PhaseDiagram(plain), given_as(plain), set(plain)):
        for scale in ("mine", "mp2020"):
            assert energy(load_hull(spec, scale), "Mg3O2") == pytest.approx(expected)
        with pytest.raises(InputError, match="hull_scale="):
            load_hull(spec)
    assert energy(load_hull(["embedded", PhaseDiagram(plain)], "mp2020"), "NaCl") < -2


def test_plain_entries_on_the_mp2020_scale_are_recognised():
    table = pl.read_parquet(EMBEDDED_FILE).drop_nulls()
    table = table.filter(pl.col("formula").str.contains(r"^(Li|Al|Si|O|[\d()])+$"))
    plain = [PDEntry(formula, e_form * Composition(formula).num_atoms) for formula, e_form in table.rows()]
    hull = load_hull(PhaseDiagram(plain + [PDEntry(symbol, 0) for symbol in ("Li", "Al", "Si", "O")]))
    assert energy(hull, "LiAlSiO3") == pytest.approx(energy(load_hull(), "LiAlSiO3"))


def test_entries_of_the_other_ytterbium_potential_are_refused(given_as):
    def alloy(potential):
        symbols = [f"PBE {potential}", "PBE Al"]
        return given_as([entry("Al", -3.7), entry("Yb", -1.5), entry("YbAl2", -10.0, potcar_symbols=symbols)])

    assert energy(load_hull(alloy("Yb_2")), "YbAl2") == pytest.approx(-1.1 / 3)
    with pytest.raises(InputError, match="row 3: computed with the Yb_3 potential"):
        load_hull(alloy("Yb_3"))


def test_a_collected_table_is_taken_as_it_is(caplog):
    table = pl.DataFrame({"formula": "MgO", "e_form": -2.5, "energy_scale": "mp2020", "e_correction": -0.3})
    assert energy(load_hull(table), "MgO") == pytest.approx(-2.5)
    assert "only your own phases" in caplog.text

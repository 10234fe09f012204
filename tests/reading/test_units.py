"""A unit in a header is converted or refused, never dropped."""

import numpy as np
import polars as pl
import pytest
from scipy import constants

from featurize import InputError
from featurize.io.layouts import Layout
from featurize.io.source import Source
from featurize.io.tables.units import chunk_energies, energies_per_atom

KJ = 1000 / constants.value("Faraday constant")
RYDBERG = constants.value("Rydberg constant times hc in eV")


@pytest.mark.parametrize(
    ("header", "factor"),
    [
        ("e_form", 1),
        ("e_form_eV", 1),
        ("e_form (eV/atom)", 1),
        ("e_form (PBE, 0 K)", 1),
        ("formation_energy_per_atom (eV)", 1),
        ("e_form (DFT) (meV/atom)", 1e-3),
        ("e_form (meV/atom) (DFT)", 1e-3),
        ("E_form [meV atom⁻¹]", 1e-3),
        ("e_form_meV_per_atom", 1e-3),
        ("e_form (eV/f.u.)", 1 / 5),
        ("e_form (eV per formula unit)", 1 / 5),
        ("e_form [kJ/mol-atom]", KJ),
        ("e_form (kJ/(mol atom))", KJ),
        ("e_form (kJ/mole of atoms)", KJ),
        ("e_form (kJ mol^-1)", KJ / 5),
        ("e_form_per_atom (kJ/mol)", KJ),
        ("e_form (kcal/g-atom)", KJ * constants.calorie),
        ("e_form (Ry/atom)", RYDBERG),
    ],
)
def test_units_are_converted(header, factor):
    found = energies_per_atom(pl.DataFrame({header: ["-2", None]}), header, "a.csv", np.array([5.0, 2.0]))
    assert found.to_list() == [pytest.approx(-2 * factor), None]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("e_form (eV)", "per atom or per formula"),
        ("e_form_per_atom (eV/f.u.)", "per atom or per formula"),
        ("e_form (eV/cell)", "unknown unit"),
        ("e_form (kJ/kg)", "unknown unit"),
        ("e_form (eV/f.u.)", "no formula is given"),
    ],
)
def test_other_units_are_refused(header, cause):
    with pytest.raises(InputError, match=f"a.csv.*{cause}"):
        energies_per_atom(pl.DataFrame({header: [1.0]}), header, "a.csv")


@pytest.mark.parametrize("layout", [Layout(keep=("e_form",)), Layout(look_for=("e_form",))])
def test_a_chunk_remembers_the_unit(layout):
    (chunk,) = Source(pl.DataFrame({"formula": ["NaCl"], "E form (meV/atom)": [-2100]}), layout).chunks()
    assert chunk_energies(chunk, "e_form").to_list() == [pytest.approx(-2.1)]

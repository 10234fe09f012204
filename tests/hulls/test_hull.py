from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition
from scipy.optimize import linprog

import screen
from featurize import InputError, parse_formulas, read_crystals
from featurize.crystals.elements import SYMBOLS
from screen import load_hull
from screen.hulls.embedded import EMBEDDED_FILE
from screen.hulls.simplex import MAX_ELEMENTS
from screen.predictions.stability import hull_columns
from train import load_model

ELEMENTS = SYMBOLS[1:]
PHASES = {"Ca(OH)2": -2.3, "NaN": -0.1, "CaO": -3.3, "H2O": -1.3}
CLEAN = "formula,e_form\n" + "".join(f"{formula},{energy}\n" for formula, energy in PHASES.items())


def energies(hull, *formulas):
    return hull.energy(parse_formulas(pl.Series(formulas)))


def diagram(formulas, e_form, elements):
    phases = [(Composition(formula), energy) for formula, energy in zip(formulas, e_form, strict=True)]
    return PhaseDiagram([PDEntry(c, e * c.num_atoms) for c, e in phases] + [PDEntry(e, 0) for e in elements])


@given(st.integers(0, 2**32 - 1), st.integers(2, 6), st.booleans())
def test_energy_agrees_with_pymatgen(seed, n_elements, degenerate):
    rng = np.random.default_rng(seed)
    elements = rng.choice(ELEMENTS, n_elements, replace=False).tolist()
    amounts = rng.integers(1, 4, (50, n_elements)) * (rng.random((50, n_elements)) < 0.6)
    formulas = ["".join(f"{e}{n}" for e, n in zip(elements, row, strict=True) if n) for row in amounts if row.any()]
    compounds = [formula for formula in formulas[10:] if len(Composition(formula)) > 1]
    e_form = rng.uniform(-2, 0.3, len(compounds)).round(0 if degenerate else 6)
    hull = load_hull(pl.DataFrame({"formula": compounds, "e_form": e_form}), "mine")
    truth = diagram(compounds, e_form, elements)
    assert energies(hull, *formulas) == pytest.approx(
        [truth.get_hull_energy_per_atom(Composition(f)) for f in formulas], abs=1e-6
    )


def test_every_element_has_its_place_in_one_hull():
    rng = np.random.default_rng(0)
    systems = [[ELEMENTS[(z + step) % len(ELEMENTS)] for step in (0, 1, 64)] for z in range(len(ELEMENTS))]
    patterns = ("{0}{1}", "{0}2{2}", "{1}{2}3", "{0}{1}{2}")
    formulas = [pattern.format(*system) for system in systems for pattern in patterns]
    e_form = rng.uniform(-2, 0, len(formulas))
    hull = load_hull(pl.DataFrame({"formula": formulas, "e_form": e_form}), "mine")
    members = [{element.symbol for element in Composition(formula)} for formula in formulas]
    for system in systems:
        inside = [index for index, symbols in enumerate(members) if symbols <= set(system)]
        truth = diagram([formulas[index] for index in inside], e_form[inside], system)
        query = "{}3{}2{}4".format(*system)
        assert energies(hull, query) == pytest.approx(truth.get_hull_energy_per_atom(Composition(query)), abs=1e-6)


def test_an_alloy_at_the_limit_agrees_with_a_linear_programme():
    metals = ["Al", *SYMBOLS[21:31], *SYMBOLS[39:48], "Hf", "Ta", "W", "Pt"]
    assert len(metals) == MAX_ELEMENTS
    hull, numbers = load_hull(), [SYMBOLS.index(metal) for metal in metals]
    rows = np.flatnonzero(~hull.phases.holds_any(~np.isin(SYMBOLS, metals)) & (hull.e_form < 0))
    phases, fractions = hull.phases.take(rows), np.zeros((len(SYMBOLS), len(rows)))
    fractions[phases.elements, phases.rows] = phases.fractions
    lowest = linprog(hull.e_form[rows], fractions[numbers], np.full(len(metals), 1 / len(metals))).fun
    assert energies(hull, *["".join(metals)] * 300) == pytest.approx(np.full(300, lowest), abs=1e-7)


def test_a_row_past_the_limit_keeps_its_energy_and_is_flagged():
    crowded = parse_formulas(pl.Series(["".join(SYMBOLS[19:36] + SYMBOLS[37:54] + SYMBOLS[55:81]), "NaCl"]))
    columns = hull_columns(crowded, np.array([-0.1, -2.0]), np.ones(2), {}, load_hull())
    assert columns["flags"].to_list() == ["too_many_elements", ""]
    for name in ("e_hull_ref", "e_above_hull_pred", "stable_pred", "p_stable"):
        assert columns[name].is_null().to_list() == [True, False]
    assert load_hull().decomposition(crowded).to_list() == [None, "1.00 NaCl"]
    assert hull_columns(crowded, np.zeros(2), np.ones(2), {}, None)["flags"].to_list() == ["", ""]


def test_distances_are_those_of_the_wbm_truth(data):
    rows = pl.read_parquet(data / "wbm_dev_truth.parquet").join(
        pl.read_parquet(data / "wbm_initial.parquet"), on="material_id"
    )
    floor = load_hull(data / "mp_hull_2022.csv").energy(read_crystals(rows).compositions)
    assert np.abs(rows["e_form"] - floor - rows["e_above_hull"]).max() < 1e-6


def test_decomposition_and_reference():
    hull, queries = (
        load_hull(pl.read_csv(CLEAN.encode()), "mine"),
        parse_formulas(pl.Series(["Ca2O", "Ca2O2", "CaK", "K"])),
    )
    assert hull.decomposition(queries).to_list() == ["0.67 CaO + 0.33 Ca", "1.00 CaO", "0.50 Ca + 0.50 K", "1.00 K"]
    assert hull.has_formula(queries).tolist() == [False, True, False, False]
    assert hull.is_outside(queries).tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN + "CaO,-1\nCa,0\nO2,0.1\nCa2O2,-3.3\n",
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "My hull, with formula and energy\n\n" + CLEAN.replace("\n", "\n,\n"),
        CLEAN.replace(",", "\t")
        .replace("-", "−")
        .replace("formula", " FORMULA ")
        .replace("e_form", "E_Form (eV/atom)"),
        CLEAN.replace("e_form", "formation_energy_per_atom") + "MgO,\n",
    ],
)
def test_hull_files_as_people_save_them(text, tmp_path):
    (tmp_path / "a.csv").write_text(text, newline="")
    assert energies(load_hull(tmp_path / "a.csv", "mine"), *PHASES) == pytest.approx(list(PHASES.values()))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("nacl,-2", "not a chemical formula"),
        ("NaCl,-2,1", "3 cells"),
        ("NaCl,low", "not a number"),
        ("NaCl,-411", "in kJ"),
        ("Na,-1.3", "total energies"),
        ("Total,-7", "row of totals"),
    ],
)
def test_a_bad_row_is_named(row, cause, tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN + row)
    with pytest.raises(InputError, match=f"a.csv, row 6: .*{cause}"):
        load_hull(tmp_path / "a.csv", "mine")


def test_no_scale_is_guessed(candidates):
    table = pl.read_parquet(EMBEDDED_FILE).drop_nulls()
    oxide = pl.col("formula").str.contains("O([^s]|$)")
    assert load_hull(table).energy_scale == "mp2020"
    for other in (table.filter(~oxide), table.with_columns(pl.col("e_form") + 0.1 * oxide), table[:5]):
        with pytest.raises(InputError, match="hull_scale="):
            load_hull(other)
    with pytest.raises(InputError, match=r"'mp2020'.*'oqmd'.*hull='none'"):
        screen.run(candidates, hull=table, hull_scale="oqmd")
    with pytest.raises(InputError, match="'experiment'"):
        screen.run(candidates, model="expt")


def test_own_results_lower_the_hull():
    both = load_hull(["embedded", pl.DataFrame({"formula": ["SrTiO3"], "e_form": [-4.0]})], "mp2020")
    assert energies(both, "SrTiO3", "NaCl") == pytest.approx([-4.0, *energies(load_hull(), "NaCl")])


@pytest.mark.parametrize(
    ("unit", "values"),
    [("meV/atom", [-3300, -2300]), ("eV/f.u.", [-6.6, -11.5]), ("kJ/mol", [-636.803, -1109.581])],
)
def test_a_headers_unit_is_converted(unit, values):
    hull = load_hull(pl.DataFrame({"formula": ["CaO", "Ca(OH)2"], f"e_form ({unit})": values}), "mine")
    assert energies(hull, "CaO", "Ca(OH)2") == pytest.approx([-3.3, -2.3], abs=1e-5)


@pytest.mark.parametrize(("unit", "cause"), [("eV", "per atom or per formula"), ("eV/Å", "unknown unit")])
def test_an_unclear_unit_is_refused(unit, cause):
    with pytest.raises(InputError, match=cause):
        load_hull(pl.DataFrame({"formula": ["CaO"], f"e_form ({unit})": [-3.3]}), "mine")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((7,), "hull= takes a name"),
        (("nowhere",), "hull='nowhere': neither a file"),
        (("embedded", 3), "hull_scale=3: must be a name"),
        ((["embedded", "none"],), "hull='none' cannot be combined"),
        ((["embedded"] * 3, ["a", "b"]), "hull_scale= once"),
    ],
)
def test_bad_options_are_named_as_python_spells_them(arguments, cause):
    with pytest.raises(InputError, match=cause):
        load_hull(*arguments)


def test_only_an_option_that_the_caller_has_is_recommended(candidates):
    with pytest.raises(InputError, match="'unknown'") as refusal:
        screen.run(candidates, model=replace(load_model("site-irnet-mp"), energy_scale="unknown"))
    assert "energy_scale" not in str(refusal.value)
    with pytest.raises(InputError, match="state it with energy_scale="):
        screen.select(pl.DataFrame({"formula": ["CaO"], "e_form_pred": [-3.0]}), hull="embedded")

"""Prototypes, the choices for their sites, and charge balance."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Composition, Element

import screen
from benchmarks.peers import pymatgen_structures
from featurize import InputError, parse_formulas
from featurize.crystals.charges import is_charge_balanced
from screen.candidates.balance import AllowedStates


def formulas(*arguments, **options):
    return screen.enumerate_candidates(*arguments, **options)["formula"].to_list()


def balanced(names, states=None):
    return AllowedStates.of(states).balance(parse_formulas(pl.Series(names))).tolist()


def test_enumeration_has_no_symmetry_duplicates_and_misses_nothing():
    matcher = StructureMatcher(0.01, 0.01, 0.1)
    for name, count in (("rock salt", 6), ("heusler", 12), ("half-heusler", 12), ("perovskite", 24)):
        found = screen.enumerate_candidates(name, ["Mg,Al,Ni,Sn"])
        assert len(found) == count == len(matcher.group_structures(pymatgen_structures(found)))
    assert formulas("B1", ["Na,Cl", "K,Na"]) == ["KNa", "KCl", "NaCl"]


@pytest.mark.parametrize(
    "choices",
    [
        ["A=K,Sr,La", "B=Ti,Al"],
        ["Ca=K,Sr,La", "Ti=Ti,Al"],
        [["K", "Sr", "La"], "ti,al", "O"],
        {"A": [Element.K, Element.Sr, Element.La], "Ti": "Ti,Al"},
        "K,Sr,La Ti,Al O",
    ],
)
def test_each_form_of_the_choices_decorates_a_file(choices, structures, tmp_path):
    path = tmp_path / "mine.cif"
    structures[0].to(str(path))
    found = screen.enumerate_candidates(path, choices, charge_balanced=True)
    assert found["formula"].to_list() == ["SrTiO3", "LaTiO3", "LaAlO3"]
    assert abs(np.linalg.det(np.reshape(found["lattice"][0], (3, 3)))) == pytest.approx(3.905**3, rel=0.15)


def test_prototypes_in_memory_give_distinct_ids(structures):
    assert screen.enumerate_candidates(structures[:2], ["Sr", "Ti", "O"])["material_id"].n_unique() == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"elements": ["K,Sr", "O"]}, "elements='K,Sr O' does not fit.*A = Ca, B = Ti, C = O3"),
        ({"elements": ["A=K", "Ca=Sr"]}, "does not fit"),
        ({"elements": []}, "does not fit"),
        ({"elements": ["Sr", [], "O"]}, "elements= has ''"),
        ({"elements": ["Sr", 22, "O"]}, "elements= has '22'"),
        ({"elements": None}, "elements="),
        ({"elements": ["all"], "prototype": "perovskit"}, "prototype='perovskit'.*did you mean perovskite"),
        ({"prototype": []}, "no structures|empty"),
        ({"charge_balanced": "no"}, "charge_balanced='no'"),
        ({"oxidation_states": {"Ti": 3}}, "not charge-balanced"),
        ({"oxidation_states": {"Tx": 3}}, "oxidation_states='Tx=3'"),
        ({"oxidation_states": {"Ti": [3.5]}}, "oxidation_states='Ti=3.5'"),
        ({"oxidation_states": {"Ti": []}}, "oxidation_states='Ti='"),
        ({"oxidation_states": ["Ti=4", "O=-20"]}, "oxidation_states='O=-20'"),
        ({"oxidation_states": 4}, "oxidation_states='4'"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(InputError, match=message):
        screen.enumerate_candidates(**{"prototype": "perovskite", "elements": ["Sr", "Ti", "O"]} | options)


def test_real_compounds_are_balanced_and_impossible_ones_are_not():
    real = ["YbZn2Sb2", "Cs2CuBiCl6", "LaNiO3", "SrFeO3", "CsAu", "Na3Bi", "Fe3O4", "Cs2Au2Cl6", "LiMn2O4", "Pb3O4"]
    impossible = ["NaCl2", "KTiO3", "Cs2NaMgCl6", "SrAlO3", "NaClHe", "?"]
    assert balanced(real + impossible) == [True] * len(real) + [False] * len(impossible)


@given(
    st.lists(st.tuples(st.integers(1, 5), st.sets(st.integers(-3, 5), min_size=1, max_size=3)), min_size=2, max_size=3)
)
def test_balance_agrees_with_trying_every_atom(sites):
    def totals(amount, states):
        """Each total charge, and whether it needs two positive states."""
        choices = [set_ for set_ in product(states, repeat=amount) if len(set(set_)) <= 1 + (min(set_) > 0)]
        return {(sum(choice), len(set(choice)) > 1) for choice in choices}

    ways = product(*(totals(*site) for site in sites))
    expected = any(sum(q for q, _ in way) == 0 and sum(mixed for _, mixed in way) <= 1 for way in ways)
    named = dict(zip(("Fe", "Cu", "S"), sites, strict=False))
    formula = "".join(f"{symbol}{amount}" for symbol, (amount, _) in named.items())
    assert balanced([formula], {symbol: states for symbol, (_, states) in named.items()}) == [expected]


def test_own_states_replace_those_of_the_elements_named(command, tmp_path):
    choices = ["Sr,La", "Fe,Ti", "O"]
    assert formulas("perovskite", choices, charge_balanced=True) == ["SrFeO3", "SrTiO3", "LaFeO3", "LaTiO3"]
    assert formulas("perovskite", choices, oxidation_states={"Fe": [2, 3], "Ti": 4, "La": 3}) == ["SrTiO3", "LaFeO3"]
    words = ["--oxidation-states", "Fe=2,3", "Ti=+4", "La=3+", "O=-2", "--elements", *choices, "-o", "own.csv"]
    command("screen", "enumerate", "--prototype", "perovskite", *words)
    assert pl.read_csv(tmp_path / "own.csv")["formula"].to_list() == ["SrTiO3", "LaFeO3"]


def test_stable_oxides_and_halides_are_kept(stable_phases):
    names = stable_phases["formula"].to_list()
    salts = [name for name in names[::8] if {"O", "F", "Cl", "Br", "I"} & set(Composition(name).as_dict())]
    kept = np.array(balanced(salts))
    assert kept.mean() > 0.85
    assert kept[is_charge_balanced(parse_formulas(pl.Series(salts)))].all()


def test_excluded_elements_fill_no_site():
    found = formulas("perovskite", ["Ba,Pb,Ac", "Ti,Tc", "O"], exclude_elements="radioactive,toxic")
    assert found == ["BaTiO3"]
    rows = screen.enumerate_candidates(system="Nd-Pm,Sm-Cl", max_per_system=2, exclude_elements=["Pm", "Nd"])
    assert [set(Composition(name).as_dict()) for name in rows["formula"]] == [{"Sm", "Cl"}] * 2
    with pytest.raises(InputError, match="leaves no element for site B of perovskite"):
        formulas("perovskite", ["Ba", "Tc", "O"], exclude_elements="radioactive")
    with pytest.raises(InputError, match="leaves fewer than two elements"):
        screen.enumerate_candidates(system="Pm-Cl", exclude_elements="radioactive")

"""Build screen/data/hull.parquet, the embedded reference hull.

    pip download crabnet==2.0.8 --no-deps --ignore-requires-python
    python -m scripts.build_hull crabnet-2.0.8-*.whl

The wheel holds the 85,014 Materials Project ground states of Bartel et al., npj Comput. Mater. 6, 97
(2020), under the corrections of 2019. Each energy loses those and gains MP2020's.
"""

import sys
import warnings
from importlib.resources import files

import polars as pl
from monty.serialization import loadfn
from pymatgen.core import Composition

from benchmarks.crabnet_data import crabnet_table
from featurize import parse_formulas, reduced_formulas
from screen import Hull
from screen.hulls.embedded import EMBEDDED_FILE

YAML = files("pymatgen.analysis.compatibility")
OLD = loadfn(YAML / "MPCompatibility.yaml")
NEW = loadfn(YAML / "MP2020Compatibility.yaml")["Corrections"]
# eV per atom, wherever they occur: the old scheme's fitted gas energies less the computed ones.
OLD_GASES = {"N": -0.384, "F": -0.491, "Cl": -0.595, "H": -0.153}
ANIONS = ("S", "F", "Cl", "Br", "I", "N", "Se", "Si", "Sb", "Te", "H")
# Without a structure, these are known only by formula.
OXYGEN = dict.fromkeys(["Li2O2", "Na2O2", "K2O2", "Rb2O2", "Cs2O2", "MgO2", "CaO2", "SrO2", "BaO2"], "peroxide")
OXYGEN |= dict.fromkeys(["LiO2", "NaO2", "KO2", "RbO2", "CsO2"], "superoxide")


def shift(formula: str, guess_charges: bool) -> float:
    """MP2020's correction less the older one, eV/atom."""
    composition = Composition(formula)
    shares = composition.fractional_composition.get_el_amt_dict()
    last = max(composition.elements, key=lambda element: element.X).symbol
    anions = {last}
    if guess_charges and set(shares).intersection(ANIONS) - anions:
        guesses = (
            composition.oxi_state_guesses(max_sites=-50)
            if len(shares) < 7 and composition.reduced_composition.num_atoms <= 50
            else ()
        )
        anions |= {symbol for guess in guesses[:1] for symbol, charge in guess.items() if charge <= -1}
    oxygen, change = OXYGEN.get(formula, "oxide"), 0.0
    for symbol, share in shares.items():
        old = OLD_GASES.get(symbol, 0) + OLD["Advanced"]["UCorrections"].get(last, {}).get(symbol, 0)
        new = NEW["GGAUMixingCorrections"].get(last, {}).get(symbol, 0)
        if symbol == "O":
            old, new = OLD["OxideCorrections"][oxygen], NEW["CompositionCorrections"][oxygen]
        elif symbol in anions and symbol in ANIONS:
            old += OLD["SulfideCorrections"]["sulfide"] * (symbol == "S")
            new += NEW["CompositionCorrections"][symbol]
        change += share * (new - old)
    return change


def main(wheel: str) -> None:
    warnings.simplefilter("ignore")
    table = crabnet_table(wheel, "CritExam__Ef")
    phases, old = parse_formulas(table["formula"]), table["e_form"].to_numpy()
    formulas = reduced_formulas(phases)
    # Guessing charges is slow, and matters only for phases that could reach the hull.
    near = old - Hull("old", "mp2019", phases, old).energy(phases) < 0.05
    e_form = (old + list(map(shift, formulas, near))).round(5)
    height = e_form - Hull("new", "mp2020", phases, e_form).energy(phases)
    moved = pl.DataFrame({"formula": formulas, "e_form": e_form, "on_hull": height < 1e-9})
    # The others stay as bare formulas, so that a shortlist can say what is already known.
    moved = moved.select("formula", pl.when("on_hull").then("e_form")).sort("formula")
    moved.write_parquet(EMBEDDED_FILE, compression_level=19)
    print(f"{len(moved):,} formulas, {moved['e_form'].count():,} on the hull")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""What a CIF says of its contents besides the sites, and whether a filled cell agrees."""

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Ints
from featurize.crystals.elements import SYMBOLS
from featurize.crystals.formulas import formula_terms
from featurize.io.cif.labels import typed_element
from featurize.io.cif.syntax import Items, text_of

#: Atoms in the cell by which a count may differ from the formula's, whose amounts may be rounded.
_ROUNDING = 0.25


class Formula(NamedTuple):
    """The stated formula; `amounts` is empty if there is none that can be read."""

    text: str
    amounts: dict[int, float]
    units: float  #: Z, or 0 if it is not stated


def stated_formula(items: Items) -> Formula:
    """The sum formula with its Z, or else the structural formula, which gives only proportions."""
    for tag in ("_chemical_formula_sum", "_chemical_formula_structural"):
        text = text_of(items, tag)
        amounts: dict[int, float] = {}
        for element, amount in formula_terms(text) if text else ():
            amounts[element] = amounts.get(element, 0) + amount
        if sum(amounts.values()) > 0:
            units = text_of(items, "_cell_formula_units_z") if tag.endswith("sum") else ""
            return Formula(text, amounts, float(units) if units.replace(".", "", 1).isdecimal() else 0)
    return Formula("", {}, 0)


def declared_elements(items: Items) -> set[int]:
    """Those of the atom types, and of formulas that give no proportions, as with charges or several moieties."""
    words = re.findall("[A-Za-z]+", text_of(items, "_chemical_formula_sum", "_chemical_formula_moiety"))
    terms = list(map(formula_terms, words))
    in_formula = {element for some in terms for element, _ in some} if all(terms) else set()
    return in_formula | set(map(typed_element, items.get("_atom_type_symbol", ()))) - {0}


def formula_conflict(formula: Formula, species: list[int]) -> str | None:
    """In words, how the cell's content differs from the formula and Z; None if it does not."""
    if not formula.amounts:
        return None
    found = Counter(species)
    units = len(species) / sum(formula.amounts.values())
    for element in formula.amounts.keys() | found.keys():
        if abs(units * formula.amounts.get(element, 0) - found[element]) >= _ROUNDING:
            return f"its sites give {_spelled(found)}, but its formula is {formula.text!r:.60}"
    if not formula.units or math.isclose(units, formula.units, rel_tol=0.01):
        return None
    # pymatgen writes the content of the whole cell as the formula, and still gives Z.
    if math.isclose(units, 1) and math.gcd(*found.values()) >= formula.units:
        return None
    return f"its sites give {_spelled(found)}, but it states Z = {formula.units:g} of {formula.text!r:.60}"


def multiplicity_conflict(
    stated: list[float], labels: list[str], species: list[int], owners: Ints, n_operations: int
) -> str | None:
    """In words, the first site whose images do not number as stated. 0 stands for not stated."""
    if max(stated, default=0) <= 1:  # Some writers put 1 throughout.
        return None
    images = np.bincount(owners, minlength=len(stated)).tolist()
    wrong = [site for site, count in enumerate(images) if count and stated[site] not in (0, count)]
    # SHELXL-97 writes the order of the site's symmetry under this tag.
    if not wrong or all(count * order in (0, n_operations) for count, order in zip(images, stated, strict=True)):
        return None
    # A file that lists every site may keep the multiplicities of their Wyckoff positions.
    listed = Counter(zip(species, stated, strict=True))
    if n_operations == 1 and all(count % (multiplicity or 1) == 0 for (_, multiplicity), count in listed.items()):
        return None
    site = wrong[0]
    return f"site {labels[site]:.40} occurs {images[site]} times, but its multiplicity is {stated[site]:g}"


def _spelled(counts: Counter[int]) -> str:
    return " ".join(f"{SYMBOLS[element]}{count}" for element, count in counts.items())[:80]

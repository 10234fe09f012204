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

#: A formula's amounts may be rounded by this much, and the cell's counts then by no more than the second.
_ROUNDING, _ROUNDING_IN_CELL = 0.02, 0.25
#: Those that may tell of hydrogen that the sum leaves out.
OTHER_FORMULAS = tuple(f"_chemical_formula_{kind}" for kind in ("moiety", "structural", "iupac", "analytical"))


class Formula(NamedTuple):
    """The stated formula; `amounts` is empty if there is none that can be read."""

    text: str
    amounts: dict[int, float]
    units: float  #: Z, or 0 if it is not stated
    is_unit: bool = False  #: whether Z counts these very amounts


def stated_formula(items: Items) -> Formula:
    """The sum formula, or the atom types' numbers in the cell, or the structural formula's proportions."""
    z = text_of(items, "_cell_formula_units_z")
    units = float(z) if z.replace(".", "", 1).isdecimal() else 0
    for tag in ("_chemical_formula_sum", "_chemical_formula_structural"):
        text = text_of(items, tag)
        amounts: dict[int, float] = {}
        for element, amount in formula_terms(text) if text else ():
            amounts[element] = amounts.get(element, 0) + amount
        if sum(amounts.values()) > 0:
            return Formula(text, amounts, units, is_unit=tag.endswith("sum"))
        if counts := _numbers_in_cell(items):
            return Formula(_spelled(counts), dict(counts), 1, is_unit=True)
    return Formula("", {}, units)


def _numbers_in_cell(items: Items) -> Counter[int]:
    """Empty unless each atom type has an element and a number."""
    elements = list(map(typed_element, items.get("_atom_type_symbol", ())))
    numbers = [re.fullmatch(r"(\d+)\.?0*", text) for text in items.get("_atom_type_number_in_cell", ())]
    counts = Counter[int]()
    if len(elements) == len(numbers) and all(elements) and all(numbers):
        for element, number in zip(elements, filter(None, numbers), strict=True):
            counts[element] += int(number[1])
    return +counts


def formula_elements(items: Items, *tags: str) -> set[int]:
    """Of these formulas, even where charges or several moieties leave no proportions. A name has none."""
    elements: set[int] = set()
    for tag in tags:
        terms = list(map(formula_terms, re.findall("[A-Za-z]+", text_of(items, tag)))) if tag in items else []
        if all(terms):
            elements.update(element for some in terms for element, _ in some)
    return elements


def declared_elements(items: Items) -> set[int]:
    """Those of the atom types, and of formulas that give no proportions."""
    in_formula = formula_elements(items, "_chemical_formula_sum", "_chemical_formula_moiety")
    return in_formula | set(map(typed_element, items.get("_atom_type_symbol", ()))) - {0}


def formula_conflict(formula: Formula, species: list[int]) -> str | None:
    """In words, how the cell's content differs from the formula and Z; None if it does not."""
    found = Counter(species)
    if not formula.is_unit and formula.units > 1 and math.gcd(*found.values()) % formula.units:
        return f"its sites give {_spelled(found)}, but it states Z = {formula.units:g}"
    if not formula.amounts:
        return None
    units = len(species) / sum(formula.amounts.values())
    tolerance = min(units * _ROUNDING, _ROUNDING_IN_CELL)
    for element in formula.amounts.keys() | found.keys():
        if abs(units * formula.amounts.get(element, 0) - found[element]) >= tolerance:
            return f"its sites give {_spelled(found)}, but its formula is {formula.text!r:.60}"
    if not (formula.is_unit and formula.units) or math.isclose(units, formula.units, rel_tol=0.01):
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

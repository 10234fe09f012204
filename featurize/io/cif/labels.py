"""The elements of a CIF's sites. A label only begins with its element, and HO1 is more often H than Ho."""

import re
from collections.abc import Collection
from functools import lru_cache

from featurize.crystals.elements import NUMBERS, SYMBOLS
from featurize.crystals.status import Status
from featurize.io.cif.syntax import Items, unquoted
from featurize.io.structures.cells import RefusedError

#: Mineralogists' names for the oxygen of water or hydroxide.
_HYDROUS = re.compile(r"(?i:wat)|O-?H(?![a-z])|O[Ww]|H2O")
_AMMONIUM = re.compile(r"NH[34](?!\d)")
_LETTERS = re.compile("[A-Za-z]+")
#: No crystal has been made of a heavier element, so Og, Nh or Cn in a label is O, N or C.
_LAWRENCIUM = 103


def site_elements(types: list[str], labels: list[str], declared: Collection[int]) -> list[int]:
    """From each site's type symbol, or else its label. `declared` are the elements that the file says it has."""
    species = list(map(typed_element, types))
    if all(species):
        return species
    names = [_name(kind, label) for kind, label in zip(types, labels, strict=True)]
    readings = [{number} if number else _readings(name) for number, name in zip(species, names, strict=True)]
    if declared:
        readings = [options.intersection(declared) or options for options in readings]
    certain = {next(iter(options)) for options in readings if len(options) == 1}
    # Beside Ob, Os may be another oxygen; beside Mg1, the second capital of SI1 may be a suffix.
    cased = [name for name in names if name[:2].istitle() and name[1:2].islower() and not _HYDROUS.match(name)]
    suffixed = {name[0] for name in cased if name[:2] not in NUMBERS}
    for site, (name, options) in enumerate(zip(names, readings, strict=True)):
        if not options:
            raise RefusedError(f"the site {name!r:.40} names no element", Status.UNSUPPORTED_ELEMENT)
        if len(options) == 1:
            species[site] = next(iter(options))
            continue
        if name[:2].istitle():
            is_open = name[0] in suffixed and not declared
        else:
            is_open = bool(cased) or any(NUMBERS.get(letter.upper()) in certain for letter in name[:2])
        if is_open:
            either = " or ".join(SYMBOLS[number] for number in sorted(options))
            raise RefusedError(f"the site {name!r:.40} could be {either}; add _atom_site_type_symbol")
        species[site] = NUMBERS[name[:2].title()]
    return species


def implies_hydrogen(items: Items) -> str | None:
    """The first site that is named as water, hydroxide or ammonium, if any."""
    names = [*items.get("_atom_site_type_symbol", ()), *items.get("_atom_site_label", ())]
    return next((name for name in names if _HYDROUS.match(name) or _AMMONIUM.match(name)), None)


@lru_cache(4096)
def typed_element(symbol: str) -> int:
    """The element of a type symbol such as Fe3+; 0 if it is anything else."""
    letters = _LETTERS.match(unquoted(symbol))
    is_group = _HYDROUS.match(symbol) or _AMMONIUM.match(symbol)
    return NUMBERS.get(letters[0].title(), 0) if letters and not is_group else 0


def _name(kind: str, label: str) -> str:
    return unquoted(kind) if _LETTERS.match(unquoted(kind)) else unquoted(label)


def _readings(name: str) -> set[int]:
    if _HYDROUS.match(name):
        return {NUMBERS["O"]}
    one, two = NUMBERS.get(name[:1].upper(), 0), NUMBERS.get(name[:2].title(), 0)
    if 0 < two <= _LAWRENCIUM and name[:1].upper() in "DT":  # TI is titanium, never tritium with a suffix.
        return {two}
    if name[:1] in "Tt" and len(name) > 1:  # T1 is a zeolite's tetrahedral site, of any element.
        return set()
    return {one, two if two <= _LAWRENCIUM or not one else 0} - {0}

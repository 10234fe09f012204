"""SHELX's .res, in which AIRSS keeps its structures.

ASE and pymatgen pass over LATT and SYMM, and so would give the asymmetric unit as the whole cell.
"""

from collections import Counter, defaultdict

import numpy as np

from featurize.crystals.arrays import Floats
from featurize.io.cif.orbits import filled_cell, fits_cell, lattice_of
from featurize.io.cif.space_groups import centred, listed_operations
from featurize.io.structures.cells import Cell, RefusedError, atomic_numbers, check_occupancy

#: The translations that LATT 1 to 7 add: P, I, R (obverse), F, A, B and C.
_CENTRINGS: list[list[tuple[float, float, float]]] = [
    [],
    [(1 / 2, 1 / 2, 1 / 2)],
    [(2 / 3, 1 / 3, 1 / 3), (1 / 3, 2 / 3, 2 / 3)],
    [(0, 1 / 2, 1 / 2), (1 / 2, 0, 1 / 2), (1 / 2, 1 / 2, 0)],
    [(0, 1 / 2, 1 / 2)],
    [(1 / 2, 0, 1 / 2)],
    [(1 / 2, 1 / 2, 0)],
]
#: The instructions whose numbers could be taken for an atom's.
_INSTRUCTIONS = {
    *("TITL", "CELL", "ZERR", "LATT", "SYMM", "SFAC", "UNIT", "FVAR", "REM", "WGHT", "TWIN", "BASF", "OMIT", "L.S."),
    *("CGLS", "SUMP", "GRID", "PLAN", "SIZE", "MOVE", "AFIX", "DEFS", "ABIN", "ANSC", "FRAG", "SPEC", "TREF", "PATT"),
}
#: Words of AIRSS's title: name, pressure, volume, enthalpy, two spins, atoms, (group), n, -, copies.
_AIRSS_TITLE_WORDS, _AIRSS_ATOMS = 11, 6


def res_cell(text: str) -> Cell:
    """One structure, from TITL to END."""
    instructions, atoms = _read_lines(text)
    if not (instructions["CELL"] and instructions["SFAC"] and atoms):
        raise RefusedError("it lacks CELL, SFAC or atoms")
    cell = list(map(float, instructions["CELL"][0][1:7]))  # after the wavelength
    lattice = lattice_of(cell[:3], cell[3:])
    operations = _operations(instructions)
    if not fits_cell(operations, lattice):
        raise RefusedError("its cell's edges and angles do not have the symmetry of its SYMM lines")
    names = [word for line in instructions["SFAC"] for word in line if word[0].isalpha()]
    elements = dict(enumerate(atomic_numbers(names), 1))
    species = np.array([elements[int(atom[1])] for atom in atoms])
    free = [float(word) for line in instructions["FVAR"] for word in line]
    coords = np.array([[_value(word, free) for word in atom[2:5]] for atom in atoms])
    coords, owners = filled_cell(coords, species, operations, lattice)
    for atom, n_images in zip(atoms, np.bincount(owners, minlength=len(atoms)), strict=True):
        # On a special position SHELX scales the occupancy by the site's share of a general one. AIRSS does not.
        factor = _value(atom[5], free) if len(atom) > 5 else 1
        if factor != 1 and n_images:
            check_occupancy(atom[0], round(factor * len(operations) / n_images, 2))
    content = species[owners].tolist()
    _check_content(instructions, list(elements.values()), content)
    return Cell(lattice, content, coords)


def _read_lines(text: str) -> tuple[defaultdict[str, list[list[str]]], list[list[str]]]:
    """The arguments of each instruction, and the atoms: name, place in SFAC, x, y, z and more."""
    instructions = defaultdict[str, list[list[str]]](list)
    atoms: list[list[str]] = []
    for line in text.replace("=\n ", " ").splitlines():
        words = line.partition("!")[0].split()
        keyword = words[0].upper() if words else ""
        if keyword in ("END", "HKLF"):
            return instructions, atoms
        if keyword in _INSTRUCTIONS:
            instructions[keyword].append(words[1:])
        elif len(words) >= 5 and words[1].isdecimal() and not any(word[0].isalpha() for word in words[2:5]):
            atoms.append(words)
    raise RefusedError("it is cut short: there is no END")


def _operations(instructions: dict[str, list[list[str]]]) -> Floats:
    """A positive LATT, which is the default, adds the inversion."""
    latt = int(instructions["LATT"][0][0]) if instructions["LATT"] else 1
    operations = listed_operations("".join(words) for words in instructions["SYMM"])
    if latt > 0:
        operations = np.concatenate([operations, -operations])
    return centred(operations, np.array([(0, 0, 0), *_CENTRINGS[abs(latt) - 1]]))


def _value(word: str, free: list[float]) -> float:
    """SHELX codes a parameter as 10 m + p: fixed at p if m is 1, and else tied to free variable m."""
    coded = float(word)
    m = round(coded / 10)
    p = coded - 10 * m
    if abs(m) <= 1:
        return p
    return p * (free[m - 1] if m > 0 else free[-m - 1] - 1)


def _check_content(instructions: dict[str, list[list[str]]], elements: list[int], content: list[int]) -> None:
    for line in instructions["UNIT"]:
        stated = Counter[int]()
        for element, count in zip(elements, line, strict=False):
            stated[element] += round(float(count))
        if stated != Counter(content):
            raise RefusedError(f"its {len(content)} sites contradict UNIT {' '.join(line):.60}")
    for title in instructions["TITL"]:
        is_airss = len(title) == _AIRSS_TITLE_WORDS and title[-3:-1] == ["n", "-"]
        if is_airss and title[_AIRSS_ATOMS].isdecimal() and int(title[_AIRSS_ATOMS]) not in (0, len(content)):
            raise RefusedError(f"it has {len(content)} sites, but its title counts {title[_AIRSS_ATOMS]}")

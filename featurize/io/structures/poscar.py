"""VASP's POSCAR, as the VASP wiki defines it.

pymatgen's reader takes longer than screening the crystal, and refuses a scale for each axis.
"""

import re
from itertools import takewhile

import numpy as np

from featurize.crystals.arrays import Floats
from featurize.crystals.status import MAX_SITES


class TooManySitesError(Exception):
    """A text declares more sites than any cell may have."""


def parse_poscar(lines: list[str]) -> tuple[Floats, list[str], Floats, bool]:
    """The lattice, each site's label, the positions, and whether those are Cartesian."""
    rows = (re.split("[#!]", line, maxsplit=1)[0].split() for line in lines[1:])
    factors = [float(word) for word in takewhile(_is_number, next(rows))]
    lattice = np.array([next(rows)[:3] for _ in range(3)], float)
    names, counts, row = list[str](), list[int](), next(rows)
    while not row[0].isdecimal():  # VASP wraps both lists after twenty entries.
        names.extend(row)
        row = next(rows)
    while row and row[0].isdecimal():
        counts.extend(map(int, takewhile(str.isdecimal, row)))
        row = next(rows)
    if sum(counts) > MAX_SITES:
        raise TooManySitesError
    if selective := "".join(row).lower().startswith("s"):
        row = next(rows)
    if row and _is_number(row[0]):
        raise ValueError("the line that says Direct or Cartesian is missing")
    cartesian, sites = "".join(row).lower().startswith(("c", "k")), [next(rows) for _ in range(sum(counts))]
    if names:  # VASP 6 appends the potential's hash, as in Mg_pv/f474ac0d.
        labels = [name.partition("/")[0] for name, count in zip(names, counts, strict=True) for _ in range(count)]
    else:  # VASP 4 has no line of names, but writers often end each position with one.
        labels = [site[6 if selective else 3] for site in sites]
    scale, positions = _scale(factors, lattice), np.array([site[:3] for site in sites], float)
    return lattice * scale, labels, positions * scale if cartesian else positions, cartesian


def _is_number(word: str) -> bool:
    return word[0] in "+-.0123456789"


def _scale(factors: list[float], lattice: Floats) -> Floats:
    """One factor, one for each Cartesian axis, or minus the cell's volume."""
    if len(factors) == 1 and factors[0] < 0:
        return np.cbrt(-factors[0] / (abs(np.linalg.det(lattice)) or 1))
    if len(factors) not in (1, 3) or min(factors) < 0:
        raise ValueError("the second line is no scale")
    return np.array(factors)

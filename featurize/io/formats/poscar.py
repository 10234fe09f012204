"""VASP's POSCAR, as the VASP wiki defines it.

The plain case is read here, in half of ASE's time. So are the elements, for which ASE and pymatgen would
guess. ASE reads every other form of scale.
"""

import io
import re
from itertools import dropwhile, takewhile

import numpy as np

from featurize.crystals.elements import NUMBERS
from featurize.io.structures.cells import Cell, RefusedError, atomic_numbers, check_site_count, named_element
from featurize.io.structures.objects import atoms_cell

_NUMBER = r"[-+]?+\.?+\d\S*+"
_VECTOR = rf"[ \t]*+{_NUMBER}[ \t]++{_NUMBER}[ \t]++{_NUMBER}.*+\n"
_ONE_SCALE = rf"[ \t]*+{_NUMBER}(?![ \t]++{_NUMBER}).*+\n"
_NAMES = r"[ \t]*+[A-Za-z].*+\n"
_COUNTS = r"[ \t]*+[1-9]\d*+(?:[ \t]++[1-9]\d*+)*+(?![ \t]*+[-+.\d]).*+\n"
_MODE = r"(?![ \t]*+[-+.\d])"
#: All of a header that follows the title.
_HEADER = re.compile(
    rf"\n(?:{_ONE_SCALE}(?:{_VECTOR}){{3}}(?:{_NAMES}){{0,8}}|(?:{_VECTOR}){{4}}(?:{_NAMES}){{1,8}})"
    rf"(?:{_COUNTS}){{1,8}}{_MODE}"
)
#: Found in every header, and much quicker to look for.
_END_OF_HEADER = re.compile(rf"\n{_COUNTS}{_MODE}")
#: A scale and three vectors after the title, which no other format has.
START = re.compile(rf".*+\n[ \t]*+{_NUMBER}.*+\n(?:{_VECTOR}){{3}}")
#: A title, a scale and a vector. After the positions, only VASP's block of lattice velocities looks so.
_FURTHER_START = re.compile(rf"^[ \t]*+(?!Lattice vel)[A-Za-z].*+\n{_ONE_SCALE}{_VECTOR}", re.MULTILINE)
_POSITION = re.compile(_VECTOR)
_WHOLE_NUMBER = re.compile(r"[-+]?\.?\d[\d.]*([eEdD][-+]?\d+)?")
_POTENTIAL_SUFFIX = re.compile(r"(?:_(?:pv|sv|GW|[dhs23]))+\b")
_COMMENT = re.compile("[#!].*")
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d+\s)")


def starts(text: str) -> list[int]:
    """Where each POSCAR begins, if the text holds several, as USPEX and CALYPSO write them."""
    if len(_END_OF_HEADER.findall(text)) < 2:
        return []
    return [text.rfind("\n", 0, header.start()) + 1 for header in _HEADER.finditer(text)]


def poscar_cell(text: str) -> Cell:
    """One structure. What follows its positions, such as velocities, is passed over."""
    title, _, body = text.partition("\n")
    if "#" in body or "!" in body:
        body = _COMMENT.sub("", body)
    try:
        return _cell(title, body)
    except IndexError:
        raise RefusedError("it is cut short, or is no POSCAR") from None
    except ValueError:
        if not _FORTRAN_EXPONENT.search(body + "\n"):
            raise
        return _cell(title, _FORTRAN_EXPONENT.sub("e", body + "\n"))


def _cell(title: str, body: str) -> Cell:
    rows = [line.split() for line in body.split("\n")]
    factors = [float(word) for word in takewhile(_is_number, rows[0])]
    if len(factors) not in (1, 3) or (len(factors) == 3 and min(factors) < 0):
        raise RefusedError("its second line is no scale: one factor, three, or minus the volume")
    names, counts, at = _names_and_counts(rows)
    if rows[at] and rows[at][0][0] in "Ss":  # selective dynamics
        at += 1
    if rows[at] and _is_number(rows[at][0]):
        raise RefusedError("the line that says Direct or Cartesian is missing")
    cartesian = bool(rows[at]) and rows[at][0][0] in "CcKk"
    sites = _sites(rows[at + 1 :], sum(counts))
    species = _species(title, names, counts, sites)
    lattice = np.array([row[:3] for row in rows[1:4]], float)
    coords = np.array([word for site in sites for word in site[:3]], float)
    if len(factors) == 1 and factors[0] >= 0:
        return Cell(lattice * factors[0], species, coords * factors[0] if cartesian else coords, cartesian)
    return _scaled_by_ase(factors, Cell(lattice, species, coords, cartesian))


def _is_number(word: str) -> bool:
    return _WHOLE_NUMBER.fullmatch(word) is not None


def _names_and_counts(rows: list[list[str]]) -> tuple[list[str], list[int], int]:
    """With the row after them. VASP wraps both lists after twenty entries."""
    names: list[str] = []
    counts: list[int] = []
    at = 4
    while not rows[at][0].isdecimal():
        names += rows[at]
        at += 1
    while rows[at] and rows[at][0].isdecimal() and not (counts and len(counts) == len(names)):
        counts += map(int, takewhile(str.isdecimal, rows[at]))
        at += 1
    check_site_count(sum(counts))
    return names, counts, at


def _sites(rows: list[list[str]], n_sites: int) -> list[list[str]]:
    sites = rows[:n_sites]
    if len(sites) < n_sites or min(map(len, sites), default=3) < 3:
        n_given = len(list(takewhile(lambda site: len(site) >= 3, sites)))
        raise RefusedError(f"it counts {n_sites} sites, but gives {n_given} positions")
    following = " ".join(rows[n_sites]) if len(rows) > n_sites else ""
    if following and (_POSITION.match(following + "\n") or "configuration" in following):
        raise RefusedError(f"it counts {n_sites} sites, but gives more positions")
    if len(rows) > n_sites + 2 and _FURTHER_START.search("".join(" ".join(row) + "\n" for row in rows[n_sites:])):
        raise RefusedError("another POSCAR follows it, whose header is damaged or cut short")
    return sites


def _species(title: str, names: list[str], counts: list[int], sites: list[list[str]]) -> list[int]:
    """From the line of names. VASP 4 has none, but writers end each position with one, or put them in the title."""
    labelled = [named_element(_label(site)) if len(site) > 3 else 0 for site in sites]
    if not names and all(labelled):
        return labelled
    # VASP 6 appends the potential's hash, as in Mg_pv/f474ac0d.
    symbols = [name.partition("/")[0] for name in names]
    elements = atomic_numbers(symbols, by_name=True) if names else _elements_in_title(title, counts)
    if len(elements) != len(counts):
        raise RefusedError(f"it names {len(elements)} elements, but counts {len(counts)}")
    species = [element for element, count in zip(elements, counts, strict=True) for _ in range(count)]
    if labelled != species and set(labelled) == set(species):
        raise RefusedError("the elements after its positions contradict its lines of names and counts")
    return species


def _label(site: list[str]) -> str:
    """The word after a position, and after its three flags if it has them."""
    has_flags = len(site) > 5 and site[4].strip(".")[:1] in "TFtf"
    return "".join(site[6:7] if has_flags else site[3:4])


def _elements_in_title(title: str, counts: list[int]) -> list[int]:
    """Symbols in the order of the counts, or a formula in their proportions."""
    from featurize.crystals.formulas import formula_terms  # It loads numba, which plain files do without.

    every_word = re.split(r"[\s_,;:=-]+", _POTENTIAL_SUFFIX.sub("", title))
    from_first = dropwhile(lambda word: not formula_terms(word), every_word)
    words = list(takewhile(formula_terms, from_first))
    symbols = list(takewhile(NUMBERS.__contains__, words))
    if len(symbols) == len(counts):
        return atomic_numbers(symbols)
    terms = [] if len(symbols) > len(counts) else list(formula_terms(words[0]) if words else ())
    if 0 < len(terms) < len(counts):
        terms = list(formula_terms(" ".join(words)))
    if len(terms) != len(counts):
        raise RefusedError("it names no elements: add a line of them above the counts")
    if any(amount * counts[0] != count * terms[0][1] for (_, amount), count in zip(terms, counts, strict=True)):
        raise RefusedError(f"the formula in its title, {title.strip()!r:.40}, contradicts its counts")
    return [element for element, _ in terms]


def _scaled_by_ase(factors: list[float], cell: Cell) -> Cell:
    """A factor for each Cartesian axis, or minus the cell's volume."""
    from ase.io.vasp import read_vasp_configuration

    mode = "Cartesian" if cell.cartesian else "Direct"
    rows = [[], factors, *cell.lattice, ["H"], [len(cell.species)], [mode], *cell.coords.reshape(-1, 3)]
    with np.errstate(all="ignore"):
        atoms = read_vasp_configuration(io.StringIO("\n".join(" ".join(map(str, row)) for row in rows)))
    return atoms_cell(atoms)._replace(species=cell.species)

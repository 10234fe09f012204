"""Extended XYZ. A frame whose first columns are species and positions is read here, in a fifth of ASE's time.

ASE reads any other.
"""

import io
import re
from functools import lru_cache
from itertools import accumulate

from featurize.crystals.elements import SYMBOLS
from featurize.crystals.status import Status
from featurize.io.structures.cells import (
    NO_CELL,
    Cell,
    RefusedError,
    atomic_numbers,
    check_ase_occupancy,
    check_site_count,
)
from featurize.io.structures.dicts import decode_json
from featurize.io.structures.objects import atoms_cell

START = re.compile(r"\s*+\d++[ \t]*+\n")
#: The keys of the comment line that describe the structure. All others are the user's.
_OWN_KEYS = ("Lattice", "Properties", "pbc", "occupancy")
_QUOTED = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_VALUE = rf"{_QUOTED}|\{{[^{{}}]*+\}}|\[(?:[^][]++|\[[^][]*+\])*+\]|\S*+"
#: ASE writes an empty text as nothing at all, so that the next key follows the equals sign.
_BEFORE_VALUE = r"(?:\s++(?!\w++=))?+"
_FIELD = re.compile(rf"({_QUOTED}|[^\s=]++)(?:\s*+(=){_BEFORE_VALUE}({_VALUE}))?")
_LONGEST_COMMENT = 1 << 20
_JSON_MARK = "_JSON "  # ASE writes it before a dict
_PLAIN_COLUMNS = "species:S:1:pos:R:3"
#: Further columns that would change what a site is.
_TELLING_COLUMN = re.compile(r":(\w*occ\w*|z|numbers|symbols|positions):", re.IGNORECASE)
_ASE_NAMES = {"species": "species", "symbols": "species", "z": "Z", "numbers": "Z", "pos": "pos", "positions": "pos"}


@lru_cache(1)  # A frame's cell and its id are asked for one after the other.
def comment_fields(comment: str) -> dict[str, str]:
    """The key=value pairs of a comment line, as text: ASE would turn the id 007 into 7.

    >>> comment_fields('"my id" = 007 note="pbc=F" relaxed')
    {'my id': '007', 'note': 'pbc=F'}
    """
    pairs = _FIELD.findall(comment[:_LONGEST_COMMENT])
    return {_unquoted(key): _unquoted(value) for key, equals, value in pairs if equals}


def _unquoted(text: str) -> str:
    if len(text) < 2 or text[0] not in "\"'" or text[0] != text[-1]:
        return text
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if "\\" in text else text[1:-1]


def xyz_fields(text: str) -> dict[str, str]:
    """What a frame's comment line says besides the structure."""
    fields = comment_fields("".join(text.lstrip().split("\n", 2)[1:2]))
    return {key: value for key, value in fields.items() if key not in _OWN_KEYS}


def xyz_cell(text: str) -> Cell:
    """One frame."""
    count, comment, body = text.lstrip().split("\n", 2)
    n_sites = int(count)
    check_site_count(n_sites)
    own = _own_fields(comment_fields(comment))
    if (occupancy := own.pop("occupancy", "")).startswith(_JSON_MARK):
        check_ase_occupancy(decode_json(occupancy.removeprefix(_JSON_MARK)))
    lattice = own.get("Lattice", "").split()
    width = _plain_width(own.get("Properties", _PLAIN_COLUMNS))
    words = body.split()
    is_plain = len(lattice) == 9 and own.get("pbc", "T T T") == "T T T"
    if not (is_plain and width and len(words) == n_sites * width and "," not in own["Lattice"]):
        return _cell_by_ase(n_sites, own, body)
    coords = words[: 3 * n_sites]
    for axis in range(3):
        coords[axis::3] = words[axis + 1 :: width]
    return Cell(lattice, atomic_numbers(words[::width], by_name=True), coords, cartesian=True)


def _own_fields(fields: dict[str, str]) -> dict[str, str]:
    """A key in another letter case counts only in the absence of the proper one: lattice=bcc is a remark."""
    return {key: fields[spelled] for key, spelled in _own_spellings(tuple(fields))}


@lru_cache(256)
def _own_spellings(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    spellings = {key.lower(): key for key in keys}
    return [(key, key if key in keys else spellings[key.lower()]) for key in _OWN_KEYS if key.lower() in spellings]


@lru_cache(256)
def _plain_width(properties: str) -> int:
    """The words in each line, or 0 if the columns are not the plain ones."""
    further = properties.removeprefix(_PLAIN_COLUMNS)
    if further == properties or further[:1] not in ":" or _TELLING_COLUMN.search(further):
        return 0
    return sum(map(int, properties.split(":")[2::3]))


def _cell_by_ase(n_sites: int, own: dict[str, str], body: str) -> Cell:
    """ASE gets only the fields that describe the structure, so that no other can trip it."""
    lines = [line for line in body.split("\n") if line.strip()]
    n_given = sum(not line.lstrip().startswith("VEC") for line in lines)
    if n_given != n_sites:
        raise RefusedError(f"it counts {n_sites} sites, but has {n_given} lines of them")
    if "Lattice" not in own and n_given == len(lines):
        raise RefusedError(f"{NO_CELL}: its comment line has no Lattice", Status.DEGENERATE_CELL)
    columns = own.get("Properties", _PLAIN_COLUMNS).split(":")
    columns[::3] = [_ASE_NAMES.get(name.lower(), name) for name in columns[::3]]
    columns[1::3] = [kind.upper() for kind in columns[1::3]]
    if "pos" not in columns[::3] or not {"species", "Z"} & set(columns[::3]):
        raise RefusedError("its Properties have no column of species, or none of positions")
    given = own | {"Properties": ":".join(columns)}
    for key in given.keys() & {"Lattice", "pbc"}:
        given[key] = re.sub(r"[\[\]{},]", " ", given[key]).upper()
    if not set(given.get("pbc", "T").split()) <= {"T", "F", "TRUE", "FALSE", "1", "0"}:
        raise RefusedError(f"its pbc is {own['pbc']!r:.40}, not T or F for each direction")
    if "species" in columns[::3]:
        lines[:n_sites] = _with_symbols(lines[:n_sites], columns)

    from ase.io.extxyz import key_val_dict_to_str, read_xyz

    frame = "\n".join([str(n_sites), key_val_dict_to_str(given), *lines, ""])
    return atoms_cell(next(read_xyz(io.StringIO(frame))))


def _with_symbols(lines: list[str], columns: list[str]) -> list[str]:
    """With each label as its element's symbol, since ASE knows no Fe2+ or D. Atomic numbers must agree."""
    starts = dict(zip(columns[::3], accumulate(map(int, columns[2::3]), initial=0), strict=False))
    rows = [line.split() for line in lines]
    species = atomic_numbers([row[starts["species"]] for row in rows], by_name=True)
    if "Z" in starts and species != [int(row[starts["Z"]]) for row in rows]:
        raise RefusedError("its column of species contradicts its column of atomic numbers")
    for row, element in zip(rows, species, strict=True):
        row[starts["species"]] = SYMBOLS[element]
    return list(map(" ".join, rows))

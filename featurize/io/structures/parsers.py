"""One structure from its text: CIF, POSCAR, extended XYZ, or a pymatgen or JARVIS dict."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, offsets_of
from featurize.crystals.batch import Crystals
from featurize.crystals.status import MAX_SITES, Status
from featurize.io.structures.cells import FULL_SITE, atomic_number
from featurize.io.structures.dicts import decode_dict
from featurize.io.structures.poscar import TooManySitesError, parse_poscar

_FIELD = re.compile(r"""([\w-]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|\{([^}]*)\}|(\S+))""")


class Parsed(NamedTuple):
    """A structure as its file gives it."""

    lattice: Any
    species: Sequence[Any]
    coords: Any
    cartesian: bool = False
    ordered: bool = True


def parse_structures(texts: Sequence[str | None]) -> Crystals:
    """One row a text. One that cannot be read has a status and no sites."""
    lattice, status = np.zeros((len(texts), 3, 3)), np.zeros(len(texts), np.uint8)
    cartesian, counts = np.zeros(len(texts), bool), np.zeros(len(texts), np.int64)
    species: list[int] = []
    coords: list[Floats] = [np.zeros((0, 3))]
    for row, text in enumerate(texts):
        try:
            parsed = _parse(text or "")
            if not parsed.ordered:
                status[row] = Status.DISORDERED
                continue
            numbers = list(map(atomic_number, parsed.species))
            lattice[row] = np.array(parsed.lattice, float).reshape(3, 3)
            coords.append(np.array(parsed.coords, float).reshape(len(numbers), 3))
            cartesian[row], counts[row] = parsed.cartesian, len(numbers)
            species += numbers
        except TooManySitesError:
            status[row] = Status.TOO_MANY_SITES
        except Exception:  # On damaged text, other people's parsers raise whatever they like.
            status[row] = Status.UNREADABLE
    sites = np.array(species, np.uint8), np.concatenate(coords), offsets_of(counts)
    return Crystals.checked(lattice, *sites, status, cartesian)


def _parse(text: str) -> Parsed:
    start = text.lstrip()[:1]
    if start == "{":
        return _from_dict(decode_dict(text))
    lines = text.replace("\xa0", " ").splitlines()
    text = "\n".join(lines)
    if re.search(r"_cell[._]length|_atom_site", text, re.IGNORECASE):
        return _from_cif(text)
    # A POSCAR's title may be a number too, but its second line is the scale.
    is_xyz = lines[0].strip().isdecimal() and not re.match(r"\s*[-+.\d]+(\s|$)", lines[1])
    return _from_xyz(lines) if is_xyz else Parsed(*parse_poscar(lines))


def _from_dict(record: dict[str, Any]) -> Parsed:
    record = record.get("structure") or record.get("atoms") or record
    if "lattice_mat" in record:
        species, cartesian = record["elements"], bool(record.get("cartesian"))
        return Parsed(record["lattice_mat"], species, record["coords"], cartesian, species is not None)
    sites = record["sites"]
    ordered = all(len(s["species"]) == 1 and abs(float(s["species"][0].get("occu", 1)) - 1) < FULL_SITE for s in sites)
    species = [site["species"][0]["element"] for site in sites]
    if "lattice" not in record:  # a molecule
        return Parsed(np.zeros(9), species, [site["xyz"] for site in sites], True, ordered)
    return Parsed(record["lattice"]["matrix"], species, [site["abc"] for site in sites], False, ordered)


def _from_cif(text: str) -> Parsed:
    import gemmi

    blocks = [b for b in gemmi.cif.read_string(text) if b.find_values("_atom_site_fract_x")]
    (block,) = blocks
    small = gemmi.make_small_structure_from_block(block)
    lengths = [gemmi.cif.as_number(block.find_value(f"_cell_length_{axis}") or "?") for axis in "abc"]
    coordinates = (value for axis in "xyz" for value in block.find_values(f"_atom_site_fract_{axis}"))
    if not np.isfinite([*lengths, *map(gemmi.cif.as_number, coordinates)]).all():
        raise ValueError("gemmi would fill in a number that the file lacks")
    if not small.cell.images and small.spacegroup is None and small.spacegroup_hm.strip("?. ") and not small.symops:
        raise ValueError("unknown space group, so most sites would be missing")
    if len(small.sites) > MAX_SITES:
        raise TooManySitesError
    sites = [site for site in small.get_all_unit_cell_sites() if site.occ > 0]
    lattice = np.array(small.cell.orth.mat.tolist()).T * (min(lengths) > 0)
    species, coords = ([site.element.atomic_number for site in sites], [site.fract.tolist() for site in sites])
    ordered = all(abs(site.occ - 1) < FULL_SITE for site in sites)
    if ordered and not _agrees(block.find_value("_chemical_formula_sum") or "", species):
        raise ValueError("sites are missing")
    return Parsed(lattice, species, coords, False, ordered)


def _agrees(formula: str, species: list[int]) -> bool:
    """A CIF that is cut between two sites, or omits its hydrogens, is valid but for its formula."""
    stated: Counter[int] = Counter()
    if re.fullmatch(r"(\s*[A-Z][a-z]?(\d+\.?\d*)?)+\s*", formula := formula.strip("'\";\r\n")):
        for symbol, amount in re.findall(r"([A-Z][a-z]?)([\d.]*)", formula):
            stated[atomic_number(symbol)] += float(amount or 1)  # type: ignore[assignment]
    found = Counter(species)
    return all(abs(n * len(species) / stated.total() - found[z]) < 0.25 for z, n in stated.items())


def xyz_fields(comment: str) -> dict[str, str]:
    """The key=value pairs of an extended XYZ comment line."""
    return {key: "".join(values) for key, *values in _FIELD.findall(comment[:100_000])}


def _from_xyz(lines: list[str]) -> Parsed:
    fields = {key.lower(): value for key, value in xyz_fields(lines[1]).items()}
    layout = fields.get("properties", "species:S:1:pos:R:3").lower().split(":")
    starts = dict(zip(layout[::3], offsets_of(np.array(layout[2::3], int)), strict=False))
    rows = [line.split() for line in lines[2:] if line.strip()]
    if len(rows) != int(lines[0]):
        raise ValueError("cut short")
    kind, position = starts["species" if "species" in starts else "z"], starts["pos"]
    lattice = re.findall(r"[^\s,\[\]]+", fields.get("lattice", "0 " * 9))
    ordered = not re.search(r"occupancy=.*\": 0\.", lines[1])  # as ASE notes partial sites
    coords = [row[position : position + 3] for row in rows]
    return Parsed(lattice, [row[kind] for row in rows], coords, True, ordered)

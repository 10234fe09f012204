"""Structures as pymatgen's and JARVIS's dicts. Only plain fields are read: `from_dict` imports any class named."""

import ast
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import orjson

from featurize.crystals.elements import SYMBOLS
from featurize.crystals.status import Status
from featurize.io.structures.cells import NO_CELL, Cell, RefusedError, atomic_numbers, check_occupancy, check_periodic

if TYPE_CHECKING:
    from pymatgen.core import Structure

_LARGEST_LITERAL = 1 << 20  # Python's own parser needs a hundred times its input in memory.


def decode_json(text: str | bytes) -> Any:
    """orjson is faster, but refuses the NaN that Python writes."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return json.loads(text)


def decode_dict(text: str) -> Any:
    """From JSON, or from Python's own spelling, which is how pandas writes a dict into a CSV."""
    try:
        return decode_json(text)
    except json.JSONDecodeError:
        return ast.literal_eval(text.strip()[:_LARGEST_LITERAL])


def dict_cell(record: Mapping[str, Any]) -> Cell:
    """The cell of a structure's dict, or of an entry's."""
    record = record.get("structure") or record.get("atoms") or record
    if "lattice_mat" in record:
        species = atomic_numbers(record["elements"])
        return Cell(record["lattice_mat"], species, record["coords"], bool(record.get("cartesian")))
    if "sites" not in record:
        raise RefusedError("the dict is neither pymatgen's (with 'sites') nor JARVIS's (with 'lattice_mat')")
    sites = record["sites"]
    for number, site in enumerate(sites, 1):
        if len(site["species"]) > 1:
            raise RefusedError(f"site {number} is shared by {len(site['species'])} species", Status.DISORDERED)
        occupancy = site["species"][0].get("occu")
        if occupancy is not None and occupancy != 1:
            check_occupancy(number, float(occupancy))
    species = atomic_numbers([site["species"][0]["element"] for site in sites], by_name=True)
    if not record.get("lattice"):
        raise RefusedError(NO_CELL, Status.DEGENERATE_CELL)
    check_periodic(record["lattice"].get("pbc") or ())
    return Cell(record["lattice"]["matrix"], species, [site["abc"] for site in sites])


def pymatgen_structure(record: Mapping[str, Any]) -> "Structure":
    """A pymatgen `Structure` from its dict. A bad one raises ValueError, LookupError or TypeError."""
    from pymatgen.core import Structure

    cell = dict_cell(record)
    return Structure(cell.lattice, [SYMBOLS[z] for z in cell.species], cell.coords, coords_are_cartesian=cell.cartesian)

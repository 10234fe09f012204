"""Structures in memory. pymatgen's and ASE's are told by their attributes, so that neither is imported."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from featurize.crystals.status import Status
from featurize.io.structures.cells import (
    NO_CELL,
    Cell,
    RefusedError,
    atomic_numbers,
    check_ase_occupancy,
    check_occupancy,
    check_periodic,
)
from featurize.io.structures.dicts import dict_cell

#: A dict with one of these is a structure's own.
STRUCTURE_KEYS = {"sites", "lattice_mat"}
#: Å. Any wider gap gets the flag `vacuum`, by `featurize.graphs.vacuum`.
_SURE_VACUUM = 9.0
_OCCUPANCY_ARRAY = re.compile(r"(site|atom(_site)?)?_?occ(s|u|upanc(y|ies)|upations?)?", re.IGNORECASE)


def is_structure(value: object) -> bool:
    """Whether this is a pymatgen or ASE object with sites, an entry that has one, or the dict of either."""
    if isinstance(value, Mapping):
        inner = value.get("structure") or value.get("atoms")
        return bool(STRUCTURE_KEYS & value.keys()) or (isinstance(inner, Mapping) and is_structure(inner))
    return isinstance(value, Cell) or any(
        hasattr(value, name) for name in ("cart_coords", "get_chemical_symbols", "structure")
    )


def object_cell(value: Any) -> Cell:
    """The cell of anything for which `is_structure` holds."""
    if isinstance(value, Cell):
        return value
    if isinstance(value, Mapping):
        return dict_cell(value)
    if hasattr(value, "get_chemical_symbols"):
        return atoms_cell(value)
    if hasattr(value, "sites"):
        return _pymatgen_cell(value)
    if hasattr(value, "structure"):
        return object_cell(value.structure)
    raise RefusedError(f"an object of type {type(value).__name__} is no structure")


def atoms_cell(atoms: Any) -> Cell:
    """The cell of ASE's `Atoms`."""
    if not atoms.cell.array.any():
        raise RefusedError(NO_CELL, Status.DEGENERATE_CELL)
    if not (atoms.pbc.all() or _lies_in_vacuum(atoms)):
        check_periodic(atoms.pbc.tolist())
    if isinstance(occupancy := atoms.info.get("occupancy"), Mapping):
        check_ase_occupancy(occupancy)
    for name, values in atoms.arrays.items():
        if _OCCUPANCY_ARRAY.fullmatch(name):
            for site, share in enumerate(np.ravel(values).tolist(), 1):
                check_occupancy(site, float(share))
    return Cell(atoms.cell.array, atomic_numbers(atoms.numbers.tolist()), atoms.positions, cartesian=True)


def _lies_in_vacuum(atoms: Any) -> bool:
    """Whether vacuum parts the atoms from their images in each direction that is not periodic, as ASE builds slabs.

    The periodic cell then holds the same thing, and its prediction is flagged for that vacuum.
    """
    if not len(atoms) or atoms.cell.volume == 0:
        return False
    inverse = np.linalg.inv(atoms.cell.array)
    gaps = (1 - np.ptp(atoms.positions @ inverse, axis=0)) / np.linalg.norm(inverse, axis=0)
    return bool((gaps[~atoms.pbc] > _SURE_VACUUM).all())


def _pymatgen_cell(structure: Any) -> Cell:
    if not hasattr(structure, "lattice"):
        raise RefusedError(NO_CELL, Status.DEGENERATE_CELL)
    check_periodic(structure.lattice.pbc)
    symbols = []
    for number, site in enumerate(structure.sites, 1):
        for species, share in site.species.items():
            check_occupancy(f"{number} ({species.symbol})", share)
            symbols.append(species.symbol)
    return Cell(structure.lattice.matrix, atomic_numbers(symbols), structure.frac_coords)

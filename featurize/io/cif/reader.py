"""One data block of a CIF as a cell, checked against all else that it states."""

import math
from itertools import compress
from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.elements import NUMBERS, SYMBOLS
from featurize.io.cif.labels import implies_hydrogen, site_elements
from featurize.io.cif.orbits import filled_cell, lattice_of
from featurize.io.cif.statements import (
    OTHER_FORMULAS,
    Formula,
    declared_elements,
    formula_conflict,
    formula_elements,
    multiplicity_conflict,
    stated_formula,
)
from featurize.io.cif.symmetry import Setting, possible_settings
from featurize.io.cif.syntax import Items, numbers_of, read_items, text_of, unquoted
from featurize.io.structures.cells import Cell, RefusedError, check_occupancy, check_site_count

_LENGTHS = ("_cell_length_a", "_cell_length_b", "_cell_length_c")
_ANGLES = ("_cell_angle_alpha", "_cell_angle_beta", "_cell_angle_gamma")
_MULTIPLICITIES = ("_atom_site_site_symmetry_multiplicity", "_atom_site_symmetry_multiplicity")
_SITE_TAG = "_atom_site_"
#: Edges given to four figures leave the volume this uncertain.
_VOLUME_TOLERANCE = 0.002
_HYDROGEN = NUMBERS["H"]


class _Sites(NamedTuple):
    """The atoms as listed, before symmetry."""

    labels: list[str]
    species: list[int]
    coords: Floats
    multiplicities: list[float]


class _Filling(NamedTuple):
    """The cell under one setting."""

    setting: Setting
    coords: Floats
    owners: Ints
    species: list[int]


def cif_cell(text: str) -> Cell:
    """The one cell that agrees with the whole block; with none or several, a refusal."""
    items = read_items(text)
    if set(items.get("_atom_site_fract_x", ())) == {"?"} and "_atom_site_cartn_x" in items:
        del items["_atom_site_fract_x"]
    lattice = _lattice(items)
    formula = stated_formula(items)
    items = _atoms_only(items)
    sites = _sites(items, lattice, formula)
    fillings = [_filling(setting, sites, lattice) for setting in possible_settings(items, lattice)]
    filling = _only_consistent(fillings, sites, formula, lattice)
    _check_all_located(items, filling, formula)
    return Cell(lattice, filling.species, filling.coords)


def _lattice(items: Items) -> Floats:
    """An absent angle is 90°, as the core dictionary says. A stated volume must then bear that out."""
    lengths = [numbers_of(items, tag)[0] for tag in _LENGTHS]
    angles = [numbers_of(items, tag, dot=90)[0] if tag in items else 90 for tag in _ANGLES]
    if not math.isfinite(sum(lengths) + sum(angles)):
        raise RefusedError("a number of the cell is not finite")
    lattice = lattice_of(lengths, angles)
    absent = [tag for tag in _ANGLES if tag not in items]
    if absent and text_of(items, "_cell_volume"):
        volume = numbers_of(items, "_cell_volume")[0]
        if not math.isclose(volume, np.linalg.det(lattice), rel_tol=_VOLUME_TOLERANCE):
            raise RefusedError(f"it has no {absent[0]}, and 90° contradicts its _cell_volume")
    return lattice


def _atoms_only(items: Items) -> Items:
    """Without the dummy sites and the empty ones. A partly filled site is a refusal."""
    first = items.get("_atom_site_fract_x") or items.get("_atom_site_cartn_x")
    if not first:
        raise RefusedError("it has no sites: neither _atom_site_fract_x nor _atom_site_Cartn_x")
    check_site_count(len(first))
    is_atom = [True] * len(first)
    if "_atom_site_calc_flag" in items:
        is_atom = [unquoted(flag).lower() != "dum" for flag in items["_atom_site_calc_flag"]]
    if "_atom_site_occupancy" in items:
        for site, share in enumerate(numbers_of(items, "_atom_site_occupancy", dot=1, unknown=1)):
            if share == 0:
                is_atom[site] = False
            elif share != 1 and is_atom[site]:
                check_occupancy(items["_atom_site_label"][site] if "_atom_site_label" in items else site + 1, share)
    if all(is_atom):
        return items
    return items | {tag: list(compress(values, is_atom)) for tag, values in items.items() if tag.startswith(_SITE_TAG)}


def _sites(items: Items, lattice: Floats, formula: Formula) -> _Sites:
    kind = "fract" if "_atom_site_fract_x" in items else "cartn"
    coords = np.array([numbers_of(items, f"_atom_site_{kind}_{axis}", dot=0) for axis in "xyz"]).T
    if kind == "cartn":
        coords = _fractional(items, coords, lattice)
    labels = items.get("_atom_site_label") or items.get("_atom_site_type_symbol")
    if not labels or len(labels) != len(coords):
        raise RefusedError("its sites have neither _atom_site_label nor _atom_site_type_symbol")
    declared = formula.amounts.keys() or declared_elements(items)
    species = site_elements(items.get("_atom_site_type_symbol") or ["?"] * len(labels), labels, declared)
    if _HYDROGEN in species and kind == "fract":
        written = zip(species, *(items[f"_atom_site_fract_{axis}"] for axis in "xyz"), strict=True)
        if (_HYDROGEN, ".", ".", ".") in written:
            raise RefusedError("it lists a hydrogen without a position")
    tag = next((tag for tag in _MULTIPLICITIES if tag in items), None)
    multiplicities = numbers_of(items, tag, dot=0, unknown=0) if tag else []
    return _Sites(labels, species, coords.copy(), multiplicities)


def _fractional(items: Items, positions: Floats, lattice: Floats) -> Floats:
    """By the file's own matrix if it has one, and else with a along x and b in the xy plane."""
    for kind in ("fract", "cartn"):
        stated = sorted((tag.replace("[", "").replace("]", ""), tag) for tag in items if f"sites_{kind}_tran" in tag)
        matrix = [numbers_of(items, tag)[0] for name, tag in stated if "matrix" in name]
        vector = [numbers_of(items, tag)[0] for name, tag in stated if "vector" in name] or [0, 0, 0]
        if matrix and kind == "fract":
            return positions @ np.reshape(matrix, (3, 3)).T + vector
        if matrix:
            return np.linalg.solve(np.reshape(matrix, (3, 3)), (positions - vector).T).T
    return positions @ np.linalg.inv(lattice)


def _filling(setting: Setting, sites: _Sites, lattice: Floats) -> _Filling:
    species = np.array(sites.species)
    coords, owners = filled_cell(sites.coords, species, setting.operations, lattice)
    return _Filling(setting, coords, owners, species[owners].tolist())


def _only_consistent(fillings: list[_Filling], sites: _Sites, formula: Formula, lattice: Floats) -> _Filling:
    conflicts = [
        formula_conflict(formula, one.species)
        or multiplicity_conflict(
            sites.multiplicities, sites.labels, sites.species, one.owners, len(one.setting.operations)
        )
        for one in fillings
    ]
    consistent = [one for one, conflict in zip(fillings, conflicts, strict=True) if not conflict]
    if not consistent:
        raise RefusedError(str(conflicts[0]))
    smallest = min(consistent, key=lambda one: len(one.owners))
    if len(consistent) == 1 or _all_alike(consistent) or _lists_every_site(consistent, sites):
        return smallest
    if len({len(one.setting.operations) for one in consistent}) == 1:  # Only the origin is open.
        roomy = [one for one in consistent if not _is_crowded(one, sites, lattice)]
        if len(roomy) == 1:
            return roomy[0]
    readings = ", or ".join(f"{len(one.owners)} sites by {one.setting.name}" for one in consistent)
    raise RefusedError(f"its symmetry is ambiguous: {readings}; list all of the symmetry operations")


def _is_crowded(filling: _Filling, sites: _Sites, lattice: Floats) -> bool:
    from featurize.io.cif.crowding import is_crowded  # Few files need its tables and kernels.

    return is_crowded(sites.coords, np.array(sites.species), filling.setting.operations, lattice, filling.species)


def _lists_every_site(fillings: list[_Filling], sites: _Sites) -> bool:
    """Whether the largest group finds nothing to add, in one of its settings."""
    order = max(len(one.setting.operations) for one in fillings)
    fewest = min(len(one.owners) for one in fillings if len(one.setting.operations) == order)
    return fewest <= len(sites.species) and fewest == min(len(one.owners) for one in fillings)


def _all_alike(fillings: list[_Filling]) -> bool:
    """Whether every setting gives the same sites."""
    rounded = [np.rint(one.coords * 1000).astype(int) % 1000 for one in fillings]
    contents = {
        frozenset(zip(one.species, map(tuple, coords.tolist()), strict=True))
        for one, coords in zip(fillings, rounded, strict=True)
    }
    return len(contents) == 1


def _check_all_located(items: Items, filling: _Filling, formula: Formula) -> None:
    """Refuse atoms that the file declares but gives no position: X-rays often miss hydrogen."""
    if "_atom_site_attached_hydrogens" in items:
        attached = np.array(numbers_of(items, "_atom_site_attached_hydrogens", dot=0, unknown=0))
        if (count := attached[filling.owners].sum()) > filling.species.count(_HYDROGEN):
            raise RefusedError(f"it declares {count:g} attached hydrogens, and does not locate them all")
    with_h = [tag for tag in OTHER_FORMULAS if tag in items and "H" in items[tag][0]]
    if with_h and _HYDROGEN not in filling.species and _HYDROGEN in formula_elements(items, *with_h):
        raise RefusedError("its formulas declare H, which no site holds")
    if formula.amounts:  # The sites agree with it, and it is the better witness.
        return
    if missing := declared_elements(items).difference(filling.species):
        raise RefusedError(f"its atom types or formula declare {SYMBOLS[min(missing)]}, which no site holds")
    if _HYDROGEN not in filling.species and (name := implies_hydrogen(items)):
        raise RefusedError(f"the site {name:.40} is named as water, hydroxide or ammonium, but no hydrogen is located")

"""Symmetry operations from their text, or from a space group's symbol or number, by gemmi's tables."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache

import gemmi
import numpy as np

from featurize.crystals.arrays import Floats
from featurize.crystals.status import MAX_SITES, Status
from featurize.io.structures.cells import RefusedError

IDENTITY = np.eye(4)[None, :3].copy()
#: A suffix for the origin or the axes. ICSD writes S for origin choice 1 and Z for choice 2.
_SUFFIX = re.compile(r"(?<=\S)(?:\s*:\s*([12HR])|\s*([SZHR])|\s*\(?(?:origin(?: choice)?|O)[\s:]*([12])\)?)$", re.I)
_CHOICES = {"S": "1", "Z": "2"}
_MONOCLINIC = range(3, 16)


def listed_operations(triplets: Iterable[str]) -> Floats:
    """Operations such as "-y, x+1/2, z" as (n, 3, 4) matrices: distinct, and with the identity first."""
    distinct = dict.fromkeys(["x,y,z", *triplets])
    _check_order(len(distinct))
    return np.array(list(dict.fromkeys(map(_matrix, distinct)))).reshape(-1, 3, 4)


def centred(operations: Floats, shifts: Floats) -> Floats:
    """Each operation with each centring translation, of which the first is zero."""
    _check_order(len(operations) * len(shifts))
    combined = np.tile(operations, (len(shifts), 1, 1))
    combined[:, :, 3] += np.repeat(shifts, len(operations), axis=0)
    return combined


def _check_order(n_operations: int) -> None:
    if n_operations > MAX_SITES:
        raise RefusedError(f"it has more than {MAX_SITES:,} symmetry operations", Status.TOO_MANY_SITES)


@lru_cache(8192)
def _matrix(triplet: str) -> tuple[float, ...]:
    try:
        matrix = np.array(gemmi.Op(triplet).float_seitz())[:3]
    except (RuntimeError, ValueError):
        matrix = _uncommon_matrix(triplet)
    if abs(abs(np.linalg.det(matrix[:, :3])) - 1) > 1e-6:
        raise RefusedError(f"{triplet!r:.60} is no symmetry operation")
    matrix[:, 3] %= 1
    return tuple(matrix.ravel().tolist())


def _uncommon_matrix(triplet: str) -> Floats:
    """gemmi knows only shifts in 24ths, and a supercell may have others."""
    if re.fullmatch(r"[-+*/.\dxyz\s]+(,[-+*/.\dxyz\s]+){2}", triplet.lower()):
        from pymatgen.core import SymmOp

        with suppress(ValueError, ZeroDivisionError):
            return np.array(SymmOp.from_xyz_str(triplet).affine_matrix[:3])
    return np.zeros((3, 4))


@lru_cache(1024)
def hall_operations(symbol: str) -> tuple[Floats, int] | None:
    """With the group's number, or 0 in a setting that is in no table. None if it is no Hall symbol."""
    try:
        operations = gemmi.symops_from_hall(symbol.replace(";", " "))
    except (RuntimeError, ValueError):
        return None
    group = gemmi.find_spacegroup_by_ops(operations)
    return listed_operations(operation.triplet() for operation in operations), group.number if group else 0


@lru_cache(1024)
def settings_of_symbol(symbol: str, choice: str = "") -> tuple[gemmi.SpaceGroup, ...]:
    """The settings that a Hermann-Mauguin symbol can mean, the standard ones first; none if it is unknown.

    >>> [group.xhm() for group in settings_of_symbol("F 41/d -3 2/m")], settings_of_symbol("Fd-3m Z")[0].xhm()
    (['F d -3 m:1', 'F d -3 m:2'], 'F d -3 m:2')
    """
    name = re.sub(r"\(?(No\.?|#)\s*\d+\)?$|\s\(\d+\)$", "", " ".join(symbol[:80].split())).strip()
    name = re.sub(r"[_~$]|\((?=\d\))|(?<=\(\d)\)", "", name).strip()  # as screw axes are typed: 2_1, 2~1~, 2(1)
    name = re.sub(
        r"\s*(\(?(hexagonal|rhombohedral)( axes| setting)?\)?|\b[HR]R)$", "", name, flags=re.I
    )  # The cell tells.
    if suffix := _SUFFIX.search(name):
        choice = "".join(suffix.groups("")).upper()
        name = name[: suffix.start()]
    group = gemmi.find_spacegroup_by_name(name) or gemmi.find_spacegroup_by_name(_shortened(name))
    if group is None:
        return ()
    if group.number in _MONOCLINIC and "1" not in name.split():  # A short symbol does not name the unique axis.
        others = [other for other in _table(group.number) if _without_ones(other) == _without_ones(group)]
        return (group, *(other for other in others if other.hm != group.hm))
    return _chosen([other for other in _table(group.number) if other.hm == group.hm], _CHOICES.get(choice, choice))


def settings_of_number(number: int, choice: str = "") -> tuple[gemmi.SpaceGroup, ...]:
    """The standard setting of a group, with each of its origins or kinds of axes."""
    if not 1 <= number <= 230:
        return ()
    standard = gemmi.get_spacegroup_reference_setting(number)
    if number in _MONOCLINIC:
        return tuple(group for group in _table(number) if group.qualifier in ("b", "b1", "c", "c1", "a", "a1"))
    return _chosen([group for group in _table(number) if group.hm == standard.hm], choice)


def has_one_set_of_axes(number: int) -> bool:
    """Whether the number says all that a symbol could."""
    return len({group.hm for group in _table(number)}) == 1


def _chosen(groups: list[gemmi.SpaceGroup], choice: str) -> tuple[gemmi.SpaceGroup, ...]:
    return tuple([group for group in groups if group.ext == choice] or groups)


@cache
def _table(number: int) -> list[gemmi.SpaceGroup]:
    return [group for group in gemmi.spacegroup_table_itb() if group.number == number]


def _without_ones(group: gemmi.SpaceGroup) -> list[str]:
    return [part for part in group.hm.split() if part != "1"]


def _shortened(full: str) -> str:
    """A short symbol drops the axes that its planes imply, but for the main one of a tetragonal or hexagonal group."""
    centring, parts = full[:1], full[1:].split()
    if len(parts) == 1:
        parts = re.findall(r"[246][1-5]?/[a-z]|-?3|1|[a-z]", parts[0])
        if "".join(parts) != full[1:].strip():
            return full
    keeps_main_axis = len(parts) > 1 and parts[0][0] in "46" and "3" not in parts[1]
    kept = parts[:1] if keeps_main_axis else []
    return " ".join([centring, *kept, *(part.rpartition("/")[2] for part in parts[len(kept) :])])

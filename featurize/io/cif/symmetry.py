"""The sets of symmetry operations that a CIF can mean."""

import re
from functools import lru_cache
from typing import NamedTuple

import gemmi

from featurize.crystals.arrays import Floats
from featurize.io.cif import space_groups
from featurize.io.cif.orbits import fits_cell
from featurize.io.cif.syntax import Items, unquoted
from featurize.io.structures.cells import RefusedError

#: What a tag states, in the core, mmCIF and magnetic dictionaries and their older spellings.
_ROLES = {
    "modulation": re.compile(r"ssg.*operation|operation.*ssg"),
    "centring": re.compile(r"cent(e?r)ing.*xyz"),
    "ignored": re.compile(r"transform|_id$|wyckoff|patterson|generator"),
    "operations": re.compile(r"xyz|symop.*operation$"),
    "hall": re.compile(r"hall"),
    "symbol": re.compile(r"h_?m(_|$)"),
    "number": re.compile(r"(it|int_tables|group)_number$"),
    "choice": re.compile(r"coordinate_system_code"),
    "other": re.compile(r"name|number"),
}


class Setting(NamedTuple):
    """One way to fill the cell, and its name for messages."""

    name: str
    operations: Floats


_NO_SYMMETRY = Setting("P 1", space_groups.IDENTITY)


def possible_settings(items: Items, lattice: Floats) -> list[Setting]:
    """Usually one. There are more where the origin is left open, or where the file's statements disagree."""
    stated = {role: values for tag, values in items.items() if (role := _role(tag)) and unquoted(values[0])}
    texts = {role: unquoted(values[0]) for role, values in stated.items()}
    named = _named_settings(*(texts.get(role, "") for role in ("hall", "symbol", "number", "choice")))
    if "operations" not in stated:
        return _without_operations(named, texts, lattice)
    listed = _listed_setting(tuple(stated["operations"]), tuple(stated.get("centring", ())))
    if not fits_cell(listed.operations, lattice):
        raise RefusedError("its cell's edges and angles do not have the symmetry of its operations")
    larger = [setting for setting in named if len(setting.operations) > len(listed.operations)]
    if len(larger) < len(named):  # All of the group's operations are listed, in some setting.
        return [listed]
    return [listed, *_fitting(larger, lattice)]


def _without_operations(named: tuple[Setting, ...], texts: dict[str, str], lattice: Floats) -> list[Setting]:
    if "modulation" in texts:
        raise RefusedError("it is a modulated structure, which has no periodic cell")
    if fitting := _fitting(list(named), lattice):
        return fitting
    if named:
        raise RefusedError(f"its cell's edges and angles do not have the symmetry of {named[0].name}")
    if unknown := [texts[role] for role in ("symbol", "hall", "number", "other") if role in texts]:
        raise RefusedError(f"it lists no symmetry operations, and its space group {unknown[0]!r:.40} is unknown")
    return [_NO_SYMMETRY]


def _fitting(settings: list[Setting], lattice: Floats) -> list[Setting]:
    """Those that the cell allows. A monoclinic group takes the first unique axis that does: b, if it can."""
    fitting = [setting for setting in settings if fits_cell(setting.operations, lattice)]
    monoclinic = [setting.name for setting in fitting if setting.name.split().count("1") == 2]
    return [setting for setting in fitting if setting.name not in monoclinic[1:]]


@lru_cache(4096)
def _role(tag: str) -> str | None:
    if not tag.startswith(("_symmetry_", "_space_group")):
        return None
    role = next((role for role, pattern in _ROLES.items() if pattern.search(tag)), None)
    return None if role == "ignored" else role


@lru_cache(512)
def _listed_setting(values: tuple[str, ...], centring: tuple[str, ...]) -> Setting:
    operations = space_groups.listed_operations(_triplets(values))
    shifts = space_groups.listed_operations(_triplets(centring))[:, :, 3]
    return Setting("its listed operations", space_groups.centred(operations, shifts))


def _triplets(values: tuple[str, ...]) -> list[str]:
    """Without the time reversal of a magnetic operation, and whole again where spaces split an unquoted one."""
    joined = re.sub(r"\s*,\s*", ",", "\n".join(map(unquoted, values)))
    return [",".join(line.split(",")[:3]) for line in joined.splitlines()]


@lru_cache(1024)
def _named_settings(hall: str, symbol: str, number: str, choice: str) -> tuple[Setting, ...]:
    if hall and (operations := space_groups.hall_operations(hall)) is not None:
        return (Setting(f"the Hall symbol {hall}", operations),)
    groups = space_groups.settings_of_symbol(symbol, choice.upper()[:1]) if symbol else ()
    stated = int(number) if re.fullmatch("[0-9]{1,3}", number) else 0
    # An unknown symbol may name other axes than the standard ones, which the number would assume.
    may_use_number = groups or not symbol or space_groups.has_one_set_of_axes(stated)
    if may_use_number and all(group.number != stated for group in groups):
        groups += space_groups.settings_of_number(stated, choice.upper()[:1])
    return tuple(map(_setting, groups))


def _setting(group: gemmi.SpaceGroup) -> Setting:
    triplets = (operation.triplet() for operation in group.operations())
    return Setting(group.xhm(), space_groups.listed_operations(triplets))

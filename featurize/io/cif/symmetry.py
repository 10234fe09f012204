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
    "generators": re.compile(r"generator.*xyz"),
    "ignored": re.compile(r"^_(cell|atom|chemical)_|transform|_id$|wyckoff|patterson|generator"),
    "operations": re.compile(r"xyz|symop.*operation$"),
    "hall": re.compile(r"hall"),
    "symbol": re.compile(r"h_?m(_|$)"),
    "number": re.compile(r"(it|int_tables|group)_number$"),
    "choice": re.compile(r"coordinate_system_code"),
    "other": re.compile(r"name|number"),
    "unknown": re.compile(""),
}
_IDENTITY = re.compile(r"\+?x, *\+?y, *\+?z", re.IGNORECASE)


class Setting(NamedTuple):
    """One way to fill the cell, and its name for messages."""

    name: str
    operations: Floats


class _Names(NamedTuple):
    """All that a file calls its space group, by role."""

    hall: tuple[str, ...]
    symbol: tuple[str, ...]
    number: tuple[str, ...]
    choice: tuple[str, ...]
    other: tuple[str, ...]


_NO_SYMMETRY = Setting("P 1", space_groups.IDENTITY)


def possible_settings(items: Items, lattice: Floats) -> list[Setting]:
    """Usually one. There are more where the origin is left open, or where the file's statements disagree."""
    names, named, listed = _stated_symmetry(tuple((role, tuple(items[tag])) for tag, role in _roles(tuple(items))))
    if listed is None:
        return _without_operations(named, names, lattice)
    if not fits_cell(listed.operations, lattice):
        raise RefusedError("its cell's edges and angles do not have the symmetry of its operations")
    if all(len(setting.operations) <= len(listed.operations) for setting in named):
        return [listed]
    fitting = _fitting(named, lattice)
    if any(len(setting.operations) <= len(listed.operations) for setting in fitting):
        return [listed]  # All of the group's operations are listed, for the axes that this cell has.
    return [listed, *fitting]


@lru_cache(512)
def _stated_symmetry(
    statements: tuple[tuple[str, tuple[str, ...]], ...],
) -> tuple[_Names, tuple[Setting, ...], Setting | None]:
    """The group's names, their settings, and that of the listed operations, from each tag's role and values."""
    stated: dict[str, list[tuple[str, ...]]] = {}
    for role, values in statements:
        if unquoted(values[0]):
            stated.setdefault(role, []).append(values)
    names = _Names(*(tuple(unquoted(values[0]) for values in stated.get(role, ())) for role in _Names._fields))
    named = _named_settings(names)
    # Under a tag of no dictionary, operations show by their identity.
    if lists := stated.get("operations") or list(filter(_has_identity, stated.get("unknown", ()))):
        return names, named, _listed_setting(max(lists, key=len), stated.get("centring", [()])[0])
    if "generators" in stated and not named:
        raise RefusedError("it gives only generators of its symmetry; list all of the operations")
    if "modulation" in stated:
        raise RefusedError("it is a modulated structure, which has no periodic cell")
    return names, named, None


def _has_identity(values: tuple[str, ...]) -> bool:
    return any(_IDENTITY.fullmatch(unquoted(value)) for value in values)


def _without_operations(named: tuple[Setting, ...], names: _Names, lattice: Floats) -> list[Setting]:
    if fitting := _fitting(named, lattice):
        return fitting
    if named:
        raise RefusedError(f"its cell's edges and angles do not have the symmetry of {named[0].name}")
    if unknown := [*names.symbol, *names.hall, *names.number, *names.other]:
        raise RefusedError(f"it lists no symmetry operations, and its space group {unknown[0]!r:.40} is unknown")
    return [_NO_SYMMETRY]


def _fitting(settings: tuple[Setting, ...], lattice: Floats) -> list[Setting]:
    """Those that the cell allows. A monoclinic group takes the first unique axis that does: b, if it can."""
    fitting = [setting for setting in settings if fits_cell(setting.operations, lattice)]
    monoclinic = [setting.name for setting in fitting if setting.name.split().count("1") == 2]
    return [setting for setting in fitting if setting.name not in monoclinic[1:]]


@lru_cache(1024)
def _roles(tags: tuple[str, ...]) -> list[tuple[str, str]]:
    """The tags of symmetry with their roles. That of the reference setting, which may not be the file's, is last."""
    roles = []
    for tag in sorted(tags, key=lambda tag: tag.endswith("_ref")):
        role = next(role for role, pattern in _ROLES.items() if pattern.search(tag))
        if role != "ignored":
            roles.append((tag, role))
    return roles


def _listed_setting(values: tuple[str, ...], centring: tuple[str, ...]) -> Setting:
    operations = space_groups.listed_operations(_triplets(values))
    shifts = space_groups.listed_operations(_triplets(centring))[:, :, 3]
    return Setting("its listed operations", space_groups.centred(operations, shifts))


def _triplets(values: tuple[str, ...]) -> list[str]:
    """Without the time reversal of a magnetic operation, and whole again where spaces split an unquoted one."""
    joined = re.sub(r"\n?,\n?", ",", "\n".join(unquoted(value).replace(" ", "") for value in values))
    return [",".join(line.split(",")[:3]) for line in joined.splitlines()]


def _named_settings(names: _Names) -> tuple[Setting, ...]:
    """From the most exact name: Hall's, then Hermann-Mauguin's, then the number. A name of another group adds to it."""
    choice = "".join(names.choice).upper()[:1]
    settings: list[Setting] = []
    numbers: set[int] = set()
    for symbol in names.hall:
        if hall := space_groups.hall_operations(symbol):
            operations, number = hall
            if not number:  # It is in no table, so no other name can be compared with it.
                return (Setting(f"the Hall symbol {symbol}", operations),)
            settings = [Setting(f"the Hall symbol {symbol}", operations)]
            numbers = {number}
    rivals = [space_groups.settings_of_symbol(symbol, choice) for symbol in names.symbol]
    for number in (int(text) for text in names.number if re.fullmatch("[0-9]{1,3}", text)):
        # An unknown symbol may name other axes than the standard ones, which the number would assume.
        if any(rivals) or not rivals or space_groups.has_one_set_of_axes(number):
            rivals.append(space_groups.settings_of_number(number, choice))
    for groups in rivals:
        if groups and groups[0].number not in numbers:
            numbers.add(groups[0].number)
            settings += map(_setting, groups)
    return tuple(settings)


def _setting(group: gemmi.SpaceGroup) -> Setting:
    triplets = (operation.triplet() for operation in group.operations())
    return Setting(group.xhm(), space_groups.listed_operations(triplets))

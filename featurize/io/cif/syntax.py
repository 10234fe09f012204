"""The items of a CIF that bear on its structure. gemmi reads them; a slip in any other item is passed over."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import cast

import gemmi

from featurize.errors import first_line
from featurize.io.structures.cells import RefusedError

#: Each tag's values as written, quotes and all. Tags are in lower case, with "_" for "." and "-".
Items = dict[str, list[str]]

_LONGEST_TAG = 76  # as CIF 1.1 allows
_NEEDED = re.compile(
    r"_cell_(length_[abc]|angle_(alpha|beta|gamma)|volume|formula_units_z)$"
    r"|_atom_site_(label|type_symbol|(fract|cartn)_[xyz]|occupancy|calc_flag|attached_hydrogens|.*multiplicity)$"
    r"|_atom_sites_(cartn|fract)_tran|_atom_type_(symbol|number_in_cell)"
    r"|_chemical_formula_(sum|structural|moiety|iupac|analytical)"
    r"|(?!_parent|_geom|.*(cell_setting|crystal_system))(_symmetry_|.*(space_?group|symop|equiv_pos))"
)
#: These only help to check the rest, so a slip in them is passed over too.
_DISPENSABLE = re.compile("_cell_volume|_atom_type_|_chemical_formula_(iupac|analytical)|.*wyckoff")
#: One that would run on into the structure's own items was never closed.
_TEXT_FIELD = re.compile(r"^;(.*+(?:\n(?!;|[ \t]*_(?:cell|symmetry|space_group|atom_site)).*+)*+)\n;", re.MULTILINE)
#: A loop with its tags, or a tag; then all up to the next of either.
_STATEMENT = re.compile(
    r"^[ \t]*(?P<tags>loop_(?:\s+_\S+)++|_\S+)(?P<values>.*(?:\n(?![ \t]*(?:_|loop_|data_)).*)*+)",
    re.MULTILINE | re.IGNORECASE,
)
#: GULP writes a loop's tags without values, and goes on with an item of another category.
_EMPTY_LOOP = re.compile(r"(?<!\S)loop_\s++(?=(_[a-z]++))(?:\1\S*+[ \t]*+\n\s*+)++(?=_\S++[ \t]++[^\s_])")
#: What word processors and web pages put for plain characters, and the marks that end old files.
_PLAIN_CHARACTERS = str.maketrans("−–‘’“”\ufeff\x1a\0", "--''\"\"   ")


def read_items(text: str) -> Items:
    """From the text of one data block. A needed item that is broken, or given twice over, is a refusal."""
    try:
        blocks = list(gemmi.cif.read_string(text, check_level=0))
    except (ValueError, RuntimeError):
        blocks = list(_statements(text))
    items: Items = {}
    for block in blocks:
        for item in block:
            if pair := item.pair:
                name, value = cast("tuple[str, str]", pair)
                if tag := _needed(name):
                    _add(items, tag, [value])
            elif loop := item.loop:
                tags = list(map(_needed, loop.tags))
                values = loop.values if any(tags) else []
                for column, tag in enumerate(tags):
                    if tag:
                        _add(items, tag, values[column :: len(tags)])
    return items


def text_of(items: Items, *tags: str) -> str:
    """The value of the first of these tags that has one, unquoted; or else empty."""
    for tag in tags:
        if tag in items and (text := unquoted(items[tag][0])):
            return text
    return ""


def unquoted(value: str) -> str:
    """A value's text; empty for "?" and ".", which mean unknown and not applicable."""
    text = gemmi.cif.as_string(value).strip()
    return "" if text in ("?", ".") else text


def numbers_of(items: Items, tag: str, dot: float | None = None, unknown: float | None = None) -> list[float]:
    """A tag's values without their uncertainties. `dot` and `unknown` stand for "." and "?", which are else refused."""
    try:
        return list(map(float, items[tag]))
    except KeyError:
        raise RefusedError(f"it has no {tag}") from None
    except ValueError:
        return [_number(value, tag, {".": dot, "?": unknown}) for value in items[tag]]


def _number(value: str, tag: str, stand_ins: dict[str, float | None]) -> float:
    if (stand_in := stand_ins.get(value)) is not None:
        return stand_in
    try:
        return float(re.sub(r"\(\d*\)$", "", unquoted(value)))
    except ValueError:
        raise RefusedError(f"its {tag} is {value!r:.40}, not a number") from None


@lru_cache(4096)
def _needed(tag: str) -> str | None:
    plain = tag[:_LONGEST_TAG].lower().replace(".", "_").replace("-", "_")
    return plain if _NEEDED.match(plain) else None


def _add(items: Items, tag: str, values: list[str]) -> None:
    if not values or values == [""]:
        return
    earlier = items.setdefault(tag, values)
    if earlier is values or not unquoted(values[0]):
        return
    if not unquoted(earlier[0]):
        items[tag] = values
    elif list(map(_meaning, earlier)) != list(map(_meaning, values)) and not _DISPENSABLE.match(tag):
        raise RefusedError(f"it gives {tag} twice, with different values")


def _meaning(value: str) -> float | str:
    try:
        return _number(value, "", {})
    except RefusedError:
        return unquoted(value).replace(" ", "")


def _statements(text: str) -> Iterator[gemmi.cif.Block]:
    """Each needed item or loop as a block by itself, so that no other can spoil it."""
    text = text.translate(_PLAIN_CHARACTERS).encode("ascii", "replace").decode()
    text = _TEXT_FIELD.sub(lambda field: " " + _quoted(field[1]), text)
    text = re.sub(r"^[ \t]*(#.*|;.*|END[ \t]*$)", "", text, flags=re.MULTILINE)
    for statement in _STATEMENT.finditer(_EMPTY_LOOP.sub("", text)):
        tags = statement["tags"].split()
        if not any(map(_needed, tags)):
            continue
        lines = [line for line in statement["values"].splitlines() if line.strip()]
        if len(tags) == 1:  # A value with spaces has lost its quotes, or stray words follow it.
            attempts = [lines, lines[:1], [_quoted(line.partition("#")[0]) for line in lines[:1]]]
        else:
            attempts = [lines]
        yield from _first_block(statement["tags"], attempts)


def _first_block(tags: str, attempts: list[list[str]]) -> list[gemmi.cif.Block]:
    """From the first attempt that gemmi accepts; none if all fail and the item can be done without."""
    for lines in attempts:
        try:
            return list(gemmi.cif.read_string("\n".join(["data_item", tags, *lines]), check_level=0))
        except (ValueError, RuntimeError) as error:
            cause = first_line(error).rpartition(": ")[2]
    name = next(filter(None, map(_needed, tags.split())))
    if _DISPENSABLE.match(name):
        return []
    raise RefusedError(f"its {name} is damaged or cut short ({cause})")


def _quoted(words: str) -> str:
    return "'" + " ".join(re.sub("['\"]", " ", words).split()) + "'"

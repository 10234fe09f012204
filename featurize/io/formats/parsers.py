"""One structure from its text, by the parser of its format. Worker processes run this, so it imports little."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from featurize.io.formats import ase_files, poscar, xyz
from featurize.io.structures.cells import Cell, RefusedError
from featurize.io.structures.dicts import decode_dict, dict_cell
from featurize.io.structures.objects import object_cell
from featurize.io.structures.parsed import Parsed

#: How a text of each format is laid out. No title or comment can pass for one of these.
_SHAPES = {
    "poscar": poscar.START.match,
    "dict": re.compile(r"\s*+\{").match,
    "xyz": xyz.START.match,
    "cif": re.compile(r"^[ \t]*+(loop_\s+)?(data_|_cell[._]length|_atom_site[._])", re.I | re.M).search,
}


class Piece(NamedTuple):
    """One structure of a file, not yet parsed."""

    id: str
    format: str  #: of its file; "object" for one that ASE has read, and "error" for a file that cannot be opened
    content: Any  #: text, but for an "object"
    fields: dict[str, Any] | None = None  #: what the file says of it besides, unless that is in the text


def parse_pieces(pieces: Sequence[Piece]) -> tuple[Parsed, list[dict[str, Any]]]:
    """One row a piece, and each one's other fields."""
    fields = []

    def parse(piece: Piece) -> Cell:
        fields.append(piece_fields(piece))
        return _cell(piece.format, piece.content)

    return Parsed.each(pieces, parse), fields


def piece_fields(piece: Piece) -> dict[str, Any]:
    """What its file says of a structure besides its cell, such as an id or an energy."""
    return xyz.xyz_fields(piece.content) if piece.format == "xyz" else piece.fields or {}


def parse_values(values: Sequence[Any], expected: str | None = None) -> Parsed:
    """One row for each cell of a column: text, a dict or an object. `expected` is the format that its name gives."""
    return Parsed.each(values, lambda value: _value_cell(value, expected))


def text_format(text: str, expected: str | None = None) -> str | None:
    """The expected format if the text has its shape; else the first that it has the shape of, if any."""
    if expected and _SHAPES[expected](text):
        return expected
    return next((name for name, has_shape in _SHAPES.items() if has_shape(text)), None)


def plain_text(text: str) -> str:
    """With the line ends and spaces that the parsers expect, whatever an editor or a web page left."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.isascii() else text.removeprefix("\ufeff").replace("\xa0", " ")


def _value_cell(value: Any, expected: str | None) -> Cell:
    if not isinstance(value, str):
        return object_cell(value)
    text = plain_text(value)
    found = text_format(text, expected) or expected
    if found is None:
        raise RefusedError(f"{text!r:.40} is not the text of a CIF, a POSCAR, an XYZ frame or a dict")
    if found == "poscar" and len(poscar.starts(text)) > 1:
        raise RefusedError("it holds several POSCARs; give each a row")
    return _cell(found, text)


def _cell(kind: str, content: Any) -> Cell:
    if kind == "object":
        return object_cell(content)
    if kind == "error":
        raise RefusedError(content)
    if not content or content.isspace():
        raise RefusedError("it is empty")
    if "\0" in content[:16]:
        raise RefusedError("it is not UTF-8 text")
    return _parser(kind)(content)


@cache
def _parser(kind: str) -> Callable[[str], Cell]:
    """Imported on first use: CIF and SHELX load gemmi and numba."""
    if kind == "cif":
        from featurize.io.cif.reader import cif_cell

        return cif_cell
    if kind == "res":
        from featurize.io.formats.shelx import res_cell

        return res_cell
    return {
        "poscar": poscar.poscar_cell,
        "xyz": xyz.xyz_cell,
        "dict": lambda text: dict_cell(decode_dict(text)),
        "vasprun": ase_files.vasprun_cell,
        "espresso": ase_files.espresso_cell,
    }[kind]

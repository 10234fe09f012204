"""Which files of a folder or an archive hold its candidates. The others are notes, logs and our own output."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from typing import Any

import polars as pl

from featurize.errors import InputError
from featurize.io.files.streams import File
from featurize.io.formats import ase_files
from featurize.io.formats.parsers import plain_text, text_format
from featurize.io.formats.splitting import STRUCTURE_FORMATS
from featurize.io.layouts import Layout
from featurize.io.structures.objects import is_structure
from featurize.io.tables.columns import FORMULA_NAMES, ID_NAMES, matches
from featurize.io.tables.reading import table_payloads
from featurize.io.tables.records import Records
from featurize.ward.features import FEATURE_LABELS

log = logging.getLogger(__name__)
#: A table that cannot be read matters only if its start has one of these.
_SIGN_OF_STRUCTURES = re.compile(rb"lattice|\bsites\b|_cell.length|(\n|\\n)\s*(direct\b|cartesian)", re.IGNORECASE)

_OTHER_ENDING = re.compile(r"\.(?!(vasp|poscar|gz|bz2|xz)$)[a-z]+$", re.IGNORECASE)


class _Content(IntEnum):
    """What a file holds. Only the first kind that a folder has is read, since the later ones are made from it."""

    STRUCTURES = 0
    FEATURES = 1
    FORMULAS = 2
    RELAXED_PREDICTIONS = 3
    NOTHING = 4


def candidate_files(files: Callable[[], Iterable[File]], layout: Layout, origin: str) -> Iterator[File]:
    """Those of `files()` to read, in the same order. The rest are counted in a warning."""
    others: dict[str, _Content] = {}
    has_structures = False
    for file in files():
        if (content := _content(file, layout)) == _Content.STRUCTURES:
            has_structures = True
            yield file
        else:
            others[file.name] = content
    best = _Content.STRUCTURES if has_structures else min(others.values(), default=_Content.NOTHING)
    if _Content.STRUCTURES < best < _Content.NOTHING:
        yield from (file for file in files() if others.get(file.name) == best)
    if skipped := [name for name, content in others.items() if content != best or content == _Content.NOTHING]:
        log.warning("%s: skipped %d files without candidates, such as %s", origin, len(skipped), min(skipped))


def _content(file: File, layout: Layout) -> _Content:
    if file.format in STRUCTURE_FORMATS or file.format == "archive":
        return _Content.STRUCTURES if _is_as_named(file) else _Content.NOTHING
    if file.format is None or file.name.lower().endswith(".txt") or "~$" in file.name:  # Excel's lock file
        return _Content.NOTHING
    try:
        first = next(table_payloads(file, layout.names), pl.DataFrame())
    except InputError:
        if file.format in ("parquet", "excel") or _SIGN_OF_STRUCTURES.search(file.head().replace(b"\0", b"")):
            raise
        return _Content.NOTHING
    if isinstance(first, Records):
        frame, objects = first.split([], layout.structure_names)
    else:
        frame, objects = first, {}
    content = _table_content(frame, objects, layout)
    if content == _Content.NOTHING and isinstance(first, Records) and _SIGN_OF_STRUCTURES.search(_undecoded(first)):
        return _Content.STRUCTURES
    return content


def _undecoded(records: Records) -> bytes:
    """The first line of JSON Lines, if it is cut short: its row is then reported, not skipped."""
    line = records.items[0]
    return line if isinstance(line, bytes) and not line.rstrip().endswith((b"}", b"]")) else b""


def _is_as_named(file: File) -> bool:
    """Other programs' files end in .db and .out too, and make_poscar.py is no POSCAR."""
    if file.format == "poscar" and _OTHER_ENDING.search(file.name):
        return _begins_as_poscar(file)
    if file.format not in ase_files.SIGNATURES or file.name.lower().endswith(".pwo"):
        return True
    return (file.path is None or os.access(file.path, os.R_OK)) and ase_files.is_of_format(file)


def _begins_as_poscar(file: File) -> bool:
    try:
        return text_format(plain_text(file.head().decode(errors="replace")), "poscar") == "poscar"
    except InputError:
        return True  # Its row will say what is wrong.


def _table_content(frame: pl.DataFrame, objects: dict[str, list[Any]], layout: Layout) -> _Content:
    columns = frame.columns
    has_arrays = layout.holds_arrays(columns)
    if {"material_id", "status"} <= set(columns):  # as our output has them, in any format
        if "e_form_pred" in columns:
            return _Content.RELAXED_PREDICTIONS if has_arrays else _Content.NOTHING
        if FEATURE_LABELS[0] in columns:
            return _Content.FEATURES
    names = matches(columns, *layout.structure_names)
    if has_arrays or any(_holds_a_structure(objects.get(name) or frame[name]) for name in names):
        return _Content.STRUCTURES
    if FEATURE_LABELS[0] in columns:
        return _Content.FEATURES
    references = matches(columns, *FORMULA_NAMES, *(ID_NAMES if layout.references else ()))
    return _Content.FORMULAS if references else _Content.NOTHING


def _holds_a_structure(values: list[Any] | pl.Series) -> bool:
    """A summary's column `structure` may say "perovskite", and its `cif` may name a file."""
    if isinstance(values, pl.Series) and values.dtype != pl.String:
        return isinstance(values.dtype, pl.Struct) or values.null_count() == len(values) > 0
    return any(_is_structure_text(value) if isinstance(value, str) else is_structure(value) for value in values)


def _is_structure_text(text: str) -> bool:
    text = plain_text(text)
    found = text_format(text)
    return found is not None and (found == "dict" or "\n" in text)

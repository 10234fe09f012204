"""A file of structures cut into one piece for each. Workers parse the pieces."""

import logging
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice

from featurize.errors import InputError
from featurize.io.files.streams import MAX_IN_MEMORY, File, TooLargeError
from featurize.io.formats import ase_files, poscar
from featurize.io.formats.parsers import Piece, plain_text

log = logging.getLogger(__name__)
STRUCTURE_FORMATS = ("cif", "poscar", "xyz", "res", "traj", "db", "vasprun", "espresso")
_READ_SIZE = 1 << 20
_TEXT_FIELD = r"\n;.*?(?:\n;|\Z)"
_BLOCK_OR_TEXT = re.compile(rf"{_TEXT_FIELD}|\n[ \t\ufeff]*+(data_)", re.IGNORECASE | re.DOTALL)
_BLOCK_NAME = re.compile(r"^[ \t\ufeff]*data_(\S*)", re.IGNORECASE | re.MULTILINE)
_SITES = re.compile(r"\s_atom_site[._](?!aniso)", re.IGNORECASE)
_TITLE = re.compile(r"^TITL", re.IGNORECASE | re.MULTILINE)


def structure_pieces(file: File) -> Iterator[Piece]:
    """At least one piece for each file, so that an empty or damaged one is accounted for."""
    pieces = _labelled_pieces(file)
    try:
        first = next(pieces, None) or Piece("", "error", "it holds no structure")
    except TooLargeError:
        raise
    except InputError as error:
        first = Piece("", "error", str(error).removeprefix(f"{file.origin}: "))
    name = file.material_id
    second = next(pieces, None)  # Damage further on would hide rows, so it is an error.
    if second is None:
        yield first._replace(id=name)
        return
    for label, kind, content, fields in chain([first, second], pieces):
        yield Piece(f"{name}:{label}", kind, content, fields)


def _labelled_pieces(file: File) -> Iterator[Piece]:
    """Each with, for an id, only its place in the file."""
    match file.format:
        case "cif":
            yield from _cif_blocks(file)
        case "xyz":
            yield from _xyz_frames(file)
        case "poscar" | "res":
            texts = _cut(file, poscar.starts if file.format == "poscar" else _res_starts)
            yield from (Piece(str(index), file.format, text) for index, text in enumerate(texts))
        case "traj" | "db":
            rows = ase_files.trajectory_frames(file) if file.format == "traj" else ase_files.database_rows(file)
            yield from (Piece(label, "object", atoms, fields) for label, atoms, fields in rows)
        case _:
            with file.open() as stream:
                stream.limit = MAX_IN_MEMORY
                yield Piece("", str(file.format), plain_text(stream.text("replace").read()))


def _cut(file: File, starts: Callable[[str], list[int]]) -> Iterator[str]:
    """The text between the places that `starts` finds. What comes before the first is part of the first."""
    if (small := file.small_content()) is not None:
        yield from _between(plain_text(small.decode(errors="replace")), starts)
        return
    with file.open() as stream:
        text = stream.text("replace")
        unfinished = ""
        while more := text.read(_READ_SIZE) + text.readline():
            *finished, unfinished = _between(unfinished + plain_text(more), starts)
            if finished:
                stream.record_ended()
            yield from finished
        yield unfinished


def _between(text: str, starts: Callable[[str], list[int]]) -> list[str]:
    cuts = starts(text)[1:]
    return [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)] if cuts else [text]


def _res_starts(text: str) -> list[int]:
    return [title.start() for title in _TITLE.finditer(text)]


def _cif_starts(text: str) -> list[int]:
    if text.lower().count("data_") < 2:
        return []
    return [found.start() for found in _BLOCK_OR_TEXT.finditer("\n" + text) if found[1]]


def _cif_blocks(file: File) -> Iterator[Piece]:
    """The data blocks that have sites. Others hold a paper's details, reflections or a powder pattern."""
    blocks = _cut(file, _cif_starts)
    first_two = list(islice(blocks, 2))
    if len(first_two) == 1:
        yield Piece("", "cif", first_two[0])
        return
    for block in chain(first_two, blocks):
        items = re.sub(_TEXT_FIELD.replace(r"|\Z", ""), "", block, flags=re.DOTALL)
        name = "".join(_BLOCK_NAME.findall(items)[:1])
        if _SITES.search(items):
            yield Piece(name, "cif", block)
        elif "_cell_length" in items:
            log.warning("%s: passed over the block %s, which has a cell but no sites", file.origin, name)


def _xyz_frames(file: File) -> Iterator[Piece]:
    with file.open() as stream:
        lines = stream.text("replace")
        frame: list[str] = []
        index = 0
        for line in lines:
            count = line.strip()
            if frame and count.startswith("VEC"):  # the cell, as ADF writes it
                frame.append(line)
            elif count:
                if frame:
                    yield Piece(str(index), "xyz", plain_text("".join(frame)))
                    index += 1
                if not count.isdecimal() or len(count) > 9:
                    raise InputError(f"{file.origin}: frame {index} starts with {count[:40]!r}, not a count of atoms")
                frame = [line, *islice(lines, int(count) + 1)]
                stream.record_ended()
        if frame:
            yield Piece(str(index), "xyz", plain_text("".join(frame)))

"""CIF, POSCAR and extended XYZ files cut into one record a structure. Workers parse the text."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from featurize.errors import InputError
from featurize.io.files.streams import File, TooLargeError
from featurize.io.structures.parsers import xyz_fields


def structure_records(file: File) -> Iterator[dict[str, Any]]:
    """At least one record for each file, so that an empty or damaged one is accounted for."""
    pieces = {"cif": _cif_blocks, "xyz": _xyz_frames}.get(file.format or "", _whole)(file)
    try:
        first_two = list(islice(pieces, 1))
    except TooLargeError:
        raise
    except InputError:
        first_two = []
    first_two += islice(pieces, 1)  # Damage further on would hide rows, so it is an error.
    if len(first_two) < 2:
        fields = first_two[0][1] if first_two else {"structure": ""}
        yield {"id": file.material_id} | fields
        return
    for group in (first_two, pieces):
        yield from ({"id": f"{file.material_id}:{label}"} | fields for label, fields in group)


def _whole(file: File) -> Iterator[tuple[str, dict[str, str]]]:
    with file.open() as stream:
        yield "", {"structure": stream.text("replace").read()}


def _cif_blocks(file: File) -> Iterator[tuple[str, dict[str, str]]]:
    """Each data block, less those that hold only a paper's details."""
    with file.open() as stream:
        name, lines, in_text = "", list[str](), False
        for line in stream.text("replace"):  # Only authors' names are ever not ASCII.
            in_text ^= line.startswith(";")
            if not in_text and line.lstrip()[:5].lower() == "data_":
                if re.search("_cell[._]length|_atom_site", text := "".join(lines), re.IGNORECASE):
                    stream.record_ended()
                    yield name, {"structure": text}
                name, lines = line.strip()[5:], []
            lines.append(line)
        yield name, {"structure": "".join(lines)}


def _xyz_frames(file: File) -> Iterator[tuple[str, dict[str, str]]]:
    with file.open() as stream:
        lines, index = stream.text("replace"), 0
        for line in lines:
            if line.isspace():
                continue
            if not re.fullmatch("[0-9]{1,9}", line.strip()):
                raise InputError(
                    f"{file.origin}: frame {index} starts with {line.strip()[:40]!r}, not a count of atoms"
                )
            frame = [line, *islice(lines, int(line) + 1)]
            stream.record_ended()
            yield str(index), xyz_fields("".join(frame[1:2])) | {"structure": "".join(frame)}
            index += 1

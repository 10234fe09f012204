"""A shortlist's structures, written for DFT."""

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from featurize.crystals.batch import Crystals
from featurize.errors import InputError
from featurize.runtime.files import replacing, writing

if TYPE_CHECKING:
    from pymatgen.core import Structure

ExportFormat = Literal["cif", "poscar"]
_ENDINGS = {"cif": "cif", "poscar": "vasp"}
#: Letters of an id that a file's name keeps.
_LONGEST_NAME = 80


def export_structures(ids: pl.Series, crystals: Crystals, folder: Path, kind: ExportFormat) -> pl.Series:
    """Write one file a crystal, and give their names. A file that exists with other content is never replaced."""
    names = [_file_name(rank, name or "", kind) for rank, name in enumerate(ids, 1)]
    files = {folder / name: _text(crystals.to_pymatgen(row), kind) for row, name in enumerate(names)}
    with writing(folder):
        for path, text in files.items():
            if path.exists() and path.read_bytes() != text:
                raise InputError(f"{path}: exists with other content; export to a new folder")
        folder.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        with replacing(path) as temporary:
            temporary.write_bytes(text)
    return pl.Series(names, dtype=pl.String)


def _file_name(rank: int, name: str, kind: ExportFormat) -> str:
    """The rank makes it unique, and nothing of an id that a file system or shell reads survives."""
    safe = re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_")[:_LONGEST_NAME]
    return f"{rank:04}_{safe}.{_ENDINGS[kind]}"


def _text(structure: "Structure", kind: ExportFormat) -> bytes:
    handedness = np.sign(np.linalg.det(structure.lattice.matrix))  # Neither CIF nor VASP has left-handed cells.
    lattice = handedness * structure.lattice.matrix
    frac_coords = handedness * structure.frac_coords % 1
    tidy = type(structure)(lattice, structure.species, frac_coords)
    with warnings.catch_warnings(action="ignore"):  # of elements without an electronegativity
        return str(tidy.get_sorted_structure().to(fmt=kind)).encode()

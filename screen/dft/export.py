"""A shortlist's structures, written for DFT."""

import json
import logging
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from featurize.crystals.batch import Crystals
from featurize.errors import InputError, first_line
from featurize.runtime.files import replacing, writing
from featurize.symmetry.space_groups import standard_cell

if TYPE_CHECKING:
    from pymatgen.core import Structure

log = logging.getLogger(__name__)
ExportFormat = Literal["cif", "poscar", "vasp"]
#: In a job's folder, the file that holds the candidate's id. A folder's name cannot hold every id.
CANDIDATE_FILE = "candidate.json"
_ENDINGS = {"cif": ".cif", "poscar": ".vasp", "vasp": ""}
#: Letters of an id that a file's name keeps.
_LONGEST_NAME = 80


def export_structures(ids: pl.Series, crystals: Crystals, folder: Path, kind: ExportFormat) -> pl.Series:
    """Write one file or job folder a crystal, and give their names. A file with other content is never replaced."""
    names = [_file_name(rank, name or "", kind) for rank, name in enumerate(ids, 1)]
    files: dict[Path, bytes] = {}
    # pymatgen warns of elements without an electronegativity, and of some of Materials Project's own choices.
    with warnings.catch_warnings(action="ignore"):
        for row, name in enumerate(names):
            if kind == "vasp":
                inputs = _vasp_inputs(_tidy(standard_cell(crystals, row).to_pymatgen(0)), ids[row])
                files |= {folder / name / file: text.encode() for file, text in inputs.items()}
            else:
                files[folder / name] = str(_tidy(crystals.to_pymatgen(row)).to(fmt=kind)).encode()
    with writing(folder):
        for path, text in files.items():
            if path.exists() and path.read_bytes() != text:
                raise InputError(f"{path}: exists with other content; export to a new folder")
        for parent in {folder, *(path.parent for path in files)}:
            parent.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        with replacing(path) as temporary:
            temporary.write_bytes(text)
    return pl.Series(names, dtype=pl.String)


def _file_name(rank: int, name: str, kind: ExportFormat) -> str:
    """The rank makes it unique, and nothing of an id that a file system or shell reads survives."""
    safe = re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_")[:_LONGEST_NAME]
    return f"{rank:04}_{safe}{_ENDINGS[kind]}"


def _tidy(structure: "Structure") -> "Structure":
    handedness = np.sign(np.linalg.det(structure.lattice.matrix))  # Neither CIF nor VASP has left-handed cells.
    lattice = handedness * structure.lattice.matrix
    frac_coords = handedness * structure.frac_coords % 1
    return type(structure)(lattice, structure.species, frac_coords).get_sorted_structure()


def _vasp_inputs(structure: "Structure", material_id: str | None) -> dict[str, str]:
    """The text of each file of a relaxation with Materials Project's settings."""
    from pymatgen.io.vasp.inputs import PmgVaspPspDirError
    from pymatgen.io.vasp.sets import MPRelaxSet

    settings = MPRelaxSet(structure)
    try:
        inputs = settings.get_input_set()
    except (PmgVaspPspDirError, FileNotFoundError) as error:
        if not isinstance(error, PmgVaspPspDirError):
            log.warning("%s gets a POTCAR.spec in place of a POTCAR: %s", material_id, first_line(error))
        inputs = settings.get_input_set(potcar_spec=True)
    files = {name: str(content) for name, content in inputs.items()}
    return files | {CANDIDATE_FILE: json.dumps({"material_id": material_id}) + "\n"}

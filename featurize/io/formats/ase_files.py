"""The formats that ASE reads for us: its trajectories and databases, and the output of VASP and Quantum ESPRESSO."""

import io
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from featurize.errors import InputError
from featurize.io.files.streams import File
from featurize.io.structures.cells import Cell, RefusedError
from featurize.io.structures.objects import atoms_cell

#: How a file of each format begins, for those whose ending other programs use too.
SIGNATURES = {"db": b"SQLite format 3", "espresso": b"Program PWSCF"}
_PICKLED_TRAJECTORY = b"PickleTrajectory"
_DATABASE_PAGE = 4096  # rows


def vasprun_cell(text: str) -> Cell:
    """The last ionic step that is whole."""
    from ase.io.vasp import read_vasp_xml

    end = text.rfind("</calculation>")
    whole_steps = text.partition("<calculation>")[0] if end < 0 else text[:end] + "</calculation>"
    return atoms_cell(next(read_vasp_xml(io.StringIO(whole_steps + "</modeling>"))))


def espresso_cell(text: str) -> Cell:
    """The last structure that pw.x printed."""
    from ase.io.espresso import read_espresso_out

    if SIGNATURES["espresso"].decode() not in text:
        raise RefusedError("it is not the output of Quantum ESPRESSO's pw.x")
    (atoms,) = read_espresso_out(io.StringIO(text), slice(-1, None), results_required=False)
    return atoms_cell(atoms)


def trajectory_frames(file: File) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Each frame's number, `Atoms` and `info`. ASE's reader of this format uses JSON and plain arrays."""
    from ase.io.trajectory import TrajectoryReader

    if file.head().startswith(_PICKLED_TRAJECTORY):
        raise InputError(f"{file.origin}: a pickled trajectory could run code when read; convert it with ASE")
    with file.blamed(Exception), TrajectoryReader(file.seekable()) as frames:
        for index, atoms in enumerate(frames):
            yield str(index), atoms, atoms.info


def database_rows(file: File) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Each row's number, `Atoms` and key-value pairs."""
    from ase.db.sqlite import SQLite3Database

    if not is_of_format(file):  # ASE would add its tables to it.
        raise InputError(f"{file.origin}: not an ASE database")
    with file.blamed(Exception), _on_disk(file) as path:
        database = SQLite3Database(str(path), use_lock_file=False, serial=True)
        last = 0
        while page := list(database.select(f"id>{last}", limit=_DATABASE_PAGE, sort="id", include_data=False)):
            for row in page:
                yield str(row.id), row.toatoms(), row.key_value_pairs
            last = page[-1].id


def is_of_format(file: File) -> bool:
    """Whether a file that ends in .db or .out is what we take that ending for."""
    if SIGNATURES[str(file.format)] not in file.head():
        return False
    if file.format != "db":
        return True
    with file.blamed(sqlite3.Error), _on_disk(file) as path:
        read_only = f"{path.resolve().as_uri()}?mode=ro"
        with closing(sqlite3.connect(read_only, uri=True)) as connection:
            return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'systems'").fetchone())


@contextmanager
def _on_disk(file: File) -> Iterator[Path]:
    """SQLite opens only plain files."""
    source = file.seekable()
    if isinstance(source, Path):
        yield source
        return
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "unpacked.db")).write_bytes(source.getvalue())
        yield path

"""Rows of results as the objects of pymatgen and ASE."""

from typing import TYPE_CHECKING

import polars as pl

from featurize.crystals.batch import Crystals
from featurize.errors import InputError
from featurize.io.source import Source, read_crystals
from featurize.io.tables.reading import Data
from featurize.options import option
from screen.predictions.reading import Predictions
from screen.predictions.schema import SCHEMA, is_relaxed
from screen.shortlists.structures import Screened, is_sound, predicted_structures

if TYPE_CHECKING:
    from ase import Atoms
    from pymatgen.core import Structure

#: The columns that go with each structure, where a table has them.
_PROPERTIES = ("material_id", "e_form_pred", "e_above_hull_pred", "p_stable", "e_form", "e_above_hull")


def to_structures(rows: Data, structures: Data | None = None) -> list["Structure"]:
    """A pymatgen `Structure` for each row, with its id and energies in `properties`.

    Args:
        rows: Rows of `run`, `relax`, `select` or `collect`, as a frame or a file.
        structures: The candidates that were screened, for rows that were not relaxed. Those are
            scaled to their predicted volume.
    """
    frames = list(Predictions.open(rows).frames())
    if not sum(map(len, frames)):
        return []
    table = pl.concat(frames, how="diagonal_relaxed")
    crystals = _crystals_of(table, structures)
    found = [crystals.to_pymatgen(row) for row in range(len(crystals))]
    names = [name for name in _PROPERTIES if name in table.columns]
    for row, structure in enumerate(found):
        values = {name: table[name][row] for name in names}
        structure.properties = {name: value for name, value in values.items() if value is not None}
    return found


def to_atoms(rows: Data, structures: Data | None = None) -> list["Atoms"]:
    """ASE's `Atoms` for each row, with its id and energies in `info`.

    Args:
        rows: As for `to_structures`.
        structures: Likewise.
    """
    return [structure.to_ase_atoms(msonable=False) for structure in to_structures(rows, structures)]


def _crystals_of(table: pl.DataFrame, structures: Data | None) -> Crystals:
    if "e_form_pred" not in table.columns:
        crystals = read_crystals(table)
        if not (sound := is_sound(crystals)).all():
            raise InputError(f"row {sound.argmin() + 1} has no structure; leave out failed jobs")
        return crystals
    table = table.with_columns(pl.lit(None, kind).alias(name) for name, kind in SCHEMA.items() if name not in table)
    if structures is None and len(others := table.filter(~is_relaxed(table))):
        remedy = f"give {option('structures')}, the candidates that were screened"
        raise InputError(f"{others['material_id'][0]!r} was not relaxed; {remedy}")
    return predicted_structures(table, None if structures is None else Screened(Source(structures)))

"""A shortlist's structures, found again in the input and written for DFT."""

import re
import warnings
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from featurize.crystals.batch import Crystals
from featurize.crystals.formulas import reduced_formulas
from featurize.errors import InputError
from featurize.io.source import Source
from featurize.runtime.files import replacing, writing
from featurize.runtime.resources import usable_cores

ExportFormat = Literal["cif", "poscar"]


class StructureLookup:
    """Gives the structures of rows of predictions. It reads the input once, for the first rows asked."""

    def __init__(self, source: Source):
        self._source = source
        self._found: tuple[dict[tuple[str, str], dict[int, int]], Crystals] | None = None

    def __call__(self, rows: pl.DataFrame) -> Crystals:
        """A row is known by its id and formula, and among repeated ids by its row number."""
        index, crystals = self._found = self._found or self._read(rows["material_id"])
        places = []
        for name, formula, row in rows.select("material_id", "formula", "row").iter_rows():
            alike = index.get((name, formula), {})
            if row not in alike and len(alike) != 1:
                raise InputError(
                    f"{self._source.name}: has {len(alike)} structures {name!r} of {formula}; "
                    "is it the input that was screened?"
                )
            places.append(alike[row] if row in alike else next(iter(alike.values())))
        return crystals.take(np.array(places, int))

    def _read(self, ids: pl.Series) -> tuple[dict[tuple[str, str], dict[int, int]], Crystals]:
        index: dict[tuple[str, str], dict[int, int]] = {}
        batches, first, n_found = [], 0, 0
        for chunk in self._source.chunks(usable_cores()):
            if chunk.crystals is None:
                raise InputError(f"{chunk.origin}: holds no structures")
            names = chunk.columns["material_id"]
            rows = np.flatnonzero(names.is_in(ids.implode()).to_numpy() & (chunk.status == 0))
            batches.append(crystals := chunk.crystals.take(rows))
            for row, name, formula in zip(
                rows.tolist(), names.gather(rows), reduced_formulas(crystals.compositions), strict=True
            ):
                index.setdefault((name, formula), {})[first + row], n_found = n_found, n_found + 1
            first += len(chunk)
        if not batches:
            raise InputError(f"{self._source.name}: holds no structures")
        return index, Crystals.concat(batches)


def export_structures(rows: pl.DataFrame, lookup: StructureLookup, folder: Path, kind: ExportFormat) -> pl.Series:
    """Write one file a row, and give their names. A file that exists with other content is never replaced."""
    if rows.is_empty():
        return pl.Series(dtype=pl.String)
    crystals, predicted = lookup(rows), rows["volume_pred"].to_numpy()
    crystals = crystals.scaled_to(np.where(np.isnan(predicted), crystals.volume_per_atom, predicted))
    # The rank makes names unique, and nothing of an id that a file system or shell reads survives.
    safe = (re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_")[:80] for name in rows["material_id"])
    names = [f"{rank:04}_{name}.{'cif' if kind == 'cif' else 'vasp'}" for rank, name in enumerate(safe, 1)]
    files = {folder / name: _text(crystals.to_pymatgen(row), kind) for row, name in enumerate(names)}
    with writing(folder):
        for path, text in files.items():
            if path.exists() and path.read_bytes() != text:
                raise InputError(f"{path}: exists with other content; export to a new folder")
        folder.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        with replacing(path) as temporary:
            temporary.write_bytes(text)
    return pl.Series(names)


def _text(structure: Any, kind: ExportFormat) -> bytes:
    if np.linalg.det(structure.lattice.matrix) < 0:  # Neither CIF nor VASP has left-handed cells.
        structure = type(structure)(-structure.lattice.matrix, structure.species, -structure.frac_coords)
    wrapped = type(structure)(structure.lattice, structure.species, structure.frac_coords % 1)
    with warnings.catch_warnings(action="ignore"):  # of elements without an electronegativity
        return str(wrapped.get_sorted_structure().to(fmt=kind)).encode()

"""Structures that a table holds as arrays, read without a Python object for each."""

from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Ints, any_in_row, gather, offsets_of
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import N_ELEMENTS
from featurize.crystals.status import Status
from featurize.io.structures.parsers import FULL_SITE, atomic_number

_LISTS = (pl.List, pl.Array)


def from_arrays(
    lattice: pl.Series,
    species: pl.Series,
    coords: pl.Series,
    cartesian: Bools | bool = False,
    disordered: Bools | bool = False,
) -> Crystals:
    """Each column holds lists, flat or nested, or their text as a CSV has it."""
    (edges, cell_at), (labels, site_at), (positions, xyz_at) = map(_flattened, (lattice, species, coords))
    n_sites = np.diff(site_at)
    whole = (np.diff(cell_at) == 9) & (np.diff(xyz_at) == 3 * n_sites)
    cells, numbers, xyz = _floats(edges), _atomic_numbers(labels), _floats(positions)
    if not whole.all():
        rows, given = np.flatnonzero(whole), cells
        numbers, xyz = numbers[gather(site_at, rows)[0]], xyz[gather(xyz_at, rows)[0]]
        cells, site_at = np.zeros((len(whole), 9)), offsets_of(n_sites * whole)
        cells[rows] = given[gather(cell_at, rows)[0]].reshape(-1, 9)
    no_cell = (np.diff(cell_at) == 0) & (n_sites > 0) & cartesian
    status = np.select([whole & disordered, no_cell], [Status.DISORDERED, Status.DEGENERATE_CELL])
    sites = numbers, xyz.reshape(-1, 3), site_at
    return Crystals.checked(cells.reshape(-1, 3, 3), *sites, status, whole & cartesian)


def from_structs(column: pl.Series) -> Crystals:
    """pymatgen's structures or entries, or JARVIS's atoms, as nested structs."""
    fields = column.struct.fields
    if inner := {"structure", "atoms"}.intersection(fields):
        return from_structs(column.struct.field(min(inner)))
    if "lattice_mat" in fields:
        cartesian = "cartesian" in fields and column.struct["cartesian"].fill_null(False).to_numpy()
        return from_arrays(column.struct["lattice_mat"], column.struct["elements"], column.struct["coords"], cartesian)
    sites, site_at = _exploded(column.struct["sites"])
    occupants = sites.struct["species"]
    first = occupants.list.first()
    partial = (occupants.list.len() > 1) | ((first.struct["occu"] - 1).abs() > FULL_SITE)
    each = pl.element().struct
    return from_arrays(
        column.struct["lattice"].struct["matrix"],
        column.struct["sites"].list.eval(each["species"].list.first().struct["element"]),
        column.struct["sites"].list.eval(each["abc"]),
        disordered=any_in_row(site_at, partial.fill_null(False).to_numpy()),
    )


def optimade_disorder(features: pl.Series | None, species: pl.Series | None) -> Bools | bool:
    """OPTIMADE declares disorder in `structure_features`, and details it under `species`."""
    found: Any = False
    if features is not None:
        words, at = _flattened(features)
        found |= any_in_row(at, (words.cast(pl.String) == "disorder").fill_null(False).to_numpy())
    if species is not None and species.dtype == pl.String:
        found |= species.str.contains(r"concentration\W+(array\W+)?0\.").fill_null(False).to_numpy()
    elif species is not None and isinstance(species.dtype, _LISTS):
        kinds, at = _exploded(species)
        if isinstance(kinds.dtype, pl.Struct) and "concentration" in kinds.struct.fields:
            partial = kinds.struct["concentration"].list.min() < 1 - FULL_SITE
            found |= any_in_row(at, partial.fill_null(False).to_numpy())
    return found


def _exploded(column: pl.Series) -> tuple[pl.Series, Ints]:
    if isinstance(column.dtype, pl.Array):
        column = column.arr.to_list()
    offsets = offsets_of(column.list.len().fill_null(0).to_numpy())
    return column.explode(empty_as_null=False, keep_nulls=False), offsets


def _flattened(column: pl.Series) -> tuple[pl.Series, Ints]:
    if not isinstance(column.dtype, _LISTS):
        column = column.cast(pl.String).str.replace_all(r"array\(|np\.\w+\(|dtype=\w+", " ")
        column = column.str.extract_all(r"""[^\s,;\[\]()'"]+""")
    column, offsets = _exploded(column)
    while isinstance(column.dtype, _LISTS):
        column, inner = _exploded(column)
        offsets = inner[offsets]
    return column, offsets


def _floats(values: pl.Series) -> Any:
    return values.cast(pl.Float64, strict=False).to_numpy()


def _atomic_numbers(labels: pl.Series) -> Ints:
    if labels.dtype.is_numeric():
        numbers = labels.to_numpy()
        known = (numbers > 0) & (numbers < N_ELEMENTS) & (numbers == np.floor(numbers))
        return np.where(known, numbers, 0).astype(np.uint8)
    labels = labels.cast(pl.String).fill_null("")
    numbers_of = {label: atomic_number(label) for label in labels.unique()}
    return labels.replace_strict(numbers_of, default=0, return_dtype=pl.UInt8).to_numpy()


def native_columns(crystals: Crystals) -> pl.DataFrame:
    """`lattice`, `species` and `frac_coords` in the native layout."""
    import pyarrow as pa

    arrays = {
        "lattice": (9 * np.arange(len(crystals) + 1), crystals.lattice),
        "species": (crystals.offsets, crystals.species),
        "frac_coords": (3 * crystals.offsets, crystals.frac_coords),
    }
    return pl.DataFrame(
        pl.Series(name, pa.LargeListArray.from_arrays(*(pl.Series(a.ravel()).to_arrow() for a in pair)))
        for name, pair in arrays.items()
    )

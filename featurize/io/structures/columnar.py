"""Structures that a table holds as arrays, read without a Python object for each."""

from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Ints, any_in_row, gather, offsets_of
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import N_ELEMENTS
from featurize.crystals.status import Status
from featurize.io.structures.cells import FULL_SITE, NO_CELL, NOT_PERIODIC, atomic_number, named_element
from featurize.io.structures.parsed import Parsed

LISTS = (pl.List, pl.Array)


def from_arrays(lattice: pl.Series, species: pl.Series, frac_coords: pl.Series) -> Crystals:
    """The three columns of the native layout as a batch. A null row is unreadable."""
    return parse_arrays(lattice, species, frac_coords).crystals()


def parse_arrays(
    lattice: pl.Series, species: pl.Series, coords: pl.Series, cartesian: Bools | bool = False, by_name: bool = False
) -> Parsed:
    """Each column holds lists, flat or nested, or their text as a CSV has it. `by_name` rules out atomic numbers."""
    edges, cell_at = flattened(lattice)
    labels, site_at = flattened(species)
    positions, xyz_at = flattened(coords)
    n_edges, n_sites, n_coords = np.diff(cell_at), np.diff(site_at), np.diff(xyz_at)
    whole = (n_edges == 9) & (n_coords == 3 * n_sites)
    cells, numbers, xyz = _floats(edges), _atomic_numbers(labels, by_name), _floats(positions)
    status = np.zeros(len(whole), np.uint8)
    refusals = np.full(len(whole), None)
    unknown = np.flatnonzero(numbers == 0)
    rows, firsts = np.unique(np.searchsorted(site_at, unknown, "right") - 1, return_index=True)
    for row, site in zip(rows, unknown[firsts].tolist(), strict=True):
        status[row] = Status.UNSUPPORTED_ELEMENT
        refusals[row] = f"the species '{labels[site]!s:.40}' is no element"
    if not whole.all():
        for row in np.flatnonzero(~whole).tolist():
            status[row], refusals[row] = _misfit(n_edges[row], n_sites[row], n_coords[row])
        rows = np.flatnonzero(whole)
        numbers = numbers[gather(site_at, rows)[0]]
        xyz = xyz[gather(xyz_at, rows)[0]]
        given = cells[gather(cell_at, rows)[0]]
        cells = np.zeros((len(whole), 9))
        cells[rows] = given.reshape(-1, 9)
        site_at = offsets_of(n_sites * whole)
    return Parsed(cells.reshape(-1, 3, 3), numbers, xyz.reshape(-1, 3), site_at, whole & cartesian, status, refusals)


def _misfit(n_edges: int, n_sites: int, n_coords: int) -> tuple[Status, str]:
    if n_edges == 0 and n_coords == 3 * n_sites > 0:
        return Status.DEGENERATE_CELL, NO_CELL
    if n_edges != 9:
        return Status.UNREADABLE, f"the lattice has {n_edges} numbers, not 9"
    return Status.UNREADABLE, f"{n_sites} species need {3 * n_sites} coordinates, not {n_coords}"


def parse_structs(column: pl.Series) -> Parsed:
    """pymatgen's structures or entries, or JARVIS's atoms, as nested structs."""
    fields = column.struct.fields
    if inner := {"structure", "atoms"}.intersection(fields):
        return parse_structs(column.struct.field(min(inner)))
    if "lattice_mat" in fields:
        cartesian = "cartesian" in fields and column.struct["cartesian"].fill_null(False).to_numpy()
        return parse_arrays(column.struct["lattice_mat"], column.struct["elements"], column.struct["coords"], cartesian)
    lattice = column.struct["lattice"]
    each = pl.element().struct
    parsed = parse_arrays(
        lattice.struct["matrix"],
        column.struct["sites"].list.eval(each["species"].list.first().struct["element"]),
        column.struct["sites"].list.eval(each["abc"]),
    )
    sites, site_at = exploded(column.struct["sites"])
    occupants = sites.struct["species"]
    partial = (occupants.list.len() > 1) | ((occupants.list.first().struct["occu"] - 1).abs() > FULL_SITE)
    disordered = any_in_row(site_at, partial.fill_null(False).to_numpy())
    parsed.refuse(disordered, "a site is shared or only partly occupied", Status.DISORDERED)
    if "pbc" in lattice.struct.fields:
        refuse_aperiodic(parsed, lattice.struct["pbc"])
    return parsed


def refuse_aperiodic(parsed: Parsed, flags: pl.Series) -> None:
    """Refuse the rows in which a column such as `pbc` marks a direction as not periodic."""
    aperiodic = holds_word(flags, "0", "0.0", "f", "false")
    parsed.refuse(aperiodic, f"{NOT_PERIODIC}, by its {flags.name}", Status.DEGENERATE_CELL)


def holds_word(column: pl.Series, *words: str) -> Bools:
    """Whether each row's list has one of these lower-case words."""
    entries, offsets = flattened(column)
    found = entries.cast(pl.String).str.to_lowercase().is_in(words)
    return any_in_row(offsets, found.fill_null(False).to_numpy())


def exploded(column: pl.Series) -> tuple[pl.Series, Ints]:
    """The entries of a column of lists, and each row's offset among them."""
    if isinstance(column.dtype, pl.Array):
        column = column.arr.to_list()
    offsets = offsets_of(column.list.len().fill_null(0).to_numpy())
    return column.explode(empty_as_null=False, keep_nulls=False), offsets


def flattened(column: pl.Series) -> tuple[pl.Series, Ints]:
    """As `exploded`, through any nesting, and for lists written as text."""
    if not isinstance(column.dtype, LISTS):
        column = column.cast(pl.String).str.replace_all(r"array\(|np\.\w+\(|dtype=\w+", " ")
        column = column.str.extract_all(r"""[^\s,;\[\]()'"]+""")
    column, offsets = exploded(column)
    while isinstance(column.dtype, LISTS):
        column, inner = exploded(column)
        offsets = inner[offsets]
    return column, offsets


def _floats(values: pl.Series) -> Any:
    return values.cast(pl.Float64, strict=False).to_numpy()


def _atomic_numbers(labels: pl.Series, by_name: bool) -> Ints:
    if labels.dtype.is_numeric() and not by_name:
        numbers = labels.to_numpy()
        known = (numbers > 0) & (numbers < N_ELEMENTS) & (numbers == np.floor(numbers))
        return np.where(known, numbers, 0).astype(np.uint8)
    labels = labels.cast(pl.String).fill_null("")
    number_of = named_element if by_name else atomic_number
    numbers_of = {label: number_of(label) for label in labels.unique()}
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

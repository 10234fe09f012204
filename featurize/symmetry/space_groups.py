"""Space groups and standard cells, at the tolerance of Materials Project."""

import logging

import moyopy
import numpy as np
import polars as pl

from featurize.crystals.arrays import offsets_of
from featurize.crystals.batch import Crystals

SYMPREC = 0.1  # Å, as Materials Project finds space groups

# moyo warns of every supercell, and of every site that it moves to make a cell symmetric. Both are expected here.
logging.getLogger("moyo").setLevel(logging.ERROR)


def space_groups(crystals: Crystals) -> pl.Series:
    """The number of each crystal's space group; null where the search fails."""
    found = (_analysed(crystals, row) for row in range(len(crystals)))
    return pl.Series("space_group", [dataset and dataset.number for dataset in found], pl.Int64)


def standard_cell(crystals: Crystals, row: int, conventional: bool = False) -> Crystals:
    """One crystal in its standard cell, primitive unless asked, made exactly symmetric; as it is without a group."""
    dataset = _analysed(crystals, row)
    if dataset is None:
        return crystals.take(np.array([row]))
    cell = dataset.std_cell if conventional else dataset.prim_std_cell
    offsets = offsets_of(np.array([cell.num_atoms]))
    return Crystals(np.array([cell.basis]), np.array(cell.numbers), np.array(cell.positions), offsets, np.zeros(1))


def _analysed(crystals: Crystals, row: int) -> moyopy.MoyoDataset | None:
    sites = slice(crystals.offsets[row], crystals.offsets[row + 1])
    cell = moyopy.Cell(
        crystals.lattice[row].tolist(), crystals.frac_coords[sites].tolist(), crystals.species[sites].tolist()
    )
    try:
        return moyopy.MoyoDataset(cell, symprec=SYMPREC)
    except ValueError:
        return None

"""The output of `screen relax` as training rows: the cells as they were given, with their energies once relaxed."""

import numpy as np
import polars as pl

from featurize.crystals.batch import Crystals
from featurize.crystals.chunk import Chunk
from featurize.crystals.status import ANY_RELAXATION_FLAG
from featurize.io.structures.columnar import from_arrays, native_columns
from featurize.io.tables.columns import numbers, truths
from train.data.dataset import FAULT, RELAXED_VOLUME, TARGET_STD

ENERGY = "e_form_pred"
#: What is read from such a table, beside the relaxed structures.
COLUMNS = (ENERGY, "e_form_std", "relaxed", "flags", "initial_lattice", "initial_frac_coords")
#: A relaxed structure brings no new energy, so only one in this many is a row of its own.
_RELAXED_ONE_IN = 6


def holds_relaxations(chunk: Chunk) -> bool:
    """Whether the chunk is from the output of a run with relaxation."""
    return chunk.crystals is not None and set(COLUMNS) <= set(chunk.columns.columns)


def before_relaxation(chunk: Chunk, with_relaxed: bool = False) -> Chunk:
    """Such a chunk with the unrelaxed cells, and perhaps some relaxed ones after them. Any other stays as it is."""
    if not holds_relaxations(chunk):
        return chunk
    assert chunk.crystals is not None
    columns = chunk.columns.with_columns(
        pl.col("flags").cast(pl.String),
        numbers(chunk.columns, "e_form_std", chunk.origin).fill_null(0).alias(TARGET_STD),
        pl.Series(RELAXED_VOLUME, chunk.crystals.volume_per_atom),
        relaxed=truths(chunk.columns["relaxed"]),
    )
    failed = pl.col("flags").str.contains(ANY_RELAXATION_FLAG)
    fault = pl.when(~pl.col("relaxed")).then(pl.lit("not relaxed")).when(failed).then(pl.lit("flagged"))
    columns = columns.with_columns(fault.alias(FAULT))
    species = native_columns(chunk.crystals)["species"]
    crystals = from_arrays(columns["initial_lattice"], species, columns["initial_frac_coords"])
    if with_relaxed:
        rows = np.flatnonzero(columns[FAULT].is_null())[::_RELAXED_ONE_IN]
        crystals = Crystals.concat([crystals, chunk.crystals.take(rows)])
        columns = pl.concat([columns, columns[rows]])
    return Chunk(chunk.origin, columns, crystals.compositions, crystals.status, crystals, header=chunk.header)

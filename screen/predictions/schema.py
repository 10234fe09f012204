"""The columns of a table of predictions."""

from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats
from featurize.crystals.status import ANY_RELAXATION_FLAG
from featurize.graphs.site_environment import FINGERPRINT_WIDTH

#: The columns of a predictions file, before any kept ones.
SCHEMA: dict[str, Any] = {
    "material_id": pl.String,
    "formula": pl.String,
    "n_sites": pl.Int64,
    "e_form_pred": pl.Float64,
    "e_hull_ref": pl.Float64,
    "e_above_hull_pred": pl.Float64,
    "stable_pred": pl.Boolean,
    "e_form_std": pl.Float64,
    "p_stable": pl.Float64,
    "volume_pred": pl.Float64,
    "status": pl.String,
    "flags": pl.String,
    "row": pl.Int64,
    "fingerprint": pl.List(pl.Float32),
    "detail": pl.String,
    "structure_key": pl.String,
}

#: The relaxed structure in the native layout; null for a row that was not relaxed.
STRUCTURE_SCHEMA: dict[str, Any] = {
    "lattice": pl.List(pl.Float64),
    "species": pl.List(pl.UInt8),
    "frac_coords": pl.List(pl.Float64),
}

#: The cell that a relaxed row was given as, for training. Null where shaking led to another cell.
INITIAL_SCHEMA: dict[str, Any] = {
    "initial_lattice": pl.List(pl.Float64),
    "initial_frac_coords": pl.List(pl.Float64),
}
#: The further columns of a run with relaxation.
RELAXED_SCHEMA: dict[str, Any] = {
    "relaxed": pl.Boolean,
    "e_form_one_pass": pl.Float64,
    "n_steps": pl.Int64,
    "converged": pl.Boolean,
    "space_group": pl.Int64,
    **STRUCTURE_SCHEMA,
    **INITIAL_SCHEMA,
}
#: Those that a shortlist or a search adds, against the hull completed with predicted phases.
COMPETITOR_SCHEMA: dict[str, Any] = {"e_above_competitors": pl.Float64, "p_ground_state": pl.Float64}

#: Whether a row's relaxation went wrong. Such rows rank after all others.
RELAXATION_FAILED = pl.col("flags").str.contains(ANY_RELAXATION_FLAG).fill_null(False)


def has_relaxation(columns: Collection[str]) -> bool:
    """Whether a table is from a run with relaxation. Otherwise, columns of those names are the user's own."""
    return "relaxed" in columns and ("e_form_one_pass" in columns or set(STRUCTURE_SCHEMA) <= set(columns))


def is_relaxed(rows: pl.DataFrame) -> pl.Series:
    """For each row, whether the force field gave its energy."""
    if has_relaxation(rows.columns):
        return rows["relaxed"].fill_null(False)
    return pl.repeat(False, len(rows), eager=True)


def fingerprint_column(fingerprints: Floats) -> pl.Series:
    """From (rows, `FINGERPRINT_WIDTH`)."""
    return pl.Series(fingerprints, dtype=pl.Array(pl.Float32, FINGERPRINT_WIDTH)).arr.to_list()


def fingerprints_of(column: pl.Series) -> Floats:
    """The reverse; zeros for a row without one."""
    axes = (column.list.get(axis, null_on_oob=True) for axis in range(FINGERPRINT_WIDTH))
    return np.column_stack([values.fill_null(0).to_numpy() for values in axes])

"""The columns of a table of predictions."""

from typing import Any

import polars as pl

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
}

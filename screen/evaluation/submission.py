"""Predictions in the format, and on the elemental references, of Matbench Discovery's leaderboard."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.output import write_table
from screen.energies.references import OLDER_LESS_NEWER

log = logging.getLogger(__name__)
#: The leaderboard's name for predicted energies. Its published files add the model's name.
SUBMITTED = "e_form_per_atom"


def write_submission(frames: Iterable[pl.DataFrame], path: Path, name: str, convert: bool) -> None:
    """Write each `material_id` with its `e_form_pred`, which `convert` moves from our references by its `formula`."""

    def submitted() -> Iterator[pl.DataFrame]:
        for frame in frames:
            shifts = _to_newer_references(frame, name) if convert else 0.0
            yield frame.select("material_id", (pl.col("e_form_pred") + shifts).alias(SUBMITTED))

    write_table(submitted(), path)
    how = "moved to the leaderboard's elemental references" if convert else "as they were given"
    log.info("Wrote %s, with the energies %s.", path, how)


def _to_newer_references(frame: pl.DataFrame, name: str) -> pl.Series:
    compositions = parse_formulas(frame["formula"])
    unreadable = (compositions.n_elements == 0) & frame["e_form_pred"].is_not_null().to_numpy()
    if unreadable.any():
        raise InputError(
            f"{name}: no readable formula for {frame['material_id'][int(np.argmax(unreadable))]!r}, "
            "so its energy cannot be moved to the leaderboard's elemental references"
        )
    return pl.Series(compositions.mean(OLDER_LESS_NEWER))

"""Tables of predicted phases: the one inside the package, and those made from a search's rows."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from featurize.crystals.formulas import parse_formulas
from featurize.graphs.encoding import encode_crystals
from featurize.io.structures.columnar import from_arrays
from screen.predictions.schema import STRUCTURE_SCHEMA, fingerprint_column

#: `scripts/build_competitors.py` writes it.
SHIPPED_FILE = Path(__file__).parents[1] / "data" / "competitors.parquet"
#: What it takes to compete. The fingerprints are of the cell that the phase was relaxed from, and of the phase.
PHASE_SCHEMA: dict[str, Any] = {
    "formula": pl.String,
    "e_form_pred": pl.Float64,
    "space_group": pl.Int64,
    "fingerprint": pl.List(pl.Float32),
    "relaxed_fingerprint": pl.List(pl.Float32),
}
#: The rows of a search that may compete.
IS_SOUND = pl.col("relaxed") & (pl.col("flags").fill_null("") == "") & (pl.col("e_form_pred") < 0)


def predicted_phases() -> pl.DataFrame:
    """The phases that shortlists complete the DFT hull with. A force field computed them, not DFT.

    Returns:
        A relaxed row for each, with its structure, which `screen.select` and `screen.to_structures` take.

    >>> "ErBr3" in predicted_phases()["formula"]
    True
    """
    return pl.read_parquet(SHIPPED_FILE, glob=False).drop("fingerprint", "relaxed_fingerprint")


def shipped_rows(elements: Sequence[int]) -> pl.DataFrame:
    """All columns of those that lie within a chemical system."""
    is_within = parse_formulas(shipped_phases()["formula"]).holds_only(elements)
    return pl.read_parquet(SHIPPED_FILE, glob=False).filter(is_within)


@cache
def shipped_phases() -> pl.DataFrame:
    """All of them, in the columns of `PHASE_SCHEMA`."""
    return pl.read_parquet(SHIPPED_FILE, columns=list(PHASE_SCHEMA), glob=False)


def lowest_of_each_formula(rows: pl.DataFrame) -> pl.DataFrame:
    """Of equally low rows, the first."""
    return rows.sort("e_form_pred", maintain_order=True).unique("formula", keep="first", maintain_order=True)


def with_relaxed_fingerprints(rows: pl.DataFrame) -> pl.DataFrame:
    """Relaxed rows, with all the columns of `PHASE_SCHEMA`."""
    if rows.is_empty():
        return rows.with_columns(relaxed_fingerprint=pl.col("fingerprint"))
    found = encode_crystals(from_arrays(*rows.select(*STRUCTURE_SCHEMA)), "sites").fingerprint
    return rows.with_columns(relaxed_fingerprint=fingerprint_column(found))


def phases_among(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """The lowest sound row of each formula of a search, in the columns of `PHASE_SCHEMA`."""
    each = (with_relaxed_fingerprints(lowest_of_each_formula(frame.filter(IS_SOUND))) for frame in frames)
    phases = [pl.DataFrame(schema=PHASE_SCHEMA), *(rows.select(*PHASE_SCHEMA) for rows in each)]
    return lowest_of_each_formula(pl.concat(phases))

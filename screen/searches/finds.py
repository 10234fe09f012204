"""Relaxed rows measured against each other as well as against DFT."""

import polars as pl

from featurize.crystals.formulas import parse_formulas
from screen.competitors.completed import CompletedHull
from screen.competitors.phases import IS_SOUND, phases_among
from screen.predictions.schema import COMPETITOR_SCHEMA

#: The columns that a search adds to those of a run with relaxation.
SEARCH_SCHEMA = {"prototype": pl.String, "system": pl.String, "in_reference": pl.Boolean, **COMPETITOR_SCHEMA}


def measured(rows: pl.DataFrame, base: CompletedHull) -> pl.DataFrame:
    """All the relaxed rows of some sets of elements, with `in_reference` and their places among their competitors.

    Args:
        rows: The rows.
        base: The DFT hull, with the new phases of fewer elements.
    """
    assert base.dft is not None
    rows = rows.with_columns(in_reference=base.dft.has_formula(parse_formulas(rows["formula"])))
    return base.with_phases(phases_among([rows])).measured(rows)


def new_phases(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each formula that the DFT hull lacks, and that nothing known or found lies under."""
    new = rows.filter(IS_SOUND, ~pl.col("in_reference"), pl.col("e_above_competitors") <= 0)
    return new.unique("formula", keep="first", maintain_order=True)

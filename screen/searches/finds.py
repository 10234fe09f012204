"""Relaxed rows measured against each other as well as against DFT."""

from dataclasses import replace

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import N_ELEMENTS
from featurize.crystals.formulas import parse_formulas
from screen.candidates.systems import Subsystem
from screen.hulls.hull import Hull
from screen.shortlists.cutting import Cut

#: The columns that a search adds to those of a run with relaxation.
SEARCH_SCHEMA = {
    "prototype": pl.String,
    "system": pl.String,
    "in_reference": pl.Boolean,
    "e_above_competitors": pl.Float64,
}
#: The rows that may join the hull. A prediction never displaces a DFT result for the same formula.
_COMPETES = Cut().trusted() & ~pl.col("in_reference")


def within(hull: Hull, elements: Subsystem) -> Hull:
    """The part of a hull that bears on some elements, which is far quicker to add phases to."""
    rows = np.flatnonzero(~hull.phases.holds_any(~np.isin(np.arange(N_ELEMENTS), elements)))
    return replace(hull, phases=hull.phases.take(rows), e_form=hull.e_form[rows])


def with_phases(hull: Hull, phases: Compositions, e_form: Floats) -> Hull:
    """The hull once these have joined it."""
    return Hull.combined([hull, replace(hull, phases=phases, e_form=e_form)])


def measured(rows: pl.DataFrame, known: Hull, base: Hull) -> pl.DataFrame:
    """The relaxed rows of one set of elements, with `in_reference` and `e_above_competitors`.

    Args:
        rows: All of them.
        known: The DFT hull.
        base: That hull with the new phases of fewer elements.
    """
    rows = rows.with_columns(in_reference=known.has_formula(parse_formulas(rows["formula"])))
    formulas = rows.group_by("formula", maintain_order=True).agg(lowest=pl.col("e_form_pred").filter(_COMPETES).min())
    phases = parse_formulas(formulas["formula"])
    lowest = formulas["lowest"].to_numpy()
    floor = with_phases(base, phases, lowest).energy(phases)
    for own in np.flatnonzero(lowest < floor + 1e-9):
        others = np.where(np.arange(len(lowest)) == own, np.nan, lowest)
        floor[own] = with_phases(base, phases, others).energy(phases.take(np.array([own])))[0]
    rows = rows.join(formulas.with_columns(floor=floor), on="formula", maintain_order="left")
    # The lowest of a formula is the only one that its other structures do not stand in the way of.
    rival = pl.when(pl.col("e_form_pred") > pl.col("lowest")).then("lowest")
    above = pl.col("e_form_pred") - pl.min_horizontal("floor", rival)
    return rows.with_columns(e_above_competitors=above).drop("floor", "lowest")


def new_phases(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each formula that the DFT hull lacks, and that nothing known or found lies under."""
    return rows.filter(_COMPETES, pl.col("e_above_competitors") <= 0).unique(
        "formula", keep="first", maintain_order=True
    )

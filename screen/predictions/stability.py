"""From a predicted energy and its spread to a place against the hull."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Floats
from featurize.crystals.compositions import Compositions
from screen.hulls.hull import Hull
from screen.hulls.simplex import MAX_ELEMENTS
from screen.hulls.ytterbium import needs_trivalent_ytterbium

#: The reasons to distrust a row, in the order that its `flags` cell lists them.
FLAGS = (
    "outside_reference",
    "vacuum",
    "volume",
    "distorted",
    "rare_element",
    "outside_finetune_domain",
    "unconverged",
    "collapsed",
    "fell_apart",
    "implausible",
    "excess_anion",
    "trivalent_yb",
    "too_many_elements",
)


class ChanceCurve(NamedTuple):
    """ln(odds) = offset − steepness · asinh(distance / (width · std)) − wariness · std.

    The odds fall as a power of the distance, because a few errors are far larger than their spread
    says. A large spread lowers them further, because most candidates lie above the hull.
    """

    offset: float
    steepness: float
    width: float
    wariness: float  #: per eV/atom

    def __call__(self, e_above_hull: Floats, std: Floats) -> Floats:
        """The chance of lying on or below the hull."""
        log_odds = self.offset - self.steepness * np.arcsinh(e_above_hull / (self.width * std)) - self.wariness * std
        return np.asarray(0.5 + 0.5 * np.tanh(log_odds / 2))


#: By `scripts/fit_stability.py`, to the force field's labels of chemical systems that the default model never saw.
FITTED = ChanceCurve(offset=0.1, steepness=2.58, width=0.92, wariness=4.1)


def parse_flags(cells: pl.Series) -> dict[str, Bools]:
    """The rows that carry each flag of a `flags` column, whether or not it is one of `FLAGS`.

    >>> parse_flags(pl.Series(["volume,collapsed", None, "volume"]))
    {'volume': array([ True, False,  True]), 'collapsed': array([ True, False, False])}
    """
    listed = cells.cast(pl.String).fill_null("").str.extract_all(r"[^,\s]+")
    names = dict.fromkeys(name for cell in listed.unique(maintain_order=True).to_list() for name in cell)
    return {name: listed.list.contains(name).to_numpy() for name in names}


def _flags_column(flags: Mapping[str, Bools], predicted: Bools) -> pl.Series:
    """Each row's flags with commas between them. A row without a prediction has none."""
    cells = pl.repeat("", len(predicted), eager=True)
    for name in dict.fromkeys([*FLAGS, *flags]):
        if name in flags and len(rows := np.flatnonzero(flags[name] & predicted)):
            cells.scatter(rows, (cells.gather(rows) + f",{name}").str.strip_prefix(","))
    return cells.alias("flags")


def hull_columns(
    compositions: Compositions, e_form: Floats, std: Floats, flags: Mapping[str, Bools], hull: Hull | None
) -> dict[str, pl.Series]:
    """The columns that depend on the hull. They are null without one, or without a prediction.

    Args:
        compositions: One for each row.
        e_form: The predicted formation energies in eV/atom, NaN where there is none.
        std: Their standard deviations.
        flags: The rows that carry each flag. One that no row carries may be left out. Those that
            depend on the hull are found anew, and all others are kept.
        hull: The reference, or None for energies only.
    """
    predicted = ~np.isnan(e_form)
    e_hull = np.where(predicted, hull.energy(compositions), np.nan) if hull else np.full(len(e_form), np.nan)
    nowhere = np.zeros(len(e_form), bool)
    found = {
        "outside_reference": hull.is_outside(compositions) if hull else nowhere,
        "too_many_elements": compositions.n_elements > MAX_ELEMENTS if hull else nowhere,
        "trivalent_yb": needs_trivalent_ytterbium(compositions) | flags.get("trivalent_yb", nowhere),
    }
    above = pl.Series(e_form - e_hull, nan_to_null=True)
    return {
        "e_hull_ref": pl.Series(e_hull, nan_to_null=True),
        "e_above_hull_pred": above,
        "stable_pred": above <= 0,
        "p_stable": pl.Series(FITTED(e_form - e_hull, std), nan_to_null=True),
        "flags": _flags_column({**flags, **found}, predicted),
    }

"""A table of DFT results to score predictions against."""

import logging

import numpy as np
import polars as pl

from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.tables.columns import (
    E_FORM_NAMES,
    FORMULA_NAMES,
    ID_NAMES,
    find_column,
    require_column,
    row_name,
    texts,
    truths,
)
from featurize.io.tables.reading import Data, read_table
from featurize.io.tables.units import energies_per_atom
from featurize.options import option
from screen.hulls.tables import COLLECTED_NAMES, FUNCTIONAL_NAMES, LOWEST_E_FORM, is_collected, only_gga

log = logging.getLogger(__name__)
_E_ABOVE_HULL_NAMES = ("e_above_hull", "e_above_hull_mp2020_corrected_ppd_mp", "energy_above_hull")
UNIQUE = "unique_prototype"
#: A column that the rows have if they are known to be on our references.
COLLECTED = "collected"


def read_truth(truth: Data, has_hull: bool, is_mp2020: bool) -> tuple[pl.DataFrame, str]:
    """One row for each id, with `e_form`, `e_above_hull` and `formula`, and the table's name for messages.

    With a hull, `e_above_hull` may be null. On the mp2020 scale, rows of other functionals are left out.
    """
    expected = [*ID_NAMES, *E_FORM_NAMES, *_E_ABOVE_HULL_NAMES, *FORMULA_NAMES, *FUNCTIONAL_NAMES, UNIQUE]
    table, origin = read_table(truth, [*expected, *COLLECTED_NAMES], "the truth")
    table = only_gga(table, origin) if is_mp2020 else table
    rows = pl.DataFrame({"material_id": texts(table[require_column(table.columns, ID_NAMES, origin)])})
    formula = find_column(table.columns, FORMULA_NAMES, origin)
    rows = rows.with_columns(formula=texts(table[formula]) if formula else pl.lit(None, pl.String))
    n_atoms = parse_formulas(rows["formula"]).n_atoms if formula else None

    headers = {"e_form": require_column(table.columns, E_FORM_NAMES, origin)}
    if not has_hull or find_column(table.columns, _E_ABOVE_HULL_NAMES, origin):
        advice = f"Give {option('hull')} to compute it."
        headers["e_above_hull"] = require_column(table.columns, _E_ABOVE_HULL_NAMES, origin, advice)
    rows = rows.with_columns(e_above_hull=pl.lit(None, pl.Float64))
    for name, header in headers.items():
        energies = energies_per_atom(table, header, origin, n_atoms)
        _check_size(energies, header, origin)
        rows = rows.with_columns(energies.alias(name))
    if unique := find_column(table.columns, [UNIQUE], origin):
        rows = rows.with_columns(truths(table[unique]).alias(UNIQUE))
    if is_collected(table):
        rows = rows.with_columns(pl.lit(True).alias(COLLECTED))

    complete = rows["material_id"].is_not_null() & rows["e_form"].is_finite().fill_null(False)
    if not has_hull:
        complete &= rows["e_above_hull"].is_finite().fill_null(False)
    if not complete.any():
        raise InputError(f"{origin}: no row has both an id and its energies")
    if not complete.all():
        first = row_name(table, (~complete).arg_true()[0])
        log.warning("%s: left out %d rows that lack an id or an energy, from %s", origin, (~complete).sum(), first)
    rows = rows.filter(complete).unique(maintain_order=True)
    refuse_repeats(rows, f"{origin}: has different rows for")
    return rows, origin


def refuse_repeats(rows: pl.DataFrame, message: str) -> None:
    """An id that stands twice could be scored either way."""
    if len(repeated := rows["material_id"].filter(rows["material_id"].is_duplicated())):
        raise InputError(f"{message} the id {repeated[0]!r}")


def _check_size(energies: pl.Series, header: str, origin: str) -> None:
    """A failed calculation may be absurd, but not a quarter of them."""
    sizes = np.abs(energies.drop_nulls().to_numpy())
    if len(sizes) and (sizes > -LOWEST_E_FORM).mean() > 0.25:
        raise InputError(
            f"{origin}: column {header!r} reaches {sizes.max():g}, so it is not in eV/atom. "
            "Is it a total energy? If not, give its unit in the header, as in (meV/atom)."
        )

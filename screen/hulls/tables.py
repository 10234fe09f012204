"""Formation energies from a table of formulas or structures."""

import logging
import re

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats
from featurize.crystals.compositions import Compositions
from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.layouts import NATIVE, Layout, to_chunk
from featurize.io.tables.columns import E_FORM_NAMES, FORMULA_NAMES, find_column, require_column, row_name, texts
from featurize.io.tables.units import energies_per_atom
from screen.hulls.embedded import MP2020

log = logging.getLogger(__name__)
#: Columns that say how a row was computed. The first decides, since a mixed hull also moves its GGA rows.
FUNCTIONAL_NAMES = ("thermo_type", "run_type", "energy_type", "functional")
#: The columns that mark a table as `screen collect`'s.
COLLECTED_NAMES = ("energy_scale", "e_correction")
TABLE_NAMES = (*FORMULA_NAMES, *E_FORM_NAMES, *FUNCTIONAL_NAMES, *COLLECTED_NAMES, *NATIVE)
#: eV/atom. No compound is known below -4.6.
LOWEST_E_FORM = -6.0
#: eV/atom. An element's phase may lie a little below the one that a table counts from.
_LOWEST_ELEMENT = -0.2
OTHER_FUNCTIONAL = re.compile(r"(?i)scan|hse|pbe_?sol|pbe0|lda|optb|mbj|vdw|rvv10")
ASK_FOR_GGA = (
    "Materials Project mixes GGA and r2SCAN energies by default; "
    'ask it for thermo_types=["GGA_GGA+U"] to get all those of the mp2020 scale.'
)


def is_collected(table: pl.DataFrame) -> bool:
    """Whether `screen collect` wrote the table, which is then on the mp2020 scale and our references."""
    return set(COLLECTED_NAMES) <= set(table.columns) and set(table["energy_scale"].drop_nulls()) == {MP2020}


def only_gga(table: pl.DataFrame, origin: str) -> pl.DataFrame:
    """The table without the rows that it says are of another functional than GGA or GGA+U."""
    column = find_column(table.columns, FUNCTIONAL_NAMES, origin)
    if column is None or table[column].dtype.is_nested():
        return table
    other = texts(table[column]).str.contains(OTHER_FUNCTIONAL.pattern).fill_null(False)
    report_other_functionals(int(other.sum()), len(table), origin)
    return table.filter(~other)


def report_other_functionals(n_other: int, n_rows: int, origin: str) -> None:
    """Say that rows are left out for their functional, and refuse a table that has no others."""
    if n_other == n_rows:
        raise InputError(f"{origin}: no row is computed with GGA or GGA+U. {ASK_FOR_GGA}")
    if n_other:
        log.warning("%s: left out %d of %d rows that are not GGA or GGA+U. %s", origin, n_other, n_rows, ASK_FOR_GGA)


def formation_energies(table: pl.DataFrame, origin: str) -> tuple[Compositions, Floats]:
    """Each phase and its energy in eV/atom. A blank row is left out, and any other bad one refused."""
    column = require_column(table.columns, E_FORM_NAMES, origin, "A hull needs formation energies in eV/atom.")
    if find_column(table.columns, FORMULA_NAMES, origin) is None and Layout().holds_structures(table.columns):
        labels = pl.Series(["its structure"] * len(table))
        phases = to_chunk(table, Layout(), origin).compositions
        n_atoms = None  # A cell does not say what its formula unit is.
    else:
        labels = texts(table[require_column(table.columns, FORMULA_NAMES, origin)])
        phases = parse_formulas(labels)
        n_atoms = np.where(phases.n_elements > 0, phases.n_atoms, 1)  # A bad formula is named below.
    e_form = energies_per_atom(table, column, origin, n_atoms).to_numpy()

    blank = np.isnan(e_form) | labels.is_null().to_numpy()
    is_absurd = (e_form <= LOWEST_E_FORM) | np.isinf(e_form)
    is_low_element = (phases.n_elements == 1) & (e_form < _LOWEST_ELEMENT)
    faults = {
        "is not a chemical formula (mind the letter case)": phases.n_elements == 0,
        "is not a formation energy in eV/atom; is it a total energy, per formula, or in kJ?": is_absurd,
        "is an element below zero; these look like total energies": is_low_element,
    }
    for cause, faulty in faults.items():
        if len(rows := np.flatnonzero(faulty & ~blank)):
            row = int(rows[0])
            raise InputError(f"{origin}, {row_name(table, row)}: {labels[row]!r:.60} at {e_form[row]:g} {cause}")
    if blank.all():
        raise InputError(f"{origin}: no row has both a formula and an energy")
    if blank.any():
        first = row_name(table, int(blank.argmax()))
        log.warning("%s: left out %d rows that lack a formula or an energy, from %s", origin, blank.sum(), first)
    return phases.take(np.flatnonzero(~blank)), e_form[~blank]

"""Formation energies from pymatgen entries, which hold total energies.

Entries are rebuilt from their plain fields. `from_dict` would import whatever class a file names.
"""

import warnings
from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import N_ELEMENTS, SYMBOLS
from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError, first_line
from featurize.io.structures.dicts import decode_dict
from featurize.io.tables.columns import row_name

_WHOLE = ("entry", "computed_structure_entry")
_FIELDS = ("energy", "composition", "parameters", "data", "structure")
ENTRY_NAMES = (*_WHOLE, *_FIELDS)


def holds_entries(table: pl.DataFrame) -> bool:
    """Whether each row is an entry, or has one in a column."""
    return any(name in table.columns for name in _WHOLE) or {"energy", "composition"} <= set(table.columns)


def entry_energies(table: pl.DataFrame, origin: str) -> tuple[Compositions, Floats]:
    """MP2020-corrected formation energies, relative to the lowest elemental entries of the same table."""
    from pymatgen.analysis.compatibility import MaterialsProject2020Compatibility
    from pymatgen.entries.compatibility import CompatibilityError

    scheme, formulas, energies = MaterialsProject2020Compatibility(check_potcar=False), [], []
    for index, row in enumerate(table.iter_rows(named=True)):
        try:
            entry = _entry(row)
            with warnings.catch_warnings(action="ignore"):
                correction = sum(adjustment.value for adjustment in scheme.get_adjustments(entry))
        except (CompatibilityError, ValueError, LookupError, TypeError, AttributeError, SyntaxError) as error:
            raise InputError(
                f"{origin}, {row_name(table, index)}: this total energy cannot be given MP2020 corrections "
                f"({first_line(error)[:120]}). Give formation energies in a column e_form instead."
            ) from None
        formulas.append(entry.composition.element_composition.formula)
        energies.append((entry.uncorrected_energy + correction) / entry.composition.num_atoms)
    phases, per_atom, elemental = (parse_formulas(pl.Series(formulas)), np.array(energies), np.full(N_ELEMENTS, np.inf))
    pure = phases.n_elements == 1
    np.minimum.at(elemental, phases.elements[phases.offsets[:-1][pure]], per_atom[pure])
    if lacking := sorted({SYMBOLS[z] for z in phases.elements if np.isinf(elemental[z])}):
        raise InputError(
            f"{origin}: total energies need an entry for each pure element; there is none for {', '.join(lacking)}"
        )
    return phases, per_atom - phases.mean(elemental)


def _decoded(cell: Any) -> Any:
    return decode_dict(cell) if isinstance(cell, str) and cell.startswith("{") else cell


def _entry(row: dict[str, Any]) -> Any:
    from pymatgen.core import Structure
    from pymatgen.entries.computed_entries import ComputedEntry, ComputedStructureEntry

    fields = next((_decoded(row[name]) for name in _WHOLE if name in row), None)
    fields = fields or {name: _decoded(row.get(name)) for name in _FIELDS}
    given = {name: _without_nulls(fields.get(name)) for name in ("parameters", "data")}
    given["parameters"]["hubbards"] = _without_nulls(given["parameters"].get("hubbards"))
    if structure := fields.get("structure"):
        species = [site["species"][0]["element"] for site in structure["sites"]]
        crystal = Structure(structure["lattice"]["matrix"], species, [site["abc"] for site in structure["sites"]])
        return ComputedStructureEntry(crystal, float(fields["energy"]), **given)  # type: ignore[arg-type]
    composition = fields["composition"]
    composition = composition if isinstance(composition, str) else _without_nulls(composition)
    return ComputedEntry(composition, float(fields["energy"]), **given)  # type: ignore[arg-type]


def _without_nulls(mapping: dict[str, Any] | None) -> dict[str, Any]:
    """A struct column has every row's keys in each row."""
    return {key: value for key, value in (mapping or {}).items() if value is not None}

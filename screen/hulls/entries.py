"""Formation energies from pymatgen entries, which hold total energies.

Entries in files are read by their plain fields. `from_dict` would import whatever class a file names.
"""

import logging
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import N_ELEMENTS, SYMBOLS
from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError, first_line
from featurize.io.structures.dicts import decode_dict, pymatgen_structure
from featurize.io.tables.columns import row_name
from featurize.options import option
from screen.energies.references import elemental_energies
from screen.hulls.tables import ASK_FOR_GGA, OTHER_FUNCTIONAL, report_other_functionals

if TYPE_CHECKING:
    from pymatgen.core import Composition, Structure
    from pymatgen.core.entries import Entry as PymatgenEntry

log = logging.getLogger(__name__)
_WHOLE = ("entry", "computed_structure_entry")
_FIELDS = ("@class", "energy", "correction", "composition", "parameters", "data", "structure")
ENTRY_NAMES = (*_WHOLE, *_FIELDS)
_POTCAR_FIELDS = ("potcar_symbols", "potcar_spec")
_BAD_ENTRY = (ValueError, LookupError, TypeError, AttributeError, SyntaxError)
#: As in "PAW_PBE Yb_3 08Jul2013". Plain Yb has its 4f electrons in the valence.
_OTHER_YTTERBIUM = re.compile(r"\bYb(?:_3)?\b")


@dataclass(frozen=True)
class Entry:
    """One total energy, in eV for its whole composition."""

    place: str  #: for messages
    composition: "Composition"
    energy: float  #: as computed
    correction: float  #: the entry's own
    parameters: dict[str, Any]
    data: dict[str, Any]
    structure: "Structure | None"
    is_final: bool  #: a `PDEntry`, which says nothing of how it was computed or corrected

    @classmethod
    def of_object(cls, entry: "PymatgenEntry", place: str) -> Self:
        """From pymatgen's own object, which is left as it is."""
        computed = getattr(entry, "uncorrected_energy", entry.energy)
        return cls(
            place,
            entry.composition.element_composition,
            computed,
            entry.energy - computed,
            dict(getattr(entry, "parameters", {})),
            dict(getattr(entry, "data", {})),
            getattr(entry, "structure", None),
            not hasattr(entry, "parameters"),
        )

    @classmethod
    def of_row(cls, row: dict[str, Any], place: str) -> Self:
        """From a table's row that is an entry's dict, or has one in a column."""
        from pymatgen.core import Composition

        whole = next((_decoded(row[name]) for name in _WHOLE if name in row), None)
        fields = whole or {name: _decoded(row.get(name)) for name in _FIELDS}
        structure = pymatgen_structure(fields["structure"]) if fields.get("structure") else None
        composition = structure.composition if structure else Composition(_without_nulls(fields["composition"]))
        return cls(
            place,
            composition.element_composition,
            float(fields["energy"]),
            float(fields.get("correction") or 0),
            _without_nulls(fields.get("parameters") or {}),
            _without_nulls(fields.get("data") or {}),
            structure,
            fields.get("@class") == "PDEntry",
        )


def holds_entries(table: pl.DataFrame) -> bool:
    """Whether each row is an entry, or has one in a column."""
    return any(name in table.columns for name in _WHOLE) or {"energy", "composition"} <= set(table.columns)


def table_entries(table: pl.DataFrame, origin: str) -> list[Entry]:
    """The entries of a table that `holds_entries`."""
    entries = []
    for index, row in enumerate(table.iter_rows(named=True)):
        place = f"{origin}, {row_name(table, index)}"
        try:
            entries.append(Entry.of_row(row, place))
        except _BAD_ENTRY as error:
            raise InputError(f"{place}: not an entry with a composition and an energy ({first_line(error)})") from None
    return entries


def object_entries(entries: Iterable["PymatgenEntry"], origin: str) -> list[Entry]:
    """The entries of pymatgen's objects."""
    return [Entry.of_object(entry, f"{origin}, row {number}") for number, entry in enumerate(entries, 1)]


def own_energies(entries: Sequence[Entry], origin: str) -> tuple[Compositions, Floats]:
    """Formation energies with whatever corrections the entries carry."""
    return _from_elements(entries, [entry.energy + entry.correction for entry in entries], origin)


def mp2020_energies(entries: Sequence[Entry], origin: str) -> tuple[Compositions, Floats]:
    """Formation energies of the GGA and GGA+U entries, with MP2020 corrections in place of their own."""
    from pymatgen.analysis.compatibility import MaterialsProject2020Compatibility

    kept = [entry for entry in entries if not OTHER_FUNCTIONAL.search(str(entry.parameters.get("run_type")))]
    report_other_functionals(len(entries) - len(kept), len(entries), origin)
    scheme = MaterialsProject2020Compatibility(check_potcar=False)
    totals = [entry.energy + (0 if entry.is_final else _mp2020_correction(entry, scheme)) for entry in kept]
    if len(kept) < len(entries):
        return _from_elements(kept, totals, origin, ASK_FOR_GGA)
    return _from_elements(kept, totals, origin, may_borrow=all(map(_has_mp_potentials, kept)))


def _has_mp_potentials(entry: Entry) -> bool:
    """Whether a computed entry names no POTCAR but Materials Project's, so that their elements fit its energy."""
    named = re.findall(r"PBE (\w+)", str([entry.parameters.get(name) for name in _POTCAR_FIELDS]))
    if entry.is_final or not any(map(entry.parameters.get, _POTCAR_FIELDS)):
        return not entry.is_final
    from pymatgen.io.vasp.sets import MPRelaxSet

    return bool(named) and set(named) <= set(MPRelaxSet.CONFIG["POTCAR"].values())


def _mp2020_correction(entry: Entry, scheme: Any) -> float:
    from pymatgen.entries.compatibility import CompatibilityError
    from pymatgen.entries.computed_entries import ComputedEntry, ComputedStructureEntry

    potentials = [entry.parameters.get(name) for name in _POTCAR_FIELDS]
    if other := _OTHER_YTTERBIUM.search(str(potentials)):
        raise InputError(
            f"{entry.place}: computed with the {other[0]} potential, while our models and the mp2020 scale "
            "follow Yb_2. Leave out the entries with Yb."
        )
    given: dict[str, Any] = {"parameters": entry.parameters, "data": entry.data}
    try:
        computed = (
            ComputedStructureEntry(entry.structure, entry.energy, **given)
            if entry.structure
            else ComputedEntry(entry.composition, entry.energy, **given)
        )
        with warnings.catch_warnings(action="ignore"):
            return float(sum(adjustment.value for adjustment in scheme.get_adjustments(computed)))
    except (CompatibilityError, *_BAD_ENTRY) as error:
        raise InputError(
            f"{entry.place}: this total energy cannot be given MP2020 corrections ({first_line(error)[:120]}). "
            f"Give formation energies in a column e_form, or name another scale with {option('hull_scale')}."
        ) from None


def _from_elements(
    entries: Sequence[Entry], totals: list[float], origin: str, advice: str = "", may_borrow: bool = False
) -> tuple[Compositions, Floats]:
    """Count each energy from the lowest elemental entries. With `may_borrow`, Materials Project's fill gaps."""
    phases = parse_formulas(pl.Series([entry.composition.formula for entry in entries]))
    if len(bad := np.flatnonzero((phases.n_elements == 0) | ~np.isfinite(totals))):
        raise InputError(f"{entries[bad[0]].place}: needs a composition of elements and a finite energy")
    per_atom = np.array(totals) / phases.n_atoms
    pure = phases.n_elements == 1
    elemental = np.full(N_ELEMENTS, np.inf)
    np.minimum.at(elemental, phases.elements[phases.offsets[:-1][pure]], per_atom[pure])
    if may_borrow and (lacking := _lacking(phases, elemental)):
        try:
            elemental = np.where(np.isinf(elemental), elemental_energies(), elemental)
            log.warning("%s: has no entry for %s, so Materials Project's energies are used.", origin, lacking)
        except InputError as error:
            advice = f"Materials Project's would do, but {error}"
    if lacking := _lacking(phases, elemental):
        message = f"{origin}: total energies need an entry for each pure element; there is none for {lacking}. {advice}"
        raise InputError(message.strip())
    return phases, per_atom - phases.mean(elemental)


def _lacking(phases: Compositions, elemental: Floats) -> str:
    return ", ".join(sorted({SYMBOLS[z] for z in phases.elements if not np.isfinite(elemental[z])}))


def _decoded(cell: Any) -> Any:
    return decode_dict(cell) if isinstance(cell, str) and cell.startswith("{") else cell


def _without_nulls(value: Any) -> Any:
    """A struct column has every row's keys in each row."""
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}

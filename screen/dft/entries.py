"""pymatgen entries as DFT jobs. An entry does not say whether it converged, and is taken to have."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from featurize.errors import InputError, first_line
from featurize.io.structures.dicts import decode_dict
from featurize.io.tables.columns import ID_NAMES, find_column, row_name
from featurize.io.tables.reading import Data, read_table
from screen.dft.calculation import Calculation
from screen.hulls.entries import ENTRY_NAMES, Entry, holds_entries

if TYPE_CHECKING:
    from pymatgen.core.entries import Entry as PymatgenEntry

_BAD_ENTRY = (ValueError, LookupError, TypeError, AttributeError, SyntaxError)


def of_object(entry: "PymatgenEntry", number: int) -> Calculation:
    """An entry in memory, the `number`-th from 0."""
    own = Entry.of_object(entry, f"entry {number}")
    return _of_entry(own, own.data.get("material_id") or getattr(entry, "entry_id", None) or number)


def of_table(data: Data) -> Iterator[Calculation]:
    """A file or list of entries' dicts. They are read by their plain fields, so no class that they name is loaded."""
    table, origin = read_table(data, [*ENTRY_NAMES, *ID_NAMES], "the entries")
    if not holds_entries(table):
        raise InputError(f"{origin}: holds no pymatgen entries, which have an energy and a composition")
    id_column = find_column(table.columns, ID_NAMES, origin)
    for index, row in enumerate(table.iter_rows(named=True)):
        place = f"{origin}, {row_name(table, index)}"
        name = row[id_column] if id_column else None
        try:
            entry = Entry.of_row(row, place)
            yield _of_entry(entry, name or entry.data.get("material_id") or _inner_id(row) or index)
        except _BAD_ENTRY as error:
            reason = f"not an entry with a composition and an energy ({first_line(error)[:120]})"
            yield Calculation(str(name or index), place, "unreadable", [reason])


def _inner_id(row: Mapping[str, Any]) -> Any:
    """That of an entry which stands whole in a cell."""
    cell = row.get("entry") or row.get("computed_structure_entry") or {}
    return (decode_dict(cell) if isinstance(cell, str) else cell).get("entry_id")


def _of_entry(entry: Entry, name: object) -> Calculation:
    parameters = entry.parameters
    titles = [spec["titel"] for spec in parameters.get("potcar_spec") or () if spec] or parameters.get("potcar_symbols")
    found = Calculation(
        material_id=str(name),
        source=entry.place,
        composition=entry.composition,
        energy=float(entry.energy),
        last=entry.structure,
        potentials=[title for title in titles or () if title],
        hubbards={symbol: float(u) for symbol, u in (parameters.get("hubbards") or {}).items()},
        run_type=parameters.get("run_type"),
        oxide_type=entry.data.get("oxide_type"),
        sulfide_type=entry.data.get("sulfide_type"),
    )
    if entry.structure is not None and not entry.structure.is_ordered:
        return replace(found, status="unreadable", detail=["a site is only partly occupied"], last=None)
    return found


def correction_without_structure(job: Calculation) -> float:
    """MP2020 in eV/atom, from pymatgen, which tells the kind of an oxide by the entry's data or its formula."""
    from pymatgen.analysis.compatibility import MaterialsProject2020Compatibility
    from pymatgen.entries.computed_entries import ComputedEntry

    assert job.composition is not None
    entry = ComputedEntry(
        job.composition,
        0.0,
        parameters={"run_type": "GGA", "hubbards": {symbol: round(u, 2) for symbol, u in job.hubbards.items()}},
        data={"oxide_type": job.oxide_type, "sulfide_type": job.sulfide_type},
    )
    with warnings.catch_warnings(action="ignore"):
        adjustments = MaterialsProject2020Compatibility(check_potcar=False).get_adjustments(entry)
    return float(sum(adjustment.value for adjustment in adjustments) / job.composition.num_atoms)

"""Energies in eV/atom, whatever unit their column's header states."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats
from featurize.crystals.chunk import Chunk
from featurize.errors import InputError
from featurize.io.tables.columns import find_column, numbers, plain

#: kJ/mol in one eV. This and the two atomic units are CODATA 2018's.
KJ_PER_EV = 96.48533212
_RYDBERG = 13.605693122994
_JOULES_PER_CALORIE = 4.184  # thermochemical
#: eV in one unit of a particle's energy.
_PARTICLE_UNITS = {
    "ev": 1.0,
    "mev": 1e-3,
    "ry": _RYDBERG,
    "ryd": _RYDBERG,
    "rydberg": _RYDBERG,
    "mry": _RYDBERG / 1000,
    "ha": 2 * _RYDBERG,
    "hartree": 2 * _RYDBERG,
    "mha": 2 * _RYDBERG / 1000,
}
#: eV a particle in one unit of a mole's energy.
_MOLAR_UNITS = {
    "kj": 1 / KJ_PER_EV,
    "j": 1e-3 / KJ_PER_EV,
    "kcal": _JOULES_PER_CALORIE / KJ_PER_EV,
    "cal": 1e-3 * _JOULES_PER_CALORIE / KJ_PER_EV,
}
_ATOM = r"(?:atoms?|at)"
_FORMULA = r"(?:fu|formula(?:units?)?)"
_MOLE = r"(?:mole?(?:of)?)"
_BRACKETED = re.compile(r"[(\[](.*)[)\]]\s*$")
_UNBRACKETED = re.compile(r"(?<=[\s_/,])(?:m?ev|m?ry|hartree|kj|kcal)(?![a-z]).*", re.IGNORECASE)
#: What brackets hold when they say where the energies come from, and state no unit.
_REMARK = re.compile(
    r"\b(?:dft|gga(?:\+u)?|pbe(?:sol|\+u)?|r2scan|scan|vasp|mp\d*|oqmd|jarvis|aflow|corrected|calc\w*|computed|"
    r"exp\w*|measured|pred\w*|true|(?:at )?\d+(?:\.\d+)? ?k)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class EnergyUnit:
    """A unit of energy, and what it is counted for."""

    electronvolts: float
    per: Literal["atom", "formula"] | None  #: None if the unit does not say


def header_unit(column: str) -> str | None:
    """The unit as a header spells it, known or not; None if it states none.

    >>> [header_unit(name) for name in ("e_form (meV/atom)", "dH_kJ_per_mol", "e_form (PBE)", "e_form")]
    ['meV/atom', 'kJ_per_mol', None, None]
    """
    if bracketed := _BRACKETED.search(column):
        unit = _REMARK.sub("", bracketed[1]).strip(" ,;/()[]")
        return unit or header_unit(column[: bracketed.start()])
    found = _UNBRACKETED.search(column)
    return found[0].strip() if found and plain(found[0]) != "ev" else None


def parse_unit(text: str) -> EnergyUnit | None:
    """A unit however it is spelled, or None if it is unknown. A bare mole is one of the formula.

    >>> parse_unit("meV atom⁻¹"), parse_unit("eV/f.u."), parse_unit("eV/Å")
    (EnergyUnit(electronvolts=0.001, per='atom'), EnergyUnit(electronvolts=1.0, per='formula'), None)
    """
    spelled = re.sub(r"[-−–]1|per|^in ", "", unicodedata.normalize("NFKC", text).casefold())
    for units, per_atom, per_formula in (
        (_PARTICLE_UNITS, _ATOM, _FORMULA),
        (_MOLAR_UNITS, f"{_MOLE}{_ATOM}|g{_ATOM}|{_ATOM}{_MOLE}?", f"{_MOLE}{_FORMULA}?"),
    ):
        if found := re.fullmatch(f"({'|'.join(units)})(?:({per_atom})|({per_formula}))?", plain(spelled)):
            return EnergyUnit(units[found[1]], "atom" if found[2] else "formula" if found[3] else None)
    return None


def energies_per_atom(
    frame: pl.DataFrame, column: str, origin: str, n_atoms: Floats | None = None, thousands: bool = False
) -> pl.Series:
    """A column's numbers in eV/atom, which is also the unit of a header that states none.

    Args:
        frame: The table.
        column: The column's header as the table has it.
        origin: The table's name, for messages.
        n_atoms: The atoms in each row's formula as typed. Without it, a unit per formula is refused.
        thousands: As for `numbers`. It holds anyway for a unit in which energies reach the thousands.
    """
    spelled = header_unit(column)
    if spelled is None:
        return numbers(frame, column, origin, thousands)
    advice = "Give the unit as in (eV/atom), (meV/atom), (eV/f.u.), (kJ/mol-atom) or (kJ/mol)."
    unit = parse_unit(spelled)
    if unit is None:
        raise InputError(f"{origin}: column {column!r} has the unknown unit {spelled!r}. {advice}")
    per = unit.per
    if "peratom" in plain(column.replace(spelled, "")):
        per = None if per == "formula" and "mol" not in plain(spelled) else "atom"
    if per is None:
        raise InputError(f"{origin}: column {column!r} could be per atom or per formula. {advice}")
    values = numbers(frame, column, origin, thousands or unit.electronvolts < 0.1) * unit.electronvolts
    if per == "atom":
        return values
    if n_atoms is None:
        raise InputError(f"{origin}: column {column!r} is per formula, and no formula is given; convert it to eV/atom")
    return values / pl.Series(np.where(n_atoms > 0, n_atoms, np.nan), nan_to_null=True)


def typed_header(chunk: Chunk, name: str) -> str:
    """The header, with any unit, of the column that a chunk carries under `name`."""
    return find_column(chunk.header, [name], chunk.origin) or name


def chunk_energies(chunk: Chunk, name: str, n_atoms: Floats | None = None, thousands: bool = False) -> pl.Series:
    """As `energies_per_atom`, for a column that a `Layout` kept or looked for."""
    header = typed_header(chunk, name)
    columns = chunk.columns.with_columns(chunk.columns[name].alias(header))
    return energies_per_atom(columns, header, chunk.origin, n_atoms, thousands)

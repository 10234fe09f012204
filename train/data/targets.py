"""Finding the energies to train on among a table's columns, and bringing them to eV/atom."""

from dataclasses import replace

import polars as pl

from featurize.crystals.arrays import Floats
from featurize.crystals.chunk import Chunk
from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.layouts import Layout
from featurize.io.tables.columns import E_FORM_NAMES, FORMULA_NAMES, numbers, plain, require_column, row_name
from featurize.io.tables.units import EnergyUnit, energies_per_atom, header_unit, parse_unit, typed_header
from featurize.options import option
from train.data.dataset import TARGET
from train.data.relaxations import COLUMNS, ENERGY, holds_relaxations

#: Columns that `with_target` adds beside `TARGET`: each energy as the table gives it, and in which unit.
AS_TYPED, UNIT = "__as_typed", "__unit"


def layout_with_target(layout: Layout, target: str | None) -> Layout:
    """Read the named column too, or else the usual names for a formation energy; any formula, and any relaxation."""
    look_for = (*layout.look_for, *FORMULA_NAMES, *COLUMNS)
    if target:
        return replace(layout, keep=(target,), look_for=look_for)
    return replace(layout, look_for=(*look_for, *E_FORM_NAMES))


def with_target(chunk: Chunk, target: str | None, unit: str | None = None) -> Chunk:
    """Put the energies under `TARGET`, converted from `unit`, or else from the one that their header states."""
    target = target or (ENERGY if holds_relaxations(chunk) else None)
    name = target or next((name for name in E_FORM_NAMES if name in chunk.columns.columns), None)
    advice = f"Name the energies with {option('target')}."
    name = name or require_column(chunk.header, [TARGET], chunk.origin, advice)
    header = typed_header(chunk, name)
    if unit is not None:
        _check_agreement(unit, header, chunk.origin)
        header = f"energy ({unit})"
    spelled = header_unit(header)
    n_atoms = atoms_as_typed(chunk) if spelled else None
    energies = energies_per_atom(
        chunk.columns.with_columns(chunk.columns[name].alias(header)), header, chunk.origin, n_atoms
    )
    as_typed = numbers(chunk.columns, name, chunk.origin)
    if len(lost := (energies.is_null() & as_typed.is_not_null()).arg_true()):
        row = row_name(chunk.columns, lost[0])
        raise InputError(f"{chunk.origin}, {row}: {spelled} needs a readable formula to divide by")
    added = energies.alias(TARGET), as_typed.alias(AS_TYPED), pl.lit(spelled or "eV/atom").alias(UNIT)
    return replace(chunk, columns=chunk.columns.with_columns(added))


def unit_named(text: str) -> EnergyUnit:
    """The unit that the option gives."""
    unit = parse_unit(text)
    if unit is None or unit.per is None:
        raise InputError(f"{option('unit', text)}: not a unit like eV/atom, meV/atom, eV/f.u., kJ/mol-atom or kJ/mol")
    return unit


def per_atom(values: Floats, unit: str, n_atoms: Floats) -> Floats:
    """Numbers in this unit as eV/atom. `n_atoms` is that of each formula as typed."""
    header = f"energy ({unit})"
    return energies_per_atom(pl.DataFrame({header: values}), header, unit, n_atoms).to_numpy()


def typed_formulas(chunk: Chunk) -> pl.Series:
    """Each row's formula as the table spells it; null where it has none."""
    name = next((name for name in FORMULA_NAMES if name in chunk.columns), None)
    if name is None or chunk.columns[name].dtype.is_nested():
        return pl.Series([None] * len(chunk), dtype=pl.String)
    return chunk.columns[name].cast(pl.String)


def atoms_as_typed(chunk: Chunk) -> Floats:
    """The atoms in each row's formula as typed; 0 where there is no readable one."""
    return parse_formulas(typed_formulas(chunk)).n_atoms


def _check_agreement(text: str, header: str, origin: str) -> None:
    """The option may settle what a header leaves open, such as whether its mole is one of atoms."""
    given = unit_named(text)
    spelled = header_unit(header) or ""
    stated = parse_unit(spelled)
    if stated is None:
        return
    is_open = stated.per is None or plain(spelled).rstrip("1").endswith(("mol", "mole"))
    if stated.electronvolts != given.electronvolts or (stated.per != given.per and not is_open):
        raise InputError(f"{origin}: {option('unit', text)} contradicts the column {header!r}; correct one of them")

"""Finding the energies to train on among a table's columns."""

from dataclasses import replace

from featurize.crystals.chunk import Chunk
from featurize.io.layouts import Layout
from featurize.io.tables.columns import E_FORM_NAMES, numbers, require_column
from train.data.dataset import TARGET


def layout_with_target(layout: Layout, target: str | None) -> Layout:
    """Read the named column too, or else the usual names for a formation energy."""
    if target:
        return replace(layout, keep=(target,))
    return replace(layout, look_for=(*layout.look_for, *E_FORM_NAMES))


def with_target(chunk: Chunk, target: str | None, thousands: bool = False) -> Chunk:
    """Put the energies under `TARGET`, as numbers."""
    name = target or next((name for name in E_FORM_NAMES if name in chunk.columns.columns), None)
    name = name or require_column(chunk.header, [TARGET], chunk.origin, "Name the energies with --target.")
    energies = numbers(chunk.columns, name, chunk.origin, thousands)
    return replace(chunk, columns=chunk.columns.with_columns(energies.alias(TARGET)))

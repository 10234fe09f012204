"""The shortlist: its table, and the data that the page filters and saves."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from featurize.crystals.elements import SYMBOLS
from featurize.crystals.formulas import parse_formulas
from featurize.io.element_lists import GROUPS, element_list
from featurize.io.output import new_record, write_table
from screen.predictions.schema import COMPETITOR_SCHEMA, RELAXED_SCHEMA, SCHEMA, has_relaxation, is_relaxed
from screen.reports.markup import definitions, text

#: The table's columns in order: each one's heading, and what it means.
_COLUMNS = {
    "rank": ("rank", "the place by chance of being a ground state or, without a hull, by formation energy"),
    "formula": ("formula", "the reduced formula"),
    "material_id": ("id", "as in the input; one that ends in … is whole in the saved CSV"),
    "e_above_hull_pred": ("above hull", "the predicted distance to the hull in eV/atom, negative below it"),
    "p_stable": ("chance stable", "the chance that DFT finds it on or below the hull"),
    "e_above_competitors": ("above competitors", "the same distance once predicted phases have joined the hull"),
    "p_ground_state": ("chance ground state", "the chance that it lies on or below that completed hull"),
    "e_form_pred": ("formation energy", "predicted, in eV/atom; the force field's for a relaxed row"),
    "e_form_std": ("±std", "the standard deviation of that energy, in eV/atom"),
    "relaxed": ("relaxed", "whether a force field relaxed it"),
    "e_form_one_pass": ("one pass", "the formation energy that was predicted without relaxing, in eV/atom"),
    "space_group": ("space group", "its number, at a tolerance of 0.1 Å"),
    "known_formula": ("known formula", "whether the hull has this formula, or the model was trained on its energy"),
    "n_duplicates": ("copies", "other rows with this structure, which are not listed"),
    "decomposes_to": (
        "competes with",
        "the phases at this composition, by share of the atoms; * marks a prediction",
    ),
    "flags": ("flags", "reasons to distrust the prediction"),
}
_LONGEST_TEXT = 120


def own_columns(chosen: pl.DataFrame) -> pl.DataFrame:
    """Without the columns that were only kept from the input, some of which may have names like ours."""
    ours = [*SCHEMA, *COMPETITOR_SCHEMA, "n_duplicates", "decomposes_to", "known_formula"]
    if has_relaxation(chosen.columns):
        ours += RELAXED_SCHEMA
    elif chosen["space_group"].dtype.is_integer():
        ours.append("space_group")
    return chosen.select(name for name in chosen.columns if name in ours)


def table(chosen: pl.DataFrame) -> str:
    """With an explanation of its columns. Those without a value are left out."""
    rows = chosen.with_columns(pl.col("flags").str.replace_all(",", ", "), rank=pl.int_range(1, pl.len() + 1))
    names = [name for name in _COLUMNS if name in rows.columns and rows[name].cast(pl.String).ne("").any()]
    head = []
    for name in names:
        heading, meaning = _COLUMNS[name]
        kind = "number" if rows[name].dtype.is_numeric() else "text"
        head.append(f'<th class="{kind}" data-name="{name}"><button title="{text(meaning)}">{heading}</button></th>')
    body = "\n".join(f"<tr>{''.join(map(_cell, names, row))}</tr>" for row in rows.select(names).iter_rows())
    meanings = {_COLUMNS[name][0]: f"{_COLUMNS[name][1]} ({name})" for name in names}
    return (
        f'<div class="scroll"><table id="shortlist"><thead><tr>{"".join(head)}</tr></thead>'
        f"<tbody>{body}</tbody></table></div>"
        f"<details><summary>What the columns mean</summary>{definitions(meanings, 'columns')}</details>"
    )


def _cell(name: str, value: bool | float | str | None) -> str:
    label = f'data-label="{_COLUMNS[name][0]}"'
    if isinstance(value, bool):
        return f"<td {label}>{'yes' if value else 'no'}</td>"
    if isinstance(value, int | float):
        return f'<td class="number" {label}>{value:{".3f" if isinstance(value, float) else "d"}}</td>'
    return f'<td class="{name}" {label}>{text(value, _LONGEST_TEXT)}</td>'


def table_data(chosen: pl.DataFrame, record: dict[str, Any]) -> dict[str, Any]:
    """What the page's script needs. The cells are those of our own CSV writer, and so are safe in a spreadsheet."""
    with TemporaryDirectory() as folder:
        saved = Path(folder, "shortlist.csv")
        write_table([chosen], saved, record | new_record("predictions") if record else None)
        cells = pl.read_csv(saved, infer_schema=False, glob=False)
    content = parse_formulas(chosen["formula"])
    symbols = pl.Series(SYMBOLS).str.to_lowercase()
    rows = [
        {
            "elements": symbols.gather(content.elements[content.rows == place]).to_list(),
            "words": f"{row['material_id'] or ''} {row['formula'] or ''}".lower(),
            "known": row["known_formula"],
            "relaxed": relaxed,
            "cells": cells.row(place),
        }
        for place, (row, relaxed) in enumerate(zip(chosen.iter_rows(named=True), is_relaxed(chosen), strict=True))
    ]
    members = {name: symbols.gather(element_list(name)).to_list() for name in GROUPS}
    return {"header": cells.columns, "rows": rows, "members": members | {symbol: [symbol] for symbol in symbols[1:]}}

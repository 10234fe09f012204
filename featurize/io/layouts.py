"""Which columns of a table hold the ids and the structures, and the chunk made from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Texts
from featurize.crystals.chunk import Chunk
from featurize.crystals.formulas import parse_formulas
from featurize.crystals.status import STATUS_NAMES, Status
from featurize.errors import InputError, first_line
from featurize.io.formats.parsers import parse_values
from featurize.io.output import RECORD_COLUMN, unescaped
from featurize.io.structure_columns import Parser, StructureColumns
from featurize.io.structures import optimade
from featurize.io.tables.columns import (
    DAMAGE,
    FORMULA_NAMES,
    ID_NAMES,
    LINE,
    NATIVE,
    STRUCTURE_NAMES,
    find_column,
    ids_as_given,
    listed,
    matches,
    numbers,
    require_column,
)
from featurize.options import option
from featurize.ward.features import FEATURE_LABELS

_KNOWN_NAMES = (
    *ID_NAMES,
    *NATIVE,
    *optimade.ARRAYS,
    *optimade.STATEMENTS,
    *FORMULA_NAMES,
    *FEATURE_LABELS,
    *("pbc", "status", "detail"),
)


@dataclass(frozen=True)
class Layout:
    """What the user has said about a table. The rest is recognised by name."""

    id_column: str | None = None
    structure_column: str | None = None
    keep: tuple[str, ...] = ()  #: columns to carry along; each must exist
    look_for: tuple[str, ...] = ()  #: columns to carry along where they exist
    #: rows may be just an id or a formula that points to a structure elsewhere; a blank id stays so
    references: bool = False

    @property
    def structure_names(self) -> list[str]:
        """The names under which one column may hold whole structures."""
        return [self.structure_column] if self.structure_column else list(STRUCTURE_NAMES)

    @property
    def other_names(self) -> list[str]:
        """Every other column name that could matter."""
        return [*filter(None, [self.id_column]), *self.keep, *self.look_for, *_KNOWN_NAMES]

    @property
    def names(self) -> list[str]:
        """Every column name that could matter."""
        return [*self.structure_names, *self.other_names]

    def ids(self, frame: pl.DataFrame, origin: str) -> pl.Series | None:
        """The ids as text, if the table has any."""
        if self.id_column:
            name: str | None = require_column(frame.columns, [self.id_column], origin)
        else:
            name = find_column(frame.columns, ID_NAMES, origin)
        if name is None:
            return None
        ids = ids_as_given(frame[name])
        is_our_csv = frame.columns[-3:] == [RECORD_COLUMN, LINE, DAMAGE]
        return ids.to_frame().select(unescaped(pl.first())).to_series() if is_our_csv else ids

    def holds_arrays(self, columns: Sequence[str]) -> bool:
        """Whether a table has the native layout, or OPTIMADE's."""
        return any(len(matches(columns, *names)) >= len(names) for names in (NATIVE, optimade.ARRAYS))

    def holds_structures(self, columns: Sequence[str]) -> bool:
        """Whether rows bring a structure or features, as against only an id or a formula."""
        named = matches(columns, *self.structure_names)
        return self.holds_arrays(columns) or bool(named) or FEATURE_LABELS[0] in columns


def to_chunk(
    frame: pl.DataFrame,
    layout: Layout,
    origin: str,
    first_row: int = 0,
    parse: Parser = parse_values,
    objects: Mapping[str, list[Any]] | None = None,
) -> Chunk:
    """Every row of the frame. `objects` has the columns of structures that are Python values, not text."""
    if set(frame.columns) <= {LINE, DAMAGE}:  # Nothing at all could be read from these rows.
        missing = [*filter(None, [layout.id_column]), *layout.keep, layout.structure_column or "structure"]
        frame = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in missing)
    columns = carried_columns(frame, layout, origin, first_row)
    try:
        structures = StructureColumns(frame, origin, layout.structure_column, parse, objects or {}).read()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{origin}: its structure columns are in no known layout ({first_line(error)})") from None
    if structures is not None:
        crystals, refusals = structures
        chunk = Chunk(origin, columns, crystals.compositions, crystals.status, crystals, None, frame.columns, refusals)
        return _with_damage(chunk, frame)
    if layout.references and layout.ids(frame, origin) is not None and not matches(frame.columns, *FORMULA_NAMES):
        frame = frame.with_columns(formula=pl.lit(None, pl.String))
    chunk = _of_formulas(frame, columns, origin)
    return _with_damage(_with_features(chunk, frame) if set(FEATURE_LABELS) <= set(frame.columns) else chunk, frame)


def carried_columns(frame: pl.DataFrame, layout: Layout, origin: str, first_row: int) -> pl.DataFrame:
    """`material_id` and the columns that the layout asks for. A row without an id gets its row number."""
    row_numbers = pl.int_range(first_row, first_row + len(frame), eager=True).cast(pl.String)
    if layout.references:
        row_numbers = row_numbers.clear(len(frame))
    ids = layout.ids(frame, origin)
    columns = {"material_id": row_numbers if ids is None else ids.fill_null(row_numbers)}
    for name in layout.keep:
        columns.setdefault(name, frame[require_column(frame.columns, [name], origin)])
    for name in (*layout.look_for, LINE):
        if found := find_column(frame.columns, [name], origin):
            columns.setdefault(name, frame[found])
    return pl.DataFrame(columns)


def _of_formulas(frame: pl.DataFrame, columns: pl.DataFrame, origin: str) -> Chunk:
    name = find_column(frame.columns, FORMULA_NAMES, origin)
    if name is None or frame[name].dtype.is_nested():
        advice = f"Name the column with {option('structure_column')}."
        raise InputError(f"{origin}: found no structures among {listed(frame.columns)}. {advice}")
    compositions = parse_formulas(frame[name])
    status = np.where(compositions.n_elements == 0, Status.UNREADABLE, Status.OK).astype(np.uint8)
    refusals: Texts = np.full(len(frame), None)
    rows = np.flatnonzero(status)
    for row, text in zip(rows, frame[name].gather(rows), strict=True):
        refusals[row] = f"{text!r:.60} is not a chemical formula" if text else "it has no formula"
    return Chunk(origin, columns, compositions, status, header=frame.columns, refusals=refusals)


def _with_features(chunk: Chunk, frame: pl.DataFrame) -> Chunk:
    """A row of a file of features keeps the status and the detail that the file gives it."""
    features = pl.DataFrame(numbers(frame, label, chunk.origin) for label in FEATURE_LABELS)
    values = np.ascontiguousarray(features.to_numpy(), np.float32)
    lacking = ~np.isfinite(values).all(axis=1)
    status = np.where(lacking, Status.UNREADABLE, chunk.status)
    refusals = np.where(lacking, "a feature is missing or not finite", np.asarray(chunk.refusals))
    if "status" in frame.columns:
        codes = {name: code for code, name in enumerate(STATUS_NAMES)}
        stated = frame["status"].cast(pl.String).replace_strict(codes, default=0).to_numpy()
        details = frame.get_column("detail", default=pl.Series([None] * len(frame))).cast(pl.String)
        status = np.where(stated > 0, stated, status)
        refusals = np.where(stated > 0, details.to_numpy(), refusals)
    return replace(chunk, status=status.astype(np.uint8), features=values, refusals=refusals)


def _with_damage(chunk: Chunk, frame: pl.DataFrame) -> Chunk:
    """A row that the table's reader found damaged is unreadable, whatever its cells gave."""
    if DAMAGE not in frame.columns or not (damaged := frame[DAMAGE].is_not_null().to_numpy()).any():
        return chunk
    status = np.where(damaged, Status.UNREADABLE, chunk.status).astype(np.uint8)
    refusals = np.where(damaged, ("the row " + frame[DAMAGE]).to_numpy(), np.asarray(chunk.refusals))
    crystals = None if chunk.crystals is None else replace(chunk.crystals, status=status)
    return replace(chunk, status=status, crystals=crystals, refusals=refusals)


def with_kept(frame: pl.DataFrame, chunk: Chunk) -> pl.DataFrame:
    """Add the columns asked for. One whose name is taken gets the prefix `input_`."""
    kept = chunk.columns.drop("material_id", LINE, strict=False)
    return frame.hstack([c.alias(f"input_{c.name}") if c.name in frame.columns else c for c in kept])

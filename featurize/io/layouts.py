"""Which columns of a table hold the ids and the structures, and the chunk made from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from featurize.crystals.batch import Crystals
from featurize.crystals.chunk import Chunk
from featurize.crystals.formulas import parse_formulas
from featurize.crystals.status import STATUS_NAMES, Status
from featurize.errors import InputError, first_line
from featurize.io.structures import columnar
from featurize.io.structures.parsers import parse_structures
from featurize.io.tables.columns import (
    DAMAGE,
    FORMULA_NAMES,
    ID_NAMES,
    LINE,
    find_column,
    listed,
    matches,
    numbers,
    require_column,
    texts,
)
from featurize.ward.features import FEATURE_LABELS

NATIVE = ("lattice", "species", "frac_coords")
_OPTIMADE = ("lattice_vectors", "species_at_sites", "cartesian_site_positions")
_STRUCTURE_NAMES = (
    "initial_structure",
    "structure",
    "cif",
    "atoms",
    "poscar",
    "computed_structure_entry",
    "entry",
)
Parser = Callable[[Sequence[str | None]], Crystals]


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
    def names(self) -> list[str]:
        """Every column name that could matter."""
        given = [name for name in (self.id_column, self.structure_column) if name]
        known = [*ID_NAMES, *NATIVE, *_OPTIMADE, *_STRUCTURE_NAMES, *FORMULA_NAMES, *FEATURE_LABELS]
        return [*given, *self.keep, *self.look_for, *known, "structure_features", "status"]

    def ids(self, frame: pl.DataFrame, origin: str) -> pl.Series | None:
        """The ids as text, if the table has any."""
        if self.id_column:
            return texts(frame[require_column(frame.columns, [self.id_column], origin)])
        name = find_column(frame.columns, ID_NAMES, origin)
        return texts(frame[name]) if name else None

    def holds_structures(self, columns: Sequence[str]) -> bool:
        """Whether rows bring a structure or features, as against only an id or a formula."""
        arrays = any(len(matches(columns, *names)) >= 3 for names in (NATIVE, _OPTIMADE))
        named = matches(columns, *filter(None, [self.structure_column]), *_STRUCTURE_NAMES)
        return arrays or bool(named) or FEATURE_LABELS[0] in columns


def to_chunk(
    frame: pl.DataFrame, layout: Layout, origin: str, first_row: int = 0, parse: Parser = parse_structures
) -> Chunk:
    """Every row of the frame. A row without an id gets its row number."""
    damaged = frame[DAMAGE].is_not_null().to_numpy() if DAMAGE in frame.columns else np.zeros(len(frame), bool)
    if set(frame.columns) <= {LINE, DAMAGE}:  # Nothing at all could be read from these rows.
        missing = [*filter(None, [layout.id_column]), *layout.keep, layout.structure_column or "structure"]
        frame = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in missing)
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
    try:
        crystals = _crystals(frame, layout, origin, parse)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{origin}: its structure columns are in no known layout ({first_line(error)})") from None
    if crystals is not None:
        status = np.where(damaged, Status.UNREADABLE, crystals.status)
        crystals = replace(crystals, status=status)
        return Chunk(
            origin, pl.DataFrame(columns), crystals.compositions, crystals.status, crystals, header=frame.columns
        )
    if layout.references and ids is not None and not matches(frame.columns, *FORMULA_NAMES):
        frame = frame.with_columns(formula=pl.lit(None, pl.String))
    return _without_structures(frame, pl.DataFrame(columns), damaged, origin)


def _crystals(frame: pl.DataFrame, layout: Layout, origin: str, parse: Parser) -> Crystals | None:
    def column(name: str) -> pl.Series | None:
        found = find_column(frame.columns, [name], origin)
        return frame[found] if found else None

    if layout.structure_column:
        name: str | None = require_column(frame.columns, [layout.structure_column], origin)
    else:
        for names in (NATIVE, _OPTIMADE):
            lattice, species, coords = map(column, names)
            if lattice is not None and species is not None and coords is not None:
                if names is NATIVE:
                    return columnar.from_arrays(lattice, species, coords)
                disordered = columnar.optimade_disorder(column("structure_features"), column("species"))
                return columnar.from_arrays(lattice, species, coords, True, disordered)
        name = find_column(frame.columns, _STRUCTURE_NAMES, origin)
    if name is None:
        return None
    if isinstance(frame[name].dtype, pl.Struct):
        return columnar.from_structs(frame[name])
    return parse(frame[name].cast(pl.String).to_list())


def _without_structures(frame: pl.DataFrame, columns: pl.DataFrame, damaged: np.ndarray, origin: str) -> Chunk:
    name = find_column(frame.columns, FORMULA_NAMES, origin)
    if name is None or frame[name].dtype.is_nested():
        raise InputError(
            f"{origin}: found no structures among {listed(frame.columns)}. Name the column with --structure-column."
        )
    compositions = parse_formulas(frame[name])
    status = np.where(damaged | (compositions.n_elements == 0), Status.UNREADABLE, Status.OK)
    if set(FEATURE_LABELS) <= set(frame.columns):
        features = pl.DataFrame(numbers(frame, label, origin) for label in FEATURE_LABELS)
        values = np.ascontiguousarray(features.to_numpy(), np.float32)
        status[~np.isfinite(values).all(axis=1)] = Status.UNREADABLE
        if "status" in frame.columns:
            codes = {name: code for code, name in enumerate(STATUS_NAMES)}
            stated = frame["status"].cast(pl.String).replace_strict(codes, default=0).to_numpy()
            status = np.where(stated > 0, stated, status)
        return Chunk(origin, columns, compositions, status.astype(np.uint8), None, values, frame.columns)
    return Chunk(origin, columns, compositions, status.astype(np.uint8), header=frame.columns)


def with_kept(frame: pl.DataFrame, chunk: Chunk) -> pl.DataFrame:
    """Add the columns asked for. One whose name is taken gets the prefix `input_`."""
    kept = chunk.columns.drop("material_id", LINE, strict=False)
    return frame.hstack([c.alias(f"input_{c.name}") if c.name in frame.columns else c for c in kept])

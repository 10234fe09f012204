"""A file of crystals that rows of predictions are looked up in, by id, formula or structure."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Ints, runs
from featurize.crystals.batch import Crystals
from featurize.crystals.chunk import Chunk
from featurize.crystals.formulas import parse_formulas
from featurize.io.layouts import Layout
from featurize.io.source import Source
from featurize.io.structures.columnar import from_arrays, native_columns
from featurize.io.tables.columns import texts
from featurize.io.tables.reading import Data
from featurize.runtime.resources import usable_cores
from screen.predictions.schema import INITIAL_SCHEMA, is_relaxed
from screen.shortlists.matching import leaders_by_matching
from screen.shortlists.primitive import primitive_cells
from screen.shortlists.structures import Screened, is_sound, relaxed_structures
from train.data.dataset import among

#: The column of composition keys, here and in the rows that are looked up.
COMPOSITION = "__composition"
_TEXTS = ("formula", "structure_key")
_SCHEMA = {"material_id": pl.String, COMPOSITION: pl.UInt64, "structure_key": pl.String, "has_structure": pl.Boolean}
#: Sites of the pairs that are matched in one call. It bounds the memory.
_SITES_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Catalogue:
    """What an input says of its crystals."""

    name: str
    rows: pl.DataFrame  #: `material_id`, `COMPOSITION` and `structure_key`, each null if not given, and `has_structure`
    crystals: Crystals  #: its sound structures of the wanted compositions, and the starts of those that were relaxed

    @classmethod
    def read(cls, data: Data, wanted: Ints) -> Self:
        """Read any input of structures, or a table of ids or formulas. `wanted` holds composition keys."""
        source = Source(data, Layout(look_for=(*_TEXTS, *INITIAL_SCHEMA), references=True))
        tables = [pl.DataFrame(schema=_SCHEMA)]
        batches = [no_crystals()]
        for chunk in source.chunks(usable_cores()):
            tables.append(_rows_of(chunk))
            if chunk.crystals is not None:
                usable = is_sound(chunk.crystals) & among(chunk.compositions.keys(), wanted)
                batches += _structures_of(chunk.take(np.flatnonzero(usable)))
        return cls(source.name, pl.concat(tables), Crystals.concat(batches))


def no_crystals() -> Crystals:
    """An empty batch."""
    return Crystals(np.zeros((0, 3, 3)), np.zeros(0), np.zeros((0, 3)), np.zeros(1), np.zeros(0))


def _rows_of(chunk: Chunk) -> pl.DataFrame:
    """A row without a structure, such as a failed job, may still state its formula."""
    blank = pl.repeat(None, len(chunk), dtype=pl.String, eager=True)
    formulas, keys = (texts(chunk.columns.get_column(name, default=blank)) for name in _TEXTS)
    found = [
        pl.when(pl.Series(compositions.n_elements > 0)).then(pl.Series(compositions.keys()))
        for compositions in (chunk.compositions, parse_formulas(formulas))
    ]
    has_structure = np.zeros(len(chunk), bool) if chunk.crystals is None else is_sound(chunk.crystals)
    columns: tuple[pl.Series | pl.Expr, ...] = (
        texts(chunk.columns["material_id"]),
        pl.coalesce(found),
        keys,
        pl.Series(has_structure),
    )
    return pl.select(column.alias(name) for column, name in zip(columns, _SCHEMA, strict=True)).cast(pl.Schema(_SCHEMA))


def _structures_of(chunk: Chunk) -> list[Crystals]:
    assert chunk.crystals is not None
    if not len(chunk) or not set(INITIAL_SCHEMA) <= set(chunk.columns.columns):
        return [chunk.crystals]
    lattice, frac_coords = (chunk.columns[name] for name in INITIAL_SCHEMA)
    starts = from_arrays(lattice, native_columns(chunk.crystals)["species"], frac_coords)
    return [chunk.crystals, starts.take(np.flatnonzero(is_sound(starts)))]


def structures_at_hand(rows: pl.DataFrame, screened: Screened | None) -> tuple[Ints, Crystals]:
    """Which rows have a structure, relaxed or else among the screened ones, and those structures."""
    relaxed = is_relaxed(rows).to_numpy()
    places = [np.flatnonzero(relaxed)]
    batches = [relaxed_structures(rows[places[0]]) if relaxed.any() else no_crystals()]
    if screened is not None:
        others = rows.with_row_index("__at").filter(~pl.Series(relaxed) & screened.covers())
        if len(others):
            places.append(others["__at"].to_numpy().astype(np.int64))
            batches.append(screened.structures(others))
    crystals = Crystals.concat(batches)
    sound = np.flatnonzero(is_sound(crystals))
    return np.concatenate(places)[sound], crystals.take(sound)


def matches_any(crystals: Crystals, references: Crystals) -> Bools:
    """Whether each crystal has the structure of some reference.

    It is tried against every reference with its composition and its size of primitive cell, until one matches.
    """
    found = np.zeros(len(crystals), bool)
    if not len(crystals) or not len(references):
        return found
    cells = primitive_cells(Crystals.concat([crystals, references]))
    kinds = pl.DataFrame({"composition": cells.compositions.keys(), "n_sites": cells.n_sites})
    kind = kinds.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy()
    rivals = len(crystals) + np.argsort(kind[len(crystals) :], kind="stable")
    turn = np.searchsorted(kind[rivals], kind[: len(crystals)], "left")
    stop = np.searchsorted(kind[rivals], kind[: len(crystals)], "right")
    while len(waiting := np.flatnonzero(~found & (turn < stop))):
        found[waiting] = _pairs_match(cells, waiting, rivals[turn[waiting]])
        turn += 1
    return found


def _pairs_match(cells: Crystals, rows: Ints, rivals: Ints) -> Bools:
    """Each pair is a group of its own, in which the second follows the first if they match."""
    matched = []
    for run in runs((np.r_[0, np.cumsum(2 * cells.n_sites[rows])], _SITES_AT_ONCE)):
        pairs = cells.take(np.column_stack([rivals[run], rows[run]]).ravel())
        places = np.arange(len(pairs))
        leader = leaders_by_matching(pairs, places // 2, np.zeros((len(pairs), 1)), np.inf, 2)
        matched.append(leader[1::2] == places[::2])
    return np.concatenate(matched)

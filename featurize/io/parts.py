"""Consecutive rows of an input, cut out cheaply and interpreted by whichever worker gets them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import polars as pl

from featurize.crystals.chunk import Chunk
from featurize.errors import InputError, first_line
from featurize.io.formats.parsers import Piece, parse_pieces, parse_values
from featurize.io.layouts import Layout, carried_columns, to_chunk
from featurize.io.structures.parsed import Parsed
from featurize.io.tables.columns import ID_NAMES, LINE, matches
from featurize.io.tables.records import Batch, Records, as_text, batches
from featurize.runtime.workers import in_parser_process

Item = TypeVar("Item")
Result = TypeVar("Result")
UNLIKE_TYPES = "a kept column has types in the input's files that no one type can hold"
#: Starting processes costs about as much as parsing this many structures.
_ROWS_WORTH_PROCESSES = 8_000
_BATCH_PIECES = 1024


class Pieces(Batch):
    """Structures from files of structures. Each is read on its own, whatever its neighbours hold."""

    items: Sequence[Piece]


def batched_pieces(pieces: Iterable[Piece]) -> Iterator[Pieces]:
    """A worker's share at a time."""
    return (Pieces(batch, first) for first, batch in batches(pieces, _BATCH_PIECES, lambda piece: len(piece.content)))


@dataclass(frozen=True)
class Part:
    """Consecutive rows of one table, or of a run of structure files, not yet interpreted."""

    origin: str
    first_row: int  #: from 0, over the whole input
    payload: pl.DataFrame | Records | Pieces
    layout: Layout
    kept_types: dict[Any, Any]  #: what the kept columns become, so that all the input's files agree
    input_rows: int = 0  #: a guess at the whole input's

    def __len__(self) -> int:
        return len(self.payload)

    def load(self, workers: int = 1) -> Chunk:
        """Interpret the rows. Parsers hold the GIL, so with several workers a long input gets processes."""
        is_long = max(self.first_row, self.input_rows) >= _ROWS_WORTH_PROCESSES
        in_process = workers > 1 and is_long

        def parse(values: Sequence[Any], expected: str | None) -> Parsed:
            is_text = all(isinstance(value, str) for value in values)
            return _call(partial(parse_values, expected=expected), values, in_process and is_text)

        if isinstance(self.payload, Pieces):
            chunk = self._of_pieces(self.payload, in_process)
        elif isinstance(self.payload, Records):
            frame, objects = self.payload.split(self.layout.other_names, self.layout.structure_names)
            chunk = to_chunk(frame, self.layout, self.origin, self.first_row, parse, objects)
        else:
            chunk = to_chunk(self.payload, self.layout, self.origin, self.first_row, parse)
        try:
            return replace(chunk, columns=chunk.columns.cast(self.kept_types)) if self.kept_types else chunk
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{self.origin}: {UNLIKE_TYPES} ({first_line(error)})") from None

    def _of_pieces(self, pieces: Pieces, in_process: bool) -> Chunk:
        is_text = all(piece.format != "object" for piece in pieces.items)
        parsed, fields = _call(parse_pieces, pieces.items, in_process and is_text)
        frame = _fields_frame(pieces, fields, self.layout)
        columns = carried_columns(frame, replace(self.layout, id_column=None), self.origin, self.first_row)
        crystals = parsed.crystals()
        chunk = Chunk(self.origin, columns, crystals.compositions, crystals.status, crystals)
        return replace(chunk, header=frame.columns, refusals=parsed.refusals)


def _call(function: Callable[[Item], Result], item: Item, in_process: bool) -> Result:
    """loky keeps a pool for each thread, so each worker asks for one process, not one for every worker."""
    return in_parser_process(function, item, 1) if in_process else function(item)


def _fields_frame(pieces: Pieces, fields: list[dict[str, Any]], layout: Layout) -> pl.DataFrame:
    """Each row's own id field, or else the id from its file's name; and the fields asked for, null where absent."""
    keys = [key for key in dict.fromkeys(key for row in fields for key in row) if isinstance(key, str)]
    id_names = [layout.id_column] if layout.id_column else ID_NAMES
    ids = [piece.id for piece in pieces.items]
    for key in reversed([key for name in id_names for key in matches(keys, name)]):
        ids = [as_text(row.get(key)) or name for row, name in zip(fields, ids, strict=True)]
    columns = {key: [as_text(row.get(key)) for row in fields] for key in matches(keys, *layout.keep, *layout.look_for)}
    columns |= {name: [None] * len(ids) for name in layout.keep if not matches(keys, name)}
    texts = [pl.Series(name, values, pl.String) for name, values in columns.items() if name != "material_id"]
    # A file's name may hold bytes that are not UTF-8.
    ids = [name if name.isascii() else name.encode(errors="replace").decode() for name in ids]
    return pl.DataFrame([pl.Series("material_id", ids, pl.String), *texts]).with_row_index(LINE, pieces.first_line)

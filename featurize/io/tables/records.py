"""JSON, JSON Lines and Python objects: one record a row, made into a frame by a worker."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import ijson
import numpy as np
import orjson
import polars as pl

from featurize.errors import InputError
from featurize.io.files.streams import File, Metered, TooLargeError
from featurize.io.structures.dicts import decode_json
from featurize.io.tables.columns import DAMAGE, ID_NAMES, LINE, matches

MAX_JSON_DEPTH = 1000
_BATCH_ROWS, _BATCH_BYTES = 512, 2 << 20
_READ_SIZE = 1 << 18  # ijson scans an unfinished string again after each read.
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_STRUCTURE_KEYS = {"sites", "lattice_mat"}
#: How a structure's own dict begins, as against a column of them.
_STRUCTURE_STARTS = {"@module", "@class", "lattice", "charge", *_STRUCTURE_KEYS}
_LIST_KEYS = ("entries", "data")


@dataclass(frozen=True)
class Records:
    """Dicts, undecoded lines of JSON, or structure objects."""

    items: Sequence[Any]
    first_line: int = 1

    def __len__(self) -> int:
        return len(self.items)

    def slice(self, offset: int, length: int) -> "Records":
        """As a frame's."""
        return Records(self.items[offset : offset + length], self.first_line + offset)

    def to_frame(self, wanted: Sequence[str] | None) -> pl.DataFrame:
        """A frame of text, like a CSV's: nested values are JSON. Unwanted columns are nulls."""
        rows = [_flattened(item) for item in self.items]
        names = list(dict.fromkeys(str(name) for row in rows for name in row or ()))
        read = set(names if wanted is None else matches(names, *wanted))
        columns = [
            pl.Series(name, [_text(row.get(name)) if row else None for row in rows], pl.String)
            if name in read
            else pl.Series(name, [None] * len(rows))
            for name in names
        ]
        damage = pl.Series(DAMAGE, [None if row else "is not a JSON object" for row in rows], pl.String)
        return pl.DataFrame([*columns, damage]).with_row_index(LINE, self.first_line)


def _flattened(item: Any) -> dict[str, Any] | None:
    """A record's fields, with those that Alexandria, OPTIMADE and pymatgen keep one level down."""
    if isinstance(item, bytes):
        try:
            item = decode_json(item)
        except (ValueError, RecursionError):
            return None
    if isinstance(item, str):
        return {"structure" if "\n" in item else "formula": item}
    if not isinstance(item, Mapping) or _STRUCTURE_KEYS & item.keys():
        own = item.get("properties") if isinstance(item, Mapping) else None
        own = own or getattr(item, "properties", None) or getattr(item, "info", None)
        return (dict(own) if isinstance(own, Mapping) else {}) | {"structure": item}
    flat: dict[str, Any] = {}
    for key in ("data", "attributes"):
        if isinstance(item.get(key), Mapping):
            flat |= item[key]
    return flat | {key: value for key, value in item.items() if value is not None or key not in flat}


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    try:
        return orjson.dumps(value, _jsonable, orjson.OPT_NON_STR_KEYS).decode()
    except TypeError:  # too deeply nested, or no structure at all
        return "?"


def _jsonable(value: Any) -> Any:
    """pymatgen structures and ASE atoms, told by their attributes so that neither is imported."""
    if hasattr(value, "frac_coords") and hasattr(value, "lattice"):
        species = [site.specie.symbol for site in value] if value.is_ordered else None
        return {"lattice_mat": value.lattice.matrix, "coords": value.frac_coords, "elements": species}
    if hasattr(value, "cart_coords"):  # a pymatgen molecule
        return {"lattice_mat": [0.0] * 9, "coords": value.cart_coords, "elements": value.atomic_numbers}
    if hasattr(value, "get_chemical_symbols"):
        mixed = any(list(o.values()) != [1] for o in value.info.get("occupancy", {}).values())
        species = None if mixed else value.numbers
        return {"lattice_mat": value.cell[:], "coords": value.positions, "elements": species, "cartesian": True}
    if hasattr(value, "structure"):
        return value.structure
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError


def batched(items: Iterable[Any]) -> Iterator[Records]:
    """Any records, a worker's share at a time."""
    batch: list[Any] = []
    first, size = 1, 0
    for item in items:
        batch.append(item)
        size += len(item) if isinstance(item, bytes) else 0
        if len(batch) == _BATCH_ROWS or size > _BATCH_BYTES:
            yield Records(batch, first)
            batch, first, size = [], first + len(batch), 0
    if batch:
        yield Records(batch, first)


def jsonl_lines(file: File) -> Iterator[bytes]:
    """The lines that are not blank."""
    with file.open() as stream:
        for line in stream.text():
            if not line.isspace():
                stream.record_ended()
                yield line.encode()


class _JsonStream:
    """What ijson reads. It has no limit on depth, and its memory grows with the square of it."""

    def __init__(self, stream: Metered, origin: str):
        self._text, self._origin, self._depth = stream.text(), origin, 0

    def read(self, size: int) -> bytes:
        data = self._text.read(size).encode()
        steps = np.frombuffer(data.translate(_DEPTH_STEPS, _NOT_BRACKETS), np.int8)
        if self._depth + steps.cumsum().max(initial=0) > MAX_JSON_DEPTH:
            raise TooLargeError(f"{self._origin}: nested deeper than the limit of {MAX_JSON_DEPTH}")
        self._depth += int(steps.sum())
        return data


def _stream(file: File, reader: Any, *prefix: str) -> Iterator[Any]:
    with file.blamed(ijson.JSONError), file.open() as stream:
        for item in reader(_JsonStream(stream, file.origin), *prefix, use_float=True, buf_size=_READ_SIZE):
            stream.record_ended()
            yield item


def json_records(file: File, wanted: Sequence[str] | None) -> Iterator[Any]:
    """The records of a list, of `{"entries": [...]}`, of a pandas table, or of `{id: structure}`."""
    keys, tabular = list[str](), False
    for prefix, event, value in _stream(file, ijson.parse):
        if event == "start_array" and prefix in ("", *_LIST_KEYS):
            rows = _stream(file, ijson.items, f"{prefix}.item".lstrip("."))
            if "columns" not in keys:
                return rows
            names = next(_stream(file, ijson.items, "columns"))  # pandas' "split" orientation
            return (dict(zip(names, row, strict=False)) for row in rows)
        tabular |= event == "start_map" and prefix in keys[-1:]
        if (prefix, event) == ("", "map_key"):
            keys.append(value)
            if value in _STRUCTURE_KEYS:
                return _stream(file, ijson.items, "")
            if len(keys) > 100:
                break
    if not tabular:
        return _stream(file, ijson.items, "")
    if not (columns := matches(keys, *wanted) if wanted else keys):
        pairs = _stream(file, ijson.kvitems, "")
        return ({ID_NAMES[0]: key} | (_flattened(value) or {}) for key, value in pairs)
    return _table_by_columns(file, columns)


def _cells(file: File, column: str) -> Iterator[tuple[str, Any]]:
    """The (row, value) pairs under one top-level key. Passing over other keys counts as progress."""
    with file.blamed(ijson.JSONError), file.open() as stream:

        def events() -> Iterator[tuple[str, str, Any]]:
            for event in ijson.parse(_JsonStream(stream, file.origin), use_float=True, buf_size=_READ_SIZE):
                if not event[0].startswith(f"{column}."):
                    stream.record_ended()
                yield event
                if event[:2] == (column, "end_map"):
                    return

        yield from ijson.kvitems(events(), column)


def _table_by_columns(file: File, columns: list[str]) -> Iterator[Any]:
    """pandas' default orientation, read in one pass a column; or else a single record."""
    for count, cells in enumerate(zip_longest(*(_cells(file, column) for column in columns))):
        rows = {cell and cell[0] for cell in cells}
        if count == 0 and (len(rows) > 1 or rows <= _STRUCTURE_STARTS):
            yield from _stream(file, ijson.items, "")
            return
        if len(rows) > 1:
            raise InputError(f"{file.origin}: its columns disagree on the name of row {count + 1}")
        yield {"id": cells[0][0]} | {column: cell[1] for column, cell in zip(columns, cells, strict=True)}

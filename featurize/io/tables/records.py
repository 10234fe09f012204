"""JSON, JSON Lines and Python objects: one record a row, made into a frame by a worker."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from typing import Any, Self

import ijson
import numpy as np
import orjson
import polars as pl

from featurize.errors import InputError
from featurize.io.files.streams import File, Metered, TooLargeError
from featurize.io.structures.dicts import decode_json, dict_cell
from featurize.io.structures.objects import STRUCTURE_KEYS, is_structure
from featurize.io.tables.columns import DAMAGE, ID_NAMES, LINE, NATIVE, STRUCTURE_NAMES, matches

MAX_JSON_DEPTH = 1000
_BATCH_ROWS, _BATCH_BYTES = 512, 2 << 20
_READ_SIZE = 1 << 18  # ijson scans an unfinished string again after each read.
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
#: How a structure's own dict begins, as against a column of them.
_STRUCTURE_STARTS = {"@module", "@class", "lattice", "charge", *STRUCTURE_KEYS}
_LIST_KEYS = ("entries", "data")
#: Where a single OPTIMADE entry keeps its attributes, bare or in a response, and where the entry is then.
_OPTIMADE_ENTRY = {"attributes": "", "data.attributes": "data"}
#: What Python writes for numbers that JSON does not have.
_NOT_FINITE = re.compile(rb"NaN|-?Infinity")
#: A read that ends in one of these may have stopped within an escape, or within one of those words.
_UNFINISHED = tuple("\\NaInfit-")


@dataclass(frozen=True)
class Batch:
    """Consecutive items of an input, one a row, which can be cut as a frame can."""

    items: Sequence[Any]
    first_line: int = 1

    def __len__(self) -> int:
        return len(self.items)

    def slice(self, offset: int, length: int) -> Self:
        """As a frame's."""
        return type(self)(self.items[offset : offset + length], self.first_line + offset)


class Records(Batch):
    """Dicts, undecoded lines of JSON, or structure objects."""

    def to_frame(self, wanted: Sequence[str] | None) -> pl.DataFrame:
        """A frame of text, like a CSV's: nested values are JSON. Unwanted columns are nulls."""
        return self.split(wanted, ())[0]

    def split(self, wanted: Sequence[str] | None, apart: Sequence[str]) -> tuple[pl.DataFrame, dict[str, list[Any]]]:
        """The frame, and the values of the columns named in `apart` as they are, without a trip through text."""
        rows = [_flattened(item) for item in self.items] if not apart else self._rows_with_cells(wanted, apart)
        names = list(dict.fromkeys(str(name) for row in rows for name in row or ()))
        read = set(names if wanted is None else matches(names, *wanted))
        columns = [
            pl.Series(name, [as_text(row.get(name)) if row else None for row in rows], pl.String)
            if name in read
            else pl.Series(name, [None] * len(rows))
            for name in names
        ]
        damage = pl.Series(DAMAGE, [None if row else "is not a JSON object" for row in rows], pl.String)
        values = {name: [row.get(name) if row else None for row in rows] for name in matches(names, *apart)}
        return pl.DataFrame([*columns, damage]).with_row_index(LINE, self.first_line), values

    def _rows_with_cells(self, wanted: Sequence[str] | None, apart: Sequence[str]) -> list[dict[str, Any] | None]:
        """A structure's dict gives way to its cell at once. Kept, it costs as much in garbage collection as to read."""

        @cache
        def is_only_structure(name: str) -> bool:
            return wanted is not None and bool(matches([name], *apart)) and not matches([name], *wanted)

        rows = []
        for row in map(_flattened, self.items):
            for name, value in row.items() if row else ():
                if row and type(value) is dict and is_only_structure(str(name)):
                    with suppress(Exception):  # Its row is parsed again, and then says what is wrong.
                        cell = dict_cell(value)
                        row[name] = cell._replace(coords=np.array(cell.coords, float))
            rows.append(row)
        return rows


def _flattened(item: Any) -> dict[str, Any] | None:
    """A record's fields, with those that Alexandria, OPTIMADE and pymatgen keep one level down."""
    if isinstance(item, bytes):
        try:
            item = decode_json(item)
        except (ValueError, RecursionError):
            return None
    if isinstance(item, str):
        return {"structure" if "\n" in item else "formula": item}
    if not isinstance(item, Mapping) or STRUCTURE_KEYS & item.keys():
        own = item.get("properties") if isinstance(item, Mapping) else None
        own = own or getattr(item, "properties", None) or getattr(item, "info", None)
        own = {str(key): value for key, value in own.items()} if isinstance(own, Mapping) else {}
        shadowing = matches(own, *STRUCTURE_NAMES, *NATIVE) if own else ()
        return {key: value for key, value in own.items() if key not in shadowing} | {"structure": item}
    flat: dict[str, Any] = {}
    for key in ("data", "attributes"):
        if isinstance(item.get(key), Mapping):
            flat |= item[key]
    return flat | {key: value for key, value in item.items() if value is not None or key not in flat}


def records_by_id(structures: Mapping[Any, Any]) -> list[Mapping[str, Any]] | None:
    """The rows of `{id: structure}`; None if the mapping is itself one structure or record."""
    values = [value for value in structures.values() if value is not None]
    n_structures = sum(is_structure(value) or (isinstance(value, str) and "\n" in value) for value in values)
    n_known_names = len(matches(map(str, structures), *STRUCTURE_NAMES, *ID_NAMES))
    if not n_structures or n_known_names == len(structures):
        return None
    if n_structures < len(values) and (n_known_names or n_structures == 1):
        return None
    rows = (_flattened(value) if is_structure(value) else {"structure": value} for value in structures.values())
    return [(row or {}) | {ID_NAMES[0]: str(key)} for key, row in zip(structures, rows, strict=True)]


def as_text(value: Any) -> str | None:
    """A value as a cell of text: JSON, unless it is text already."""
    if value is None or isinstance(value, str):
        return value
    try:
        return orjson.dumps(value, _jsonable, orjson.OPT_NON_STR_KEYS).decode()
    except TypeError:  # too deeply nested, or of a type that JSON does not have
        return "?"


def _jsonable(value: Any) -> Any:
    """For columns that are kept, and hulls' tables. The structures to screen never come this way."""
    if hasattr(value, "as_dict"):
        return value.as_dict()
    if hasattr(value, "get_chemical_symbols"):
        return {"lattice_mat": value.cell[:], "coords": value.positions, "elements": value.numbers, "cartesian": True}
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError


def batched(items: Iterable[Any]) -> Iterator[Records]:
    """Any records, a worker's share at a time."""
    for first, batch in batches(items, _BATCH_ROWS, lambda item: len(item) if isinstance(item, bytes) else 0):
        yield Records(batch, first)


def batches(items: Iterable[Any], n_rows: int, size_of: Callable[[Any], int]) -> Iterator[tuple[int, list[Any]]]:
    """Lists of `n_rows` items, or fewer if they are large, each after its first item's number from 1."""
    batch: list[Any] = []
    first, size = 1, 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) == n_rows or size > _BATCH_BYTES:
            yield first, batch
            batch, first, size = [], first + len(batch), 0
    if batch:
        yield first, batch


def jsonl_lines(file: File) -> Iterator[bytes]:
    """The lines that are not blank."""
    with file.open() as stream:
        for line in stream.text():
            if not line.isspace():
                stream.record_ended()
                yield line.encode()


class _JsonStream:
    """What ijson reads. It refuses NaN, has no limit on depth, and its memory grows with the square of that."""

    def __init__(self, stream: Metered, origin: str):
        self._text = stream.text()
        self._origin = origin
        self._depth = 0
        self._in_string = False

    def read(self, size: int) -> bytes:
        text = self._text.read(size)
        while text.endswith(_UNFINISHED) and (more := self._text.read(size)):
            text += more
        data = self._with_nulls(text.encode())
        steps = np.frombuffer(data.translate(_DEPTH_STEPS, _NOT_BRACKETS), np.int8)
        if self._depth + steps.cumsum().max(initial=0) > MAX_JSON_DEPTH:
            raise TooLargeError(f"{self._origin}: nested deeper than the limit of {MAX_JSON_DEPTH}")
        self._depth += int(steps.sum())
        return data

    def _with_nulls(self, data: bytes) -> bytes:
        """Null for each NaN or Infinity outside a string, which the number of quotes before it tells."""
        unescaped = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ") if b"\\" in data else data
        counted = 0

        def replacement(found: re.Match[bytes]) -> bytes:
            nonlocal counted
            self._in_string ^= unescaped.count(b'"', counted, found.start()) % 2 == 1
            counted = found.start()
            return found[0] if self._in_string else b"null"

        if b"NaN" in data or b"Infinity" in data:
            data = _NOT_FINITE.sub(replacement, data)
        self._in_string ^= unescaped.count(b'"', counted) % 2 == 1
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
            if value in STRUCTURE_KEYS:
                return _stream(file, ijson.items, "")
            if len(keys) > 100:
                break
        if event == "map_key" and value == "species_at_sites" and prefix in _OPTIMADE_ENTRY:
            return _stream(file, ijson.items, _OPTIMADE_ENTRY[prefix])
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

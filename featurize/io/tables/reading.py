"""A table in any format, on disk or in memory, as frames."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeGuard

import polars as pl

from featurize.crystals.arrays import Floats
from featurize.errors import InputError
from featurize.io.files.streams import File
from featurize.io.structures.objects import is_structure
from featurize.io.tables.columns import DAMAGE, row_name
from featurize.io.tables.parquet import parquet_frames
from featurize.io.tables.records import Records, batched, json_records, jsonl_lines, records_by_id
from featurize.io.tables.spreadsheets import csv_frames, excel_frames


class PymatgenStructure(Protocol):
    """As `pymatgen.core.Structure`, which is not imported for the sake of a type."""

    @property
    def frac_coords(self) -> Floats: ...


class PymatgenEntry(Protocol):
    """As `ComputedStructureEntry`."""

    @property
    def structure(self) -> PymatgenStructure: ...


class AseAtoms(Protocol):
    """As `ase.Atoms`."""

    def get_chemical_symbols(self) -> list[str]: ...


class PandasFrame(Protocol):
    """As `pandas.DataFrame`."""

    def reset_index(self) -> "PandasFrame": ...


#: A path, folder or glob; or one structure as an object, a dict or text.
One = str | os.PathLike[str] | PymatgenStructure | PymatgenEntry | AseAtoms | Mapping[str, Any]
#: One of those or any number of them; `{id: structure}`; or a frame.
Data = One | Iterable[One] | Mapping[Any, One] | pl.DataFrame | pl.LazyFrame | PandasFrame
Payload = pl.DataFrame | Records


def read_table(data: Data, expected: Sequence[str], name: str = "the table") -> tuple[pl.DataFrame, str]:
    """One whole table with the `expected` columns that it has, and its name for messages."""
    frames = list(table_frames(data, expected, name))
    origin = str(data) if is_path(data) else name
    if not sum(map(len, frames)):
        raise InputError(f"{origin}: no rows")
    return pl.concat(frames, how="diagonal_relaxed"), origin


def table_frames(
    data: Data, expected: Sequence[str], name: str = "the table", all_columns: bool = False
) -> Iterator[pl.DataFrame]:
    """A table piece by piece. Unlike a candidate, a damaged row here is an error."""
    payloads: Iterable[Payload]
    if is_path(data):
        if not Path(data).is_file():
            raise InputError(f"{data}: no such file")
        name, payloads = str(data), table_payloads(File.known(Path(data)), expected, all_columns)
    else:
        rows = in_memory(data)
        payloads = [rows] if isinstance(rows, pl.DataFrame) else batched(rows)
    for payload in payloads:
        frame = payload.to_frame(None if all_columns else expected) if isinstance(payload, Records) else payload
        if DAMAGE in frame.columns and (damaged := frame[DAMAGE].is_not_null()).any():
            index = damaged.arg_true()[0]
            raise InputError(f"{name}, {row_name(frame, index)}: {frame[DAMAGE][index]}")
        yield frame


def table_payloads(file: File, names: Sequence[str], all_columns: bool = False) -> Iterator[Payload]:
    """A file's rows, a batch at a time. Columns other than `names` may be left unread."""
    match file.format:
        case "parquet":
            yield from parquet_frames(file, None if all_columns else names)
        case "csv":
            yield from csv_frames(file, names)
        case "excel":
            yield from excel_frames(file, names)
        case "jsonl":
            yield from batched(jsonl_lines(file))
        case "json":
            yield from batched(json_records(file, names))
        case _:
            raise InputError(f"{file.origin}: not a table")


def is_path(item: object) -> TypeGuard[str | os.PathLike[str]]:
    """A structure's text has several lines, and a path has one."""
    return isinstance(item, os.PathLike) or (isinstance(item, str) and "\n" not in item)


def in_memory(data: Any) -> pl.DataFrame | Sequence[Any]:
    """Rows that are not in files, as a frame or as one record or structure each."""
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if isinstance(data, pl.DataFrame):
        return data.to_dicts() if pl.Object in data.dtypes else data
    if hasattr(data, "reset_index") and hasattr(data, "columns"):  # pandas; ids are often its index
        return list(data.reset_index(drop=data.index.name in (None, *data.columns)).to_dict("records"))
    if isinstance(data, Mapping):
        return records_by_id(data) or [data]
    if isinstance(data, str) or (not hasattr(data, "iloc") and is_structure(data)):
        return [data]
    if not isinstance(data, Iterable):
        raise InputError(f"an object of type {type(data).__name__} is neither a path, a table nor structures")
    return list(data)

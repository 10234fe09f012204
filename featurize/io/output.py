"""Tables written whole or not at all, and never over an input."""

import gzip
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from featurize.errors import InputError
from featurize.io.files.streams import File
from featurize.io.tables.parquet import FORMAT_VERSIONS, RECORD_KEY
from featurize.runtime.files import remove_abandoned, replacing, writing

#: In a CSV, the column whose first cell holds what parquet keeps in its metadata.
RECORD_COLUMN = "provenance"
_ROW_GROUP_BYTES = 16 << 20
# A spreadsheet would run a cell that starts like this. A leading apostrophe makes it text.
_FORMULA = r"^('*[=+\-@\t\r])"


def new_record(kind: str, **facts: Any) -> dict[str, Any]:
    """What a file of ours says about itself."""
    release = version("irnet-screen")
    return {"kind": kind, "format_version": FORMAT_VERSIONS[kind], "version": release, **facts}


def check_output(path: Path, inputs: Iterable[Any], formats: Sequence[str] | None = ("parquet", "csv")) -> None:
    """Refuse, before any work is done, an output that cannot be written or that is an input."""
    name = path.name.lower()
    if formats and (File.at(path).format not in formats or not name.endswith(_TABLE_ENDINGS)):
        raise InputError(f"{path}: the output's name must end in {' or '.join('.' + f for f in formats)}")
    if path.is_dir():
        raise InputError(f"{path}: is a folder; the output must be a file")
    for given in inputs if path.exists() else ():
        if isinstance(given, str | os.PathLike) and Path(given).exists() and path.samefile(given):
            raise InputError(f"{path}: is also an input, and would be lost; choose another output")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: cannot write in that folder")
    remove_abandoned(path.parent)


_TABLE_ENDINGS = (".parquet", ".pq", ".csv", ".csv.gz")


def write_table(
    frames: Iterable[pl.DataFrame], path: Path, record: dict[str, Any] | None = None, scratch: Path | None = None
) -> None:
    """Stream frames to parquet or CSV, by the name's ending."""
    write = _write_parquet if File.at(path).format == "parquet" else _write_csv
    with replacing(path, scratch) as temporary:
        write(iter(frames), temporary, json.dumps(record) if record else None)


def regrouped(frames: Iterable[pl.DataFrame], size: float) -> Iterator[pl.DataFrame]:
    """The same rows in frames of at least `size` bytes, but for the last."""
    waiting: list[pl.DataFrame] = []
    held = 0.0
    for frame in frames:
        waiting.append(frame)
        if (held := held + frame.estimated_size()) >= size and len(frame):
            yield pl.concat(waiting)
            waiting, held = [], 0
    if waiting:
        yield pl.concat(waiting)


def _write_parquet(frames: Iterator[pl.DataFrame], path: Path, record: str | None) -> None:
    tables = (frame.to_arrow() for frame in regrouped(frames, _ROW_GROUP_BYTES))
    first = next(tables)
    # Floats hardly compress, and trying would take longer than computing them.
    others = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    plain = all(not pa.types.is_nested(field.type) for field in first.schema)
    codecs = {name: "zstd" if name in others else "none" for name in first.schema.names} if plain else "zstd"
    schema = first.schema.with_metadata({RECORD_KEY: record} if record else {})
    with pq.ParquetWriter(path, schema, compression=codecs, use_dictionary=False, write_statistics=False) as writer:
        writer.write_table(first)
        del first
        for table in tables:
            writer.write_table(table)


def _write_csv(frames: Iterator[pl.DataFrame], path: Path, record: str | None) -> None:
    with gzip.open(path, "wb", 4) if path.suffix.lower() == ".gz" else path.open("wb") as file:
        for index, frame in enumerate(regrouped(frames, 1)):
            nested = (name for name, kind in frame.schema.items() if kind.is_nested())
            as_json = (pl.struct(v=name).struct.json_encode().str.slice(5).str.head(-1).alias(name) for name in nested)
            cells = frame.with_columns(as_json).with_columns(_as_text(pl.col(pl.String)))
            if record is not None:  # A table without rows has only its header to hold it.
                name = RECORD_COLUMN if index or len(cells) else f"{RECORD_COLUMN} {record}"
                first = (pl.int_range(pl.len()) == 0) & (index == 0)
                cells = cells.with_columns(pl.when(first).then(pl.lit(record)).alias(name))
            cells.columns = pl.select(_as_text(pl.lit(pl.Series(cells.columns)))).to_series().to_list()
            file.write(cells.write_csv(include_header=index == 0).encode())


def _as_text(text: pl.Expr) -> pl.Expr:
    number = text.str.contains(r"^[-+]?[\d.,]+([eE][-+]?\d+)?$")
    return pl.when(number).then(text).otherwise(text.str.replace(_FORMULA, "'$1"))


def unescaped(text: pl.Expr) -> pl.Expr:
    """A text column of one of our CSVs as it was before it was made safe for spreadsheets."""
    return text.str.replace("^'" + _FORMULA[1:], "$1")


def scan(path: Path) -> pl.LazyFrame:
    """A table that we wrote."""
    if path.suffix.lower() in (".parquet", ".pq"):
        return pl.scan_parquet(path, glob=False)
    return pl.scan_csv(path, glob=False, schema_overrides={"material_id": pl.String}, infer_schema_length=None)

"""Parquet, read a slice at a time from any row, and the record that our own files carry."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, cast

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from featurize.errors import InputError
from featurize.io.files.streams import File, TooLargeError
from featurize.io.tables.columns import LINE, matches

#: The key, in a file's metadata, of a JSON object with `kind`, `format_version` and provenance.
RECORD_KEY = "irnet_screen"
FORMAT_VERSIONS = {"features": 1, "predictions": 1}
_BATCH_ROWS, _BATCH_BYTES = 2048, 16 << 20
#: Of a row group's average row: two million sites. Smaller rows are read, and get a status.
_MAX_ROW_BYTES = 64 << 20


def check_version(record: dict[str, Any], origin: str) -> None:
    """Refuse a file that a later release wrote."""
    version = record.get("format_version", 0)
    if not isinstance(version, int) or version > FORMAT_VERSIONS.get(record.get("kind", ""), 0):
        raise InputError(f"{origin}: format version {version} is newer than this release; upgrade irnet-screen")


def _open(file: File) -> pq.ParquetFile:
    return pq.ParquetFile(file.seekable(), buffer_size=1 << 20, pre_buffer=False)


def parquet_rows(file: File) -> int:
    """The number of rows, from the footer."""
    with file.blamed(pa.ArrowException), _open(file) as reader:
        return int(reader.metadata.num_rows)


def parquet_schema(file: File) -> pl.Schema:
    """The columns' types, from the footer."""
    with file.blamed(pa.ArrowException, pl.exceptions.PolarsError), _open(file) as reader:
        return pl.Schema(reader.schema_arrow)


def parquet_record(file: File) -> dict[str, Any]:
    """What a file of ours says about itself; empty for any other."""
    with file.blamed(pa.ArrowException, ValueError), _open(file) as reader:
        record = dict(json.loads((reader.metadata.metadata or {}).get(RECORD_KEY.encode(), "{}")))
    check_version(record, file.origin)
    return record


def parquet_frames(file: File, wanted: Sequence[str] | None, start: int = 0) -> Iterator[pl.DataFrame]:
    """Rows from `start` on. Columns that are not wanted are left unread, as nulls."""
    parquet_record(file)
    with file.blamed(pa.ArrowException, pl.exceptions.PolarsError), _open(file) as reader:
        names = reader.schema_arrow.names
        read = names if wanted is None else matches(names, *wanted)
        unread = [pl.lit(None).alias(name) for name in names if name not in read]
        first = 0
        for group in range(reader.num_row_groups):
            size = reader.metadata.row_group(group).num_rows
            if first + size <= start or not size:
                first += size
                continue
            if (row_bytes := _decoded_bytes(reader, group, read) / size) > _MAX_ROW_BYTES:
                raise TooLargeError(f"{file.origin}: one record is over the limit of {_MAX_ROW_BYTES >> 20} MB")
            n_rows = max(1, int(_BATCH_BYTES / max(row_bytes, _BATCH_BYTES / _BATCH_ROWS)))
            for batch in reader.iter_batches(n_rows, [group], read or names[:1], use_threads=False):
                frame = cast(pl.DataFrame, pl.from_arrow(batch)).with_row_index(LINE, first + 1)
                skipped, first = max(start - first, 0), first + len(frame)
                if skipped < len(frame):
                    yield frame.slice(skipped).with_columns(unread)


def _decoded_bytes(reader: pq.ParquetFile, group: int, names: Sequence[str]) -> int:
    """About what these columns of a row group take in memory, from the footer. Repeats take next to nothing on disk."""
    facts = reader.metadata.row_group(group)
    starts = tuple(f"{name}." for name in names)
    chunks = (facts.column(index) for index in range(facts.num_columns))
    return sum(
        max(chunk.total_uncompressed_size, 8 * chunk.num_values)
        for chunk in chunks
        if f"{chunk.path_in_schema}.".startswith(starts)
    )

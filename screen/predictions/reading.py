"""Finished predictions, from one file or from the shards of one run, read piece by piece."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import polars as pl

from featurize.errors import InputError
from featurize.io.files.listings import Listing, folder_files
from featurize.io.files.streams import File
from featurize.io.output import RECORD_COLUMN, regrouped, unescaped
from featurize.io.source import Source
from featurize.io.tables.columns import DAMAGE, ids_as_given, matches, numbers, require_column
from featurize.io.tables.parquet import check_version, parquet_record
from featurize.io.tables.reading import Data, is_path, table_frames
from featurize.io.tables.units import energies_per_atom
from screen.predictions.schema import RELAXED_SCHEMA, SCHEMA, has_relaxation
from train.storage.model import UNKNOWN_SCALE, scale_name

_FRAME_BYTES = 8 << 20
#: Their headers may state another unit.
_ENERGIES = ("e_form_pred", "e_hull_ref", "e_above_hull_pred", "e_form_std", "e_form_one_pass")
#: A CSV does not tell their nulls from empty text.
_NEVER_BLANK = ("formula", "detail", "structure_key")


@dataclass(frozen=True)
class Predictions:
    """`frames()` can be called again and again. `record` is empty for another program's table."""

    name: str
    record: dict[str, Any]
    frames: Callable[[], Iterable[pl.DataFrame]]
    paths: Sequence[Path] = ()

    @classmethod
    def open(cls, data: Data, expected: Sequence[str] = ()) -> Self:
        """Files, a glob, a folder or frames. A missing, doubled or mismatched shard is refused."""
        items = list(data) if isinstance(data, list | tuple) else [data]
        tables = [t for item in items for t in (_paths(Path(item)) if is_path(item) else [item])]
        paths = [table for table in tables if isinstance(table, Path)]
        if not tables:
            raise InputError(f"{items[0] if items else 'the input'}: no predictions")
        if len({path.resolve() for path in paths}) < len(paths):
            raise InputError("the same predictions file is given twice")
        names = [str(table) if isinstance(table, Path) else "the predictions" for table in tables]
        records = list(map(read_record, tables))
        order = _check_together(names, records)

        def frames() -> Iterator[pl.DataFrame]:
            each = (_typed_frames(tables[i], names[i], bool(records[i]), expected) for i in order)
            return chain.from_iterable(regrouped(one, _FRAME_BYTES) for one in each)

        name = names[0] if len(names) == 1 else f"{names[0]} …"
        record = records[0] | {"shard": None} if records[0] else {}
        return cls(name, record, frames, paths)

    def energy_scale(self, stated: str | None = None) -> str:
        """The recorded scale, or else the stated one."""
        recorded = self.record.get("energy_scale", UNKNOWN_SCALE)
        return scale_name(stated) if recorded == UNKNOWN_SCALE else str(recorded)


def _paths(given: Path) -> list[Path]:
    if not given.is_dir():
        return list(Source(given).paths)
    tables = Listing(given, (file for file in folder_files(given) if file.format in ("parquet", "csv")))
    return [file.path for file in tables if file.path]


def with_record(frame: pl.DataFrame, record: dict[str, Any]) -> pl.DataFrame:
    """A frame has no metadata, so one that is handed to the user carries its record as a column."""
    return frame.with_columns(pl.lit(json.dumps(record)).alias(RECORD_COLUMN))


def read_record(table: Data) -> dict[str, Any]:
    """What a table of ours says about itself."""
    if isinstance(table, Path) and File.at(table).format == "parquet" and (record := parquet_record(File.at(table))):
        return record
    name = str(table) if isinstance(table, Path) else "the predictions"
    for frame in table_frames(table, [RECORD_COLUMN, *SCHEMA]):
        if not (columns := [column for column in frame.columns if column.startswith(RECORD_COLUMN)]):
            break
        cells = pl.concat([pl.Series(columns).str.strip_prefix(RECORD_COLUMN), frame[columns[0]].cast(pl.String)])
        if len(cells := cells.filter(cells.str.contains('"format_version"'))):
            try:
                record = dict(json.loads(cells[0]))
            except (ValueError, TypeError):
                raise InputError(f"{name}: its {RECORD_COLUMN} cell is damaged") from None
            check_version(record, name)
            return record
    return {}


def _check_together(names: list[str], records: list[dict[str, Any]]) -> list[int]:
    """The order to read the tables in."""
    shards = [record.get("shard") for record in records]
    shared_keys = ["model_digest", "hull_digest"]
    if any(shards):
        shared_keys += ["input_digest", "options"]
    for name, record, shard in zip(names, records, shards, strict=True):
        for key in shared_keys:
            if record.get(key) != records[0].get(key):
                raise InputError(
                    f"{name} and {names[0]} do not belong together: their {key.split('_')[0]} is not the same"
                )
        if any(shards) and (not shard or not shards[0] or shard[1] != shards[0][1]):
            raise InputError(f"{name} and {names[0]} are not shards of one run")
    if not shards[0]:
        return list(range(len(names)))
    indices = [shard[0] for shard in shards if shard]
    count = shards[0][1]
    if doubled := [index for index in indices if indices.count(index) > 1]:
        raise InputError(f"shard {doubled[0]}/{count} is given twice")
    if missing := sorted(set(range(count)) - set(indices)):
        raise InputError(f"{names[0]}: shard {', '.join(f'{i}/{count}' for i in missing[:10])} of this run is missing")
    return sorted(range(count), key=indices.__getitem__)


def _typed_frames(table: Data, name: str, ours: bool, expected: Sequence[str]) -> Iterator[pl.DataFrame]:
    """All columns; those of the contract under their own names and types, as a CSV has neither."""
    escaped = ours and isinstance(table, Path) and File.at(table).format == "csv"
    for frame in table_frames(table, [*SCHEMA, *expected], name, all_columns=True):
        frame = frame.with_columns(unescaped(pl.col(pl.String))) if escaped else frame
        schema = SCHEMA | {"n_duplicates": pl.Int64} | (RELAXED_SCHEMA if has_relaxation(frame.columns) else {})
        for column, kind in schema.items():
            if column not in frame.columns:
                if not matches(frame.columns, column):
                    continue
                header = require_column(frame.columns, [column], name)
                if column in _ENERGIES:
                    frame = frame.with_columns(energies_per_atom(frame, header, name).alias(header))
                frame = frame.rename({header: column})
            if frame[column].dtype != kind:
                frame = frame.with_columns(_converted(frame, column, kind, name))
        blank_as_null = (pl.col(column).replace("", None) for column in _NEVER_BLANK if column in frame.columns)
        yield frame.with_columns(blank_as_null).drop(f"^{RECORD_COLUMN}( \\{{.*)?$", DAMAGE, strict=False)


def _converted(frame: pl.DataFrame, column: str, kind: Any, name: str) -> pl.Series:
    values = frame[column]
    if kind in (pl.Float64, pl.Int64):
        return numbers(frame, column, name).cast(kind, strict=False)
    if kind == pl.Boolean:
        return values.cast(pl.String).str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
    if kind == pl.String:
        return ids_as_given(values)
    if values.dtype == pl.String:  # A CSV holds a list as JSON.
        values = values.replace("null", None).str.extract_all(r"[^\s,\[\]]+")
    return values.cast(kind, strict=False)

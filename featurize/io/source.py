"""Any input as a stream of parts: cheap to cut here, and loaded by whichever worker gets them."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import polars as pl

from featurize.crystals.batch import Crystals
from featurize.crystals.chunk import Chunk
from featurize.errors import InputError, first_line
from featurize.io.files.listings import Listing, archive_files, folder_files, glob_files
from featurize.io.files.streams import File
from featurize.io.layouts import Layout, to_chunk
from featurize.io.output import regrouped
from featurize.io.structures.parsers import parse_structures
from featurize.io.structures.splitting import structure_records
from featurize.io.tables.columns import LINE, require_column
from featurize.io.tables.parquet import parquet_frames, parquet_record, parquet_rows, parquet_schema
from featurize.io.tables.reading import Data, Payload, in_memory, is_path, table_payloads
from featurize.io.tables.records import Records, batched
from featurize.runtime.workers import in_parser_process, parallel_map

log = logging.getLogger(__name__)
_ONE_STRUCTURE_FORMATS = ("cif", "poscar", "xyz")
#: A part is about this much of a table, which a core screens in a few tenths of a second.
PART_BYTES = 700_000
#: Starting processes costs more than parsing this many structures, divided by the workers, in threads.
_ROWS_BEFORE_PROCESSES = 60_000
_UNLIKE = "a kept column has types in the input's files that no one type can hold"


@dataclass(frozen=True)
class Part:
    """Consecutive rows of one file, not yet interpreted."""

    origin: str
    first_row: int  #: from 0, over the whole input
    payload: Payload
    layout: Layout
    kept_types: dict[Any, Any]  #: what the kept columns become, so that all the input's files agree

    def __len__(self) -> int:
        return len(self.payload)

    def frame(self) -> pl.DataFrame:
        """The rows as a table."""
        return self.payload.to_frame(self.layout.names) if isinstance(self.payload, Records) else self.payload

    def load(self, workers: int = 1) -> Chunk:
        """Interpret the rows. Parsers hold the GIL, so with several workers they get processes."""

        def parse(texts: Sequence[str | None]) -> Crystals:
            if workers == 1 or self.first_row * workers < _ROWS_BEFORE_PROCESSES:
                return parse_structures(texts)
            return in_parser_process(parse_structures, texts, workers)

        chunk = to_chunk(self.frame(), self.layout, self.origin, self.first_row, parse)
        try:
            return replace(chunk, columns=chunk.columns.cast(self.kept_types)) if self.kept_types else chunk
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{self.origin}: {_UNLIKE} ({first_line(error)})") from None


class Source:
    """Rows in a fixed order, from files or from memory."""

    def __init__(self, data: Data, layout: Layout | None = None):
        self.layout, self._listings = layout or Layout(), list[Iterable[File]]()
        self._memory: Any = None
        items = [data] if isinstance(data, str | os.PathLike) else data
        if isinstance(items, list | tuple) and items and all(map(is_path, items)):
            self.name = ", ".join(map(str, items[:3])) + (" …" if len(items) > 3 else "")
            self._listings = [self._files_of(Path(item)) for item in items]
        else:
            self.name, self._memory = "the input", in_memory(data)

    @cached_property
    def known_rows(self) -> int | None:
        """The number of rows, where that takes no reading."""
        if self._memory is not None:
            return len(self._memory)
        parquet = all(file.format == "parquet" for file in self.files)
        return sum(map(parquet_rows, self.files)) if parquet else None

    @property
    def files(self) -> Iterator[File]:
        """The files on disk, in order."""
        return chain.from_iterable(self._listings)

    @property
    def paths(self) -> Iterator[Path]:
        """Where they are."""
        return (file.path for file in self.files if file.path)

    def count(self) -> int:
        """The number of rows."""
        return sum(map(len, self.parts())) if self.known_rows is None else self.known_rows

    def digest(self) -> str:
        """Tells inputs apart by their sizes and the ends of the first files; copies agree."""
        hashed = hashlib.sha256((self._stamps[0] if self._listings else str(self.known_rows)).encode())
        for file in islice(self.files, 16):
            with suppress(OSError), file.open_raw() as raw:
                hashed.update(raw.read(1 << 18))
                raw.seek(max(raw.seek(0, os.SEEK_END) - (1 << 18), 0))
                hashed.update(raw.read())
        return hashed.hexdigest()[:16]

    def fingerprint(self) -> str | None:
        """Changes whenever a file does. None for rows in memory."""
        return self._stamps[1] if self._listings else None

    @cached_property
    def _stamps(self) -> tuple[str, str]:
        """A hash of the files' sizes, and one of their names and times too."""
        sizes, everything = hashlib.sha256(), hashlib.sha256()
        for file in self.files:
            with suppress(OSError):  # Reading it will say what is wrong.
                stat = os.stat(file.origin)  # noqa: PTH116
                sizes.update(b"%d," % stat.st_size)
                everything.update(ascii((file.name, stat.st_size, stat.st_mtime_ns)).encode())
        return sizes.hexdigest(), everything.hexdigest()

    def parts(self, start: int = 0, stop: int | None = None, part_bytes: int = PART_BYTES) -> Iterator[Part]:
        """Rows `start` to `stop`. Parquet is read from there; text is passed over unparsed."""
        for origin, first, payload in self._payloads(start, part_bytes):
            if stop is not None and first >= stop:
                return
            low, high = (max(start - first, 0), len(payload) if stop is None else min(len(payload), stop - first))
            size = payload.estimated_size() if isinstance(payload, pl.DataFrame) else 0
            step = -(-len(payload) // max(1, round(size / part_bytes))) or 1
            for offset in range(low, high, step):
                rows = payload.slice(offset, min(step, high - offset))
                yield Part(origin, first + offset, rows, self.layout, self._kept_types)

    def chunks(self, workers: int = 1) -> Iterator[Chunk]:
        """Every part, loaded."""
        return parallel_map(lambda part: part.load(workers), self.parts(), workers)

    @cached_property
    def _kept_types(self) -> dict[str, Any]:
        """For each kept column, a type that holds its values from every file. Only parquet's are not text."""
        names = [name for name in dict.fromkeys(self.layout.keep) if name != "material_id"]
        if not names or not self._listings:
            return {}
        schemas = set[tuple[Any, ...]]()
        for file in self.files:
            if file.format == "parquet":
                schema = parquet_schema(file)
                schemas.add(tuple(schema[require_column(schema.names(), [name], file.origin)] for name in names))
            else:
                schemas.add((pl.String,) * len(names))
        try:
            empty = [pl.DataFrame(schema=list(zip(names, types, strict=True))) for types in schemas]
            return dict(pl.concat(empty, how="vertical_relaxed").schema) if empty else {}
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{self.name}: {_UNLIKE} ({first_line(error)})") from None

    def _files_of(self, path: Path) -> Iterable[File]:
        if path.is_dir():
            return Listing(path, self._with_candidates(folder_files(path), str(path)))
        return [File.known(path)] if path.exists() else glob_files(path)

    def _with_candidates(self, files: Iterable[File], origin: str) -> Iterator[File]:
        """A folder often has notes, a summary sheet or our own predictions too. Those are named."""
        skipped = []
        for file in files:
            if self._holds_candidates(file):
                yield file
            else:
                skipped.append(file.name)
        if skipped:
            log.warning("%s: skipped %d files without structures, such as %s", origin, len(skipped), min(skipped))

    def _holds_candidates(self, file: File) -> bool:
        if file.format is None or file.name.lower().endswith(".txt"):
            return False
        if file.format in ("csv", "excel"):
            first = next(table_payloads(file, self.layout.names), None)
            return isinstance(first, pl.DataFrame) and self.layout.holds_structures(first.columns)
        return file.format != "parquet" or parquet_record(file).get("kind") != "predictions"

    def _payloads(self, start: int, part_bytes: int) -> Iterator[tuple[str, int, Payload]]:
        first, names = 0, self.layout.names
        if isinstance(self._memory, pl.DataFrame):
            yield (self.name, 0, self._memory.with_row_index(LINE, 1) if LINE not in self._memory else self._memory)
            return
        streams: Iterable[tuple[File | None, Iterable[Payload]]] = self._streams()
        for file, payloads in streams if self._memory is None else [(None, batched(self._memory))]:
            if file and file.format == "parquet":
                skipped = min(max(start - first, 0), parquet_rows(file))
                first, payloads = (first + skipped, regrouped(parquet_frames(file, names, skipped), 0.75 * part_bytes))
            for payload in payloads:
                yield file.origin if file else self.name, first, payload
                first += len(payload)

    def _streams(self) -> Iterator[tuple[File | None, Iterable[Payload]]]:
        """Each table by itself, and runs of small structure files together."""
        files = chain.from_iterable(
            self._with_candidates(archive_files(f), f.origin) if f.format == "archive" else [f] for f in self.files
        )
        for small, group in groupby(files, lambda f: f.format in _ONE_STRUCTURE_FORMATS):
            if small:
                yield None, batched(chain.from_iterable(map(structure_records, group)))
            else:
                yield from ((file, table_payloads(file, self.layout.names)) for file in group)


def read_crystals(data: Data) -> Crystals:
    """A whole input as one batch."""
    batches = [chunk.crystals for chunk in Source(data).chunks() if chunk.crystals is not None]
    if not batches:
        raise InputError(f"{Source(data).name}: no structures")
    return Crystals.concat(batches)

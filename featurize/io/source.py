"""Any input as a stream of parts: cheap to cut here, and loaded by whichever worker gets them."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import polars as pl

from featurize.crystals.batch import Crystals
from featurize.crystals.chunk import Chunk
from featurize.errors import InputError, first_line
from featurize.io.files.listings import Listing, archive_files, folder_files, glob_files
from featurize.io.files.streams import File
from featurize.io.folders import candidate_files
from featurize.io.formats.parsers import piece_fields
from featurize.io.formats.splitting import STRUCTURE_FORMATS, structure_pieces
from featurize.io.layouts import Layout
from featurize.io.output import regrouped
from featurize.io.parts import UNLIKE_TYPES, Part, Pieces, batched_pieces
from featurize.io.tables.columns import LINE, matches, require_column
from featurize.io.tables.parquet import parquet_frames, parquet_rows, parquet_schema
from featurize.io.tables.reading import Data, Payload, in_memory, is_path, table_payloads
from featurize.io.tables.records import batched
from featurize.options import check_number
from featurize.runtime.resources import usable_cores
from featurize.runtime.workers import parallel_map

#: A part is about this much of a table, which a core screens in a few tenths of a second.
PART_BYTES = 700_000
#: About the text of one small crystal, in any format.
_TYPICAL_ROW_BYTES = 1000


class Source:
    """Rows in a fixed order, from files or from memory."""

    def __init__(self, data: Data, layout: Layout | None = None):
        self.layout, self._listings = layout or Layout(), list[Listing | list[File]]()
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
        self._check_named_fields()
        for origin, first, payload in self._payloads(start, part_bytes):
            if stop is not None and first >= stop:
                return
            low, high = (max(start - first, 0), len(payload) if stop is None else min(len(payload), stop - first))
            size = payload.estimated_size() if isinstance(payload, pl.DataFrame) else 0
            step = -(-len(payload) // max(1, round(size / part_bytes))) or 1
            for offset in range(low, high, step):
                rows = payload.slice(offset, min(step, high - offset))
                yield Part(origin, first + offset, rows, self.layout, self._kept_types, self._rough_rows)

    def chunks(self, workers: int = 1) -> Iterator[Chunk]:
        """Every part, loaded."""
        if workers == 1:
            return map(Part.load, self.parts())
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
            raise InputError(f"{self.name}: {UNLIKE_TYPES} ({first_line(error)})") from None

    def _files_of(self, path: Path) -> Listing | list[File]:
        if path.is_dir():
            return Listing(path, candidate_files(partial(folder_files, path), self.layout, str(path)))
        return [File.known(path)] if path.exists() else glob_files(path)

    @cached_property
    def _rough_rows(self) -> int:
        """A guess from the number of files and the size of the first, to tell a long input from a short one."""
        if self._memory is not None:
            return len(self._memory)
        size = 0
        with suppress(OSError, StopIteration):
            size = Path(next(self.files).origin).stat().st_size
        return sum(map(len, self._listings)) + size // _TYPICAL_ROW_BYTES

    def _check_named_fields(self) -> None:
        """Among structure files, one that lacks a named field gets a null. That none has it is a mistake."""
        missing = {*self.layout.keep, self.layout.id_column} - {None, "material_id"}
        first = next(self.files, None)
        if not missing or first is None or first.format not in (*STRUCTURE_FORMATS, "archive"):
            return
        seen: set[str] = set()
        for _, _, payload in self._payloads(0, PART_BYTES):
            if not isinstance(payload, Pieces):  # A table must have the columns itself.
                return
            seen.update(str(key) for piece in payload.items for key in piece_fields(piece))
            if all(matches(seen, str(name)) for name in missing):
                return
        for name in missing:
            require_column(sorted(seen), [str(name)], self.name)

    def _payloads(self, start: int, part_bytes: int) -> Iterator[tuple[str, int, Payload | Pieces]]:
        first, names = 0, self.layout.names
        if isinstance(self._memory, pl.DataFrame):
            yield (self.name, 0, self._memory.with_row_index(LINE, 1) if LINE not in self._memory else self._memory)
            return
        streams: Iterable[tuple[File | None, Iterable[Payload | Pieces]]] = self._streams()
        for file, payloads in streams if self._memory is None else [(None, batched(self._memory))]:
            if file and file.format == "parquet":
                skipped = min(max(start - first, 0), parquet_rows(file))
                first, payloads = (first + skipped, regrouped(parquet_frames(file, names, skipped), 0.75 * part_bytes))
            for payload in payloads:
                yield file.origin if file else self.name, first, payload
                first += len(payload)

    def _streams(self) -> Iterator[tuple[File | None, Iterable[Payload | Pieces]]]:
        """Each table by itself, and runs of structure files together."""
        for are_structures, group in groupby(self._unpacked_files(), lambda file: file.format in STRUCTURE_FORMATS):
            if are_structures:
                yield None, batched_pieces(chain.from_iterable(map(structure_pieces, group)))
            else:
                yield from ((file, table_payloads(file, self.layout.names)) for file in group)

    def _unpacked_files(self) -> Iterator[File]:
        for file in self.files:
            if file.format == "archive":
                yield from candidate_files(partial(archive_files, file), self.layout, file.origin)
            else:
                yield file


def read_crystals(data: Data, workers: int | None = None) -> Crystals:
    """A whole input as one batch, with a row for each input row. One that cannot be read has a `status`.

    Args:
        data: Files, folders, archives or globs; a frame; pymatgen or ASE objects; or `{id: structure}`.
        workers: How many read in parallel; by default one for each core.
    """
    check_number("workers", workers, least=1, whole=True)
    source = Source(data)
    batches = [chunk.crystals for chunk in source.chunks(workers or usable_cores()) if chunk.crystals is not None]
    if not batches:
        raise InputError(f"{source.name}: no structures")
    return Crystals.concat(batches)

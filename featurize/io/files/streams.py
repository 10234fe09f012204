"""Bytes from files, decompressed, and within stated limits."""

import bz2
import gzip
import io
import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from featurize.errors import InputError, first_line

#: Bytes of one structure or row, decompressed. The largest cell allowed takes about 3 MB as JSON.
MAX_RECORD = 16 << 20
#: Bytes of a file that cannot be streamed.
MAX_IN_MEMORY = 256 << 20
_COMPRESSED = re.compile(r"\.(gz|bz2|xz)$", re.IGNORECASE)
_CODECS: dict[str, Any] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_FORMATS = {
    "parquet": ("parquet", "pq"),
    "csv": ("csv", "tsv", "txt"),
    "excel": ("xlsx", "xlsm", "xls", "ods"),
    "jsonl": ("jsonl", "ndjson"),
    "json": ("json",),
    "cif": ("cif",),
    "poscar": ("vasp", "poscar"),
    "xyz": ("xyz", "extxyz"),
    "archive": ("zip", "tar", "tgz"),
}
_FORMAT_OF = {ending: name for name, endings in _FORMATS.items() for ending in endings}
KNOWN_ENDINGS = ", ".join(f".{ending}" for ending in _FORMAT_OF)
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


@dataclass(frozen=True)
class File:
    """A file on disk or in an archive."""

    origin: str  #: for messages
    name: str  #: relative to the folder or archive that the user named
    open_raw: Callable[[], IO[bytes]]
    path: Path | None = None

    @classmethod
    def at(cls, path: Path, name: str | None = None) -> "File":
        """A file on disk."""
        return cls(str(path), name or path.name, lambda: path.open("rb"), path)

    @classmethod
    def known(cls, path: Path, name: str | None = None) -> "File":
        """A file on disk that the user named, and that must therefore be of a known format."""
        if (file := cls.at(path, name)).format is None:
            raise InputError(f"{path}: unknown kind of file; known are POSCAR and {KNOWN_ENDINGS}")
        return file

    @cached_property
    def _plain_name(self) -> tuple[str, str, str]:
        """Folder, stem and ending, less any compression's. pathlib would take longer than reading the file."""
        folder, name = posixpath.split(_COMPRESSED.sub("", self.name).removeprefix("./"))
        return folder, *posixpath.splitext(name)

    @cached_property
    def format(self) -> str | None:
        """A key of `_FORMATS`, from the name alone."""
        _, stem, ending = self._plain_name
        known = _FORMAT_OF.get(ending[1:].lower())
        return known or ("poscar" if re.search("POSCAR|CONTCAR", (stem + ending).upper()) else None)

    @property
    def material_id(self) -> str:
        """The name without its ending; for `mp-1/POSCAR`, the folder."""
        folder, stem, ending = self._plain_name
        if (stem + ending).upper() == "POSCAR" and folder:
            return folder
        return posixpath.join(folder, stem if ending[1:].lower() in _FORMAT_OF else stem + ending)

    @contextmanager
    def open(self) -> Iterator["Metered"]:
        """The decompressed bytes. Damage, here or while they are read, becomes an `InputError`."""
        with self.blamed(), self.open_raw() as raw:
            if ending := _COMPRESSED.search(self.name):
                with _CODECS[ending[1].lower()](raw) as plain:
                    yield Metered(plain, self.origin)
            else:
                yield Metered(raw, self.origin)

    def seekable(self) -> Path | io.BytesIO:
        """For the formats that are read from their end."""
        if self.path and not _COMPRESSED.search(self.name):
            return self.path
        with self.open() as stream:
            stream.limit = MAX_IN_MEMORY
            return io.BytesIO(stream.readall())

    @contextmanager
    def blamed(self, *also: type[BaseException]) -> Iterator[None]:
        """Name this file in any error that reading it raises."""
        damage: tuple[type[BaseException], ...] = (*_DAMAGE, *also)
        try:
            yield
        except InputError:
            raise
        except UnicodeDecodeError:
            raise InputError(f"{self.origin}: not UTF-8 text; save it as UTF-8") from None
        except (PermissionError, FileNotFoundError) as error:
            raise InputError(f"{self.origin}: {error.strerror}") from None
        except damage as error:
            raise InputError(f"{self.origin}: damaged or truncated ({first_line(error)})") from None


class Metered(io.RawIOBase):
    """A stream that refuses to run on for more than `limit` bytes without a `record_ended()`."""

    def __init__(self, stream: IO[bytes], origin: str):
        self._stream, self._origin, self._unclaimed, self.limit = stream, origin, 0, MAX_RECORD

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        self._unclaimed += len(data)
        if self._unclaimed > self.limit:
            raise TooLargeError(f"{self._origin}: one record is over the limit of {self.limit >> 20} MB")
        buffer[: len(data)] = data
        return len(data)

    def record_ended(self) -> None:
        """Start counting again."""
        self._unclaimed = 0

    def text(self, errors: str = "strict") -> io.TextIOWrapper:
        """As UTF-8, with line ends kept."""
        return io.TextIOWrapper(io.BufferedReader(self, 1 << 16), "utf-8-sig", errors, newline="")


class TooLargeError(InputError):
    """A limit on size was passed."""

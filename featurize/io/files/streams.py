"""Bytes from files, decompressed, and within stated limits."""

import bz2
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from featurize.errors import InputError, first_line

#: Bytes of one structure or row, decompressed. The largest cell allowed takes about 3 MB as JSON.
MAX_RECORD = 16 << 20
#: Bytes of a file that cannot be streamed.
MAX_IN_MEMORY = 256 << 20
_SMALL_FILE = 1 << 16
_CODECS: dict[str, Any] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_FORMATS = {
    "parquet": ("parquet", "pq"),
    "csv": ("csv", "tsv", "txt"),
    "excel": ("xlsx", "xlsm", "xls", "ods"),
    "jsonl": ("jsonl", "ndjson"),
    "json": ("json",),
    "cif": ("cif", "mcif"),
    "poscar": ("vasp", "poscar"),
    "xyz": ("xyz", "extxyz"),
    "res": ("res",),
    "traj": ("traj",),
    "db": ("db",),
    "espresso": ("pwo", "out"),
    "archive": ("zip", "tar", "tgz"),
}
_FORMAT_OF = {ending: name for name, endings in _FORMATS.items() for ending in endings}
KNOWN_ENDINGS = ", ".join(f".{ending}" for ending in _FORMAT_OF)
_POSCAR_NAME = re.compile("POSCAR|CONTCAR", re.IGNORECASE)
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


class File:
    """A file on disk or in an archive. Its name is cut up by hand: pathlib would take longer than reading it."""

    __slots__ = ("_codec", "_opener", "_stem", "format", "name", "origin")

    def __init__(self, origin: str, name: str, opener: Callable[[], IO[bytes]] | None = None):
        self.origin = origin  #: the path on disk, or else a name for messages
        self.name = name  #: relative to the folder or archive that the user named
        self._opener = opener  # None for a file on disk
        plain = name.removeprefix("./")
        stem, _, ending = plain.rpartition(".")
        self._codec = _CODECS.get(ending.lower()) if stem else None
        if self._codec:
            plain = stem
            stem, _, ending = plain.rpartition(".")
        #: A key of `_FORMATS` or "vasprun", from the name alone; None if it is unknown.
        self.format = _FORMAT_OF.get(ending.lower()) if stem else None
        self._stem = stem
        if self.format is None:
            base = plain.rpartition("/")[2]
            if ending.lower() == "xml" and "vasp" in base.lower():
                self.format = "vasprun"
            elif _POSCAR_NAME.search(base):
                self.format, self._stem = "poscar", plain

    @classmethod
    def at(cls, path: Path, name: str | None = None) -> "File":
        """A file on disk."""
        return cls(str(path), name or path.name)

    @classmethod
    def known(cls, path: Path, name: str | None = None) -> "File":
        """A file on disk that the user named, and that must therefore be of a known format."""
        if (file := cls.at(path, name)).format is None:
            raise InputError(f"{path}: unknown kind of file; known are POSCAR, vasprun.xml and {KNOWN_ENDINGS}")
        return file

    @property
    def path(self) -> Path | None:
        """None for a file in an archive."""
        return None if self._opener else Path(self.origin)

    @property
    def material_id(self) -> str:
        """The name without its ending; for `mp-1/POSCAR`, the folder."""
        folder, _, base = self.name.removeprefix("./").rpartition("/")
        is_bare_poscar = base.upper().partition(".")[0] == "POSCAR" and base.count(".") == bool(self._codec)
        return folder if folder and is_bare_poscar else self._stem

    def open_raw(self) -> IO[bytes]:
        """The bytes as they are stored."""
        return self._opener() if self._opener else open(self.origin, "rb")  # noqa: PTH123

    @contextmanager
    def open(self) -> Iterator["Metered"]:
        """The decompressed bytes. Damage, here or while they are read, becomes an `InputError`."""
        with self.blamed(), self.open_raw() as raw:
            if self._codec:
                with self._codec(raw) as plain:
                    yield Metered(plain, self.origin)
            else:
                yield Metered(raw, self.origin)

    def small_content(self) -> bytes | None:
        """All of a small plain file on disk, at a tenth of the cost of `open`; None for any other, or on a fault."""
        if self._opener or self._codec:
            return None
        try:
            descriptor = os.open(self.origin, os.O_RDONLY | getattr(os, "O_BINARY", 0))
            try:
                content = os.read(descriptor, _SMALL_FILE)
                return None if os.read(descriptor, 1) else content
            finally:
                os.close(descriptor)
        except OSError:
            return None

    def head(self) -> bytes:
        """The first bytes, decompressed."""
        with self.open() as stream:
            return stream.read(_SMALL_FILE) or b""

    def seekable(self) -> Path | io.BytesIO:
        """For the formats that are read from their end."""
        if self.path and not self._codec:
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

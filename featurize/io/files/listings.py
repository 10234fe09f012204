"""The files of a folder, a glob or an archive, in natural order."""

import glob
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from featurize.errors import InputError
from featurize.io.files.streams import File, TooLargeError

MAX_ARCHIVE_MEMBERS = 2_000_000
#: An archive may hold this many times its own size, or 256 MB if that is more.
MAX_EXPANSION = 200
_HIDDEN = re.compile(r"(^|/)(__MACOSX(/|$)|\.(?!\.?(/|$)))")
_NUMBER = re.compile("0*([0-9]+)")


class Listing:
    """Files below one folder. Their names are held as one string, because there may be millions."""

    def __init__(self, folder: Path, files: Iterable[File]):
        names = sorted((file.name for file in files), key=natural_order)
        self._prefix = _prefix(folder)
        self._names = "\0".join(names)
        self._count = len(names)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[File]:
        return (File(self._prefix + name[0], name[0]) for name in re.finditer("[^\0]+", self._names))


def _prefix(folder: Path) -> str:
    """What stands before a name in the path of a file below this folder."""
    return str(folder / "x")[:-1]


def natural_order(name: str) -> str:
    """A sort key that compares numbers by their length first, and leaves no ties.

    >>> sorted(["a10.cif", "ab.cif", "a2.cif", "a02.cif", "a.cif"], key=natural_order)
    ['a02.cif', 'a2.cif', 'a10.cif', 'a.cif', 'ab.cif']
    """
    parts = _NUMBER.split(name)
    for place in range(1, len(parts), 2):
        parts[place] = f"\0{chr(len(parts[place]))}{parts[place]}"
    return f"{''.join(parts)}\0\0{name}"


def folder_files(folder: Path) -> Iterator[File]:
    """Every file below a folder that is not hidden, in no order."""
    prefix = _prefix(folder)
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not _HIDDEN.match(name)]
        below = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        yield from (File(prefix + below + name, below + name) for name in names if name[0] != ".")


def glob_files(pattern: Path) -> Listing:
    """The files that a pattern matches, named from the folder that they share."""
    found = list(filter(os.path.isfile, glob.iglob(str(pattern), recursive=True)))  # noqa: PTH207
    if not found:
        raise InputError(f"{pattern}: no such file or folder")
    root = Path(os.path.commonpath(list(set(map(os.path.dirname, found)))))
    return Listing(root, (File.known(path, path.relative_to(root).as_posix()) for path in map(Path, found)))


def archive_files(archive: File) -> Iterator[File]:
    """An archive's members, each to be read before the next. Nothing is unpacked to disk."""
    assert archive.path is not None
    room = max(256 << 20, MAX_EXPANSION * archive.path.stat().st_size)
    with archive.blamed(RuntimeError):  # zipfile's word for a password or an unknown method
        for count, (name, size, opener) in enumerate(_members(archive.path)):
            file, room = File(f"{archive.origin}:{name}", name, opener), room - size
            if count >= MAX_ARCHIVE_MEMBERS or room < 0:
                raise TooLargeError(
                    f"{archive.origin}: over the limit of {MAX_ARCHIVE_MEMBERS:,} files, or of "
                    f"{MAX_EXPANSION} times its own size once unpacked"
                )
            if _HIDDEN.search(name):
                continue
            if file.format == "archive":
                raise InputError(f"{file.origin}: an archive inside an archive; unpack the outer one")
            yield file


def _members(path: Path) -> Iterator[tuple[str, int, Callable[[], Any]]]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for info in sorted(zipped.infolist(), key=lambda info: natural_order(info.filename)):
                if info.flag_bits & 1:
                    raise InputError(f"{path}: protected by a password; unpack it first")
                if not info.is_dir():
                    yield info.filename, info.file_size, partial(zipped.open, info)
    else:
        with tarfile.open(path) as tarred:
            for member in tarred:
                if member.isfile():
                    yield (member.name.removeprefix("./"), member.size, partial(tarred.extractfile, member))

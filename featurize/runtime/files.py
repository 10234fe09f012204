"""Files written whole or not at all, and files that can tell when they are damaged."""

import hashlib
import os
import platform
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path

from featurize.errors import InputError, first_line

_TEMPORARY = re.compile(r"\.irnet-(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{8}\.")
#: Of a file's name, its temporary name keeps this much: the ending, within any limit on lengths.
_KEPT_CHARACTERS = 40
#: Whether another machine's process lives cannot be asked, so its temporary files are left this long.
_ABANDONED_SECONDS = 24 * 3600
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class WriteError(InputError):
    """A file cannot be written: the disk is full, say."""

    def __init__(self, path: Path, cause: str):
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: cannot write ({self.cause})"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk and its like into a message that names `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else first_line(error)
        raise WriteError(path, cause) from None


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """A temporary name to write to, beside `path` or in `scratch`, which becomes `path` if all goes well."""
    temporary = temporary_name(scratch or path.parent, path.name)
    try:
        with writing(path):
            yield temporary
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def temporary_name(folder: Path, name: str) -> Path:
    """A new name in `folder` that ends like `name`. Should this process be killed, a later one removes the file."""
    _remove_abandoned_once(folder)
    return folder / f".irnet-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}.{name[-_KEPT_CHARACTERS:]}"


def remove_abandoned(folder: Path) -> None:
    """Remove the temporary files and folders that killed processes left in `folder`."""
    for path in folder.glob(".irnet-*"):
        with suppress(OSError):  # It is another user's, or already gone.
            if not _is_abandoned(path):
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


# Listing a folder for each of its thousands of new files would take quadratic time.
_remove_abandoned_once = lru_cache(maxsize=16)(remove_abandoned)


def _is_abandoned(path: Path) -> bool:
    owner = _TEMPORARY.match(path.name)
    if owner is None:
        return False
    if owner["machine"] != _machine() or os.name != "posix":
        return time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
    try:
        os.kill(int(owner["pid"]), 0)  # Signal 0 only asks whether the process exists.
    except ProcessLookupError:
        return True
    return False


@cache
def _machine() -> str:
    """The same for processes that see each other's ids: those of one host and one container."""
    container = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return hashlib.sha256(f"{platform.node()} {container}".encode()).hexdigest()[:8]


def write_checked(path: Path, data: bytes) -> None:
    """Write `data` behind a checksum of it and of the file's name."""
    with replacing(path) as temporary:
        temporary.write_bytes(_checksum(path, data) + data)


def read_checked(path: Path) -> bytes | None:
    """What `write_checked` wrote, or None if the file is missing, unreadable or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    data = content[_CHECKSUM_BYTES:]
    return data if content[:_CHECKSUM_BYTES] == _checksum(path, data) else None


def _checksum(path: Path, data: bytes) -> bytes:
    checksum = hashlib.sha256(os.fsencode(path.name))
    checksum.update(data)
    return checksum.digest()

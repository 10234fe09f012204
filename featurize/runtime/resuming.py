"""The folder in which a long run keeps its finished work: locked while it lives, and left for the next if it stops."""

import errno
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from featurize.errors import InputError
from featurize.runtime.files import read_checked, remove_abandoned, write_checked, writing

log = logging.getLogger(__name__)
_ENOTSUPP = 524  # Linux's internal "not supported", which Cray's DVS lets out (include/linux/errno.h)
#: How file systems without `flock` answer: NFS with no lock service, Lustre mounted without it, and so on.
_NO_FLOCK = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, _ENOTSUPP)
#: There, a run shows that it lives by touching a file. One that has not for this long is dead.
_LEASE_SECONDS = 20.0
_NOTE = "identity"


@dataclass(frozen=True)
class WorkFolder:
    """A locked folder. An identity is whatever decides a run's result, as anything that JSON can hold."""

    path: Path
    work: str  #: a glob that matches the finished work in it

    def has_work(self) -> bool:
        """Whether there is anything to resume from."""
        return any(self.path.glob(self.work))

    def holds_other_work(self, identity: object) -> bool:
        """Whether it has work that is not known to be of a run with this identity."""
        return self.has_work() and read_checked(self.path / _NOTE) != _text(identity)

    def claim(self, identity: object) -> None:
        """Make it the folder of a run with this identity. Any other run's work is removed."""
        if self.holds_other_work(identity):
            self.discard_work()
        if not self.has_work():
            write_checked(self.path / _NOTE, _text(identity))

    def discard_work(self) -> None:
        """Give up the finished work."""
        for path in list(self.path.glob(self.work)):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _text(identity: object) -> bytes:
    return json.dumps(identity, default=str).encode()


@contextmanager
def work_folder(path: Path, work: str, output: Path, process: int = 0) -> Iterator[WorkFolder]:
    """Make and lock a folder. It is removed at the end, unless the run fails and has finished some work.

    Args:
        path: The folder.
        work: A glob, inside the folder, that matches the finished work.
        output: What the run makes, for messages.
        process: This process's number, where several make one run. Only process 0 removes the folder.
    """
    with writing(output):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = _acquired(path / f"lock-{process}")
        except Timeout:
            raise InputError(f"{output}: another run is writing to it") from None
    folder = WorkFolder(path, work)
    finished = False
    try:
        remove_abandoned(path)
        yield folder
        finished = True
    finally:
        spent = process == 0 and (finished or not folder.has_work())
        if spent:
            shutil.rmtree(path, ignore_errors=True)
        lock.release()
        if spent:
            with suppress(OSError):  # NFS keeps a folder for as long as a file of it is open.
                path.rmdir()


def _acquired(path: Path) -> BaseFileLock:
    """The system's lock, which ends with its process, or else a lease."""
    lock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(timeout=0)
        return lock
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
    lease = SoftFileLease(path.with_suffix(".lease"), lease_duration=_LEASE_SECONDS)
    try:
        lease.acquire(timeout=0)
    except Timeout:
        log.info("Waiting up to %.0f s to see whether an earlier run is still alive.", 1.5 * _LEASE_SECONDS)
        lease.acquire(timeout=1.5 * _LEASE_SECONDS)
    return lease

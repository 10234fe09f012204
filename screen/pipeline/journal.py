"""Finished parts of a run, kept beside its output so that a killed run resumes."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from featurize.errors import InputError
from featurize.runtime.files import replacing, writing

log = logging.getLogger(__name__)


class Journal:
    """Parts are added in order and named by their rows, so the finished ones are always a prefix."""

    def __init__(self, folder: Path, start: int):
        self.folder, self.end, self._files = folder, start, list[Path]()
        for file in sorted(folder.glob("[0-9]*.arrow")):
            first, end, size = map(int, file.stem.split("-"))
            if first == self.end and file.stat().st_size == size:  # A power cut can leave one short.
                self.end = end
                self._files.append(file)
            else:
                file.unlink()

    def add(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Keep the next rows, and hand them back."""
        data = frame.write_ipc(None, compression="lz4").getvalue()
        file = self.folder / f"{self.end:015}-{self.end + len(frame)}-{len(data)}.arrow"
        with replacing(file) as temporary:
            temporary.write_bytes(data)
        self.end += len(frame)
        self._files.append(file)
        return frame

    def frames(self) -> Iterator[pl.DataFrame]:
        """The rows so far."""
        return (pl.read_ipc(file.read_bytes()) for file in list(self._files))


@contextmanager
def open_journal(output: Path, identity: Any, start: int) -> Iterator[Journal]:
    """Lock the output. Parts of a run with another identity, or with None, are discarded."""
    folder, text = output.with_name(f".{output.name}.parts"), json.dumps(identity)
    note, lock = folder / "identity.json", FileLock(folder / "lock")
    with writing(output):
        folder.mkdir(exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"{output}: another run is writing this file") from None
    try:
        with writing(output):
            same = identity is not None and note.exists() and note.read_text() == text
            if not same and any(folder.glob("*.arrow")):
                log.info("An unfinished run had another input, model, hull or options; starting afresh.")
            for stale in folder.glob(".*" if same else "*.*"):
                stale.unlink()
            if not same:
                note.write_text(text)
        journal = Journal(folder, start)
        if journal.end > start:
            log.info("Resuming after %s finished rows.", f"{journal.end - start:,}")
        yield journal
        discard(journal)
    finally:
        if not any(folder.glob("*.arrow")):
            shutil.rmtree(folder, ignore_errors=True)
        lock.release()


def discard(journal: Journal) -> None:
    """Give up the parts, because they have been merged or are of no use."""
    for file in journal.folder.glob("*.arrow"):
        file.unlink()

"""Finished parts of a run, kept beside its output so that a killed run resumes."""

import logging
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl

from featurize.errors import InputError
from featurize.io.counting import NoUsableRowError
from featurize.runtime.files import WriteError, read_checked, write_checked, writing
from featurize.runtime.resuming import WorkFolder, work_folder

log = logging.getLogger(__name__)
_PARTS = "[0-9]*.arrow"
#: Gives the rows from a start to a stop in order, one for each input row. A stop of None is the input's end.
Score = Callable[[int, int | None], Generator[pl.DataFrame]]


class Journal:
    """Each part is a checksum and an Arrow file, named by its first row and the row after its last."""

    def __init__(self, folder: Path):
        self.folder = folder
        self._stops: dict[int, int] = {}  # of each part, by its first row
        n_damaged = 0
        for file in folder.glob(_PARTS):
            if read_checked(file) is None:
                file.unlink()
                n_damaged += 1
            else:
                start, stop = map(int, file.stem.split("-"))
                self._stops[start] = stop
        self.n_resumed = sum(stop - start for start, stop in self._stops.items())
        if self.n_resumed:
            log.info("Resuming after %s finished rows.", f"{self.n_resumed:,}")
        if n_damaged:
            log.info("Finished parts that were damaged, and are done again: %s.", f"{n_damaged:,}")

    def completed(self, score: Score, start: int, stop: int | None) -> Generator[pl.DataFrame]:
        """The rows from `start` to `stop`. Those that no part holds are scored and kept."""
        for first in sorted(self._stops):
            if start < first:
                yield from self._kept(score(start, first), start)
            yield self._read(first)
            start = self._stops[first]
        if start != stop:
            yield from self._kept(score(start, stop), start)

    def frames(self) -> Iterator[pl.DataFrame]:
        """The rows so far."""
        return map(self._read, sorted(self._stops))

    def _kept(self, frames: Generator[pl.DataFrame], start: int) -> Iterator[pl.DataFrame]:
        with closing(frames):
            for frame in frames:
                stop = start + len(frame)
                write_checked(self._file(start, stop), frame.write_ipc(None, compression="lz4").getvalue())
                self._stops[start] = stop
                start = stop
                yield frame

    def _read(self, start: int) -> pl.DataFrame:
        file = self._file(start, self._stops[start])
        data = read_checked(file)
        if data is None:
            raise InputError(f"{file}: was removed or damaged during the run; run it again to redo that part")
        return pl.read_ipc(data)

    def _file(self, start: int, stop: int) -> Path:
        return self.folder / f"{start:015}-{stop}.arrow"


@contextmanager
def open_journal(output: Path, identity: object, name: str = "parts") -> Iterator[Journal]:
    """Lock the output, and take up the parts of a run with the same identity. None matches no run."""
    with work_folder(output.with_name(f".{output.name}.{name}"), _PARTS, output) as folder:
        try:
            yield _journal_in(folder, identity or uuid.uuid4())
        except NoUsableRowError:
            folder.discard_work()
            raise
        except WriteError as error:
            kept = "; finished rows are kept for when you run it again" if identity and folder.has_work() else ""
            raise InputError(f"{output}: cannot write ({error.cause}){kept}") from None
        finally:
            if identity is None:
                folder.discard_work()


def _journal_in(folder: WorkFolder, identity: object) -> Journal:
    if folder.holds_other_work(identity):
        log.info("An unfinished run is not known to have had this input, model, hull and options; starting afresh.")
    with writing(folder.path):
        folder.claim(identity)
        return Journal(folder.path)

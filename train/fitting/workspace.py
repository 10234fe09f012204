"""A model folder while it is being trained: locked, resumable, and never overwritten unasked."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import jax

from featurize.errors import InputError
from featurize.options import option
from featurize.runtime.files import writing
from featurize.runtime.resuming import WorkFolder, work_folder
from train.storage.folder import MANIFEST, SCRATCH

#: Finished checkpoints. Their folder is named after the run's identity, which no damaged file can then hide.
_CHECKPOINTS = "checkpoints*/*[0-9]"


@dataclass(frozen=True)
class Workspace:
    """The scratch folder inside a model's."""

    work: WorkFolder
    overwrite: bool

    @property
    def data_folder(self) -> Path:
        """Where this process keeps its featurized rows."""
        return self.work.path / f"data-{jax.process_index()}"

    def checkpoint_folder(self, identity: str) -> Path:
        """The checkpoints of a run with this identity. Those of another are given up only if asked."""
        folder = self.work.path / f"checkpoints-{identity}"
        others = {path.parent for path in self.work.path.glob(_CHECKPOINTS)} - {folder}
        if others and not self.overwrite:
            raise InputError(
                f"{self.work.path.parent}: holds an unfinished run with other data or options, or of another release; "
                f"repeat that run to resume it, or pass {option('overwrite', True)} to start afresh"
            )
        for other in others if jax.process_index() == 0 else ():
            shutil.rmtree(other)
        return folder


@contextmanager
def workspace(folder: Path, overwrite: bool) -> Iterator[Workspace]:
    """It is removed on success, and kept to resume from otherwise."""
    if (folder / MANIFEST).exists() and not overwrite:
        raise InputError(f"{folder}: already holds a finished model; pass {option('overwrite', True)} to replace it")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; a model is a folder")
    with work_folder(folder / SCRATCH, _CHECKPOINTS, folder, jax.process_index()) as work, writing(folder):
        space = Workspace(work, overwrite)
        try:
            yield space
        finally:
            shutil.rmtree(space.data_folder, ignore_errors=True)

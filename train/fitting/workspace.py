"""A model folder while it is being trained: locked, resumable, and never overwritten unasked."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock, Timeout

from featurize.errors import InputError
from featurize.runtime.files import writing
from train.storage.folder import MANIFEST

log = logging.getLogger(__name__)


@contextmanager
def workspace(folder: Path, overwrite: bool) -> Iterator[Path]:
    """A scratch folder inside `folder`. It is removed on success, and kept to resume from otherwise."""
    if (folder / MANIFEST).exists() and not overwrite:
        raise InputError(f"{folder}: already holds a finished model; pass --overwrite to replace it")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; a model is a folder")
    scratch = folder / ".training"
    with writing(folder):
        scratch.mkdir(parents=True, exist_ok=True)
        lock = FileLock(scratch / f"lock-{jax.process_index()}")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"{folder}: another run is training into this folder") from None
        finished = False
        try:
            yield scratch
            finished = True
        finally:
            shutil.rmtree(data_folder(scratch), ignore_errors=True)
            if jax.process_index() == 0 and (finished or not any(scratch.glob("checkpoints/*"))):
                shutil.rmtree(scratch, ignore_errors=True)
            lock.release()


def data_folder(scratch: Path) -> Path:
    """Where this process keeps its featurized rows."""
    return scratch / f"data-{jax.process_index()}"


def checkpoint_folder(scratch: Path, identity: Any, overwrite: bool = False) -> Path:
    """The checkpoints of a run with this identity. Those of another are given up only if asked."""
    folder, note, text = (scratch / "checkpoints", scratch / "identity.json", json.dumps(identity, default=str))
    if jax.process_index() == 0:
        if any(folder.glob("*")) and note.exists() and note.read_text() != text:
            if not overwrite:
                raise InputError(
                    f"{scratch.parent}: holds an unfinished run with other data or options; "
                    "repeat that command to resume it, or pass --overwrite to start afresh"
                )
            shutil.rmtree(folder)
        if not any(folder.glob("*")):
            note.write_text(text)
    return folder
